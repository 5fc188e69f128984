"""Choosing between two pieces of work by a test. Only one of them runs."""

from collections.abc import Callable

from .._graph.model import Value
from .._graph.symbols.free_values import unwrap
from .._graph.tracing.branches import Branch, either
from .._graph.tracing.tensors import TracedTensor
from .builder import ArrayBuilder
from .spans import among
from .values import Array, HostValue, Size, Unsupported, form

Side = Callable[[], list[Array]]
# Up to so many elements that the host knows in both branches stay there.
_MOST_CHOSEN = 64


def chosen(g: ArrayBuilder, test: Size, then: Side, otherwise: Side) -> list[Array]:
    """Return the results of one side. Their sizes may differ, but not their ranks.

    `test` is free. Inside a loop it may be one bool on the GPU, if no size differs.
    """
    if is_mask := isinstance(test, Array):
        mask = g.tensor(test)
        first = _Traced(g, True, then, g.ops.equal(mask, 0))
        second = _Traced(g, True, otherwise, mask)
    else:
        first, second = _Traced(g, test, then), _Traced(g, form("not", test), otherwise)
    results: dict[int, Array] = {}
    pairs = list(zip(first.arrays, second.arrays, strict=True))
    for place, (a, b) in enumerate(pairs):
        if (a.dtype, a.rank) != (b.dtype, b.rank):
            raise Unsupported(
                f"its result {place} is {a.dtype} {a.shape} in one branch and "
                f"{b.dtype} {b.shape} in the other, but must have one type and rank"
            )
        is_known = not (is_mask or place in first.made or place in second.made)
        if is_known and a.shape == b.shape and len(a.items()) <= _MOST_CHOSEN:
            both = zip(a.items(), b.items(), strict=True)
            items = tuple(form("if", test, *pair) for pair in both)
            results[place] = HostValue.of(items, a.dtype, a.shape)
    rest = [place for place in range(len(pairs)) if place not in results]
    ends = [(first.value(place), second.value(place)) for place in rest]
    tensors = either(g.tracer, first.branch, second.branch, ends)
    for place, tensor in zip(rest, tensors, strict=True):
        results[place] = among(g.result(tensor, pairs[place][0].dtype), *pairs[place])
    return [results[place] for place in range(len(pairs))]


class _Traced:
    def __init__(
        self, g: ArrayBuilder, test: Size, side: Side, skip: TracedTensor | None = None
    ) -> None:
        self._g, self._side = g, side
        mask = None if skip is None else g.tracer.read(skip)
        self.branch = Branch(g.tracer, unwrap(test), self._run, mask)
        # By place, the results that the branch leaves on the GPU.
        self.made = dict(zip(self._placed, self.branch.ends, strict=True))

    def _run(self) -> list[TracedTensor]:
        with self._g.scope():
            self.arrays = self._side()
            # What the host knows may rest on a read, which only a tensor keeps alive.
            self._placed = [
                place
                for place, x in enumerate(self.arrays)
                if not isinstance(x, HostValue) or (x.is_free and self._g.tracer.reads)
            ]
            return [*map(self._tensor, self._placed)]

    def _tensor(self, place: int) -> TracedTensor:
        x = self.arrays[place]
        return self._g.tensor(x, type=self._g.stored(x.dtype))

    def value(self, place: int) -> Value:
        return self.made.get(place) or self._g.tracer.read(self._tensor(place))
