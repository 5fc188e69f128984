"""An account of what a call would do."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .. import _ops
from .._spec.keys import split_key
from .plan import Call
from .rules import Account


@dataclass(frozen=True)
class Dispatch:
    """One shader of a call.

    `views` are shapes in bound elements. Where `planner` names a shader, the GPU
    sizes the grid, and `grid` covers the most that it may ask for. `in_place` names
    the inputs that it overwrites as it goes, and `lines` the lines of traced
    functions that it came from, such as "rows.py:5".
    """

    __module__ = "wgpack"

    kernel: str
    program: str
    key: str
    views: dict[str, tuple[int, ...]]
    grid: tuple[int, int, int]
    planner: str | None
    in_place: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()

    def __str__(self) -> str:
        views = ", ".join(f"{name} {list(shape)}" for name, shape in self.views.items())
        grid = " x ".join(map(str, self.grid))
        sized = f"at most {grid}, sized by {self.planner}" if self.planner else grid
        over = f"\n  in place: {', '.join(self.in_place)}" if self.in_place else ""
        lines = f"\n  from: {', '.join(self.lines)}" if self.lines else ""
        return f"{self.key}{lines}\n  views: {views}\n  workgroups: {sized}{over}"


@dataclass(frozen=True)
class Explanation:
    """A call's dispatches, its outputs' shapes, and the variants passed over.

    `tuned` has a line for each choice that a tuning table changed. `copied` names the
    inputs that are copied first, since the call writes to their buffers. `stored` says
    why fusion left each of a traced function's values in memory.
    """

    __module__ = "wgpack"

    dispatches: tuple[Dispatch, ...]
    outputs: dict[str, tuple[int, ...]]
    rejected: tuple[str, ...]
    tuned: tuple[str, ...] = ()
    copied: tuple[str, ...] = ()
    stored: tuple[str, ...] = ()

    @property
    def keys(self) -> list[str]:
        """The shader key of each dispatch."""
        return [dispatch.key for dispatch in self.dispatches]

    def __str__(self) -> str:
        lines = [f"a copy of {name}" for name in self.copied]
        lines += [str(dispatch) for dispatch in self.dispatches]
        lines += [f"output {name}: {list(s)}" for name, s in self.outputs.items()]
        lines += [f"stored: {line}" for line in self.stored]
        lines += [f"tuned: {line}" for line in self.tuned]
        return "\n".join(lines + [f"passed over {line}" for line in self.rejected])


def explain(
    call: Call, account: Account, starts: Mapping[int, Hashable], copied: Sequence[str]
) -> Explanation:
    """`call` has its loops written out.

    `starts` is equal for the slots of arguments that start at the same byte.
    """
    dispatches = []
    for op, launch in zip(call.plan.ops, call.values, strict=True):
        if isinstance(op, _ops.Dispatch) and not op.stage.is_planner:
            stage = op.stage
            at = [starts.get(slot, slot) for slot in op.memory]
            over = tuple(p.name for p in stage.in_place if at[p.source] == at[p.target])
            kernel, program, _ = split_key(op.key)
            views, grid, planner = launch.views, launch.grid, stage.planner
            dispatches.append(
                Dispatch(kernel, program, op.key, views, grid, planner, over, op.lines)
            )
    names = (name for name, _, _ in call.plan.outputs)
    shapes = dict(zip(names, call.shapes, strict=True))
    tuned = {
        s: f"{s.key} in place of {s.default}, as for {s.call}" for s in account.swaps
    }
    taken = {swap.key for swap in tuned}
    rejected = dict.fromkeys(str(r) for r in account.rejected if r.key not in taken)
    notes = rejected, tuned.values(), copied, dict.fromkeys(account.stored)
    return Explanation(tuple(dispatches), shapes, *map(tuple, notes))


def joined(rounds: list[Explanation]) -> Explanation:
    """Return the account of a call from those of its rounds."""
    names = "dispatches", "rejected", "tuned", "stored"
    whole: Any = {name: sum((getattr(r, name) for r in rounds), ()) for name in names}
    return replace(rounds[-1], **whole)
