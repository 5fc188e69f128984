"""The arguments that fused code adds to a kernel: tensors, numbers and sizes.

A kernel holds no size of any call. They all come in one param, from which its uniforms,
its grid and its tests take theirs. So layers that differ only in sizes share a kernel.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from wgpack._spec.layout import NARROW
from wgpack._spec.records import Check, Expr, ParamRecord

from ..._read.arguments import TensorDecl, UniformDecl
from ..._read.model import KernelDecl, Program
from ..._read.names import Formula, Names
from ..._read.toml import Node
from ..model import Value
from ..symbols.sizes import Size, Sym, at_most
from .indices import last_of, plus
from .terms import Nest, extent_of

# Worked out inside the kernel. In a step's argument, a test that came out otherwise
# would have the runtime choose again for the whole function, and not just this step.
_TESTS = ("==", "<=", "not", "and", "or")
_MOST = 2**31 - 1
_TOO_MANY = (
    " elements of a value that is never stored, and can count only to 2**31; reduce "
    "one axis at a time, with no reshape that merges axes"
)


class Interface(NamedTuple):
    """Each tensor's and each number's type, by name."""

    inputs: tuple[tuple[str, str], ...]
    updates: tuple[tuple[str, str], ...]
    outputs: tuple[tuple[str, str], ...]
    numbers: tuple[tuple[str, str], ...]

    @property
    def tensors(self) -> list[str]:
        return [name for name, _ in (*self.inputs, *self.updates, *self.outputs)]


def interface_of(nest: Nest, numbers: Mapping[str, str]) -> Interface:
    stored = {store.tensor for store in nest.stores}
    roles: list[dict[str, str]] = [{}, {}, {}]
    for tensor in sorted(
        {tensor for tensor, _ in nest.accesses()}, key=lambda t: t.name
    ):
        role = 1 if tensor in nest.updated else 2 if tensor in stored else 0
        roles[role][tensor.name] = tensor.type
    inputs, updates, outputs = (tuple(role.items()) for role in roles)
    return Interface(inputs, updates, outputs, tuple(numbers.items()))


class Signature:
    def __init__(self, prefix: str, interface: Interface) -> None:
        self.prefix, self.interface = prefix, interface
        self.checks: list[Check] = []
        self._param = f"{prefix}sizes"
        self._sizes: dict[Size, int] = {}
        self._uniforms: dict[str, Expr] = {}

    def expr(self, value: Any) -> Expr:
        """Return an expression of the kernel for a size or a test."""
        if isinstance(value, bool):
            return value
        if isinstance(value, Sym) and value.op in _TESTS:
            parts = (self.expr(a) if isinstance(a, Sym) else a for a in value.args)
            return [value.op, *parts]
        return ["index", self._param, self._sizes.setdefault(value, len(self._sizes))]

    def uniform(self, size: Size) -> str:
        """Return WGSL for a size. A negative one wraps around, as indices do."""
        expr = self.expr(size)
        self._uniforms[name := f"{self.prefix}size_{expr[-1]}"] = ["%", expr, 2**32]
        return f"uniforms.{name}"

    def bound_indices(self, nest: Nest, more: Iterable[Size] = ()) -> None:
        """Check what a shader counts to, unless it is within a tensor or `more`."""
        tensors = (t.size for t, _ in nest.accesses() if t.type not in NARROW)
        known = dict.fromkeys([*more, *tensors])
        counts = [extent_of(nest.line)] if nest.line else []
        for one in nest.terms():
            if one.op in ("div", "mod") and (last := last_of(one.args[0])) is not None:
                counts.append(plus(last, 1))
            elif one.op in ("inside", "fold"):
                counts.append(one.args[1])
        for count in dict.fromkeys(counts):
            if not any(at_most(count, size) for size in (_MOST, *known)):
                expr = self.expr(count)
                words = [
                    ["str", "a fused shader would count "],
                    expr,
                    ["str", _TOO_MANY],
                ]
                self.checks.append(Check(test=["<=", expr, _MOST], message=words))

    def identity(self) -> Any:
        return self.interface, self._uniforms, self.checks

    def declare(self, kernel: KernelDecl, node: Node) -> None:
        """Add the arguments to a kernel, and to each program that it has so far."""
        inputs, updates, outputs, numbers = self.interface
        for pairs, access in (inputs, "read"), (updates, "read_write"):
            kernel.inputs += [tensor_decl(*pair, access, None, node) for pair in pairs]
        for name, type in outputs:
            shape = _shape_name(name)
            kernel.outputs.append(tensor_decl(name, type, "read_write", shape, node))
        params = [self._param, *(_shape_name(name) for name, _ in outputs)]
        kernel.params += map(ints_param, params)
        uniforms = [uniform_decl(name, type, False, node) for name, type in numbers]
        uniforms += (uniform_decl(name, "u32", True, node) for name in self._uniforms)
        kernel.checks += self.checks
        kinds = dict.fromkeys(self.interface.tensors, "input")
        kinds |= {name: "output" for name, _ in outputs}
        kinds |= dict.fromkeys(params, "param")
        kinds |= {u.name: "let" if u.derived else "uniform" for u in uniforms}
        owners: list[KernelDecl | Program] = [kernel, *kernel.programs]
        for owner in owners:
            owner.uniforms = [*owner.uniforms, *uniforms]
            enter(owner.names, kinds, node)
            owner.names.lets |= self._uniforms

    def arguments(self, given: Mapping[str, Any], made: Mapping[str, Value]) -> Any:
        """Return a call's arguments and results, given what the names stand for."""
        inputs, updates, outputs, numbers = self.interface
        args = {name: given[name] for name, _ in (*inputs, *updates, *numbers)}
        args |= {_shape_name(name): made[name].shape for name, _ in outputs}
        results = {name: made[name] for name, _ in (*updates, *outputs)}
        return args | {self._param: tuple(self._sizes)}, results

    def passed_by(self, caller: "Signature") -> dict[str, Expr]:
        """Return the arguments of a step, in a kernel that has the same names."""
        names = [*self.interface.tensors, *(name for name, _ in self.interface.numbers)]
        args: dict[str, Expr] = {name: name for name in names}
        for name, _ in self.interface.outputs:
            args[_shape_name(name)] = ["attr", name, "shape"]
        sizes = ["tuple", *map(caller.expr, self._sizes)]
        return args | {self._param: self._param if caller is self else sizes}


def _shape_name(output: str) -> str:
    return f"{output}_shape"


def enter(names: Names, kinds: Mapping[str, str], node: Node) -> None:
    names.kinds |= kinds
    names.nodes |= dict.fromkeys(kinds, node)


def ints_param(name: str) -> ParamRecord:
    return ParamRecord(name=name, type="ints", default=None, required=True)


def tensor_decl(
    name: str, type: str, access: Any, shape: Expr, node: Node
) -> TensorDecl:
    return TensorDecl(
        name, name, type, access, False, False, shape, "overwritten", node
    )


def uniform_decl(name: str, type: str, derived: bool, node: Node) -> UniformDecl:
    return UniformDecl(name, type, Formula(1, node), derived, None, None, node)
