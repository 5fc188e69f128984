"""Encoding commands, which are operations on blocks, with their dispatches bound."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .._ops import Clear, Copy, Dispatch
from .._spec.fold import round_up
from .texels import encode_fill, encode_move

Command = Dispatch | Copy | Clear
PassEncoder = Callable[[Any, Sequence[Dispatch]], None]


def with_group(command: Dispatch) -> Dispatch:
    """Return a dispatch with a bind group, if only for one encoding."""
    make = command.make_group
    return replace(command, group=make()) if make and command.group is None else command


def encode(encoder: Any, commands: Sequence[Command], fill: PassEncoder) -> None:
    """Encode commands, giving each run of dispatches one compute pass."""
    run: list[Dispatch] = []
    for command in (*commands, None):
        if type(command) is Dispatch:
            run.append(with_group(command) if command.group is None else command)
            continue
        if run:
            compute_pass = encoder.begin_compute_pass()
            try:
                fill(compute_pass, run)
            finally:
                compute_pass.end()
            run = []
        if command is not None:
            encode_transfer(encoder, command)


def encode_transfer(encoder: Any, command: Any) -> None:
    """Encode a copy or a clear."""
    source, target, size = command.memory[0], command.memory[-1], command.value
    if type(command) is Clear and target.texture:
        encode_fill(encoder, command.filler, target)
    elif type(command) is Clear:
        encoder.clear_buffer(target.buffer, target.offset, round_up(size, 4))
    elif type(size) is int:
        ends = source.buffer, source.offset, target.buffer, target.offset
        encoder.copy_buffer_to_buffer(*ends, round_up(size, 4))
    else:
        encode_move(encoder, source, target, size)
