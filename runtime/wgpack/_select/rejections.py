"""Why a candidate was passed over, as a kind and its facts. `wording` words them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._spec.limits import Lack, MissingFeatures


@dataclass(frozen=True)
class FalseCondition:
    text: str


@dataclass(frozen=True)
class Excluded:
    text: str


@dataclass(frozen=True)
class UnbakedValue:
    """An axis lacks the value that the call gives it, through the argument `source`."""

    axis: str
    value: Any
    baked: list[Any]
    source: str | None
    is_type: bool


@dataclass(frozen=True)
class RankTooLow:
    view: str
    shape: tuple[int, ...]
    rank: int


@dataclass(frozen=True)
class VectorTooWide:
    view: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    width: int


@dataclass(frozen=True)
class UnfitFormat:
    """The device cannot use a texture so. With `feature`, if there is one, it could."""

    texture: str
    format: str
    use: str
    feature: str | None


@dataclass(frozen=True)
class LeftOut:
    """A usage file kept the variant out of the bundle, or a test passes over it."""


@dataclass(frozen=True)
class StepMissed:
    miss: Miss


Reason = (
    FalseCondition
    | Excluded
    | UnbakedValue
    | RankTooLow
    | VectorTooWide
    | UnfitFormat
    | LeftOut
    | StepMissed
    | Lack
)


@dataclass(frozen=True)
class Rejection:
    key: str
    reason: Reason


@dataclass(frozen=True)
class Miss:
    """A call that no candidate took. The rejections are in the order of trying."""

    kernel: str
    # The manifest's path, or None for a stock kernel, which users cannot edit.
    file: str | None
    rejections: tuple[Rejection, ...]

    def reasons(self) -> Iterator[Reason]:
        """Yield every reason, those of steps too."""
        for rejection in self.rejections:
            yield from causes(rejection.reason)

    def has_a_stock_type_missing(self) -> bool:
        """Say whether it, or a step, is of a stock kernel that lacks a type."""
        return any(
            reason.miss.has_a_stock_type_missing()
            if isinstance(reason, StepMissed)
            else self.file is None
            and isinstance(reason, UnbakedValue)
            and reason.is_type
            for reason in (rejection.reason for rejection in self.rejections)
        )


def causes(reason: Reason) -> Iterator[Reason]:
    if isinstance(reason, StepMissed):
        yield from reason.miss.reasons()
    else:
        yield reason


def lacks_f16(reason: Reason) -> bool:
    return isinstance(reason, MissingFeatures) and "shader-f16" in reason.features


class Missed(Exception):
    """No candidate suits a call or a step."""

    def __init__(self, miss: Miss) -> None:
        self.miss = miss


class Misfit(Exception):
    """A candidate does not suit the call. Another may."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason
