"""Finding what declares each name in a declaration.

The tokens are walked once with a stack of scopes. A parameter belongs to its function's
body, and a local name to its block, from the end of the statement that declares it. A
`for` has a scope of its own, which ends with its body.
"""

from collections.abc import Iterator

from .syntax import Declaration
from .tokens import Token, TokenKind

_DECLARERS = ("alias", "const", "fn", "let", "override", "struct", "var")
# The arguments of these attributes are words of their own, and never names.
_WORDY = ("builtin", "diagnostic", "interpolate")


def free_names(declaration: Declaration, tokens: list[Token]) -> Iterator[int]:
    """Yield the index of each word that is no member and no local name."""
    return (i for i, start in declarers(declaration, tokens) if start is None)


def declarers(
    declaration: Declaration, tokens: list[Token]
) -> Iterator[tuple[int, int | None]]:
    """Yield the index of each name in use, and where its local declaration starts."""
    words = ["", *(token.text for token in tokens), ""]
    scopes: list[dict[str, int]] = [{}]
    loops: list[int] = []  # How many scopes were open in the head of each `for`.
    declared, naming, wordy, start = None, False, False, 0
    for i, token in enumerate(tokens):
        before, word, after = words[i : i + 3]
        if word == "for":
            scopes.append({})
            loops.append(len(scopes))
        elif word == "{":
            own = declaration.members if token.start == declaration.body else ()
            scopes.append({parameter.name: parameter.start for parameter in own})
            declared = None
        elif word == "}" and len(scopes) > 1:
            scopes.pop()
            if loops[-1:] == [len(scopes)]:
                scopes.pop()
                loops.pop()
        elif word == ";" and declared:
            scopes[-1][declared] = start
            declared = None
        elif before == "@" or wordy:
            wordy = word in _WORDY if before == "@" else word != ")"
        elif word in _DECLARERS:
            naming, start = True, token.start
        elif token.kind is not TokenKind.NAME or before == ".":
            continue
        elif naming:
            if before not in ("<", ","):  # Those are a var's address space and access.
                declared, naming = word, False
        else:
            in_body = declaration.body is not None and token.start > declaration.body
            is_label = after == ":" and not in_body
            if not is_label:
                yield i, next((s[word] for s in reversed(scopes) if word in s), None)
