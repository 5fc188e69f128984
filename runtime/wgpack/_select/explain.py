"""An account of what a call would do."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from .._spec.keys import split_key
from .plan import Launch, Plan, ShaderCall
from .wording import word_rejection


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
    inputs that are copied first, since the call writes to their buffers.
    """

    __module__ = "wgpack"

    dispatches: tuple[Dispatch, ...]
    outputs: dict[str, tuple[int, ...]]
    rejected: tuple[str, ...]
    tuned: tuple[str, ...] = ()
    copied: tuple[str, ...] = ()

    @property
    def keys(self) -> list[str]:
        """The shader key of each dispatch."""
        return [dispatch.key for dispatch in self.dispatches]

    def __str__(self) -> str:
        lines = [f"a copy of {name}" for name in self.copied]
        lines += [str(dispatch) for dispatch in self.dispatches]
        lines += [f"output {name}: {list(s)}" for name, s in self.outputs.items()]
        lines += [f"tuned: {line}" for line in self.tuned]
        return "\n".join(lines + [f"passed over {line}" for line in self.rejected])


def explain(
    plan: Plan, starts: Mapping[int, Hashable], copied: Sequence[str]
) -> Explanation:
    """`starts` is equal for the slots of arguments that start at the same byte."""

    def overwritten(shader: ShaderCall) -> tuple[str, ...]:
        places = [o and starts.get(o.slot, o.slot) for o in shader.operands]
        pairs = shader.overwritable()
        return tuple(p.name for p in pairs if places[p.source] == places[p.target])

    dispatches = tuple(
        Dispatch(
            *split_key(op.shader.key)[:2],
            op.shader.key,
            {name: shape for name, (shape, _) in op.views.items()},
            op.grid,
            op.planner.key if op.planner else None,
            overwritten(op.shader),
            op.lines,
        )
        for op in plan.ops
        if isinstance(op, Launch)
    )
    shapes = {name: operand.shape for name, operand in plan.outputs.items()}
    tuned = {s: f"{s.key} in place of {s.default}, as for {s.call}" for s in plan.swaps}
    taken = {swap.key for swap in tuned}
    rejected = tuple(word_rejection(r) for r in plan.rejected if r.key not in taken)
    return Explanation(
        dispatches, shapes, rejected, tuple(tuned.values()), tuple(copied)
    )
