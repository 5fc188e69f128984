"""Finding the names in a declaration that mean something at module scope.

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
    words = ["", *(token.text for token in tokens), ""]
    scopes: list[set[str]] = [set()]
    loops: list[int] = []  # How many scopes were open in the head of each `for`.
    declared, naming, wordy = None, False, False
    for i, token in enumerate(tokens):
        before, word, after = words[i : i + 3]
        if word == "for":
            scopes.append(set())
            loops.append(len(scopes))
        elif word == "{":
            is_body = token.start == declaration.body
            scopes.append({p.name for p in declaration.members} if is_body else set())
            declared = None
        elif word == "}" and len(scopes) > 1:
            scopes.pop()
            if loops[-1:] == [len(scopes)]:
                scopes.pop()
                loops.pop()
        elif word == ";" and declared:
            scopes[-1].add(declared)
            declared = None
        elif before == "@" or wordy:
            wordy = word in _WORDY if before == "@" else word != ")"
        elif word in _DECLARERS:
            naming = True
        elif token.kind is not TokenKind.NAME or before == ".":
            continue
        elif naming:
            if before not in ("<", ","):  # Those are a var's address space and access.
                declared, naming = word, False
        else:
            in_body = declaration.body is not None and token.start > declaration.body
            is_label = after == ":" and not in_body
            if not is_label and not any(word in scope for scope in scopes):
                yield i
