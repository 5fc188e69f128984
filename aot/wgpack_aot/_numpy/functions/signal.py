"""The convolutions of scipy.signal, as sums over sliding windows."""

from typing import Any

from ..operands import asarray, choice, promoted
from ..registry import implements
from ..stand_ins import xp
from ..tracing import Like, require

# As np.pad calls them.
_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _in_two_axes(name: str) -> None:
    @implements(f"scipy.signal.{name}2d", limits="for `valid`, the first is the larger")
    def slid(
        in1: Like,
        in2: Like,
        mode: str = "full",
        boundary: str = "fill",
        fillvalue: Like = 0,
    ) -> Any:
        choice("mode", mode, "full", "same", "valid")
        choice("boundary", boundary, *_BOUNDARIES)
        x, w = asarray(in1), asarray(in2)
        require(
            x.ndim == w.ndim == 2, "it takes matrices, not ", x.shape, " and ", w.shape
        )
        dtype, is_flipped = promoted(x, w), name == "convolve"
        ends = [(n - 1, n - 1) if mode == "full" else (0, 0) for n in w.shape]
        if mode == "same":
            ends = [(n // 2, (n - 1) // 2)[:: 1 if is_flipped else -1] for n in w.shape]
        x = xp.pad(
            x.astype(dtype), ends, _BOUNDARIES[boundary], constant_values=fillvalue
        )
        windows = xp.lib.stride_tricks.sliding_window_view(x, w.shape)
        return (windows * (xp.flip(w) if is_flipped else w.conj())).sum((2, 3), dtype)


_in_two_axes("convolve")
_in_two_axes("correlate")
