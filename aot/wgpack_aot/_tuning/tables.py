"""The files that hold tuning tables: finding, reading and writing them."""

import json
import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from wgpack._spec.keys import is_key, split_key

from .._read import toml
from .._read.toml import Node
from .._support.errors import BuildError
from .._support.files import write_atomically
from .._support.folders import is_missing, list_files
from .._support.keys import typed_key
from .calls import WrittenCall, parse_call

FOLDER = "tuning"
# Longer than ".toml", since a project may have such a folder for reasons of its own.
SUFFIX = ".tuning.toml"
REMEMBERED = ("tolerance", "rotate")
_ADAPTER = re.compile(r".* / .* / (wgpu|dawn)")
_STEP_KEYS = ("call", "default", "use", "microseconds")
_HEADER = """\
# A tuning table, from `wgpack tune`. For each call, `default` is the manifest's choice
# and `use` is what runs in its place. Tuning again keeps a `note`, but no comments.
"""


@dataclass(eq=False)
class Finding:
    """What timing one call found. Those of its steps have no steps of their own."""

    call: WrittenCall
    default: str
    use: str
    microseconds: dict[str, float] = field(default_factory=dict)
    shaders: str = ""  # Identifies the shaders that were timed.
    note: str = ""
    # Those of `REMEMBERED` that the user gave, for timing the call again.
    options: dict[str, float] = field(default_factory=dict)
    steps: list["Finding"] = field(default_factory=list)
    node: Node | None = None


@dataclass
class Table:
    adapters: list[str]
    findings: list[Finding]


def find_tables(root: Path) -> list[Path]:
    """Return a project's own tables."""
    listing = list_files(root / FOLDER)
    obstacle = listing.obstacle(f"*{SUFFIX}")
    # If the project itself is unreadable, a folder that it need not have is no cause.
    if obstacle and os.path.lexists(root / FOLDER):
        raise BuildError(obstacle)
    names = (n for n in listing.files if "/" not in n and not n.startswith("."))
    return [listing.folder / name for name in names if name.lower().endswith(SUFFIX)]


def file_name(adapter: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", adapter.lower())) + SUFFIX


def read_table(file: Path) -> Table:
    if is_missing(file):
        raise BuildError(f"cannot read {file}: there is no such file")
    root = toml.load(file)
    root.table(("adapter", "calls"))
    adapter = root.need("adapter")
    nodes = (
        adapter.items() if isinstance(adapter.expect(str, list), list) else [adapter]
    )
    if not nodes:
        raise adapter.error("names no adapter")
    for node in nodes:
        if not _ADAPTER.fullmatch(node.text().strip()):
            raise node.error(
                f"{node.value!r} is not an adapter's name as `wgpack tune` writes it: "
                "'DEVICE / API / wgpu' or 'DEVICE / API / dawn'"
            )
    keys = (*_STEP_KEYS, "shaders", "note", "steps", *REMEMBERED)
    findings = [_finding(node, keys) for node in root.get("calls", []).items()]
    return Table([node.text().strip() for node in nodes], findings)


def _finding(node: Node, keys: tuple[str, ...]) -> Finding:
    node.table(keys)
    text = node.need("call").text()
    try:
        call = parse_call(text)
    except BuildError as error:
        raise node.need("call").error(str(error)) from None
    times = node.get("microseconds", {}).table()
    options = {name: n for name, n in node.table().items() if name in REMEMBERED}
    for option in options.values():
        if not 0 <= option.expect(float, int) < math.inf:
            raise option.error(f"must be 0 or more, but is {option.describe()}")
    return Finding(
        call,
        default=_key(node.need("default"), call.kernel),
        use=_key(node.need("use"), call.kernel),
        microseconds={key: time.expect(float, int) for key, time in times.items()},
        shaders=node.get("shaders", "").text(),
        note=node.get("note", "").text(),
        options={name: option.value for name, option in options.items()},
        steps=[_finding(step, _STEP_KEYS) for step in node.get("steps", []).items()],
        node=node,
    )


def _key(node: Node, kernel: str) -> str:
    key = typed_key(node.text())
    if not is_key(key):
        raise node.error(f"{node.value!r} is not a key such as scale.wide[T=f32,V=4]")
    if split_key(key)[0] != kernel:
        raise node.error(f"{key} is not a key of {kernel}, which this entry calls")
    return key


def write_table(file: Path, table: Table) -> None:
    adapters = table.adapters if table.adapters[1:] else table.adapters[0]
    parts = [f"{_HEADER}adapter = {_quoted(adapters)}\n"]
    for finding in table.findings:
        parts.append(_spell(finding, "calls"))
        parts += [_spell(step, "calls.steps") for step in finding.steps]
    try:
        write_atomically(Path(os.path.realpath(file)), "\n".join(parts).encode())
    except OSError as error:
        raise BuildError(f"cannot write {file}: {error.strerror}") from None


def _spell(finding: Finding, header: str) -> str:
    texts = {
        "call": str(finding.call),
        "default": finding.default,
        "use": finding.use,
        "note": finding.note,
        "shaders": finding.shaders,
    }
    lines = [f"[[{header}]]", *(f"{k} = {_quoted(v)}" for k, v in texts.items() if v)]
    lines += [f"{name} = {value}" for name, value in finding.options.items()]
    lines += [
        f"microseconds.{_quoted(k)} = {t}" for k, t in finding.microseconds.items()
    ]
    return "\n".join(lines) + "\n"


def _quoted(value: str | list[str]) -> str:
    # TOML's strings are JSON's, but for this one character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
