"""Comparing a result with its reference, within the tolerance of its type."""

from typing import Any

import numpy as np

# rtol and atol, or None for the usual one of a type.
Tolerances = tuple[float | None, float | None]


def compare(actual: Any, wanted: Any, within: Tolerances, where: str) -> None:
    if actual.shape != wanted.shape:
        raise AssertionError(
            f"{where}: shape {actual.shape}, but expected {wanted.shape}"
        )
    if actual.dtype.names:
        for field in actual.dtype.names:
            compare(actual[field], wanted[field], within, f"{field} in {where}")
    elif actual.dtype.kind == "c":
        compare(actual.real, wanted.real, within, f"the real part of {where}")
        compare(actual.imag, wanted.imag, within, f"the imaginary part of {where}")
    elif actual.dtype.kind == "f":
        usual = 2e-3 if actual.dtype.itemsize == 2 else 1e-5
        # Rounded as the result must be, so that an overflow is infinite in both.
        with np.errstate(over="ignore"):
            rounded = wanted.astype(actual.dtype).astype(np.float64)
        rtol, atol = (usual if given is None else given for given in within)
        np.testing.assert_allclose(
            actual.astype(np.float64), rounded, rtol, atol, err_msg=where
        )
    else:
        np.testing.assert_array_equal(actual, wanted, err_msg=where)
