"""Tracing `wgpack.loop` into a `Repeat`.

The body runs once, with a free size for the turn. When it first touches a writable
tensor from outside, that tensor is given a stand-in value, since it may hold something
else in each turn. If the body then writes to it, it becomes one more state. If not, the
stand-in is just another name for what it held before.

The state is traced as if it had memory of its own. Run eagerly it may not, which shows
if the body writes by one name and reads by another. Then the loop is traced again, in a
form that has fewer names:

- State that the body always returns as it came is the given tensor in every turn, so
  the body gets that tensor, and it is state no more.
- Otherwise the first turn is taken out, and runs on the given tensors themselves. The
  other turns start from what it returned.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from wgpack._spec.records import MAX_LOOP_DEPTH
from wgpack._spec.tracing import next_state

from ..._read.loops import IMPLIED
from ..interface import describe
from ..model import Lines, Repeat, Reshape, TraceError, Value
from ..symbols.free_values import refuse_counts, unwrap, wrap
from ..symbols.sizes import Shape, Size, Sym, bounds, is_whole, node
from ..symbols.spelling import show
from ..symbols.symbolic import apply, size_of
from .aliases import Aliases
from .tensors import SharedStorage, TracedTensor, Turn
from .tracer import Tracer

# The forms of a size that is only read from an input.
_GIVEN = ("name", "index", "attr")
# Each turn that is taken out repeats the body's steps, and may nest the rest deeper.
_MOST_TURNS_TAKEN_OUT = 3

Function = Callable[..., Any]
State = tuple[TracedTensor, ...]


def trace_loop(
    tracer: Tracer,
    count: Any,
    body: Function,
    state: tuple[Any, ...],
    until: Function | None,
    taken_out: int = 0,
) -> State:
    """`taken_out` is how many turns of the same loop have been traced by themselves."""
    count = unwrap(count)
    loop = _LoopTracer(tracer, count, state)
    try:
        loop.trace(body, until)
    except BaseException:  # A front end may trace the loop again.
        loop.undo()
        raise
    clash = loop.clash()
    if clash is None and (taken_out or not loop.writes_only_at_first()):
        return loop.finish()
    loop.undo()
    if kept := loop.kept:
        return _without_state(tracer, count, body, state, until, taken_out, kept)
    if clash is not None and taken_out == _MOST_TURNS_TAKEN_OUT:
        raise TraceError(
            f"the write at {', '.join(clash)} may change the loop's state by another "
            "name, or another tensor through the state, in some turns only; let the "
            "body return a copy() of each tensor, or make new ones, as in x = x + 1"
        )
    return _first_turn_apart(tracer, count, body, state, until, taken_out)


def _without_state(
    tracer: Tracer,
    count: Size,
    body: Function,
    state: State,
    until: Function | None,
    taken_out: int,
    kept: set[int],
) -> State:
    def fewer(tensors: State) -> State:
        return tuple(t for i, t in enumerate(tensors) if i not in kept)

    def whole(tensors: State) -> State:
        rest = iter(tensors)
        return tuple(t if i in kept else next(rest) for i, t in enumerate(state))

    def turn(i: Any, *rest: TracedTensor) -> State:
        return fewer(next_state(body(i, *whole(rest))))

    test = until and (lambda *rest: until(*whole(rest)))
    return whole(trace_loop(tracer, count, turn, fewer(state), test, taken_out))


def _first_turn_apart(
    tracer: Tracer,
    count: Size,
    body: Function,
    state: State,
    until: Function | None,
    taken_out: int,
) -> State:
    def later_turn(i: Any, *now: TracedTensor) -> Any:
        return body(i + 1, *now)

    def all_turns(*unused: Any) -> State:
        second = next_state(body(0, *state))
        if bounds(count)[1] <= 1:
            return second
        rest = apply("max", apply("-", count, 1), 0)
        return trace_loop(tracer, rest, later_turn, second, until, taken_out + 1)

    if _always_runs(count, until):
        return all_turns()
    # A loop of at most one turn is an `if`.
    test = until and (lambda *unused: until(*state))
    return trace_loop(tracer, apply("min", count, 1), all_turns, state, test)


def _always_runs(count: Size, until: object) -> bool:
    return until is None and bounds(count)[0] > 0


class _LoopTracer:
    def __init__(self, tracer: Tracer, count: Any, state: tuple[Any, ...]) -> None:
        refuse_counts(count)
        if not is_whole(count):
            raise TraceError(
                f"a loop's count must be a whole number, but is {show(count)}; to let "
                "a tensor end the loop, give the most turns, and until"
            )
        tracer.require(apply("<=", 0, count), "a loop cannot run ", count, " times")
        for i, tensor in enumerate(state):
            if not isinstance(tensor, TracedTensor):
                raise TraceError(
                    f"a loop's state must be tensors, but state {i} is {tensor!r}; "
                    "make it one with wgpack.constant"
                )
        self._tracer, self._turn = tracer, Turn(tracer.turn)
        if self._turn.depth > MAX_LOOP_DEPTH:
            raise TraceError(f"loops nest more than {MAX_LOOP_DEPTH} deep")
        self._given: tuple[TracedTensor, ...] = state
        self._initial = [tracer.read(tensor) for tensor in state]
        self._now = [replace(value) for value in self._initial]
        self._seen = [
            TracedTensor(
                tracer, SharedStorage(v, t.storage.read_only, self._turn), v.shape
            )
            for v, t in zip(self._now, state, strict=True)
        ]
        name = f"wp_turn{len(tracer.turn_indices)}"
        index = node("name", (name,), "int", (0, max(bounds(count)[1] - 1, 0)))
        tracer.turn_indices[index] = self._turn
        self._loop = Repeat(count, index, [], [], [], None, [], [], [], tracer.where())

    def trace(self, body: Function, until: Function | None) -> None:
        tracer, loop = self._tracer, self._loop
        with tracer.inside(self._turn) as loop.checks:
            if until is not None:
                with tracer.block() as loop.test:
                    loop.stop = self._mask(until(*self._seen))
            with tracer.block() as loop.body:
                index = wrap(loop.index, tracer.settled)
                returned = next_state(body(index, *self._seen))
                if len(returned) != len(self._seen):
                    raise TraceError(
                        f"the loop's body returned {len(returned)} tensors for a "
                        f"state of {len(self._seen)}"
                    )
                self._next = [self._following(*pair) for pair in enumerate(returned)]
                self._outer = [
                    self._as_shape(storage.value, stand_in)
                    for storage, (_, stand_in) in self._turn.borrowed.items()
                ]
        sides = self._seen, self._given, returned
        self._aliases = Aliases(*([t.storage for t in side] for side in sides))
        # The states that are the given tensor in every turn.
        self.kept = {
            i
            for i, tensor in enumerate(returned)
            if tensor.is_view_like(self._seen[i]) or tensor.is_view_like(self._given[i])
        }

    def clash(self) -> Lines | None:
        """Return a write that the eager loop may see by a name that this one misses."""
        turn = self._turn
        clashes = []
        for state, other in self._aliases.ever:
            # The state is up to date at the start of each turn, but nothing else is.
            if other in turn.writes and turn.reads_after(state, other):
                clashes.append(turn.writes[other])
            if state in turn.writes and not other.has_ended and other in turn.reads:
                clashes.append(turn.writes[state])
        return min(clashes)[1] if clashes else None

    def writes_only_at_first(self) -> bool:
        """Say whether a state is written that is a given tensor only at first."""
        shared = {state for state, other in self._aliases.later if not other.has_ended}
        return any(
            self._is_written(i) and seen.storage not in shared
            for i, seen in enumerate(self._seen)
        )

    def undo(self) -> None:
        for storage, (before, _) in self._turn.borrowed.items():
            storage.value = before

    def finish(self) -> State:
        tracer, loop = self._tracer, self._loop
        ends = list(map(self._carry, self._initial, self._now, self._next))
        borrowed = zip(self._turn.borrowed.items(), self._outer, strict=True)
        for (storage, (before, stand_in)), after in borrowed:
            storage.value = self._carry(before, stand_in, after)
        if loop.stop:
            if any(value.texture for value in loop.state):
                raise TraceError(
                    "a loop with until cannot change a texture from turn to turn, "
                    "since the GPU cannot skip a texture's copy; use a tensor"
                )
            loop.implied = [tracer.kernels.stock(path) for path in IMPLIED]
        if loop.state:
            tracer.nodes.append(loop)
        self._pass_on_accesses()
        return self._results(ends)

    def _pass_on_accesses(self) -> None:
        """Take it that each read of a tensor from outside follows each write."""
        turn, outer = self._turn, self._turn.outer
        reads = [storage for storage in turn.reads if not storage.has_ended]
        if bounds(self._loop.count)[1] > 1:
            for storage in reads:
                storage.refuse_if_spoiled("a tensor that the loop's next turn reads")
        if outer:
            for storage, (_, lines) in turn.writes.items():
                outer.note_write(storage, lines)
            for storage in reads:
                outer.note_read(storage)

    def _results(self, ends: list[Value]) -> State:
        tracer, aliases, writes = self._tracer, self._aliases, self._turn.writes
        results, made = list(self._given), {}
        for i, (seen, last) in enumerate(zip(self._seen, ends, strict=True)):
            if i not in self.kept:
                results[i] = tracer.tensor(last)
                made[seen.storage] = results[i].storage
            elif self._is_written(i):
                tracer.write(self._given[i], last)
        for state, other in aliases.ever:
            if state in made and state in writes and not other.has_ended:
                tracer.spoil(other, writes[state][1])
        has_turns = _always_runs(self._loop.count, self._loop.stop)
        for state, other in aliases.later if has_turns else aliases.ever:
            if state in made and not (partner := made.get(other, other)).has_ended:
                made[state].may_share.add(partner)
                partner.may_share.add(made[state])
        return tuple(results)

    def _mask(self, mask: Any) -> Value:
        wanted = "until must return a one-element u32 tensor, as a comparison gives, "
        if not isinstance(mask, TracedTensor):
            raise TraceError(
                f"{wanted}but returned {mask!r}; a condition on sizes belongs in count"
            )
        value = self._tracer.read(mask)
        self._tracer.require(
            value.type == "u32" and apply("==", size_of(value.shape), 1),
            f"{wanted}but returned {value.type} ",
            value.shape,
            "; reduce it first, as with ops.max",
        )
        borrowed = self._turn.borrowed.items()
        if any(map(self._is_written, range(len(self._now)))) or any(
            storage.value is not stand_in for storage, (_, stand_in) in borrowed
        ):
            raise TraceError("until may write to no tensor; do that in the body")
        return value

    def _is_written(self, i: int) -> bool:
        return self._seen[i].storage.value is not self._now[i]

    def _following(self, i: int, tensor: Any) -> Value:
        if not isinstance(tensor, TracedTensor):
            raise TraceError(
                f"the loop's body must return tensors, but returned {tensor!r} for "
                f"state {i}"
            )
        now, value = self._now[i], self._tracer.read(tensor)
        same = apply("==", value.shape, now.shape)
        if (
            (value.type, value.texture) != (now.type, now.texture)
            or same is False
            or not may_be_equal(value.shape, now.shape)
        ):
            raise TraceError(
                f"the loop's state {i} starts as {describe(now)}, but the body "
                f"returned {describe(value)}; start it with the type and shape that "
                "every turn gives, or if these are always equal, reshape the result "
                "to the state's shape"
            )
        problem = f"the loop's state {i} has the shape ", now.shape
        self._tracer.require(same, *problem, ", but a turn gives ", value.shape)
        return self._as_shape(value, now)

    def _as_shape(self, value: Value, like: Value) -> Value:
        if value.shape == like.shape:
            return value
        self._tracer.nodes.append(
            Reshape(value, new := replace(like), self._loop.lines)
        )
        return new

    def _carry(self, initial: Value, now: Value, following: Value) -> Value:
        """Make a value state, unless no turn changes it, and return its last."""
        loop = self._loop
        if following is now:
            self._tracer.nodes.append(Reshape(initial, now, loop.lines))
            return initial
        loop.initial.append(initial)
        loop.state.append(now)
        loop.following.append(following)
        loop.results.append(replace(now))
        return loop.results[-1]


def may_be_equal(new: Shape | Size, old: Shape | Size) -> bool:
    """Say whether at most broadcasting, or a size's other name, tells them apart."""
    if isinstance(new, tuple) and isinstance(old, tuple):
        return all(map(may_be_equal, new, old))
    if new == old:
        return True
    if isinstance(new, Sym) and new.op in ("common", "broadcast"):
        return not isinstance(old, int) or old != 1
    return all(isinstance(size, Sym) and size.op in _GIVEN for size in (new, old))
