"""The tables of operators and patterns.

An operator is a function `(g, *inputs, **attributes)`, and its signature says what is
supported. Keyword-only parameters are attributes, with ONNX's defaults; one annotated
as a `Literal` takes those values alone. A parameter `outputs` is given the number of
outputs that the node has. An operator sees only nodes of today's opset: `upgrades` has
rewritten the others.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args, get_origin

from .values import ModelValue

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    outputs: int | None  # The most that it makes, or None for any number.
    # Whether the host works it out, when it knows every input. Layers whose reference
    # implementation has faults say no.
    folds: bool
    limits: str  # What the signature cannot say, for the manual.

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.function).parameters.items())[1:])

    def choices(self) -> dict[str, tuple[Any, ...]]:
        notes = {name: p.annotation for name, p in self.parameters.items()}
        return {n: get_args(a) for n, a in notes.items() if get_origin(a) is Literal}

    def objections(self, attributes: dict[str, Any], outputs: int) -> Iterator[str]:
        """Yield what is unsupported about a node, whatever its inputs are."""
        choices = self.choices()
        for name, value in attributes.items():
            if name not in self.parameters:
                yield f"the attribute {name} is not supported"
            elif name in choices and value not in choices[name]:
                yield f"the attribute {name} = {value!r} is not supported"
        if self.outputs is not None and outputs > self.outputs:
            first = "output is" if self.outputs == 1 else f"{self.outputs} outputs are"
            yield f"only its first {first} supported"

    def call(
        self,
        g: Any,
        inputs: list[ModelValue | None],
        attributes: dict[str, Any],
        count: int,
    ) -> Any:
        named = attributes | (
            {"outputs": count} if "outputs" in self.parameters else {}
        )
        return self.function(g, *inputs, **named)


# By name, after the domain and a dot where that is not ONNX's own.
OPERATORS: dict[str, Operator] = {}
PATTERNS: dict[str, list[Callable[..., ModelValue | None]]] = {}


def operator(
    *names: str, outputs: int | None = 1, folds: bool = True, limits: str = ""
) -> Callable[[F], F]:
    def enter(function: F) -> F:
        for name in names:
            OPERATORS[name] = Operator(function, outputs, folds, limits)
        return function

    return enter


def pattern(*names: str) -> Callable[[F], F]:
    """Enter `function(g, origin)`, which is tried before those operators.

    It returns the node's result if the node ends its pattern, and otherwise None.
    """

    def enter(function: F) -> F:
        for name in names:
            PATTERNS.setdefault(name, []).append(function)
        return function

    return enter
