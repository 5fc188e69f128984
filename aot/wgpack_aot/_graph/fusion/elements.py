"""The programs of a nest with no line: one in vectors, and one for any sizes."""

from wgpack._spec.layout import NARROW

from .code import Code
from .indices import Index, along, axis, flat
from .plans import LITERAL, THREADS, Plan, shader_plan
from .signature import Signature
from .terms import Nest, extent_of
from .tiles import (
    count_of,
    in_items,
    in_words,
    merged,
    room,
    shared_axis,
    tiled,
    vector_width,
)
from .typical import typical
from .vectors import Tests, in_vectors, without_flags

# A thread takes about so many elements, so that their loads are in flight together.
_IN_VECTORS, _SINGLY = 8, 4
# Or so many rows of a tile, by the width of its vectors.
_ROWS = {4: 4, 2: 8, 1: 8}


def element_plans(nest: Nest, signature: Signature) -> list[Plan]:
    tests: Tests = {}
    usual = merged(without_flags(nest, tests))
    width = vector_width(extent_of(usual.axes[-1]), usual) if usual.axes else 1
    plans = [_plan(usual, width, tests, signature)] if width > 1 else []
    if not plans or plans[0].when:
        plans.append(_plan(nest, 1, {}, signature))
    return plans


def _plan(nest: Nest, width: int, tests: Tests, signature: Signature) -> Plan:
    shared = shared_axis(nest) if nest.axes else None
    most = max(room(nest) // width, 1)
    if width == 1 and _can_fill_words(nest):
        tile, items = in_words(nest), 1
    elif shared and most > 1:
        rows = min(_ROWS[width], most, max(typical(extent_of(shared)), 2))
        tile, items = tiled(nest, {shared: rows}, width, tests), 1
    else:
        tile = tiled(nest, {}, width, tests)
        items = min(_SINGLY if width == 1 else _IN_VECTORS // width, most)
    code = Code(signature, LITERAL)
    code.add(f"let first = workgroup_idx * {THREADS * items}u + local_idx;")
    names = ["first", *(f"(first + {THREADS * item}u)" for item in range(1, items))]
    work = in_items(tile, [along(axis(name, None)) for name in names])
    code.store(in_vectors(work, tests, counts_on_sizes=width > 1).stores)
    plan = shader_plan("vectors" if width > 1 else "single", tests, code, signature)
    plan.workgroups = ["ceil_div", signature.expr(count_of(tile)), THREADS * items]
    plan.in_place = _in_place(nest)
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
