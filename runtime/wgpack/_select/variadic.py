"""Calls with more inputs than a variadic kernel's two.

Such a kernel is associative, so each half of the inputs is joined, and then the two
results. Every dispatch binds what a call of two inputs does, and no element passes
through more than log2(inputs) of them, rounded up.
"""

from typing import Any

from .._errors import Error
from .candidates import Candidates
from .choice import Choice, Invocation, step_of
from .rules import Rules


def further_names(count: int) -> list[str]:
    """Name the inputs past the second, of `count` in all."""
    return [f"input {number}" for number in range(3, count + 1)]


[THIRD] = further_names(3)


def add_pairs(
    rules: Rules, task: Invocation, args: dict[str, Any], choice: Choice
) -> None:
    """Add a step for each pair."""
    kernel, name = rules.bundle._kernel(task.name), task.name
    left, right = (entry["name"] for entry in kernel["inputs"])
    output, shared = kernel["outputs"][0]["name"], args.copy()
    names = [left, right, *(n for n in further_names(len(args)) if n in args)]
    inputs, given = [shared.pop(n) for n in names], shared.pop(output, None)
    if None in inputs:
        raise Error(f"{name}: input {inputs.index(None) + 1} is None")

    def join(start: int, end: int, into: Any = None) -> Any:
        if end - start == 1:
            return inputs[start]
        middle = (start + end + 1) // 2
        pair = shared | {left: join(start, middle), right: join(middle, end)}
        sides = f"{left} is {_span(start, middle)} and {right} is {_span(middle, end)}"
        # If the pair is at fault, this step says so before the choice's own error can.
        choice.ops.append(step := step_of(task, pair | {output: into}))
        step.origin = f" (here {sides})"
        if into is None:
            if not Candidates(rules, task, pair, choice).add_outputs():
                raise Error(f"{name}: no variant fits this call")
            into = choice.outputs[output]
            choice.ops[-1] = step_of(task, pair | {output: into}, (), step.origin)
        return into

    choice.outputs[output] = join(0, len(inputs), given)


def _span(start: int, end: int) -> str:
    return f"input {end}" if end - start == 1 else f"inputs {start + 1} to {end} joined"
