"""Few rows that are long: a nest with a line, as several nests that each fill the GPU.

For each round of reductions, one nest reduces the parts of each line, and another their
results. The last of those also makes the rows' stores. If there are stores for each
element of a row, a nest with no line makes them. Between the nests, each result is held
as words in one of two scratch tensors.
"""

from collections.abc import Iterator, Sequence

from ..._support.keys import FUSED
from ..symbols.sizes import Size
from ..symbols.symbolic import apply
from .indices import Guard, Index, Term, along, axis, both, flat, inside, times
from .lines import PART, is_full, rounds_of
from .terms import (
    Nest,
    Replacer,
    Rewriter,
    Store,
    Tensor,
    extent_of,
    load,
    reduce,
    select,
    wgsl,
    zero,
)
from .tiles import count_of

_PAIR = "vec2<u32>"


def _words(one: Term) -> list[Term]:
    if one.type == _PAIR:
        return [wgsl(f"{{}}.{part}", "u32", one) for part in "xy"]
    return [wgsl("bitcast<u32>({})", "u32", one)]


def _stored(
    tensor: Tensor, values: Sequence[Term], at: Index, pitch: Size
) -> list[Store]:
    words = (word for value in values for word in _words(value))
    return [Store(tensor, at + times(pitch, n), word) for n, word in enumerate(words)]


def _loaded(
    tensor: Tensor, likes: Sequence[Term], at: Index, pitch: Size
) -> Iterator[Term]:
    for like in likes:
        count = len(_words(like))
        words = [load(tensor, at + times(pitch, n), ()) for n in range(count)]
        text = "vec2({}, {})" if count == 2 else f"bitcast<{like.type}>({{}})"
        yield wgsl(text, like.type, *words)
        at += times(pitch, count)


class _Within(Rewriter):
    """The last part may reach past the line's end, where nothing is loaded."""

    def __init__(self, line: Term, place: Index) -> None:
        super().__init__({line: place})
        self._line, self.live = line, both((), inside(place, extent_of(line)))

    def remade(self, one: Term) -> Term:
        if one.op == "load" and self._line in one.axes:
            tensor, index, guard = one.args
            return load(tensor, self.index(index), self.faulting(guard))
        return super().remade(one)

    def faulting(self, guard: Guard) -> Guard:
        return both(self.guard(guard), *self.live)


def in_parts(nest: Nest, parts: Size) -> tuple[list[Nest], list[Tensor]]:
    """Return the nests in order, and the scratch that they need."""
    assert nest.line is not None
    line, rows, rounds = nest.line, count_of(nest), rounds_of(nest)
    row = flat(tuple(map(along, nest.axes)), [*map(extent_of, nest.axes)])
    counts = [sum(len(_words(one)) for one in round) for round in rounds]
    full = [store for store in nest.stores if is_full(store, line)]
    kept = counts if full else counts[:-1]
    partial = Tensor(f"{FUSED}partial", "u32", times(max(counts), parts, rows))
    totals = Tensor(f"{FUSED}totals", "u32", times(sum(kept), rows))
    chunk = times(4, apply("ceil_div", extent_of(line), times(4, parts)))
    part, within, among = axis(PART, parts), axis("j", chunk), axis("j", parts)
    known: dict[Term, Term] = {}
    nests = []
    for number, reductions in enumerate(rounds):
        inner, earlier = (
            _Within(line, along(part) * chunk + along(within)),
            Replacer(known.get),
        )
        shares = []
        for one in reductions:
            kind, body, _ = one.args
            body = select(inner.live, inner.term(earlier.term(body)), zero(one.type))
            shares.append(reduce(kind, body, within))
        stores = _stored(partial, shares, along(part) * rows + row, times(parts, rows))
        nests.append(Nest((part, *nest.axes), within, tuple(stores)))

        bodies = _loaded(
            partial, reductions, along(among) * rows + row, times(parts, rows)
        )
        pairs = zip(reductions, bodies, strict=True)
        made = {one: reduce(one.args[0], body, among) for one, body in pairs}
        at = row + times(sum(counts[:number]), rows)
        stores = (
            _stored(totals, [*made.values()], at, rows) if number < len(kept) else []
        )
        if number == len(rounds) - 1:
            finish = Replacer((known | made).get)
            stores += (finish.store(s) for s in nest.stores if s not in full)
        written = {store.tensor for store in stores} & {totals, *nest.updated}
        nests.append(Nest(nest.axes, among, tuple(stores), frozenset(written)))
        known = known | dict(
            zip(made, _loaded(totals, reductions, at, rows), strict=True)
        )
    if full:
        last = Nest(
            (*nest.axes, line),
            None,
            tuple(full),
            nest.updated & {s.tensor for s in full},
        )
        nests.append(Replacer(known.get).nest(last))
    return nests, [partial, totals] if kept else [partial]
