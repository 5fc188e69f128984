"""`wgpack bench`: a model's times through `Session.run`, arrays in and out."""

import statistics
import time
from collections import Counter
from collections.abc import Iterator

import numpy as np

import wgpack

from .._support.errors import plural
from .feeds import Feed, Trial, free_axes, shapes_text, sizes_in, with_state

_SLOWEST = 10
# How much a size grows from call to call. Many networks take only multiples of 32.
_STEPS = 1, 32


def bench(trial: Trial, runs: int) -> None:
    start = time.perf_counter()
    session = trial.open()
    opening = time.perf_counter() - start
    feed, *others = trial.feeds(session)
    print(f"{shapes_text(feed)}, on {session.runtime._engine.adapter_name}")
    _show("opening", opening)
    _show("the first call", _timed(session, feed))
    for thread in session._compilers or ():
        thread.join()
    if "step" not in session._model:  # State grows with no new shape.
        _time_new_shapes(session, feed, runs)
    _show("a seen shape", statistics.median(_timed(session, feed) for _ in range(runs)))
    for feed in others:
        times = [_timed(session, feed) for _ in range(runs + 1)]
        _show("one token", statistics.median(times[1:]))
    try:
        steps = session.profile(*with_state(session, feed))
    except wgpack.Error as error:
        print(f"no profile: {error}")
        return
    count = f"{len(steps):,} dispatch{'es' * (len(steps) != 1)}"
    _show("on the GPU", sum(step.seconds for step in steps), f"{count}; the slowest:")
    nodes: dict[str, float] = {}
    for step in steps:
        nodes[_nodes(step)] = nodes.get(_nodes(step), 0) + step.seconds
    for name, seconds in Counter(nodes).most_common(_SLOWEST):
        _show("", seconds, name)


def _show(title: str, seconds: float, note: str = "") -> None:
    print(f"{title:15}{seconds * 1e3:12,.3f} ms  {note}".rstrip(), flush=True)


def _timed(session: wgpack.Session, feed: Feed) -> float:
    rest, state = with_state(session, feed)
    session.runtime.wait()
    start = time.perf_counter()
    session.run(None, rest, state=state)
    return time.perf_counter() - start


def _nodes(step: wgpack.StepTime) -> str:
    names = [line.partition(":")[2] or line for line in step.lines] or [step.key]
    return names[0] + f" and {plural(len(names) - 1, 'other')}" * (len(names) > 1)


def _time_new_shapes(session: wgpack.Session, feed: Feed, runs: int) -> None:
    sizes = sizes_in(feed, session._model["inputs"])
    if not any(sizes.values()):
        return
    name = max(sizes, key=sizes.__getitem__)
    for step in _STEPS:
        lengths = range(sizes[name] + step, sizes[name] + step * (runs + 1), step)
        try:
            times = [_timed(session, f) for f in _grown(session, feed, name, lengths)]
        except wgpack.Error as error:
            why = str(error)
            continue
        note = f"{name} from {lengths[0]} to {lengths[-1]}"
        return _show("a new shape", statistics.median(times), note)
    print(f"no new shape: with a larger {name}, {why}")


def _grown(
    session: wgpack.Session, feed: Feed, name: str, lengths: range
) -> Iterator[Feed]:
    """Yield the feed with each length for one size. Its data repeats."""
    for length in lengths:
        grown = dict(feed)
        for tensor in session._model["inputs"]:
            key = tensor["name"]
            for axis in (axis for axis, size in free_axes(tensor) if size == name):
                grown[key] = np.take(grown[key], range(length), axis, mode="wrap")
        yield grown
