"""Why candidates were passed over, with the advice that would mend the call."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from .._spec.expressions import Operand
from .._spec.keys import spell, split_key
from .._spec.layout import ITEMSIZE
from .._spec.records import KernelRecord
from .values import further_names

_SHOWN_REJECTIONS = 6
# The causes that change what an error says, or that a test may excuse.
Cause = Literal["left out", "f16", "format", "type", "c64"]
LEFT_OUT = "a usage file left it out of the bundle"
# What the stock `cast` takes and gives, the best to advise first.
_CASTABLE = ("f32", "i32", "u32", "f16", "i16", "u16", "i8", "u8")
_MOST_TRIED = 512


class Misfit(Exception):
    """A candidate does not suit the call. Another may.

    `edit` is the change to a manifest that would mend that, if one is plain.
    """

    def __init__(
        self, text: str, edit: str = "", cause: Cause | None = None, step: Any = None
    ) -> None:
        self.text, self.edit, self.cause = text, edit, cause
        self.step: Miss | None = step


def lacking(lack: str) -> Misfit:
    cause: Any = "f16" if "shader-f16" in lack else None
    return Misfit(lack, "add a program that needs less of the device", cause)


def unbaked(
    axis: str, value: Any, baked: list[Any], source: Any, typed: bool
) -> Misfit:
    """An axis lacks the value that the call gives it, through the argument `source`."""
    subject = source if isinstance(source, str) else f"this call's {axis}"
    values = ", ".join(map(spell, baked))
    text = f"{subject} is {spell(value)}, and {axis} is baked for {values}"
    edit = f"add {json.dumps(value, default=str)} to the axis {axis}"
    return Misfit(text, edit, ("c64" if value == "c64" else "type") if typed else None)


class Rejection(NamedTuple):
    key: str
    misfit: Misfit

    def __str__(self) -> str:
        return f"{self.key}: {self.misfit.text}"

    def causes(self) -> Iterator[Cause | None]:
        step = self.misfit.step
        yield from step.causes() if step else [self.misfit.cause]


class Miss(Exception):
    """No candidate suits a call or a step. The rejections are in the order of trying.

    `file` is the manifest's path, or None for a stock kernel, which users cannot edit.
    """

    def __init__(self, kernel: str, file: str | None, tried: list[Rejection]) -> None:
        self.kernel, self.file, self.rejections = kernel, file, tried

    def causes(self) -> set[Cause | None]:
        """Return every cause, those of steps too."""
        return {cause for each in self.rejections for cause in each.causes()}

    def lacks_a_stock_type(self) -> bool:
        """Say whether it, or a step, is of a stock kernel that lacks a type."""
        return any(
            misfit.step.lacks_a_stock_type()
            if misfit.step
            else self.file is None and misfit.cause in ("type", "c64")
            for _, misfit in self.rejections
        )

    def __str__(self) -> str:
        absent = [r for r in self.rejections if r.misfit.cause == "left out"]
        # The nearest are those that an edit would mend, the most general first. Of
        # those that a usage file left out, the first would have been chosen.
        others = [r for r in reversed(self.rejections) if r not in absent]
        nearest = absent + sorted(others, key=lambda r: not r.misfit.edit)
        halves = [r.key for r in nearest if "f16" in r.causes()]
        if halves and not absent:
            # No manifest can mend this, and the other reasons would only mislead.
            return (
                f"{_heading(self.kernel, halves[0])}\n"
                f"  {halves[0]}: the device lacks shader-f16\n"
                "Ask for that feature when the device is made, or use f32."
            )
        lines = [_heading(self.kernel, nearest[0].key if nearest else self.kernel)]
        lines += [f"  {rejection}" for rejection in nearest[:_SHOWN_REJECTIONS]]
        if len(nearest) > _SHOWN_REJECTIONS:
            lines.append(f"  and {len(nearest) - _SHOWN_REJECTIONS} more")
        return "\n".join([*lines, *filter(None, map(self._advice, nearest[:1]))])

    def _advice(self, nearest: Rejection) -> str | None:
        key, misfit = nearest
        if misfit.cause == "left out":
            return _add_to_usage(key)
        if misfit.cause == "format":
            return "Use another format, or a device that has the feature."
        if misfit.step:
            return None  # the step's own message has it
        if self.file is not None:
            program = split_key(key)[1] or "the kernel"
            edit = misfit.edit or f"widen the `when` of {program}"
            return f"To bake it, {edit} in {self.file} and rebuild."
        if misfit.cause == "c64":
            return (
                "No cast takes c64, which stock kernels only move. Upload its real and "
                "imaginary parts as tensors of f32, or write a kernel for it."
            )
        return None


def word_left_out(kernel: str, keys: Sequence[str]) -> str:
    """Word a call that would run, but for these keys."""
    lines = [_heading(kernel, keys[0]), *(f"  {key}: {LEFT_OUT}" for key in keys)]
    return "\n".join([*lines, _add_to_usage(_listed(keys))])


def possible_casts(
    kernel: KernelRecord, args: dict[str, Any], has_f16: bool
) -> Iterator[dict[str, Operand]]:
    """Yield sets of arguments as casts would leave them, the fewest changes first.

    Advice is worth giving only if it works, so the call is planned again with each.
    The arguments that share a type change together.
    """
    types = [name for name in _CASTABLE if has_f16 or name != "f16"]
    # A cast makes a copy, so it is no use for an output.
    declared = {entry["name"]: entry["type"] for entry in kernel["inputs"]}
    # A variadic kernel's further inputs have the type of its first.
    first = next(iter(declared.values()), "")
    declared |= dict.fromkeys(further_names(len(args)), first)
    # For each axis that is a type: leaving it as it is, and then each other value.
    choices: list[list[dict[str, Operand]]] = []
    for axis in kernel["axes"]:
        named = (name for name in args if declared.get(name) == axis["name"])
        group = {name: args[name] for name in named if type(args[name]) is Operand}
        present = {operand.type for operand in group.values()}
        if present and present <= set(types):
            others = (t for t in types if t in axis["values"] and t not in present)
            choices.append([{}, *(_converted(group, other) for other in others)])
    trials = list(itertools.islice(itertools.product(*choices), 1, _MOST_TRIED))
    for trial in sorted(trials, key=lambda groups: sum(map(bool, groups))):
        yield {name: operand for group in trial for name, operand in group.items()}


def _converted(group: dict[str, Operand], type: str) -> dict[str, Operand]:
    return {n: Operand(o.slot, type, ITEMSIZE[type], o.shape) for n, o in group.items()}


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
