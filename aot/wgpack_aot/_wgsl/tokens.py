"""The WGSL specification's "Textual Structure": comments, line breaks and tokens.

Comments go first, as they do in the specification. `blank_comments` turns them into
spaces, so that positions stay as they were, and its result is what the rest of this
package calls *code*. `spellings` and `tokenize` split code by one pattern. The first
is several times as fast; the second adds positions and finds template lists.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

_BREAKS = "\n\v\f\r\x85\u2028\u2029"
BLANKSPACE = f" \t\u200e\u200f{_BREAKS}"
UNCLOSED_COMMENT = "/*"

_LINE_BREAK = re.compile(f"\r\n|[{_BREAKS}]")
_WITHIN_A_LINE = re.compile(f"[^{_BREAKS}]")
_COMMENT_START = re.compile(rf"//[^{_BREAKS}]*|/\*")
_COMMENT_EDGE = re.compile(r"/\*|\*/")

_HEX = "[0-9a-fA-F]"
_POWER_OF_2, _POWER_OF_10 = "[pP][+-]?[0-9]+", "[eE][+-]?[0-9]+"
_NUMBER = "|".join(
    [
        rf"0[xX](?:{_HEX}+\.{_HEX}*|\.{_HEX}+)(?:{_POWER_OF_2}[fh]?)?",
        rf"0[xX]{_HEX}+(?:{_POWER_OF_2}[fh]?|[iu])?",
        rf"(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:{_POWER_OF_10})?[fh]?",
        rf"[0-9]+{_POWER_OF_10}[fh]?",
        r"(?:0|[1-9][0-9]*)[iufh]?",
    ]
)
# `re` has no class for XID, so a word takes in all that is not ASCII, and `is_name`
# has the last say.
_NOT_IN_A_WORD = rf"\x00-/:-@\[-^`{{-\x7f{BLANKSPACE}"
_WORD = f"[^0-9{_NOT_IN_A_WORD}][^{_NOT_IN_A_WORD}]*"
# ++ and -- stay two tokens each, since that is how an expression reads them.
_OPERATOR = r"<<=?|>>=?|&&|\|\||->|/\*|[-+*/%&|^<>=!]="
_TOKEN = re.compile(f"{_WORD}|{_NUMBER}|{_OPERATOR}|[^{BLANKSPACE}]")
_IS_NUMBER = re.compile(_NUMBER)

ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=")
_NEVER_IN_AN_EXPRESSION = frozenset((";", "{", ":", *ASSIGNMENTS))


class WgslError(Exception):
    """Code that cannot be read or worked out, and the position at fault."""

    def __init__(self, message: str, position: int) -> None:
        super().__init__(message)
        self.position = position


class TokenKind(Enum):
    NAME = auto()  # Keywords too.
    NUMBER = auto()
    LIST_START = auto()
    LIST_END = auto()
    SYMBOL = auto()  # Anything else, be it WGSL or not.


class Token(NamedTuple):
    kind: TokenKind
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def split_lines(text: str) -> list[str]:
    return _LINE_BREAK.split(text)


def locate(text: str, position: int) -> tuple[int, int]:
    """Return a position's line and column, both counted from 1."""
    lines = split_lines(text[:position])
    return len(lines), len(lines[-1]) + 1


def blank_comments(text: str) -> str:
    """Turn comments into spaces. One that is never closed stays, as a token."""
    parts, done = [], 0
    while opening := _COMMENT_START.search(text, done):
        start = opening.start()
        end = _block_comment_end(text, start) if opening[0] == "/*" else opening.end()
        if end is None:
            break
        parts += [text[done:start], _WITHIN_A_LINE.sub(" ", text[start:end])]
        done = end
    return "".join(parts) + text[done:]


def _block_comment_end(text: str, start: int) -> int | None:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(text, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return None


def is_name(spelling: str) -> bool:
    # Python's identifiers are made of XID_Start and XID_Continue too.
    return spelling.isidentifier() and spelling != "_"


def is_number(spelling: str) -> bool:
    return _IS_NUMBER.fullmatch(spelling) is not None


def spellings(code: str) -> list[str]:
    """Return each token's text. Two template lists that end together give one `>>`."""
    return _TOKEN.findall(code)


def tokenize(code: str, start: int = 0, end: int | None = None) -> list[Token]:
    """Return the tokens between two positions.

    A `<` after a name starts a template list if a `>` follows inside the same
    brackets, with nothing between them that would end a template parameter.
    """
    tokens: list[Token] = []
    # Each `<` that may yet start a list: its index, and its depth in brackets.
    candidates: list[tuple[int, int]] = []
    depth = 0
    while found := _TOKEN.search(code, start, len(code) if end is None else end):
        token = Token(_kind(found[0]), found[0], found.start())
        if token.text == "<" and tokens and _takes_a_list(tokens[-1]):
            candidates.append((len(tokens), depth))
        elif token.text[0] == ">" and candidates and candidates[-1][1] == depth:
            index, _ = candidates.pop()
            tokens[index] = tokens[index]._replace(kind=TokenKind.LIST_START)
            # The rest of a `>>` or `>=` is read again, as the next token.
            token = Token(TokenKind.LIST_END, ">", token.start)
        elif token.text in ("(", "["):
            depth += 1
        elif token.text in (")", "]", "&&", "||"):
            while candidates and candidates[-1][1] >= depth:
                candidates.pop()
            if token.text in (")", "]"):
                depth = max(depth - 1, 0)
        elif token.text in _NEVER_IN_AN_EXPRESSION:
            candidates.clear()
            depth = 0
        tokens.append(token)
        start = token.end
    return tokens


def _kind(spelling: str) -> TokenKind:
    if is_name(spelling):
        return TokenKind.NAME
    return TokenKind.NUMBER if is_number(spelling) else TokenKind.SYMBOL


def _takes_a_list(token: Token) -> bool:
    return token.kind is TokenKind.NAME and token.text not in ("true", "false")
