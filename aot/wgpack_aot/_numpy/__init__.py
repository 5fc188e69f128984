"""The front end for functions that are written for NumPy.

The function runs once, on `TracedArray`s. Operators and NumPy's protocols lead from
those to `dispatch`. A call such as `np.zeros(x.shape)` has no array to lead there, so
what runs is a copy of the function (`twins`) that sees `stand_ins` for NumPy's names.

Where all arguments are known, `dispatch` calls NumPy itself. Otherwise it calls one of
`functions`, which is written on the array layer, or in NumPy's own terms through `xp`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph.model import TraceError
from .._graph.tracing.source import ProjectPython
from .._graph.tracing.tracer import Tracer


def run_numpy(
    function: Callable[..., Any], tracer: Tracer, python: ProjectPython
) -> None:
    if np.__version__.startswith("1."):
        raise TraceError(
            f"baking NumPy code needs NumPy 2 or later, but this is {np.__version__}; "
            "the bundle will run with either"
        )
    from .running import run

    run(function, tracer, python)
