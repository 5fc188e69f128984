"""Which shaders a model is likely to need, for a session to compile ahead.

A bundle has every variant that some size could take, and most are for sizes that never
come. So the runtime's own selection is run here, with no device, on a seeded spread of
sizes, for each kind of device that would choose differently.
"""

import contextlib
import functools
import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from wgpack import Bundle, Error
from wgpack._select.planner import Selector
from wgpack._select.rules import Rules, nearest_entry
from wgpack._spec.expressions import Operand, strings_in
from wgpack._spec.layout import ITEMSIZE
from wgpack._spec.limits import BASELINE_LIMITS, DeviceFacts
from wgpack._spec.records import KernelRecord

# A model may refuse most sizes, so more calls are drawn than are needed.
_CALLS, _DRAWN = 64, 256
_COMMON = 0.1  # A share of the calls.
_LARGEST_SIZE = 2048
_MOST_ELEMENTS = 1 << 24  # Of one input.
_USUAL_FEATURES = frozenset(["shader-f16", "subgroups"])
# Those of a desktop's GPU.
_LIMITS = BASELINE_LIMITS | {
    "max-buffer-size": 1 << 31,
    "max-compute-invocations-per-workgroup": 1024,
    "max-compute-workgroup-size-x": 1024,
    "max-compute-workgroup-storage-size": 48 << 10,
    "max-storage-buffer-binding-size": 1 << 31,
    "max-storage-buffers-per-shader-stage": 16,
}


def likely_shaders(bundle: Bundle, name: str) -> list[str]:
    """Return keys in the order to compile them. With no size that suits, return all.

    Common ones come first, and of those the longest, which a first call waits for.
    """
    most = _largest_size(bundle, name)
    calls, used = list(_calls(bundle._kernel(name), most)), Counter[str]()
    for rules in _devices(bundle):
        selector, taken = Selector(rules), []
        guess = functools.partial(_read_back, random.Random(0), most)
        for arguments in calls:
            with contextlib.suppress(Error):
                for keys in _rounds(selector, bundle, name, arguments, guess):
                    used.update(sorted(keys))
                taken.append(arguments)
            if len(taken) == _CALLS:
                break
        calls = taken or calls
    ranked = [key for key, _ in used.most_common()]
    common = [key for key in ranked if used[key] >= _COMMON * used[ranked[0]]]
    common.sort(key=lambda key: -len(bundle.source(key)))
    return common + ranked[len(common) :] or bundle.keys()


def _largest_size(bundle: Bundle, name: str) -> int:
    """A loop that reads its turn's number is planned turn by turn. Three of those in
    one another would take 2048 ** 3 turns, so they get sizes of up to 13."""
    reads = (read["call"] for read in bundle._kernel(name).get("reads", ()))
    programs = (p for each in (name, *reads) for p in bundle._kernel(each)["programs"])
    depth = max(_depth(program.get("steps") or []) for program in programs)
    return math.ceil(math.pow(_LARGEST_SIZE, 1 / max(depth, 1)))


def _depth(steps: list[Any]) -> int:
    depths = [0]
    for start, loop in enumerate(steps, 1):
        if "repeat" in loop:
            inside = steps[start : start + loop["test"] + loop["steps"]]
            varies = loop["turn"] in set(strings_in([inside, loop["let"]]))
            depths.append(varies + _depth(inside))
    return max(depths)


def _rounds(
    selector: Selector,
    bundle: Bundle,
    name: str,
    arguments: dict[str, Any],
    guess: Callable[[], int],
) -> Iterator[set[str]]:
    """Yield the keys of each round of a call. What it would read back is guessed."""
    for read in bundle._kernel(name).get("reads", ()):
        call = selector.plan(read["call"], arguments)
        yield call.keys()
        arguments = arguments | {size: guess() for size in read["sizes"]}
        slots = itertools.count(sum(type(a) is Operand for a in arguments.values()))
        for (own, _, type_), shape in [
            *zip(call.plan.outputs, call.shapes, strict=True)
        ][1:]:
            arguments[own] = Operand(next(slots), type_, ITEMSIZE[type_], shape)
    yield selector.plan(name, arguments).keys()


def _devices(bundle: Bundle) -> Iterator[Rules]:
    needs = (bundle._variant(key)["features"] for key in bundle._index["shaders"])
    every = frozenset(feature for features in needs for feature in features)
    usual = every & _USUAL_FEATURES
    for features in dict.fromkeys([every, usual, usual - {"subgroups"}]):
        yield Rules(bundle, DeviceFacts(features, _LIMITS))
    for adapter in bundle._index.get("tuning", {}):
        lookup = functools.partial(nearest_entry, bundle._tuning(adapter))
        yield Rules(bundle, DeviceFacts(every, _LIMITS), lookup=lookup)


def _calls(kernel: KernelRecord, most: int) -> Iterator[dict[str, Operand]]:
    draws = random.Random(0)
    for turn in range(_DRAWN):
        drawn: dict[int | str, int] = {}
        arguments, capacity = {}, 0
        if "step" in kernel["model"]:  # Most calls of a decoder add one token.
            step = draws.choice([1, _size(draws, most, 1)])
            drawn[kernel["model"]["step"]] = step
            capacity = max(step, 1 << draws.randrange(6, 13))
        pairs = zip(kernel["inputs"], kernel["model"]["inputs"], strict=True)
        for slot, (entry, tensor) in enumerate(pairs):
            # Sizes with no name are taken to agree if they are on the same axis, or in
            # every other call if as many free ones come before them.
            sizes, free = list[Any](tensor["shape"]), itertools.count()
            for axis, size in enumerate(sizes):
                if not isinstance(size, int):
                    place = next(free) if turn % 2 else axis
                    new = _size(draws, most, place)
                    sizes[axis] = drawn.setdefault(size or place, new)
            shape = tuple(sizes)
            if (grows := tensor.get("grows")) is not None:
                shape = (*shape[:grows], capacity, *shape[grows + 1 :])
            type = entry["type"]
            arguments[entry["name"]] = Operand(slot, type, ITEMSIZE[type], shape)
        if all(math.prod(a.shape) <= _MOST_ELEMENTS for a in arguments.values()):
            yield arguments


def _read_back(draws: random.Random, most: int) -> int:
    """It may be a size, or the test of a branch."""
    return _size(draws, most, 1) if draws.random() < 0.7 else 0


def _size(draws: random.Random, most: int, axis: int) -> int:
    """A first axis is often a batch, and an image's sides are often multiples of 32."""
    if axis == 0 and draws.random() < 0.7:
        return draws.choice([1, 1, 1, 2, 3, 6, 8])
    size = 1 << draws.choice([0, 2, 3, 4, 5, 6, 7, 8, 8, 9, 9, 10])
    size += draws.randrange(size)
    size = size + -size % 32 if draws.random() < 0.5 else size
    return (size - 1) % most + 1
