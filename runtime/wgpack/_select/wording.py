"""Rejections in words, with the advice that would mend the call."""

import json
from collections.abc import Mapping, Sequence

from .._spec.keys import spell, split_key
from .._spec.limits import LowLimit, MissingFeatures
from .rejections import (
    Excluded,
    FalseCondition,
    LeftOut,
    Miss,
    RankTooLow,
    Reason,
    Rejection,
    StepMissed,
    UnbakedValue,
    UnfitFormat,
    VectorTooWide,
    causes,
    lacks_f16,
)

_SHOWN_REJECTIONS = 6
_USES = {"write": "store to", "filtered": "filter"}


def word_rejection(rejection: Rejection) -> str:
    return f"{rejection.key}: {_word_reason(rejection.reason)}"


def word_left_out(kernel: str, keys: Sequence[str]) -> str:
    """Word a call that would run, but for these keys."""
    lines = [_heading(kernel, keys[0])]
    lines += [f"  {word_rejection(Rejection(key, LeftOut()))}" for key in keys]
    return "\n".join([*lines, _add_to_usage(_listed(keys))])


def word_miss(miss: Miss) -> str:
    left_out = [r for r in miss.rejections if isinstance(r.reason, LeftOut)]
    # The nearest are those that an edit would mend, the most general first. Of those
    # that a usage file left out, the first would have been chosen.
    others = [r for r in reversed(miss.rejections) if r not in left_out]
    nearest = left_out + sorted(others, key=lambda r: not _edit(r.reason))
    halves = [r.key for r in nearest if any(map(lacks_f16, causes(r.reason)))]
    if halves and not left_out:
        # No manifest can mend this, and the other reasons would only mislead.
        return (
            f"{_heading(miss.kernel, halves[0])}\n"
            f"  {halves[0]}: the device lacks shader-f16\n"
            "Ask for that feature when the device is made, or use f32."
        )
    lines = [_heading(miss.kernel, nearest[0].key)]
    lines += [f"  {word_rejection(r)}" for r in nearest[:_SHOWN_REJECTIONS]]
    if len(nearest) > _SHOWN_REJECTIONS:
        lines.append(f"  and {len(nearest) - _SHOWN_REJECTIONS} more")
    if advice := _advice(miss, nearest[0]):
        lines.append(advice)
    return "\n".join(lines)


def word_casts(types: Mapping[str, str]) -> str:
    """Word a further line of advice to give arguments these types, if there are any."""
    if not types:
        return ""
    calls = [f'ops.cast({name}, to="{type}")' for name, type in types.items()]
    return f"\nConvert {_listed(list(types))} first, as with {_listed(calls)}."


def _listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if items[1:] else items[0]


def _heading(kernel: str, key: str) -> str:
    return f"{kernel}: no variant fits this call, which asks for {key}"


def _add_to_usage(keys: str) -> str:
    return f"To bake it, add {keys} to the usage file and rebuild."


def _advice(miss: Miss, nearest: Rejection) -> str | None:
    reason = nearest.reason
    if isinstance(reason, LeftOut):
        return _add_to_usage(nearest.key)
    if isinstance(reason, UnfitFormat):
        return "Use another format, or a device that has the feature."
    if isinstance(reason, StepMissed):
        return None  # the step's own message has it
    if miss.file is not None:
        program = split_key(nearest.key)[1] or "the kernel"
        edit = _edit(reason) or f"widen the `when` of {program}"
        return f"To bake it, {edit} in {miss.file} and rebuild."
    if isinstance(reason, UnbakedValue) and reason.is_type and reason.value == "c64":
        return (
            "No cast takes c64, which stock kernels only move. Upload its real and "
            "imaginary parts as tensors of f32, or write a kernel for it."
        )
    return None


def _word_reason(reason: Reason) -> str:
    match reason:
        case FalseCondition(text):
            return f"`{text}` is false"
        case Excluded(text):
            return f"`{text}` excludes it"
        case UnbakedValue(axis, value, baked, source):
            subject = source or f"this call's {axis}"
            values = ", ".join(map(spell, baked))
            return f"{subject} is {spell(value)}, and {axis} is baked for {values}"
        case RankTooLow(view, shape, rank):
            return f"the view {view} is {list(shape)}, over its rank of {rank}"
        case VectorTooWide(view, shape, strides, width):
            return (
                f"the view {view} is {list(shape)} with strides {list(strides)}, "
                f"which is not whole runs of {width} bytes"
            )
        case UnfitFormat(texture, format, use, feature):
            verb = _USES.get(use, f"bind as {use} storage")
            lack = f" without the feature {feature}" if feature else ""
            return f"{texture} is {format}, which the device cannot {verb}{lack}"
        case LeftOut():
            return "a usage file left it out of the bundle"
        case StepMissed(miss):
            return "its step " + word_miss(miss).replace("\n", "\n    ")
        case MissingFeatures() | LowLimit():
            return str(reason)


def _edit(reason: Reason) -> str | None:
    """Return the edit to a manifest that would remove a reason, if one is plain."""
    match reason:
        case Excluded(text):
            return f"take `{text}` out of exclude"
        case UnbakedValue(axis, value):
            return f"add {json.dumps(value, default=str)} to the axis {axis}"
        case RankTooLow(view, shape):
            return f"give the view {view} a rank of {len(shape)} or more"
        case VectorTooWide(view):
            return f"allow the view {view} a narrower vector"
        case MissingFeatures() | LowLimit():
            return "add a program that needs less of the device"
    return None
