"""Which values are stored, and which are worked out wherever they are read.

A value that is stored has a *stage*: a loop over its elements. Going through the calls
from the last to the first, each one is asked what its readers want of it. A value whose
elements are each wanted once is *inlined* into the stage that wants them. One that is
wanted several times over is inlined only if it is cheap, so a chain of stencils stores
each step. A value far larger than all that it reads, such as the distances between all
pairs of points, is cheaper to work out again than to store.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..model import Call, Value
from ..symbols.sizes import Shape, Size
from ..symbols.symbolic import size_of
from .definitions import At, Definition, Formula, Reduction
from .formulas import short_name
from .indices import NEVER, Index, Term, along, axis, flat, frame_of, reframed, term
from .moves import Write
from .networks import Rank
from .terms import wide
from .typical import typical_count

MAX_BINDINGS = 8  # WebGPU's baseline of storage buffers in a shader.
# These bound a driver's time to compile: the operations, and the calls of any kind.
MAX_COST, MAX_CALLS = 48, 96
# The most operations that may be done again for one element, and loads that they need.
_CHEAP_COST, _CHEAP_LOADS = 16, 2
_MOST_COPIES = 64  # Of one value, in a shader's unrolled reductions.
_OUTER = 4  # A value is so many times larger than the largest tensor that it reads.


class Read(NamedTuple):
    """An element that a stage wants. `reader` asked for `operand`, for `parent`."""

    stage: Stage
    at: At
    place: Index
    repeats: float = 1  # How often the stage wants each element.
    copies: int = 1  # How often the code for it is written out.
    in_line: bool = False  # Whether a reduction asks for it.
    in_pairs: bool = False  # And that through a value larger than what it reads.
    reader: Definition | None = None
    operand: Value | None = None
    parent: Read | None = None


@dataclass(eq=False)
class Stage:
    definition: Definition
    position: int
    reason: str  # Why its value is stored.
    whole: Value | None  # The tensor that it writes a part of, in place.
    inlined: list[Definition] = field(default_factory=list)
    cost: int = 0
    reads: dict[Value, dict[Any, Read]] = field(default_factory=dict)
    # The flat index of the element that it makes, of that which it stores in `whole`,
    # and for a reduction of the source's element.
    own: Index = field(default_factory=Index)
    target: Index | None = None
    source: Index | None = None

    @property
    def value(self) -> Value:
        return self.definition.result

    @property
    def shape(self) -> Shape:
        """That of its loop."""
        if self.whole and isinstance(self.definition, Write):
            part: Value = self.definition.part
            return part.shape
        return self.value.shape

    @property
    def is_readied(self) -> bool:
        """Whether a pass has asked for it to be stored, for the sake of an epilogue."""
        return bool(self.definition.call.why)

    @property
    def definitions(self) -> list[Definition]:
        return [*reversed(self.inlined), self.definition]


class _Cone(NamedTuple):
    """What an element takes, if all that it can be made of is inlined."""

    cost: int
    loads: int
    leaves: frozenset[Value]


class Block(NamedTuple):
    """What the calls of a graph, or of a loop's body, may count on around them."""

    root: Callable[[Value], Value]  # The value that another is a reshape of.
    needed: dict[Value, str]  # What must be in memory, and why.
    overwritten: dict[Value, int]  # The position of the call that writes over it.
    last_read: dict[Value, float]  # Infinite for what may not be written over.
    hosted: set[Value]  # The results of the calls that can take an epilogue.


class Stages:
    """`stages` has those of the stored values, in order."""

    def __init__(self, definitions: dict[int, Definition], block: Block) -> None:
        self._block, self._root = block, block.root
        self._cones: dict[Value, _Cone] = {}
        self._wholes: dict[Definition, Value] = {}
        for position, definition in definitions.items():
            self._look_at(definition, position)
        # A readied stage is first let go past the bindings, since most of what it reads
        # on the way is inlined in turn.
        for is_lenient in True, False:
            self._is_lenient = is_lenient
            self._wanted: dict[Value, list[Stage]] = {}
            self.stages: list[Stage] = []
            for position, definition in reversed(definitions.items()):
                self._decide(definition, position)
            readied = (stage for stage in self.stages if stage.is_readied)
            if all(len(stage.reads) + 2 <= MAX_BINDINGS for stage in readied):
                break
        self.stages.reverse()

    # From the first call to the last.

    def _cone(self, value: Value) -> _Cone:
        value = self._root(value)
        is_lazy = value in self._cones and value not in self._block.needed
        return self._cones[value] if is_lazy else _Cone(0, 1, frozenset([value]))

    def _look_at(self, definition: Definition, position: int) -> None:
        if isinstance(definition, Write) and self._is_in_place(definition, position):
            whole = self._wholes[definition] = self._root(definition.whole)
            self._block.overwritten[whole] = position
            self._block.needed.setdefault(whole, "a part of it is written in place")
            self._block.needed.setdefault(definition.result, "it is written in place")
        copies = 1
        if isinstance(definition, Rank):
            return
        if isinstance(definition, Reduction):
            if not isinstance(definition.length, int) or not definition.is_short:
                return
            copies = definition.length
        cones = [*map(self._cone, dict.fromkeys(definition.call.reads()))]
        leaves = frozenset().union(*(cone.leaves for cone in cones))
        if len(leaves) <= 2 * MAX_BINDINGS:
            cost = (definition.cost + sum(cone.cost for cone in cones)) * copies
            loads = sum(cone.loads for cone in cones) * copies
            self._cones[definition.result] = _Cone(
                min(cost, 999), min(loads, 999), leaves
            )

    def _is_in_place(self, write: Write, position: int) -> bool:
        """Otherwise the result is a new tensor, which chooses between old and new."""
        whole = self._root(write.whole)
        if self._block.last_read[whole] > position:
            return False  # It would have to be copied first.
        is_lazy = self._cone(whole).leaves != {whole}
        if is_lazy and self._cone(whole).loads <= _CHEAP_LOADS + 1:
            return False
        is_most = 2 * typical_count(write.part.shape) >= typical_count(whole.shape)
        return not (is_most and (is_lazy or whole in self._cone(write.part).leaves))

    def _is_outer(self, value: Value) -> bool:
        if (cone := self._cones.get(value)) is None:
            return False
        largest = max((typical_count(leaf.shape) for leaf in cone.leaves), default=1)
        return typical_count(value.shape) > _OUTER * largest

    # From the last call to the first.

    def _decide(self, definition: Definition, position: int) -> None:
        value = definition.result
        stages = self._wanted.get(value, [])
        reads = [read for stage in stages for read in stage.reads[value].values()]
        if not reads and value not in self._block.needed:
            return  # As a part of a join is, of which only others are read.
        reason = self._block.needed.get(value) or self._is_repeated(definition, reads)
        if not reason and self._is_pooled(definition, stages):
            reason = "it is pooled and read again, and an epilogue stores it for free"
        if not reason:
            more = [(r.stage, self._expanded(definition, r)) for r in reads]
            reason = self._has_no_room(definition, position, more)
        if reason:
            self._store(definition, position, reason)
            return
        for stage in stages:
            stage.cost += definition.cost * len(stage.reads.pop(value))
            stage.inlined.append(definition)
        for _, found in more:
            self._note(found)

    def _is_repeated(self, definition: Definition, reads: list[Read]) -> str | None:
        """Say why a value costs too much to work out for these reads, if it does."""
        value, call = definition.result, definition.call
        if isinstance(definition, Rank):
            return "it is a reduction"
        if isinstance(definition, Reduction):
            if not isinstance(definition.length, int) or not definition.is_short:
                return "it is a reduction"
            copies = definition.length * sum(read.copies for read in reads)
            if copies > _MOST_COPIES or not all(read.in_line for read in reads):
                return "it is a reduction"
        times = sum(read.repeats for read in reads)
        # What only moves one tensor hands each read on, so that tensor is judged.
        if times <= 1 or (not definition.cost and len(call.reads()) <= 1):
            return None
        cost, loads, leaves = self._cones.get(value, _Cone(999, 999, frozenset()))
        # Storing it would keep these stages from being an epilogue.
        is_readied = all(read.stage.is_readied for read in reads)
        if is_readied and not self._block.hosted.isdisjoint(leaves):
            return None
        if self._is_outer(value) and times <= 16 and cost * len(reads) <= 4 * MAX_COST:
            return None
        # For one number, a dispatch costs more than each thread's working it out.
        is_single = size_of(value.shape) == 1 and len(leaves) <= _CHEAP_LOADS
        if is_single and cost <= _CHEAP_COST:
            return None
        # Beside a network's comparisons, a little arithmetic is free.
        is_ranked = all(isinstance(r.stage.definition, Rank) for r in reads)
        if is_ranked and cost <= _CHEAP_COST and loads <= _CHEAP_LOADS:
            return None
        # Beside a large tensor's loads, a small one's arithmetic is free.
        is_small = len(reads) == 1 and not reads[0].in_pairs
        times = (
            2 if is_small else times if any(r.in_pairs for r in reads) else len(reads)
        )
        if cost * times <= _CHEAP_COST and loads <= _CHEAP_LOADS + is_small:
            return None
        return "each element is read several times, and costs more to work out again"

    def _is_pooled(self, definition: Definition, stages: list[Stage]) -> bool:
        """Say whether a value is like the activation before a squeeze and excitation.

        A mean over pixels cannot be in the convolution's epilogue, so some tensor is
        stored. If it is the activation, neither reader has to work that out.
        """
        value, cone = definition.result, self._cone(definition.result)
        if len(stages) < 2 or not isinstance(definition, Formula) or not cone.cost:
            return False
        readers = (stage.definition for stage in stages)
        is_pooled = any(isinstance(d, Reduction) and not d.is_trailing for d in readers)
        hosted = (v for v in cone.leaves if v in self._block.hosted)
        counts = {size_of(v.shape) for v in hosted if v not in self._block.needed}
        return is_pooled and size_of(value.shape) in counts

    def _has_no_room(
        self,
        definition: Definition,
        position: int,
        more: list[tuple[Stage, list[tuple[Value, Read]]]],
    ) -> str | None:
        for stage in dict.fromkeys(stage for stage, _ in more):
            found = [pair for other, pairs in more if other is stage for pair in pairs]
            count = sum(other is stage for other, _ in more)
            tensors = {*stage.reads, *(value for value, _ in found)} - {
                definition.result
            }
            logs = any(d.may_fault for d in (definition, *stage.definitions))
            # A reduction may need one more for its partial results.
            spare = 1 + logs + isinstance(stage.definition, Reduction)
            is_bounded = not (self._is_lenient and stage.is_readied)
            if is_bounded and len(tensors) + spare > MAX_BINDINGS:
                return f"its reader would bind more than {MAX_BINDINGS} tensors"
            cost = stage.cost + definition.cost * count
            if cost > MAX_COST or len(stage.inlined) >= MAX_CALLS or count > MAX_COST:
                return "its reader's shader would be too long"
            for value, read in found:
                written = self._block.overwritten.get(value, -1)
                is_same = value is stage.whole and read.place == stage.target
                if position < written <= stage.position and not is_same:
                    return "a tensor that it reads is written before its reader runs"
        return None

    def _store(self, definition: Definition, position: int, reason: str) -> None:
        stage = Stage(definition, position, reason, self._wholes.get(definition))
        stage.cost, frame = definition.cost, frame_of(stage.shape)
        at = At(tuple(along(axis(f"a{i}", size)) for i, size in enumerate(frame)))
        stage.own = flat(at.coordinates, frame)
        read = Read(stage, at, stage.own)
        asking = _Asking(self._root, definition, read, self._is_outer)
        if stage.whole and isinstance(definition, Write):
            whole = frame_of(definition.whole.shape)
            stage.target = flat(definition.map.into(at.coordinates), whole)
            asking.element(definition.part, at)
        else:
            definition.element(asking, at)
        if isinstance(definition, Reduction):
            stage.source = asking.found[0][1].place
        self._note(asking.found)
        self.stages.append(stage)

    def _expanded(self, definition: Definition, read: Read) -> list[tuple[Value, Read]]:
        """Return what working an element out would read in turn."""
        asking = _Asking(self._root, definition, read, self._is_outer)
        definition.element(asking, read.at)
        return asking.found

    def _note(self, found: list[tuple[Value, Read]]) -> None:
        for value, read in found:
            if value not in read.stage.reads:
                self._wanted.setdefault(value, []).append(read.stage)
            reads = read.stage.reads.setdefault(value, {})
            reads.setdefault((read.place, read.at.guard), read)


class _Asking:
    """A reader that only notes which elements one call asks for."""

    def __init__(
        self,
        root: Callable[[Value], Value],
        definition: Definition,
        read: Read,
        is_outer: Callable[[Value], bool],
    ) -> None:
        self._root, self._definition, self._read = root, definition, read
        self._is_outer = is_outer
        self.found: list[tuple[Value, Read]] = []

    def element(self, value: Value, at: At) -> Term:
        definition, before, root = self._definition, self._read, self._root(value)
        frame, copies = frame_of(root.shape), before.copies
        at = at.moved(reframed(at.coordinates, frame_of(value.shape), frame))
        reduces = isinstance(definition, Reduction)
        if isinstance(definition, Reduction) and definition.is_short:
            copies *= definition.length if isinstance(definition.length, int) else 1
        read = Read(
            before.stage,
            at,
            flat(at.coordinates, frame),
            before.repeats * definition.repeats(value),
            copies,
            before.in_line or reduces,
            before.in_pairs or (before.in_line and self._is_outer(definition.result)),
            definition,
            value,
            before,
        )
        if NEVER not in at.guard:
            self.found.append((root, read))
        return term("asked", root, read.place, type=wide(value.type))

    def number(self, call: Call, name: str, number: Any, type: str) -> Term:
        return term("given", name, type=wide(type))

    def line_of(self, call: Call) -> int:
        return 0

    def line(self, reduction: Definition, length: Size) -> Term:
        depth, read = 0, self._read
        while read.parent:
            depth, read = depth + isinstance(read.reader, Reduction), read.parent
        return axis(f"j{depth}", length)


def read_by(call: Call) -> str:
    return f"{short_name(call.kernel)} reads it from memory"
