"""What to write in place of a function that cannot be baked."""

from typing import Any

from .._array.values import Unsupported
from .._support.errors import suggest
from .registry import FUNCTIONS

_INSTEAD = {
    "select what is to stay with a mask, as in x[keep]": "delete trim_zeros",
    "count with np.bincount(x, minlength=n), or test with np.isin": (
        "unique unique_all unique_counts unique_inverse unique_values intersect1d "
        "union1d setdiff1d setxor1d"
    ),
    "call the function on whole arrays, and choose with np.where": (
        "apply_along_axis apply_over_axes generic_filter"
    ),
    "the elements exist only when the kernel runs; return the array": (
        "tolist tobytes tofile save savez savetxt array2string"
    ),
    "a baked array has no memory to address; use reshape, astype or "
    "sliding_window_view": "as_strided strides flags data base ctypes view flat",
}


def unsupported(real: Any) -> Unsupported:
    name = getattr(real, "__name__", type(real).__name__)
    advice = next((a for a, names in _INSTEAD.items() if name in names.split()), None)
    if advice is None:
        hint = suggest(name, {known.rpartition(".")[2] for known in FUNCTIONS} - {name})
        advice = (
            "write it with the functions that docs/numpy.md lists, or work it out "
            f"before the call and pass it in{hint}"
        )
    return Unsupported(f"{name} cannot be baked: {advice}")
