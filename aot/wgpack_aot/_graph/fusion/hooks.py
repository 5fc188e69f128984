"""The code of prologues and epilogues: groups as a function of one element's index.

A prologue gives the element that its host asks for. An epilogue is given an element of
its host's result, follows it forwards through the calls that read it, and stores what
they make of it. Either is written for each width of vector that a host may have. In a
vector, an epilogue also has the element's neighbours, and so can combine columns.

What an epilogue can load before it has its element, such as a residual, is *fetched* by
a function of its own. A host may call that early, and for many elements at once.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Any, NamedTuple

from wgpack._spec.layout import NARROW
from wgpack._spec.records import Expr

from ..._expand.jobs import vec
from ..._read.arguments import HookCode
from ..._render.hooks import EPILOGUE, FETCH, FETCHED, PROLOGUE
from ..model import Value
from ..symbols.symbolic import size_of
from .code import Code
from .definitions import At
from .groups import Group
from .indices import (
    NEVER,
    Index,
    Term,
    along,
    axis,
    divided,
    frame_of,
    reframed,
    term,
    unflat,
)
from .moves import Join
from .nests import NestWriter
from .plans import open_tests
from .signature import Signature, interface_of
from .stages import Read
from .terms import Nest, Replacer, Rewriter, Store, Tensor, walk, wide
from .tiles import tiled
from .vectors import Tests, in_vectors, without_flags

WIDTHS = 1, 2, 4
# What a prologue returns is written as a store to this, which is never bound.
_RETURNED = "returned"
# How a stage comes to want an element: the read of it, then the read that led to that.
Path = list[Read]


class Variant(NamedTuple):
    code: HookCode
    widths: dict[str, int]
    when: list[Expr]


class Hook(NamedTuple):
    signature: Signature
    variants: dict[int, Variant]  # By width. One that combines columns has none for 1.
    bindings: int

    def identity(self) -> Any:
        return self.variants, self.signature.identity()


def prologue_nest(writer: NestWriter, group: Group) -> Nest:
    (result,) = group.results
    frame, one = frame_of(result.shape), axis("index", size_of(result.shape))
    made = writer.elements(group, At(unflat(along(one), frame)), frame)
    (value,) = (value for stage, _, value in made if stage is result)
    tensor = Tensor(_RETURNED, wide(result.value.type), size_of(result.shape))
    return Nest((one,), None, (Store(tensor, along(one), value),))


def epilogue_nest(writer: NestWriter, value: Value, groups: list[Group]) -> Nest | None:
    """Return None if the value does not reach all of some group's elements."""
    one = axis("index", size_of(value.shape))
    start, stores = At(unflat(along(one), frame_of(value.shape))), []

    def carried(is_own: bool, index: Index) -> Term:
        return term("carried", along(one) if is_own else index, type=wide(value.type))

    for group in groups:
        reads = [
            r for stage in group.stages for r in stage.reads.get(value, {}).values()
        ]
        covers = (
            _cover([p for p in map(_path, reads) if p[-1].stage is s], value, start)
            for s in group.stages
        )
        if not (paths := next(filter(None, covers), None)):
            return None
        is_own = len(reads) == 1 or all(read.place == read.stage.own for read in reads)
        writer.carried[value] = functools.partial(carried, is_own)
        for path in paths:
            stores += _stores(writer, group, path, value, start)
    return Nest((one,), None, tuple(stores), frozenset(writer.updated))


def _path(read: Read) -> Path:
    path = []
    while read.parent:
        path.append(read)
        read = read.parent
    return path


def _is_part(read: Read) -> bool:
    """Say whether a read is of one part of a join, of which others are read too."""
    assert read.parent is not None
    return isinstance(read.reader, Join) and read.at.guard != read.parent.at.guard


def _cover(paths: list[Path], value: Value, start: At, depth: int = 0) -> list[Path]:
    """Return paths that together reach each element of their stage once, or else none.

    A path through a join reaches only a part, so each of its parts needs its own. These
    paths agree in the `depth` joins that are nearest to the stage.
    """
    joins: dict[int, list[tuple[Read, Path]]] = defaultdict(list)
    for path in paths:
        if _followed(path, value, start):
            if not (parts := [*filter(_is_part, reversed(path))][depth:]):
                return [path]
            joins[id(parts[0].parent)].append((parts[0], path))
    for found in joins.values():
        join = found[0][0].reader
        assert isinstance(join, Join)
        covers = [
            _cover(
                [p for read, p in found if read.operand is part],
                value,
                start,
                depth + 1,
            )
            for part in join.parts
        ]
        if all(covers):
            return [path for cover in covers for path in cover]
    return []


def _followed(path: Path, value: Value, at: At | None) -> At | None:
    """Return the element at a path's end that reads this one of a value."""
    for read in path:
        if not (at and read.reader and read.operand):
            return None
        frames = frame_of(value.shape), frame_of(read.operand.shape)
        at = at.moved(reframed(at.coordinates, *frames))
        if not (read.stage.whole and read.reader is read.stage.definition):
            at = read.reader.placed(read.operand, at)
        value = read.reader.result
    return at


def _stores(
    writer: NestWriter, group: Group, path: Path, value: Value, start: At
) -> list[Store]:
    """Return the stores for the elements that a path reaches.

    Where it has a join, they are worked out on the axes of the smallest part that it
    goes through. Those have known ends, so no other part of the join is asked for.
    """
    frame = frame_of(path[0].stage.shape)
    if (join := next((n for n, r in enumerate(path) if _is_part(r)), None)) is None:
        return writer.stores(group, _followed(path, value, start) or start, frame)
    part, at, cut = value, start, 0
    for place in range(1, join + 1):
        moved = _followed(path[cut:place], part, at) or at
        reader = path[place - 1].reader
        if moved.guard != at.guard and reader and reader.frame:
            # Within its guard a remainder changes nothing, and has a known end.
            part, cut, (*others, last) = reader.result, place, moved.coordinates
            at = moved.moved([*others, divided(last, reader.frame[-1])[1]])
    own = [axis(f"part{i}", n) for i, n in enumerate(frame_of(part.shape))]
    end = _followed(path[cut:], part, at.moved(map(along, own))) or at
    # Only without the remainders can a lane be told from its index.
    plain = _followed(path[:cut], value, start) or at
    lanes = Rewriter(dict(zip(own, plain.coordinates, strict=True)))
    placer = Replacer(
        lambda one: lanes.term(one) if one.op == "carried" else None,
        dict(zip(own, at.coordinates, strict=True)),
    )
    return [*map(placer.store, writer.stores(group, end, frame))]


def hook_of(
    nest: Nest, type: str, numbers: dict[str, str], prefix: str, moves: bool
) -> Hook | None:
    """Return None if, with `moves`, neighbouring elements would lie far apart."""
    is_prologue, (one,) = nest.stores[0].tensor.name == _RETURNED, nest.axes
    interface = interface_of(nest, numbers)
    signature = Signature(
        prefix, interface._replace(outputs=()) if is_prologue else interface
    )
    signature.bound_indices(nest, [one.args[1]])
    variants = {}
    for width in WIDTHS:
        tests: Tests = {}
        tile = without_flags(nest, tests, one) if width > 1 else nest
        tile = tiled(tile, {}, width, tests)
        stores = tuple(store for store in tile.stores if NEVER not in store.guard)
        if (tile := _with_carried(tile._replace(stores=stores), width)) is None:
            continue
        if moves and width == WIDTHS[-1] and not _has_neighbours(tile, is_prologue):
            return None
        # Equal layers of other sizes share a hook, unless it divides much.
        codes = [Code(signature, 2**32 if moves else 1) for _ in range(2)]
        tile = in_vectors(tile, tests, counts_on_sizes=width > 1)
        functions = (_prologue if is_prologue else _epilogue)(
            tile, codes, vec(wide(type), width), f"wp_{prefix}"
        )
        texts = (*dict.fromkeys(d for c in codes for d in c.declarations), *functions)
        widths = codes[0].widths | codes[1].widths
        variants[width] = Variant(texts, widths, open_tests(tests, signature))
    bindings = len(signature.interface.tensors) + nest.may_fault
    return Hook(signature, variants, bindings) if WIDTHS[-1] in variants else None


def _with_carried(tile: Nest, width: int) -> Any:
    """Name the lanes that an epilogue is given, or return None if it wants others."""
    first = along(tile.axes[0]) * width if tile.axes else Index()
    lanes = {first + lane: "xyzw"[lane] for lane in range(width)}
    wanted = [one for one in tile.terms() if one.op == "carried"]
    if any(one.args[0] not in lanes for one in wanted):
        return None
    suffix = {one: f".{lanes[one.args[0]]}" * (width > 1) for one in wanted}
    names = {
        one: term("given", f"carried{suffix[one]}", type=one.type) for one in wanted
    }
    return Replacer(names.get).nest(tile)


def _has_neighbours(tile: Nest, is_prologue: bool) -> bool:
    """Say whether each tensor is reached at one place, or at some two side by side.

    Places that come from data, as a gather's do, are no closer in any other shader.
    """
    stores = [(store.tensor, store.place) for store in tile.stores]
    places: dict[Tensor, set[Index]] = {}
    for tensor, index in tile.accesses() if is_prologue else stores:
        if not any(one.op == "load" for one in walk(index.parts)):
            places.setdefault(tensor, set()).add(index)
    return all(len(at) == 1 or any(i + 1 in at for i in at) for at in places.values())


def _function(head: str, code: Code) -> str:
    body = "".join(f"  {line}\n" for line in code.statements.splitlines())
    return f"fn {head} {{\n{body}}}"


def _prologue(nest: Nest, codes: list[Code], type: str, prefix: str) -> list[str]:
    code = codes[0]
    code.add(f"return {type}({', '.join(code.name(s.value) for s in nest.stores)});")
    return [_function(f"{prefix}{PROLOGUE}(index: u32) -> {type}", code)]


def _epilogue(nest: Nest, codes: list[Code], type: str, prefix: str) -> list[str]:
    (code, fetching), texts = codes, []
    parameters = f"index: u32, carried: {type}"
    places = {(store.tensor, store.guard) for store in nest.stores}
    if not nest.updated and len(places) > len({tensor for tensor, _ in places}):
        # The parts of a join: a thread skips all the work of those that it lacks.
        code.store_apart(nest.stores)
    elif loads := [*filter(_can_fetch, nest.loads())]:
        # They stay in their stored type, since converting one would wait for it.
        struct, tensors = prefix + FETCHED, [load.args[0] for load in loads]
        members = (f"v{i}: {vec(t.type, t.width)}" for i, t in enumerate(tensors))
        stored = [fetching.element(*load.args[:2]) for load in loads]
        fetching.add(f"return {struct}({', '.join(stored)});")
        texts.append(f"struct {struct} {{ {', '.join(members)} }}")
        texts.append(_function(f"{prefix}{FETCH}(index: u32) -> {struct}", fetching))
        parameters += f", fetched: {struct}"
        for i, load in enumerate(loads):
            code.give(load, f"{load.type}(fetched.v{i})")
        code.store(nest.stores)
    else:
        code.store(nest.stores)
    return [*texts, _function(f"{prefix}{EPILOGUE}({parameters})", code)]


def _can_fetch(load: Term) -> bool:
    """Say whether a load always happens, at a place that the index alone decides."""
    tensor, index, guard = load.args
    is_computed = any(t.op in ("load", "call", "given") for t in walk(index.parts))
    return not (guard or is_computed or tensor.type in NARROW)
