"""Calls as a person writes them: `matmul(f32[8, 512], f32[512, 512])`."""

import ast
import json
import warnings
from dataclasses import dataclass
from typing import Any

from wgpack._spec.keys import STOCK_PREFIX
from wgpack._spec.layout import ITEMSIZE, SPELLED_OUT
from wgpack._spec.records import KernelRecord

from .._support.errors import BuildError, choices, plural

_EXAMPLE = "a call looks like matmul(f32[8, 512], f32[512, 512])"
_BIGGEST = 2**63


@dataclass(frozen=True)
class TensorSpec:
    """A tensor to make. `fill` is empty, a value, a range, or a .npy file's path."""

    type: str
    shape: tuple[int, ...]
    fill: tuple[Any, ...] = ()

    def __str__(self) -> str:
        fill = f"({', '.join(map(_spell, self.fill))})" if self.fill else ""
        return f"{self.type}[{', '.join(map(str, self.shape)) or '()'}]{fill}"


@dataclass(frozen=True)
class WrittenCall:
    kernel: str
    named: dict[str, Any]
    positional: tuple[Any, ...] = ()

    def __str__(self) -> str:
        named = (f"{name}={_spell(value)}" for name, value in self.named.items())
        return f"{self.kernel}({', '.join([*map(_spell, self.positional), *named])})"

    def bound(self, record: KernelRecord) -> "WrittenCall":
        """Return the one spelling of this call: by name, in order, less defaults."""
        inputs = [entry["name"] for entry in record["inputs"]]
        if len(self.positional) > len(inputs):
            raise BuildError(
                f"{self.kernel} has {plural(len(inputs), 'input')}, and all else is "
                "given by name"
            )
        given = dict(zip(inputs, self.positional, strict=False))
        entries: list[Any] = [*record["inputs"], *record["params"], *record["uniforms"]]
        defaults = {e["name"]: e.get("default") for e in [*entries, *record["outputs"]]}
        for name, value in self.named.items():
            if name not in defaults:
                hint = choices(name, defaults)
                raise BuildError(f"{self.kernel} has no argument {name}{hint}")
            if name in given:
                raise BuildError(f"{name} is given twice")
            given[name] = value
        named = {
            n: given[n] for n, usual in defaults.items() if given.get(n, usual) != usual
        }
        return WrittenCall(self.kernel, named)


def parse_call(text: str) -> WrittenCall:
    """Read a call's syntax. Whether a kernel takes it is not looked at."""
    text = " ".join(text.strip().splitlines())
    prefix = STOCK_PREFIX if text.startswith(STOCK_PREFIX) else ""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.removeprefix(prefix), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", error)
        raise BuildError(f"cannot parse {text[:200]!r}: {reason}; {_EXAMPLE}") from None
    match tree:
        case ast.Call(ast.Name(kernel), args, keywords) if all(k.arg for k in keywords):
            named = {str(k.arg): _value(k.value) for k in keywords}
            if len(named) < len(keywords):
                raise BuildError(f"{text[:200]!r} gives an argument twice")
            return WrittenCall(prefix + kernel, named, tuple(map(_value, args)))
    raise BuildError(f"{text[:200]!r} is not a call; {_EXAMPLE}")


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Subscript(ast.Name(name), sizes):
            shape = _literal(sizes)
            shape = shape if isinstance(shape, list) else [shape]
            if not all(type(n) is int and 0 <= n < _BIGGEST for n in shape):
                raise BuildError(
                    f"the sizes in {ast.unparse(node)} must be whole numbers"
                )
            return TensorSpec(SPELLED_OUT.get(name, name), tuple(shape))
        case ast.Call(ast.Subscript(ast.Name()) as tensor, args, []):
            spec, fill = _value(tensor), tuple(map(_literal, args))
            match fill:
                case [int() | float() | str()]:
                    return TensorSpec(spec.type, spec.shape, fill)
                case [int() | float() as low, int() | float() as high] if low < high:
                    return TensorSpec(spec.type, spec.shape, fill)
            raise BuildError(
                f"in {ast.unparse(node)}, the contents must be (value), (low, high) "
                'or ("file.npy")'
            )
        case ast.Name(name) if SPELLED_OUT.get(name, name) in ITEMSIZE:
            return SPELLED_OUT.get(name, name)
    return _literal(node)


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Tuple(items) | ast.List(items):
            return [_literal(item) for item in items]
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -_literal(ast.Constant(number))
        case ast.Constant(int() | float() as number) if abs(number) >= _BIGGEST:
            if isinstance(number, int) or number == float("inf"):
                raise BuildError("a number in a call is too large")
            return number
        case ast.Constant(int() | float() | str() | None as value):
            return value
    raise BuildError(
        f"{ast.unparse(node)} is not a tensor such as f32[8, 512], a number, True, "
        "False, None, a string or a list"
    )


def _spell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spell, value))}]"
    return json.dumps(value, ensure_ascii=False) if type(value) is str else str(value)
