"""The programs of a nest with no line: one in vectors, and one for any sizes."""

from wgpack._spec.layout import NARROW

from .code import Code
from .indices import Index, along, axis, flat
from .plans import LITERAL, THREADS, Plan, shader_plan
from .signature import Signature
from .terms import Nest, extent_of
from .tiles import (
    abreast,
    count_of,
    in_items,
    in_words,
    merged,
    room,
    shared_axis,
    tiled,
    turned_axis,
    vector_width,
)
from .typical import typical
from .vectors import Tests, in_vectors, without_flags

# A thread takes about so many elements, so that their loads are in flight together.
_IN_VECTORS, _SINGLY = 8, 4
_LIGHT = 64  # With room for fewer, an element's arithmetic hides its loads anyway.
_ROWS = 4  # Or so many rows of a tile.
_ABREAST = 4  # Along a transposed tensor's rows, so many threads follow each other.


def element_plans(nest: Nest, signature: Signature) -> list[Plan]:
    tests: Tests = {}
    usual = merged(without_flags(nest, tests))
    if len(usual.axes) > 1 and (odd := extent_of(usual.axes[-1])) in (3, 5, 7):
        # Four pixels of three channels are three vectors.
        usual = tiled(usual, {usual.axes[-1]: typical(odd)})
    has_room = usual.axes and room(nest) > 1
    width = vector_width(extent_of(usual.axes[-1]), usual) if has_room else 1
    plans = [_plan(usual, width, tests, signature)] if width > 1 else []
    if not plans or plans[0].when:
        plans.append(_plan(nest, 1, {}, signature))
    for plan in plans:
        plan.in_place = _in_place(nest)
    return plans


def _tile(nest: Nest, width: int, tests: Tests) -> tuple[Nest, int]:
    """Return the nest over tiles, and how many of them a thread takes."""
    most = max(room(nest) // width, 1)
    if width == 1 and _can_fill_words(nest):
        return in_words(nest), 1
    turned = turned_axis(nest) if nest.axes else None
    if (one := turned or (shared_axis(nest) if nest.axes else None)) and most > 1:
        extent = typical(extent_of(one))
        rows = min(_ROWS, most, max(extent, 2))
        tile = tiled(nest, {one: rows}, width, tests)
        is_long = turned and extent >= rows * _ABREAST
        return abreast(tile, one.args[0], _ABREAST) if is_long else tile, 1
    each = width * len(nest.stores) // len({store.tensor for store in nest.stores})
    items = _SINGLY if each == 1 else max(_IN_VECTORS // each, 1)
    items = 1 if width > 1 and room(nest) < _LIGHT else items
    return tiled(nest, {}, width, tests), min(items, most)


def _plan(nest: Nest, width: int, tests: Tests, signature: Signature) -> Plan:
    tile, items = _tile(nest, width, tests)
    code = Code(signature, LITERAL)
    code.add(f"let first = workgroup_idx * {THREADS * items}u + local_idx;")
    names = ["first", *(f"(first + {THREADS * item}u)" for item in range(1, items))]
    work = in_items(tile, [along(axis(name, None)) for name in names])
    code.store(in_vectors(work, tests, counts_on_sizes=width > 1).stores)
    plan = shader_plan("vectors" if width > 1 else "single", tests, code, signature)
    plan.workgroups = ["ceil_div", signature.expr(count_of(tile)), THREADS * items]
    return plan


def _own_index(nest: Nest) -> Index:
    return flat(tuple(map(along, nest.axes)), [*map(extent_of, nest.axes)])


def _can_fill_words(nest: Nest) -> bool:
    narrow = [store.tensor for store in nest.stores if store.tensor.type in NARROW]
    return bool(nest.axes and narrow) and nest.updated.isdisjoint(narrow)


def _in_place(nest: Nest) -> dict[str, str]:
    """An input that is read only where an output is written may share its memory."""
    outputs = [s.tensor for s in reversed(nest.stores) if s.tensor not in nest.updated]
    first = {(t.type, t.size): t.name for t in outputs if t.type not in NARROW}
    own, loads = _own_index(nest), [load.args[:2] for load in nest.loads()]
    elsewhere = {tensor for tensor, index in loads if index != own} | nest.updated
    return {
        tensor.name: first[tensor.type, tensor.size]
        for tensor, _ in loads
        if tensor not in elsewhere and (tensor.type, tensor.size) in first
    }
