"""The pass that lets attention read q, k and v where they lie.

Its kernel takes a *layout* for each: see manifests/families/attention.toml. The moves
that made them are then dead, unless something else reads them.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..._read.project import Catalog
from ..interface import params_of
from ..model import Call, Graph, Value
from ..symbols.sizes import Size, multiply
from ..symbols.symbolic import apply, size_of
from .rewriting import Block, Writer, rewrite, stock_name
from .strided import Strided, is_multiple, stride_of, views_of

# Each kernel's names for q, k and v.
ATTENTION = {"attend": ("q", "keys", "values"), "sdpa": ("q", "k", "v")}
CACHING = "attention"  # Its q, k and v are those of the new tokens.
_LAYOUTS = "q_layout", "key_layout", "value_layout"


class _Place(NamedTuple):
    base: Value
    layout: tuple[Size, ...]
    # The call that changes the type of the operand, to be made on `base` instead.
    conversion: Call | None = None

    @property
    def heads(self) -> Size:
        return self.layout[2]


def lay_out_attention(graph: Graph, catalog: Catalog) -> None:
    def edit(block: Block) -> None:
        for call in block.calls(*ATTENTION):
            _lay_out(call, block, Writer(catalog, call))
        for call in block.calls(CACHING):
            _lay_out_new(call, block, catalog)

    rewrite(graph, edit)


def _lay_out(call: Call, block: Block, writer: Writer) -> None:
    operands = [call.args[name] for name in ATTENTION[stock_name(call)]]
    if not all(isinstance(x, Value) and isinstance(x.shape, tuple) for x in operands):
        return
    if not all(isinstance(call.args.get(n), Value | None) for n in ("mask", "lengths")):
        return  # A number's type is the kernel's own affair.
    q = next(_places(operands[0], block, groups=False))
    pairs = itertools.product(*(_places(x, block, groups=True) for x in operands[1:]))
    if not (alike := next(((k, v) for k, v in pairs if k.heads == v.heads), None)):
        return  # Only a call can tell that k and v have as many heads.
    places = q, *alike
    both = zip(places, operands, strict=True)
    is_in_place = all(block.source(place.base) is block.source(x) for place, x in both)
    if is_in_place and not call.args.get("counts_all"):
        return
    args = dict(call.args) if stock_name(call) == "attend" else _of_sdpa(call, writer)
    for name, layout, place in zip(ATTENTION["attend"], _LAYOUTS, places, strict=True):
        args[name], args[layout] = place.base, place.layout
        if own := place.conversion:
            out = replace(own.results["out"], shape=place.base.shape)
            args[name] = writer.again(own, {own.kernel.inputs[0].name: place.base}, out)
    writer.call("steps/attend", args, call.results["out"])
    block.edits[call] = writer.nodes


def _lay_out_new(call: Call, block: Block, catalog: Catalog) -> None:
    args = dict(call.args)
    for name in "qkv":
        if not isinstance(getattr(args[name], "shape", None), tuple):
            return
        args[name], args[f"{name}_layout"] = place_of(args[name], block)
    if any(block.source(args[n]) is not block.source(call.args[n]) for n in "qkv"):
        kernel = catalog.stock("steps/attention_laid_out")
        block.edits[call] = [Call(kernel, args, call.results, call.lines)]


def place_of(
    value: Value, block: Block, order: tuple[int, ...] = (0, 1, 2, 3)
) -> tuple[Value, tuple[Size, ...]]:
    """Return the tensor and the layout of a value whose axes are taken in an order."""
    return next(p[:2] for p in _places(value, block, False, order) if not p.conversion)


def _places(
    value: Value, block: Block, groups: bool, order: tuple[int, ...] = (0, 1, 2, 3)
) -> Iterator[_Place]:
    """Yield the places that an operand can be read from, best first.

    With `groups`, a head that is repeated is read as one.
    """
    assert isinstance(value.shape, tuple)
    shape = [value.shape[axis] for axis in order]
    for view, conversion in _views(value, block):
        batch, tokens, heads, inner = (view.axes[axis] for axis in order)
        shapes = [(heads, shape[2])]
        if groups and heads and heads[-1][1] == 0 and isinstance(heads[-1][0], int):
            shapes.insert(
                0, (heads[:-1], multiply(*(count for count, _ in heads[:-1])))
            )
        for runs, count in shapes:
            steps: Any = view.start, *map(stride_of, (batch, tokens, runs))
            if None in steps or (inner and stride_of(inner) != 1):
                continue
            spans = (*steps, size_of(view.base.shape))
            if view.base is value or _suits_vectors(spans, shape[3]):
                yield _Place(
                    view.base, (*shape[:2], count, shape[3], *steps), conversion
                )


def _views(value: Value, block: Block) -> Iterator[tuple[Strided, Call | None]]:
    """Where a tensor is broadcast and then narrowed, it is better narrowed first."""
    views = views_of(value, block)
    first = block.makers.get(views[0].base)
    if isinstance(first, Call) and stock_name(first) in ("narrow", "cast"):
        for view in views_of(value, block, through=first):
            is_repeated = any(step == 0 for axis in view.axes for _, step in axis)
            if is_repeated and view.covers_base():
                yield view, first
    yield from ((view, None) for view in views)


def _suits_vectors(steps: tuple[Size, ...], head_size: Size) -> bool:
    """The kernel loads up to 8 elements at once, if they divide the head size."""
    width = math.gcd(head_size, 8) if isinstance(head_size, int) else 8
    return all(is_multiple(n, width) or is_multiple(n, head_size) for n in steps)


def _of_sdpa(call: Call, writer: Writer) -> dict[str, Any]:
    """Return the other arguments of the step that manifests/sdpa.toml has."""
    params = params_of(call.kernel, call.args)
    mask, lengths = call.args.get("mask"), call.args.get("lengths")
    is_signed = lengths is not None and lengths.type == "i32"
    root = apply("sqrt", apply("max", call.args["q"].shape[3], 1))
    return {
        "rows": writer.call("cast", {"x": lengths, "to": "u32"})
        if is_signed
        else lengths,
        "signed_rows": int(is_signed),
        "keep" if mask and mask.type == "u32" else "added": mask,
        "cached": False,
        "causal": apply("if", params["causal"], 1, 0),
        "scale": apply("/", 1, root) if params["scale"] is None else params["scale"],
    }
