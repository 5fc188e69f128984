"""Reading what a traced kernel declares: its function, and its inputs' shapes.

A shape is lowered to what any manifest could say. Each free size becomes a `let`, and
each demand on a dimension becomes a check.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from wgpack._spec.keys import STOCK_PREFIX
from wgpack._spec.records import Expr
from wgpack._spec.shapes import MAX_TENSOR_RANK

from .._support.errors import plural
from .model import KernelDecl
from .reserved import prelude_objection, python_objection
from .templates import STOCK, Templates
from .toml import Node

_NAME_TABLES = ("inputs", "params", "uniforms", "axes", "constants", "let", "structs")
_MULTIPLE = re.compile(r"([1-9][0-9]*) *\* *([A-Za-z_]\w*)")

# For each free size, the inputs and dimensions that have it or a multiple of it.
# Required ones lead, and among those, the ones that have the size itself.
_Homes = dict[str, list[tuple[str, int, Node]]]


def lower_shapes(root: Node) -> tuple[dict[str, Node], list[str]]:
    """Take the shapes out of the inputs. Return them, and the free sizes' names."""
    keys = root.table()
    taken = {name for title in _NAME_TABLES for name in root.get(title, {}).table()}
    shapes: dict[str, Node] = {}
    checks: list[Node] = []
    homes: _Homes = {}
    inputs = root.get("inputs", {}).table()
    for name, node in sorted(inputs.items(), key=lambda item: item[1].flag("optional")):
        if (shape := node.table().pop("shape", None)) is None:
            continue
        shapes[name] = shape
        for axis, item in enumerate(_sizes(shape)):
            if str(item.value).isidentifier() and item.value not in taken:
                homes.setdefault(item.value, []).append((name, axis, item))
            elif (found := _multiple(item)) and found[2] not in taken:
                homes.setdefault(found[2], []).append((name, axis, item))
    for places in homes.values():
        places.sort(
            key=lambda p: (inputs[p[0]].flag("optional"), bool(_multiple(p[2])))
        )
    # Every rank is tested before any size, since a size may come from another input.
    for demands in (_ranks(shapes), _dimensions(shapes, homes)):
        for name, node, test, message in demands:
            test = (
                f"{name} is None or {test}" if inputs[name].flag("optional") else test
            )
            texts = {"test": node.like(test), "message": node.like(message)}
            checks.append(node.like(texts))
    lets = {}
    for size, places in homes.items():
        text = "0"
        for name, axis, item in reversed(places):
            rest = f" if {name} is not None else {text}"
            text = f"{name}.shape[{axis}]"
            text += f" // {found[1]}" if (found := _multiple(item)) else ""
            text += rest if inputs[name].flag("optional") else ""
        lets[size] = places[0][2].like(text)
    keys["let"] = root.like(root.get("let", {}).table() | lets)
    keys["checks"] = root.like(checks + root.get("checks", []).items())
    return shapes, list(homes)


def names_outside_wgsl(root: Node) -> list[str]:
    """Return the names that only WGSL would refuse. No shader sees a trace's names."""
    names = (name for title in _NAME_TABLES for name in root.get(title, {}).table())
    return [n for n in names if not (python_objection(n) or prelude_objection(n))]


def _multiple(item: Node) -> re.Match[str] | None:
    """Take `32 * blocks` apart."""
    return _MULTIPLE.fullmatch(str(item.value))


def _sizes(shape: Node) -> list[Node]:
    if len(items := shape.items()) > MAX_TENSOR_RANK:
        raise shape.error(f"may have at most {MAX_TENSOR_RANK} dimensions")
    for item in items:
        if isinstance(size := item.expect(int, str), int) and size < 0:
            raise item.error(f'is {size}; a size that is free has a name, such as "n"')
    return items


def _ranks(shapes: dict[str, Node]) -> Iterator[tuple[str, Node, str, str]]:
    for name, shape in shapes.items():
        sizes = [str(item.value) for item in shape.items()]
        wanted = f"{plural(len(sizes), 'dimension')}, [{', '.join(sizes)}]"
        message = f"{name} must have {wanted}, but has shape {{{name}.shape}}"
        yield name, shape, f"{name}.rank == {len(sizes)}", message


def _dimensions(
    shapes: dict[str, Node], homes: _Homes
) -> Iterator[tuple[str, Node, str, str]]:
    firsts = {places[0][:2] for places in homes.values()}
    for name, shape in shapes.items():
        for axis, item in enumerate(shape.items()):
            size = item.value
            wanted = f"{size} = {{{size}}}" if isinstance(size, str) else size
            if size in homes:
                first, along, home = homes[size][0]
                if (first, along) == (name, axis):
                    continue
                if not _multiple(home):
                    wanted += f", as in dimension {along} of {first}"
            elif (found := _multiple(item)) and (name, axis) in firsts:
                wanted = f"a multiple of {found[1]}"
            message = (
                f"dimension {axis} of {name} must be {wanted}, but {name} has shape "
                f"{{{name}.shape}}"
            )
            yield name, item, f"{name}.shape[{axis}] == ({size})", message


def lower_masks(root: Node) -> tuple[str, ...]:
    """Make a u32 of each input that is a bool, and return their names."""
    inputs = root.get("inputs", {}).table()
    names = [n for n, node in inputs.items() if node.get("type", "").value == "bool"]
    for table in (inputs[name].table() for name in names):
        table["type"] = table["type"].like("u32")
    return tuple(names)


def find_function(
    node: Node, kernel: str, templates: Templates
) -> tuple[Path | str, str]:
    """Return the function's file, or else the name of its module, and its own."""
    path, _, function = node.text().rpartition(":")
    if not path or not function.isidentifier():
        raise node.error(
            'must name a file and a function, as in "rows.py:standardize", or a '
            'module and a function, as in "package.rows:standardize"'
        )
    if kernel.startswith(STOCK_PREFIX):
        path = STOCK + path
    if file := templates.find(path):
        return file, function
    if path.endswith(".py") or not all(map(str.isidentifier, path.split("."))):
        raise node.error(templates.missing(path))
    return path, function


def read_shapes(shapes: dict[str, Node], kernel: KernelDecl) -> dict[str, Expr]:
    for shape in shapes.values():
        for item in shape.items():
            kernel.names.refuse_unless_integer(kernel.names.parse(item, "a shape"))
    return {name: kernel.names.parse(n, "a shape").expr for name, n in shapes.items()}
