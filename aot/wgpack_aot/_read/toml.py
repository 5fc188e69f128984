"""TOML values that remember their file and key, so that errors can point at them."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._support.errors import BuildError, choices
from .._support.files import read_text
from .._support.folders import why_no_file

KeyPath = tuple[str | int, ...]

MAX_NESTING = 32
_KINDS = {
    bool: "a boolean",
    int: "an integer",
    float: "a float",
    str: "a string",
    list: "a list",
    dict: "a table",
}
_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|"(?:\\.|[^"\\])*"'''
    r"""|'''.*?'{3,5}|'[^']*'|#[^\n]*|[\w+:-]+|[^ \t]""",
    re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class Node:
    """A value. A table holds a dict of nodes, and a list a list of them."""

    value: Any
    file: Path
    document: str
    path: KeyPath
    # For a value that was reflected from a shader, its line in that `file`.
    line: int = 0

    @property
    def is_reflected(self) -> bool:
        return self.line > 0

    def error(self, message: str) -> BuildError:
        return BuildError(f"{self.place()}: {message}")

    def place(self) -> str:
        if not self.path:
            return f"{self.file}:{self.line}" if self.line else str(self.file)
        parts = (f"[{p}]" if isinstance(p, int) else f".{p}" for p in self.path)
        line = f":{self.key_line()}" if self.document or self.line else ""
        return f"{self.file}{line}: {''.join(parts).removeprefix('.')}"

    def key_line(self) -> int:
        return _lines(self.document).get(self.path, 1)

    def expect(self, *kinds: type) -> Any:
        if type(self.value) not in kinds:
            *rest, last = (_KINDS[kind] for kind in kinds)
            wanted = f"{', '.join(rest)} or {last}" if rest else last
            raise self.error(f"must be {wanted}, but is {self.describe()}")
        return self.value

    def describe(self) -> str:
        if isinstance(self.value, bool):
            return str(self.value).lower()
        if isinstance(self.value, int | float | str):
            return repr(self.value)
        other = "a date or time" if self.document else repr(self.value)
        return _KINDS.get(type(self.value), other)

    def text(self) -> str:
        return str(self.expect(str))

    def items(self) -> list[Node]:
        return list(self.expect(list))

    def table(self, keys: Collection[str] | None = None) -> dict[str, Node]:
        """Return a table's entries, refusing any that is not among `keys`."""
        entries: dict[str, Node] = self.expect(dict)
        for key, node in entries.items():
            if keys is not None and key not in keys:
                raise node.error(f"unknown key{choices(key, keys)}")
        return entries

    def get(self, key: str, default: Any) -> Node:
        """Return an entry, or a stand-in that points at this table."""
        found = self.table().get(key)
        return found or self.like(default)

    def like(self, value: Any) -> Node:
        """Return another value at this place."""
        return Node(value, self.file, self.document, self.path, self.line)

    def need(self, key: str) -> Node:
        if key not in self.table():
            raise self.error(f"the key {key!r} is missing")
        return self.table()[key]

    def flag(self, key: str) -> bool:
        return bool(self.get(key, False).expect(bool))

    def choice(self, options: Sequence[str], what: str) -> Any:
        if self.text() not in options:
            hint = choices(self.value, options)
            raise self.error(f"{self.value!r} is not {what}{hint}")
        return self.value

    def plain(self) -> Any:
        """Return the value as ordinary Python data."""
        value = self.expect(*_KINDS)
        if isinstance(value, dict):
            return {key: node.plain() for key, node in value.items()}
        return [node.plain() for node in value] if isinstance(value, list) else value

    def over(self, base: Node) -> Node:
        """Merge tables key by key; anything else replaces what is beneath."""
        if not isinstance(self.value, dict) or not isinstance(base.value, dict):
            return self
        merged = dict(base.value)
        for key, node in self.value.items():
            merged[key] = node.over(merged[key]) if key in merged else node
        return self.like(merged)


def node_of(value: Any, like: Node) -> Node:
    """Return plain data as nodes at the place of another. Nodes in it are kept."""
    if isinstance(value, dict):
        value = {key: node_of(item, like) for key, item in value.items()}
    elif isinstance(value, list):
        value = [node_of(item, like) for item in value]
    return value if isinstance(value, Node) else like.like(value)


def load(file: Path) -> Node:
    if not os.path.isfile(file):
        raise BuildError(why_no_file(file))
    document = read_text(file)

    def wrap(value: Any, path: KeyPath) -> Node:
        if len(path) > MAX_NESTING:
            raise RecursionError
        if isinstance(value, dict):
            value = {key: wrap(item, (*path, key)) for key, item in value.items()}
        elif isinstance(value, list):
            value = [wrap(item, (*path, i)) for i, item in enumerate(value)]
        elif isinstance(value, int) and not -(2**63) <= value < 2**64:
            raise Node(0, file, document, path).error("does not fit in 64 bits")
        return Node(value, file, document, path)

    try:
        return wrap(tomllib.loads(document), ())
    except RecursionError:
        raise BuildError(f"{file}: is nested more than {MAX_NESTING} deep") from None
    except ValueError as error:
        raise _syntax_error(file, document, str(error)) from None


def _syntax_error(file: Path, document: str, message: str) -> BuildError:
    lines = document.rstrip("\n").split("\n")
    found = re.search(r" \(at (?:line (\d+), column (\d+)|end of document)\)$", message)
    if not found:
        return BuildError(f"{file}: is not valid TOML: {message}")
    number = min(int(found[1] or len(lines)), len(lines))
    line, reason = lines[number - 1], message[: found.start()]
    culprit = line[int(found[2] or 1) - 1 :][:1]
    if not culprit.isascii() or not culprit.isprintable():
        reason += f" at the character U+{ord(culprit):04X}"
    return BuildError(f"{file}:{number}: is not valid TOML: {reason}\n    {line[:200]}")


def _lines(document: str) -> dict[KeyPath, int]:
    """Find the line of every key and item in valid TOML; tomllib does not say."""
    found: dict[KeyPath, int] = {}
    counts: dict[KeyPath, int] = {}
    tokens, line = [], 1
    for token in _TOKEN.findall(document + "\n"):
        if not token.startswith("#"):
            tokens.append((token, line))
        line += token.count("\n")
    tokens.reverse()

    def take(*wanted: str) -> bool:
        return bool(tokens and tokens[-1][0] in wanted and tokens.pop())

    def key(path: KeyPath) -> KeyPath:
        while True:
            token, line = tokens.pop()
            path += tuple(tomllib.loads(f"{token} = 0"))
            found.setdefault(path, line)
            if not take("."):
                return path
            if path in counts:
                path += (counts[path] - 1,)

    def value(path: KeyPath) -> None:
        found.setdefault(path, tokens[-1][1])
        if take("["):
            index = 0
            while not take("]"):
                if not take(",", "\n"):
                    value((*path, index))
                    index += 1
        elif take("{"):
            while not take("}"):
                if not take(",", "\n"):
                    pair(path)
        else:
            while tokens[-1][0] not in (",", "]", "}", "\n"):
                tokens.pop()

    def pair(table: KeyPath) -> None:
        path = key(table)
        take("=")
        value(path)

    table: KeyPath = ()
    while tokens:
        if take("["):
            repeated, line = take("["), tokens[-1][1]
            table = key(())
            if repeated:
                counts[table] = counts.get(table, 0) + 1
                table += (counts[table] - 1,)
                found[table] = line
        elif not take("]", "\n"):
            pair(table)
    return found
