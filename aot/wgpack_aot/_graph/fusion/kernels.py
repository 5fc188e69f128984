"""The manifests of fused kernels, as plain data that is read like any other."""

from pathlib import Path
from typing import Any

from ..._read.manifest import kernel_of
from ..._read.model import KernelDecl
from ..._read.project import Catalog
from ..._read.toml import Node, node_of
from . import code
from .circuit import PREFIX, Circuit, leaf_name, result_name

Table = dict[str, Any]

# The most dimensions that a broadcast may have once neighbours are merged.
MAX_RANK = 8
ROWS, LENGTH = f"{PREFIX}rows", f"{PREFIX}length"
_THREADS = 256
# The bound elements of a thread of an elementwise shader, by their width.
_ITEMS = {4: 2, 1: 4}
# A thread of a shader over rows holds this many bound elements; fewer in a short row.
_MANY, _FEW = 8, 2


def add_kernel(name: str, root: Node, catalog: Catalog) -> KernelDecl:
    root = node_of({**root.table(), "private": True}, root)
    kernel = kernel_of(name, Path(root.file.name), root, catalog.templates)
    catalog.kernels[name] = kernel
    return kernel


def frame_name(leaf: int) -> str:
    return f"{leaf_name(leaf)}_frame"


def shape_name(result: int) -> str:
    return f"{result_name(result)}_shape"


def leaf_tables(circuit: Circuit) -> Table:
    """Declare the leaves as arguments, with what a shader needs to index them."""
    tables: Table = {"inputs": {}, "params": {}, "uniforms": {}, "let": {}}
    for index, leaf in enumerate(circuit.leaves):
        name, frame = leaf_name(index), frame_name(index)
        if leaf.kind != "carried":
            tables["inputs" if leaf.is_bound else "uniforms"][name] = {
                "type": leaf.type
            }
        if leaf.kind != "spread":
            continue
        tables["params"][frame] = {"type": "ints"}
        merged = f"{name}_merged"
        tables["let"][merged] = (
            f"merge({frame}, broadcast_strides({name}.shape, {frame}))"
        )
        tables["uniforms"][f"{name}_rank"] = f"len({merged}[0])"
        for axis in range(leaf.rank):
            for part, which, absent in ("size", 0, 1), ("stride", 1, 0):
                tables["uniforms"][f"{name}_{part}_{axis}"] = (
                    f"{merged}[{which}][{-1 - axis}] "
                    f"if {name}_rank > {axis} else {absent}"
                )
    return tables


def rank_checks(circuit: Circuit) -> list[Table]:
    return [
        {
            "test": f"{leaf_name(i)}_rank <= {MAX_RANK}",
            "message": f"broadcasting {{{leaf_name(i)}.shape}} to {{{frame_name(i)}}} "
            f"leaves more than {MAX_RANK} dimensions",
        }
        for i, leaf in enumerate(circuit.leaves)
        if leaf.rank == MAX_RANK
    ]


def vector_tests(circuit: Circuit, width: str) -> list[str]:
    """Return what lets each spread leaf be read once for a vector of the result."""
    tests = []
    for index, leaf in enumerate(circuit.leaves):
        if leaf.kind == "spread":
            name = leaf_name(index)
            tests.append(
                f"{name}_size_0 % {width} == 0 and {name}_stride_0 == {leaf.step}"
            )
            tests += [f"{name}.size % {width} == 0"] * leaf.step
    return tests


def leaf_views(circuit: Circuit, width: Any) -> Table:
    return {
        leaf_name(index): {"vector": width}
        for index, leaf in enumerate(circuit.leaves)
        if leaf.is_bound and leaf.has_vectors
    }


def _interface(circuit: Circuit) -> Table:
    tables = leaf_tables(circuit)
    tables["outputs"] = {}
    for index, value in enumerate(circuit.results):
        tables["params"][shape_name(index)] = {"type": "ints"}
        tables["outputs"][result_name(index)] = {
            "type": circuit.type_of(value),
            "shape": shape_name(index),
            "start": "overwritten",
        }
    return tables


def elementwise(circuit: Circuit) -> Table:
    tables, size = _interface(circuit), f"prod({shape_name(0)})"
    results = [result_name(index) for index in range(len(circuit.results))]
    aligned = " and ".join([f"{size} % 4 == 0", *vector_tests(circuit, "4")])
    # Each input may give its memory to one output: the first of its type.
    first = {tables["outputs"][name]["type"]: name for name in reversed(results)}
    in_place: dict[str, list[str]] = {}
    for index, leaf in enumerate(circuit.leaves):
        # A spare thread repeats the last element, and would check one that is written.
        if leaf.kind == "whole" and leaf.type in first and not circuit.may_fault:
            in_place.setdefault(first[leaf.type], []).append(leaf_name(index))
    tables["uniforms"]["count"] = f"{size} // V"
    tables["let"]["ITEMS"] = f"{_ITEMS[4]} if V == 4 else {_ITEMS[1]}"
    return tables | {
        "template": "stock/fused/elementwise.wgsl.j2",
        "checks": rank_checks(circuit),
        "axes": {"V": {"values": [4, 1], "from": f"4 if {aligned} else 1"}},
        "workgroup_size": _THREADS,
        "workgroups": f"ceil_div(count, {_THREADS} * ITEMS)",
        "views": leaf_views(circuit, "V") | {name: {"vector": "V"} for name in results},
        "in_place": in_place,
        "constants": {
            "DECLARATIONS": "\n".join(code.declarations(circuit)),
            "STATEMENTS": {
                str(width): code.elementwise(circuit, width, count)
                for width, count in _ITEMS.items()
            },
        },
    }


def rows(circuit: Circuit, whole_results: list[int], long: Table) -> Table:
    """`long` is the program for rows that a workgroup cannot hold, or are empty."""
    tables = _interface(circuit)
    tables["params"] |= {ROWS: {"type": "int"}, LENGTH: {"type": "int"}}
    tables["let"] |= {
        "width": f"4 if {LENGTH} % 4 == 0 else 1",
        "fits": f"0 < {LENGTH} <= {_THREADS * _MANY} * width",
        # Fewer items give more threads, which short rows and few rows have need of.
        "is_small": f"{LENGTH} <= 4 * ({_THREADS * _FEW} if {ROWS} <= 256 else 32)",
    }
    reductions = (term for term in circuit.terms if isinstance(term.operation, str))
    vectors = {result_name(index): {"vector": "V"} for index in whole_results}
    held = {
        "name": "rows",
        "template": "stock/fused/rows.wgsl.j2",
        "when": "fits",
        "axes": {
            "V": {"values": [4, 1], "from": "width"},
            "ITEMS": {
                "values": [_FEW, _MANY],
                "from": f"{_FEW} if V == 4 and is_small else {_MANY}",
            },
        },
        "exclude": [f"V == 1 and ITEMS == {_FEW}"],
        "workgroup_size": _THREADS,
        "workgroups": f"ceil_div(slots * lanes, {_THREADS})",
        "workgroup_start": "overwritten",
        "views": leaf_views(circuit, "V") | vectors,
        # The layout of parts/team.wgsl.j2.
        "uniforms": {
            "extent": f"{LENGTH} // V",
            "chunk": "extent",
            "parts": "1",
            "pitch": "1",
            "slots": ROWS,
            "lanes": "next_pow2(ceil_div(extent, ITEMS))",
        },
        "constants": {
            "DECLARATIONS": "\n".join(code.declarations(circuit)),
            "REDUCTIONS": [
                *map(list, dict.fromkeys(map(code.team_reduction, reductions)))
            ],
            "STATEMENTS": {
                f"{width}x{items}": code.rows(circuit, width, items)
                for width, items in [(4, _FEW), (4, _MANY), (1, _MANY)]
            },
        },
    }
    return tables | {"programs": [held, long | {"name": "long", "when": "not fits"}]}
