"""Calls with more inputs than a variadic kernel's two.

Such a kernel is associative, so each half of the inputs is joined, and then the two
results. Every dispatch binds what a call of two inputs does, and no element passes
through more than log2(inputs) of them, rounded up.
"""

from typing import Any

from .._errors import BundleError, Error
from .._spec.expressions import Operand
from .plan import Plan
from .reuse import Selecting


def further_names(count: int) -> list[str]:
    """Name the inputs past the second, of `count` in all."""
    return [f"input {number}" for number in range(3, count + 1)]


[THIRD] = further_names(3)


def add_pairs(
    selector: Selecting, name: str, args: dict[str, Any], plan: Plan
) -> dict[str, Operand]:
    """Add a call with further inputs to the plan, and return its output by name."""
    kernel = selector.bundle._kernel(name)
    left, right = (entry["name"] for entry in kernel["inputs"])
    output, shared = kernel["outputs"][0]["name"], args.copy()
    names = [left, right, *(n for n in further_names(len(args)) if n in args)]
    inputs, given = [shared.pop(n) for n in names], shared.pop(output, None)
    if None in inputs:
        raise Error(f"{name}: input {inputs.index(None) + 1} is None")

    def join(start: int, end: int, into: Operand | None = None) -> Any:
        if end - start == 1:
            return inputs[start]
        middle = (start + end + 1) // 2
        pair = {left: join(start, middle), right: join(middle, end), output: into}
        try:
            return selector.add_call(name, shared | pair, plan, 0)[output]
        except BundleError:
            raise
        except Error as error:
            sides = (
                f"{left} is {_span(start, middle)} and {right} is {_span(middle, end)}"
            )
            raise type(error)(f"{error} (here {sides})") from None

    return {output: join(0, len(inputs), given)}


def _span(start: int, end: int) -> str:
    return f"input {end}" if end - start == 1 else f"inputs {start + 1} to {end} joined"
