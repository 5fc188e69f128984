"""The programs of a nest with a line, along which it reduces.

A *team* of threads shares each row, and adds its results up in workgroup memory. One
reduction may need another's result, as a variance needs a mean, so they go in *rounds*.

| program | serves |
|---|---|
| held | A row that fits the team's registers, and is wanted in more than one round. |
| parts | Few rows that are long. `parts` makes steps of it. |
| loop | Any other. Each round goes along the row again. |
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..symbols.sizes import Size, Sym, node
from ..symbols.symbolic import apply
from .code import Code
from .indices import Term, along, axis, both, folded, inside, term, times
from .plans import LITERAL, THREADS, Plan, shader_plan
from .signature import Signature
from .terms import Nest, Store, extent_of, joined, reduce, select, zero
from .tiles import at_index, count_of, is_pair, room, step_along, tiled, vector_width
from .typical import typical
from .vectors import Aligner, Tests, in_vectors, share, without_flags

PART = "_part"  # The name of the axis that cuts a line into parts.
_ENOUGH_THREADS = 1 << 17  # To fill a large GPU.
# A thread that holds a row has this many vectors of it, and fewer in a short row.
_MANY, _FEW = 8, 2
_MOST_TURNS = 4096  # Of one thread's loop, before the line is cut into parts.
_LIVE, _FIRST = (
    term("given", t, type="bool") for t in ("team.live", "(team.lane == 0u)")
)


def rounds_of(nest: Nest) -> list[list[Term]]:
    """Return the reductions in groups, each needing only those of earlier ones."""
    after: dict[Term, int] = {}
    rounds: dict[int, list[Term]] = {}
    for one in nest.terms():
        after[one] = max((after[inner] for inner in one.inner()), default=0)
        if one.op == "reduce":
            rounds.setdefault(after[one], []).append(one)
            after[one] += 1
    return [rounds[number] for number in sorted(rounds)]


def is_full(store: Store, line: Term | None) -> bool:
    return line in store.place.axes


class _Layout(NamedTuple):
    """How a variant shares the work out."""

    nest: Nest  # Over tiles of rows.
    width: int  # Of the vectors along the line.
    extent: Size  # The line's length, in those.
    lanes: Size  # The threads of a team.
    is_across: bool  # Whether neighbouring threads take neighbouring rows.
    items: int  # The vectors of a thread in one turn.
    tests: Tests


def _count(op: str, *args: Any, most: float = math.inf) -> Size:
    """Return a count of 1 or more. No rule would simplify it, so none is tried."""
    is_free = any(isinstance(arg, Sym) for arg in args)
    made: Size = node(op, args, "int", (1, most)) if is_free else apply(op, *args)
    return made


def _power_over(size: Size, each: Size) -> Size:
    return _count("next_pow2", _count("ceil_div", size, each))


class Lines:
    def __init__(self, nest: Nest, signature: Signature) -> None:
        nest = tiled(nest, _short_axes(nest))
        assert nest.line is not None
        self._nest, self._line, self._signature = nest, nest.line, signature
        self._rows = rows = [one for one in nest.axes if one.args[0] != PART]
        self._is_pair = is_pair(nest, rows, nest.line)
        indices = [load.args[1] for load in nest.loads() if nest.line in load.axes]
        self._steps = [step_along(index, nest.line) for index in indices]
        beside = [step_along(index, rows[-1]) for index in indices] if rows else []
        votes = [
            a <= b for a, b in zip(beside, self._steps, strict=False) if a < math.inf
        ]
        self._is_across = 2 * sum(votes) > len(votes)
        has_full = any(is_full(store, nest.line) for store in nest.stores)
        self._sweeps = len(rounds_of(nest)) + has_full

    def plans(self, in_parts: Callable[[Size], Plan] | None) -> list[Plan]:
        """`in_parts` makes the program that cuts each line into so many parts."""
        layouts = [self._layout(is_wide=True)]
        if any(test is not True for test in layouts[0].tests) or layouts[0].width > 1:
            layouts.append(self._layout(is_wide=False))
        options: list[tuple[list[Any], Callable[[], Plan]]] = []
        if self._sweeps > 1 and not (self._is_across or self._is_pair):
            for layout in layouts:
                options += self._held(layout)
        if in_parts:
            parts = self._parts(layouts[0])
            options.append(([apply("<", 1, parts)], functools.partial(in_parts, parts)))
        options += (
            ([], functools.partial(self._shader, one, False)) for one in layouts
        )
        plans: list[Plan] = []
        for tests, make in (option for option in options if False not in option[0]):
            plans.append(plan := make())
            plan.when += [self._signature.expr(t) for t in tests if t is not True]
            if not plan.when:
                break
        return plans

    def _layout(self, *, is_wide: bool) -> _Layout:
        nest, length, tests = self._nest, extent_of(self._line), Tests()
        most, width = room(nest), 1
        if is_wide:
            nest = without_flags(nest, tests)
        if self._is_across:
            across = vector_width(extent_of(nest.axes[-1]), nest) if is_wide else 1
            nest, most = tiled(nest, {}, across, tests), most // across
        elif is_wide and min(self._steps, default=1) <= 4:
            width = vector_width(length, nest)
        most //= width
        if self._is_pair:  # Rows share the loads along the line.
            rows = min(typical(extent_of(self._rows[-1])), most, 4)
            nest = tiled(nest, {self._rows[-1]: rows} if rows > 1 else {})
        extent = share(length, width, tests)
        assert extent is not None
        count = _count("max", count_of(nest), 1)
        lanes = _count("min", _power_over(extent, _MANY), THREADS, most=THREADS)
        if self._is_across or self._is_pair:
            lanes = _count("min", lanes, _power_over(_ENOUGH_THREADS, count))
        if self._is_across:  # Enough teams side by side to read whole cache lines.
            abreast = _count("min", _count("next_pow2", count), 32)
            lanes = _count("min", lanes, _count("//", THREADS, abreast))
        items = 1 if self._is_pair else min(max(most, 1), 4)
        return _Layout(nest, width, extent, lanes, self._is_across, items, tests)

    def _held(self, layout: _Layout) -> list[tuple[list[Any], Callable[[], Plan]]]:
        options: list[tuple[list[Any], Callable[[], Plan]]] = []
        extent, rows = layout.extent, count_of(layout.nest)
        # Fewer items give more threads, which short rows and few rows have need of.
        has_few = apply(
            "and", apply("<=", rows, 256), apply("<=", extent, THREADS * _FEW)
        )
        is_small = apply("or", apply("<=", extent, 32), has_few)
        for items, test in (
            (_FEW, is_small),
            (_MANY, apply("<=", extent, THREADS * _MANY)),
        ):
            if items == _MANY or layout.width > 1:
                held = layout._replace(items=items, lanes=_power_over(extent, items))
                make = functools.partial(self._shader, held, True)
                options.append(([apply("<", 0, extent), test], make))
        return options

    def _parts(self, layout: _Layout) -> Size:
        threads = _count("max", times(count_of(layout.nest), layout.lanes), 1)
        wanted = _count("//", _ENOUGH_THREADS, threads)
        worth = _count(
            "min", wanted, _count("//", layout.extent, times(layout.lanes, 32))
        )
        needed = _count("ceil_div", layout.extent, times(layout.lanes, _MOST_TURNS))
        return _count("max", worth, needed, 1)

    def _shader(self, layout: _Layout, is_held: bool) -> Plan:
        signature, tests = self._signature, dict(layout.tests)
        code, turn = (
            Code(signature, LITERAL),
            axis("turn", None if is_held else layout.extent),
        )
        is_wide = any(test is not True for test in tests)
        nest = in_vectors(_along(layout, turn, tests), tests, counts_on_sizes=is_wide)
        code.add("let team = join_team(workgroup_idx, local_idx);")
        step = f"turn += {layout.items}u * uniforms.lanes"
        loop = (
            None if is_held else f"for (var turn = team.lane; turn < team.end; {step})"
        )
        if is_held:
            code.add("let turn = team.lane;")
        for reductions in rounds_of(nest):
            code.reduce(reductions, loop)
        code.store(store for store in nest.stores if _FIRST in store.guard)
        if full := [store for store in nest.stores if _FIRST not in store.guard]:
            with code.block(loop):
                code.store(full)
        name = f"held_{layout.items}" if is_held else "loop"
        is_first = is_wide or layout.width > 1
        plan = shader_plan(name + "_vectors" * is_first, tests, code, signature)
        plan.uniforms = {  # The layout of parts/team.wgsl.j2.
            "extent": signature.expr(layout.extent),
            "chunk": "extent",
            "parts": 1,
            "slots": signature.expr(count_of(layout.nest)),
            "lanes": signature.expr(layout.lanes),
            "pitch": ["//", THREADS, "lanes"] if layout.is_across else 1,
        }
        plan.workgroups = ["ceil_div", ["*", "slots", "lanes"], THREADS]
        if not is_held:
            turns = ["ceil_div", "extent", ["*", "lanes", layout.items]]
            plan.iterations = ["*", turns, self._sweeps]
        return plan


def _short_axes(nest: Nest) -> dict[Term, int]:
    """Return those that one thread should take whole, as they share some arithmetic."""
    calls = [t for t in nest.terms() if t.op == "call" and nest.line in t.axes]
    sizes = ((one, extent_of(one)) for one in reversed(nest.axes))
    short = ((one, n) for one, n in sizes if isinstance(n, int) and n <= 4)
    shared = (pair for pair in short if any(pair[0] not in t.axes for t in calls))
    return dict(itertools.islice(shared, 1))


class _Item(Aligner):
    """Writes one element along the line. `total` gives a reduction over all of them."""

    total: Callable[[Term], Term]

    def remade(self, one: Term) -> Term:
        return self.total(one) if one.op == "reduce" else super().remade(one)


def _along(layout: _Layout, turn: Term, tests: Tests) -> Nest:
    """Return the nest as one thread does it, with its row and its items spelled out."""
    nest, width = at_index(layout.nest, along(axis("team.slot", None))), layout.width
    assert nest.line is not None
    items: list[tuple[_Item, Any]] = []

    @functools.cache
    def total(one: Term) -> Term:
        kind, body, _ = one.args
        shares = []
        for start in range(0, len(items), width):
            vector = items[start : start + width]
            made = joined(kind, [item.term(body) for item, _ in vector])
            # Past the line's end an item repeats the last, which only a sum minds.
            shares.append(
                select(vector[0][1], made, zero(one.type)) if kind == "sum" else made
            )
        return reduce(kind, joined(kind, shares), turn)

    for number in range(layout.items):
        place = along(turn) + times(layout.lanes, number)
        live = both((), inside(place, layout.extent))
        for lane in range(width):
            at = folded(place, layout.extent, "edge") * width + lane
            items.append((_Item({nest.line: at}, turn, width, tests), live))
            items[-1][0].total = total
    stores = []
    for store in nest.stores:
        for item, live in (
            items if is_full(store, nest.line) else [(items[0][0], (_FIRST,))]
        ):
            made = item.store(store)
            stores.append(made._replace(guard=both(made.guard, _LIVE, *live)))
    return nest._replace(stores=tuple(stores))
