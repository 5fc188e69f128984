"""Finding a false `in_place` claim without waiting for its race to show.

In place, a thread may find any other thread's elements overwritten already. Whether it
does is up to the GPU, so this builds the worst cases by hand, in separate memory. It
cuts the launch into its first threads and the rest, and runs the first alone to learn
which elements are theirs. Each side then runs on an input in which the other side's
elements are overwritten, and must still give the same results.
"""

import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._api.kernel import Kernel
from .._bundle.reader import Bundle
from .._ops import Dispatch, Launch, Stage
from .._replay.recorder import with_own_launches
from .._select.plan import Call
from .._spec.fold import Grid
from .._spec.records import uniform_blocks

Arrays = dict[str, NDArray[Any]]
# The grid and the data of a launch of only the first threads or workgroups.
_Cut = tuple[Grid, bytes]
_THREADS, _WORD = "grid.threads", struct.Struct("<I")


@dataclass
class Interleavings:
    """For a call of one shader, whose output `target` is to overwrite `source`."""

    bundle: Bundle
    kernel: Kernel
    upload: Callable[[], dict[str, Any]]  # Gives fresh arguments, with the outputs.
    source: str
    target: str
    wanted: Arrays

    def __iter__(self) -> Iterator[tuple[str, Arrays, Arrays]]:
        """Yield an order in words, what it gives, and what it should give."""
        args, wanted = self.upload(), self.wanted
        old = args[self.source].numpy()
        # What each tensor starts as, which shows what was left alone. No thread writes
        # an output's mark, and a `read_write` input must keep its own values.
        inputs = {entry["name"] for entry in self.kernel._record["inputs"]}
        marks = {
            name: args[name].numpy() if name in inputs else _other_than(array)
            for name, array in wanted.items()
        }
        new = wanted[self.target].reshape(-1).view(old.dtype).reshape(old.shape)
        for first, cut in self._cuts(self._prepare(args)):
            early = self._run(old, marks, cut)
            done = _differs(early[self.target], marks[self.target]).reshape(old.shape)
            got = self._run(np.where(done, old, new), marks, cut)
            theirs = _changed(marks, early, got)
            yield (
                f"if {first} ran last",
                _mix(theirs, got, wanted),
                _mix(theirs, early, wanted),
            )
            # The rest cannot run alone, so the first run again, on their own results.
            # Whatever they write then does not count either.
            after = np.where(done, new, old)
            theirs = _changed(marks, early, self._run(after, marks, cut))
            got = self._run(after, {}, None)
            yield f"if {first} ran first", _mix(theirs, wanted, got), wanted

    def _prepare(self, args: dict[str, Any]) -> Call:
        with self.kernel._engine.core.lock:
            return with_own_launches(self.kernel._plan(self.kernel._name((), args)))

    def _run(self, source: NDArray[Any], outputs: Arrays, cut: _Cut | None) -> Arrays:
        args = self.upload()
        for name, array in (outputs | {self.source: source}).items():
            args[name].write(array)
        call = self._prepare(args)
        if cut:
            _, launch = _last_dispatch(call)
            launch.grid, launch.data = cut
        leases = [value._lease for value in args.values() if hasattr(value, "_lease")]
        self.kernel._engine.calls.issue(call, leases, None)
        return {name: args[name].numpy() for name in self.wanted}

    def _cuts(self, call: Call) -> Iterator[tuple[str, _Cut]]:
        stage, launch = _last_dispatch(call)
        for count in _places(math.prod(launch.grid)):
            if count <= launch.grid[0]:  # The first row of a folded grid.
                yield f"the first {count} workgroups", ((count, 1, 1), launch.data)
        variant = self.bundle._variant(stage.recipe.key)
        layouts = uniform_blocks(variant)
        own = stage.sources[: len(variant["bindings"])]
        for layout, source in zip(layouts, own[-len(layouts) :], strict=True):
            offsets = [f["offset"] for f in layout["fields"] if f["name"] == _THREADS]
            if offsets and source.kind == "block":
                at = source.at + offsets[0]
                for count in _places(*_WORD.unpack_from(launch.data, at)):
                    _WORD.pack_into(data := bytearray(launch.data), at, count)
                    yield f"the first {count} threads", (launch.grid, bytes(data))


def _last_dispatch(call: Call) -> tuple[Stage, Launch]:
    pairs = zip(call.plan.ops, call.values, strict=True)
    return [(op.stage, launch) for op, launch in pairs if type(op) is Dispatch][-1]


def _places(total: int) -> list[int]:
    return sorted(n for n in {1, 2, total // 2, total - 1} if 0 < n < total)


def _changed(marks: Arrays, one: Arrays, other: Arrays) -> Arrays:
    """Return masks of the elements that either of two runs wrote."""
    return {n: _differs(one[n], m) | _differs(other[n], m) for n, m in marks.items()}


def _mix(masks: Arrays, inside: Arrays, outside: Arrays) -> Arrays:
    return {n: np.where(mask, inside[n], outside[n]) for n, mask in masks.items()}


def _bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8).reshape(array.size, array.itemsize)


def _other_than(array: NDArray[Any]) -> NDArray[Any]:
    other = array.copy()
    _bytes(other)[:, 0] ^= 0x55
    return other


def _differs(a: NDArray[Any], b: NDArray[Any]) -> Any:
    return (_bytes(a) != _bytes(b)).any(axis=1).reshape(a.shape)
