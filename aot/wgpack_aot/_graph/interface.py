"""What a call of a kernel gives, and what it asks of the sizes that are still free.

The arguments' kinds and types need no sizes, so the runtime's own `Interface` checks
them, on stand-ins. The rest is its second half, done on free sizes: a test that they
have no part in must pass now, and the others are returned, for run time.
"""

import weakref
from dataclasses import dataclass, field, replace
from typing import Any

from wgpack import Error
from wgpack._select.arguments import Interface
from wgpack._spec.expressions import Operand
from wgpack._spec.fold import U32_MAX
from wgpack._spec.layout import ITEMSIZE, pack_number, pack_values, struct_type
from wgpack._spec.limits import DeviceFacts
from wgpack._spec.params import param_value
from wgpack._spec.records import KernelRecord, ParamRecord
from wgpack._spec.textures import FORMATS

from .._read.arguments import TensorDecl, UniformDecl
from .._read.model import KernelDecl
from .model import TraceError, Value
from .symbols.evaluate import Evaluator, NumberInput
from .symbols.sizes import Size, Sym, free, is_whole, node, syms_in
from .symbols.spelling import show
from .symbols.symbolic import FAULTS, apply, is_shape, size_of

# An example of each kind of `Sym`, to stand for it where only its kind is checked.
_EXAMPLES = {"int": 0, "bool": False, "float": 0.5, "shape": (), "ints": ()}
_NO_DEVICE = DeviceFacts(frozenset(), {})
_records: weakref.WeakKeyDictionary[KernelDecl, KernelRecord] = (
    weakref.WeakKeyDictionary()
)


@dataclass
class Outcome:
    outputs: dict[str, Value] = field(default_factory=dict)
    checks: dict[Sym, tuple[Any, ...]] = field(default_factory=dict)
    # The arguments, as the kernel's expressions see them.
    known: dict[str, Any] = field(default_factory=dict)


def infer(kernel: KernelDecl, args: dict[str, Any]) -> Outcome:
    """Raise `TraceError` for a call that no sizes could make right."""
    if why := kernel.refuse_as_step():
        raise TraceError(why)
    try:
        return _Inference(kernel, args).outcome
    except Error as error:
        raise TraceError(str(error)) from None
    except FAULTS as error:
        raise TraceError(f"cannot work out its outputs: {error}") from None


def element_of(kernel: KernelDecl, type: str) -> tuple[str, int]:
    """Return a value's type and item size, for a type as a manifest names it."""
    if layout := kernel.structs.get(type):
        return struct_type(layout), layout["size"]
    return type, FORMATS[type].itemsize if type in FORMATS else ITEMSIZE[type]


def describe(value: Any) -> str:
    if not isinstance(value, Value):
        return show(value) if syms_in(value) else repr(value)
    noun = "texture" if value.texture else "tensor"
    return f"a {noun} of {value.type} {show(value.shape)}"


class _StandIn(Operand):
    """A `Value` as the runtime's checks of kinds take it. They read no shape."""

    def __init__(self, value: Value) -> None:
        super().__init__(0, value.type, 0, ())
        self.value = value

    def __repr__(self) -> str:
        return describe(self.value)


def _check_kinds(kernel: KernelDecl, args: dict[str, Any]) -> Interface:
    if kernel not in _records:
        # `params_of` checks the params, since its messages can show free values.
        _records[kernel] = replace(kernel, programs=[], params=[]).record()
    given = {name: _stand_in(value) for name, value in args.items()}
    return Interface(_records[kernel], given, _NO_DEVICE)


def _stand_in(value: Any) -> Any:
    if isinstance(value, Sym):
        return _EXAMPLES.get(value.kind, 0.5)
    return _StandIn(value) if isinstance(value, Value) else value


class _Inference:
    def __init__(self, kernel: KernelDecl, args: dict[str, Any]) -> None:
        self._kernel, self._args, self.outcome = kernel, args, Outcome()
        derived = {axis.name: axis.source.expr for axis in kernel.axes if axis.source}
        self._evaluate = Evaluator(self.outcome.known, kernel.names.lets | derived)
        self._known = self._evaluate.known
        self._known |= params_of(kernel, args)
        kinds = _check_kinds(kernel, args)
        # For each axis that is a type, the first argument that has it.
        self._typed_by = kinds.typed_by
        self._known |= {axis: kinds.scope.values[axis] for axis in self._typed_by}
        uniforms = [uniform for uniform in kernel.uniforms if not uniform.derived]
        for uniform in uniforms:
            name = uniform.name
            self._settle_uniform(uniform, args.get(name, kinds.scope.values[name]))
        self._settle_inputs()
        for check in kernel.checks:
            if (test := self._evaluate(check["test"])) is not True:
                self._require(test, *map(self._part, check["message"]))
        self._check_axes()
        for tensor in (tensor for tensor in kernel.inputs if tensor.type in derived):
            self._check_derived_type(tensor)
        for uniform in uniforms:
            self._check_uniform(uniform)
        for tensor in kernel.outputs:
            self._add_output(tensor)

    def _require(self, test: Any, *message: Any) -> None:
        if isinstance(test, Sym):
            self.outcome.checks.setdefault(test, message)
        elif not test:
            raise TraceError("".join(map(show, message)))

    def _part(self, expr: Any) -> Any:
        try:
            value = self._evaluate(expr)
        except FAULTS:
            return "?"
        return describe(value) if isinstance(value, Value) else value

    def _settle_uniform(self, uniform: UniformDecl, value: Any) -> None:
        name = uniform.name
        on_gpu: Any = isinstance(value, Value)
        if on_gpu and not uniform.max:
            raise TraceError(
                f"{name} comes from the host, so it cannot be {describe(value)}"
            )
        if isinstance(value, Sym) and value.kind == "count":
            on_gpu = free(f"{value.args[0]}.on_gpu", "bool")
        self._known[name], self._known[f"{name}.on_gpu"] = value, on_gpu

    def _check_uniform(self, uniform: UniformDecl) -> None:
        name, value = uniform.name, self._known[uniform.name]
        if uniform.max and isinstance(value, Value):
            wanted = f"{name} must be an integer or a one-element u32 tensor, but got "
            is_one = uniform.each is not None or apply("==", size_of(value.shape), 1)
            self._require(value.type == "u32", wanted, describe(value))
            self._require(is_one, wanted, "the shape ", value.shape)
        elif uniform.max and getattr(value, "kind", None) != "count":
            most = self._evaluate(uniform.max.expr)
            fits = is_whole(value) and apply("<=", 0, value)
            fits = fits and apply("and", fits, apply("<=", value, most))
            self._require(fits, f"{name} must be from 0 to ", most, ", but got ", value)
        elif not syms_in(value) and not uniform.composite:
            type = self._known.get(uniform.type, uniform.type)
            if type in ITEMSIZE and isinstance(length := uniform.length.expr, int):
                pack_values(name, type, length, value)
        elif (
            self._kernel.trace and self._known.get(uniform.type, uniform.type) == "u32"
        ):
            # Its function counts on this, and no step will check once it is inlined.
            for item in filter(
                is_whole, value if isinstance(value, tuple) else [value]
            ):
                wanted = f"{name} must be an integer from 0 to {U32_MAX} (u32), "
                self._require(apply("<=", 0, item), wanted, "but got ", item)

    def _settle_inputs(self) -> None:
        inputs = self._kernel.inputs
        self._known |= {tensor.name: self._args.get(tensor.name) for tensor in inputs}
        for tensor in inputs:
            name, value = tensor.name, self._known[tensor.name]
            if isinstance(value, Value):
                if tensor.texture and value.texture != tensor.texture.dimension:
                    raise TraceError(
                        f"{name} must be a {tensor.texture.dimension} texture, but got "
                        f"{describe(value)}"
                    )
            elif value is not None:
                type, itemsize = self._element(tensor.type)
                if type not in ITEMSIZE:
                    raise TraceError(f"{name} cannot be the number {show(value)}")
                if not isinstance(value, Sym):
                    pack_number(name, type, value)
                self._known[name] = NumberInput(type, itemsize, (), None, value)

    def _element(self, declared: str) -> tuple[str, Size]:
        first = self._args.get(self._typed_by.get(declared, ""))
        if isinstance(first, Value):
            return first.type, first.itemsize
        is_axis = any(axis.name == declared for axis in self._kernel.axes)
        type = self._evaluate(declared) if is_axis else declared
        if isinstance(type, Sym):
            raise TraceError(
                f"a type depends on {show(type)}, which only a call decides; give the "
                f'manifest an axis with from = "{show(type)}", to trace each value'
            )
        return element_of(self._kernel, type)

    def _check_derived_type(self, tensor: TensorDecl) -> None:
        if isinstance(value := self._args.get(tensor.name), Value):
            wanted = self._element(tensor.type)[0]
            problem = f"{tensor.name} must be {wanted}, but got {value.type}"
            self._require(wanted == value.type, problem)

    def _check_axes(self) -> None:
        for axis in self._kernel.axes:
            is_late = axis.name in self._kernel.axis_classes.late
            if is_late or not (axis.source or axis.name in self._typed_by):
                continue
            value = self._evaluate(axis.name)
            what = self._typed_by.get(axis.name, f"the axis {axis.name}")
            if axis.source and isinstance(axis.source.expr, str):
                what = axis.source.expr
            baked = " or ".join(map(str, axis.values))
            test = apply("in", value, tuple(axis.values))
            self._require(test, f"{what} must be {baked}, but is ", value)

    def _add_output(self, tensor: TensorDecl) -> None:
        shape = self._evaluate(tensor.shape)
        shape = (shape,) if is_whole(shape) else shape
        if isinstance(shape, tuple):
            for size in shape:
                test = apply("<=", 0, size)
                self._require(test, f"{tensor.name} would have the shape ", shape)
        elif not is_shape(shape):
            shape = node(
                "slice", (shape, None, None, None), "shape"
            )  # Now known as one.
        texture = tensor.texture.dimension if tensor.texture else None
        value = Value(*self._element(tensor.type), shape, texture)
        self._known[tensor.name] = self.outcome.outputs[tensor.name] = value
        if (given := self._args.get(tensor.name)) is not None:
            wanted = f"{tensor.name} must be a tensor of {value.type} "
            fits = isinstance(given, Value) and given.type == value.type
            self._require(fits, wanted, shape, ", but got ", describe(given))
            test = apply("==", given.shape, shape)
            self._require(test, wanted, shape, ", but has the shape ", given.shape)


def params_of(kernel: KernelDecl, args: dict[str, Any]) -> dict[str, Any]:
    """Return each param as the kernel's expressions see it."""
    return {p["name"]: _param(p, args.get(p["name"])) for p in kernel.params}


def _param(param: ParamRecord, value: Any) -> Any:
    """Check a param as the runtime will, with an example in place of each `Sym`."""
    if isinstance(value, Value):
        raise TraceError(f"{param['name']} cannot be {describe(value)}")
    if not syms_in(value):
        return param_value(param, value)
    if param["type"] == "ints" and is_whole(value):
        value = (value,)
    items = value if isinstance(value, tuple) else (value,)
    if all(sym.kind != "any" for sym in syms_in(value)):
        examples = tuple(_EXAMPLES[i.kind] if isinstance(i, Sym) else i for i in items)
        try:
            param_value(param, examples if isinstance(value, tuple) else examples[0])
        except Error as error:
            wanted = str(error).partition(", but got")[0]
            raise TraceError(f"{wanted}, but got {show(value)}") from None
    return value
