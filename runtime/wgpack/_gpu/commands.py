"""Commands on buffers and textures, and encoding them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._spec.fold import Grid
from .texels import Fill, TexelCopy


@dataclass(slots=True)
class Compute:
    """A dispatch of `grid`, or of what the buffer `indirect` holds."""

    key: str
    pipeline: Any
    group: Any
    grid: Grid
    indirect: Any = None
    indirect_offset: int = 0
    lines: tuple[str, ...] = ()  # For profiles.
    # Where `group` is None, which `bind_budget` explains.
    make_group: Callable[[], Any] | None = None

    def bound(self) -> "Compute":
        """Return this dispatch with a bind group, if only for one encoding."""
        make = self.make_group
        return replace(self, group=make()) if make and self.group is None else self


@dataclass(slots=True)
class Transfer:
    """A copy between buffers, or with no source a clear."""

    source: Any
    source_offset: int
    target: Any
    target_offset: int
    size: int

    @property
    def key(self) -> str:
        return "(clear)" if self.source is None else "(copy)"

    def encode(self, encoder: Any) -> None:
        if self.source is None:
            encoder.clear_buffer(self.target, self.target_offset, self.size)
        else:
            encoder.copy_buffer_to_buffer(
                self.source,
                self.source_offset,
                self.target,
                self.target_offset,
                self.size,
            )


Command = Compute | Transfer | TexelCopy | Fill
PassEncoder = Callable[[Any, Sequence[Compute]], None]


def encode(encoder: Any, commands: Sequence[Command], fill: PassEncoder) -> None:
    """Encode commands, giving each run of dispatches one compute pass."""
    run: list[Compute] = []
    for command in (*commands, None):
        if isinstance(command, Compute):
            run.append(command.bound() if command.group is None else command)
            continue
        if run:
            compute_pass = encoder.begin_compute_pass()
            try:
                fill(compute_pass, run)
            finally:
                compute_pass.end()
            run = []
        if command is not None:
            command.encode(encoder)
