"""Grids of up to three dimensions in templates, lowered to a flat one.

The program launches as many workgroups as the grid holds, and gets the grid's sides as
derived uniforms, from which its entry point works out its place. So folding and counts
on the GPU treat it as any other, and the runtime has no part in it.
"""

import functools
from dataclasses import dataclass

from wgpack._spec.forms import unpack
from wgpack._spec.records import Expr

from .arguments import UniformDecl
from .model import Program
from .names import Formula, Names
from .tree import name_of, tuple_of

_USUAL_SIZES = {1: [256], 2: [16, 16], 3: [8, 8, 4]}


@dataclass(frozen=True)
class Grid:
    """The flat count of workgroups, and a workgroup's threads along each side."""

    workgroups: Formula
    size: list[Formula]


def side_uniforms(unit: str, rank: int) -> list[str]:
    """Name the uniforms that hold a grid's sides."""
    return [f"wp_{unit}_{axis}" for axis in "xyz"[:rank]]


def read_grid(program: Program, unit: str) -> Grid | None:
    """Return a program's grid and give it the uniforms, or None if it is flat."""
    table, names = program.node, program.names
    work = names.parse(table.need(unit))
    sides = sides_of(work, names)
    threads = Formula(tuple_of(*_USUAL_SIZES[len(sides)]) if sides else 256, table)
    if "workgroup_size" in table.table():
        threads = names.static(table.need("workgroup_size"))
    size = sides_of(threads, names)
    if sides is None and size is None:
        return None
    sides, size = sides or [work], size or [threads]
    rank = max(len(sides), len(size))
    sides += [Formula(1, work.node)] * (rank - len(sides))
    size += [Formula(1, threads.node)] * (rank - len(size))
    counts: list[Expr] = []
    for name, side, along in zip(side_uniforms(unit, rank), sides, size, strict=True):
        names.refuse_unless_integer(side)
        names.kinds[name], names.nodes[name] = "let", side.node
        names.lets[name] = side.expr
        one = Formula(1, side.node)
        uniform = UniformDecl(name, "u32", one, True, None, None, side.node)
        program.uniforms.append(uniform)
        counts.append(["ceil_div", name, along.expr] if unit == "threads" else name)
    product = functools.reduce(lambda a, b: ["*", a, b], counts)
    return Grid(Formula(product, work.node), size)


def sides_of(formula: Formula, names: Names) -> list[Formula] | None:
    """Return the items of a list or a plain tuple, or None for anything else."""
    form, items = unpack(names.resolve(formula.expr))
    if form != "tuple" or "star" in map(name_of, items):
        return None
    node = formula.node
    if not 1 <= len(items) <= 3:
        raise node.error(f"takes one to three items, but has {len(items)}")
    nodes = node.items() if isinstance(node.value, list) else [node] * len(items)
    return [Formula(item, at) for item, at in zip(items, nodes, strict=True)]
