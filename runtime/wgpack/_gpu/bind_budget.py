"""Keeping the number of live bind groups below what lavapipe survives.

Mesa 26's lavapipe maps memory for each bind group, and crashes once the process has as
many mappings as Linux allows, 65,530 by default. A long loop can need more than that.
So past a budget a dispatch has no group of its own: it gets one each time that it is
encoded, which dies when the GPU is done with it.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .._errors import Error
from .._ops import Dispatch
from .commands import Command

# Both leave room for the groups that only queued work still holds.
_BUDGET = 24_576
_MOST_FOR_A_HOST = 40_960
_live = weakref.WeakSet[Any]()  # Those of all runtimes, since the limit is a process's.


def within_budget(make: Callable[[], Any]) -> Any:
    """Return a new bind group, or None if there are too many."""
    return _counted(make) if len(_live) < _BUDGET else None


def _counted(make: Callable[[], Any]) -> Any:
    _live.add(group := make())
    return group


def unbound(commands: Sequence[Command]) -> list[Dispatch]:
    return [c for c in commands if isinstance(c, Dispatch) and c.group is None]


def bind_for_host(commands: Sequence[Command]) -> None:
    """Give each dispatch a group, since a host's encoder holds them all at once."""
    missing = {id(command): command for command in unbound(commands)}.values()
    if missing and len(_live) + len(missing) > _MOST_FOR_A_HOST:
        raise Error(
            f"encoding this capture would keep {len(_live) + len(missing)} bind groups "
            f"alive, and the limit on lavapipe is {_MOST_FOR_A_HOST}: use replay()"
        )
    for command in missing:
        assert command.make_group is not None
        command.group = _counted(command.make_group)
