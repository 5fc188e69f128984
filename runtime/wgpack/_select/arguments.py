"""Checking a call's arguments against a kernel's interface."""

from typing import Any

from .._errors import Error
from .._spec.expressions import Operand, Scope
from .._spec.fold import U32_MAX
from .._spec.layout import (
    ITEMSIZE,
    element_types,
    frozen,
    pack_number,
    pack_values,
    struct_type,
)
from .._spec.limits import DeviceFacts
from .._spec.params import param_value
from .._spec.records import AxisRecord, Check, Expr, InputRecord, KernelRecord
from .._spec.tape import call, extreme
from .._spec.textures import FORMATS, SAMPLE_TYPES, checked_type
from .choice import Choice, Tensors
from .values import Count, is_texture


def derived_axes(axes: list[AxisRecord]) -> dict[str, Expr]:
    return {axis["name"]: axis["from"] for axis in axes if axis["from"] is not None}


def run_checks(checks: list[Check], scope: Scope) -> None:
    for check in checks:
        if not scope.evaluate(check["test"], "a check"):
            parts = [scope.evaluate(part, "a message") for part in check["message"]]
            raise Error("".join(map(str, parts)))


class Interface:
    """One call's arguments, as a scope. Making it checks their kinds alone."""

    def __init__(
        self, kernel: KernelRecord, args: dict[str, Any], device: DeviceFacts
    ) -> None:
        self._kernel, self._args = kernel, args
        self._values = args.copy()
        self._lets = kernel["let"] | derived_axes(kernel["axes"])
        self.scope = Scope(self._values, self._lets, device.limits)
        self._structs = {n: struct_type(s) for n, s in kernel["structs"].items()}
        self._elements = {
            type: (type, ITEMSIZE[type]) for type in element_types(kernel)
        }
        for name, struct in self._structs.items():
            self._elements[name] = struct, kernel["structs"][name]["size"]
        self.tensors = Tensors(device, self._elements)
        # For each axis that is a type, the first argument that has it.
        self.typed_by: dict[str, str] = {}
        self._numbers = self._take_inputs()
        for param in kernel["params"]:
            self._values[param["name"]] = param_value(param, args.get(param["name"]))
        for uniform in kernel["uniforms"]:
            name, value = uniform["name"], args.get(uniform["name"])
            if value is None and uniform["default"] is None:
                raise Error(f"the argument {name} is missing")
            if value is None:
                self._values[name] = frozen(uniform["default"])
            self._values[f"{name}.on_gpu"] = type(value) in (Operand, Count)

    def check(self) -> None:
        """Check sizes and numbers. Numbers for tensors, and counts, become operands."""
        kernel, values, scope = self._kernel, self._values, self.scope
        for entry in kernel["inputs"]:
            if "texture" in entry:
                name, texture = entry["name"], values[entry["name"]]
                how = entry["texture"], texture.type, texture.shape, scope.limits
                call(checked_type, name, *how)
        for name, declared in self._numbers:
            (type, size), number = self.tensors.element(declared, scope), values[name]
            if type not in ITEMSIZE:
                raise Error(f"{name} must be a Tensor of {type}, but got {number!r}")
            data = call(pack_number, name, type, number)
            values[name] = Operand(-1, type, size, (), number, data)
        for uniform in kernel["uniforms"]:
            name, length = uniform["name"], uniform["length"]
            # A type or length that hangs on a free axis is checked when it is packed.
            if (
                self._args.get(name) is not None
                and not (uniform["gpu"] or "shape" in uniform)
                and not self._is_open(uniform["type"])
                and isinstance(length, int)
            ):
                type = self.tensors.element(uniform["type"], scope)[0]
                if not _plainly_fits(type, length, values[name]):
                    call(pack_values, name, type, length, values[name])
        run_checks(kernel["checks"], scope)
        for uniform in (uniform for uniform in kernel["uniforms"] if uniform["gpu"]):
            name, count = uniform["name"], values[uniform["name"]]
            most = scope.count(uniform["max"], f"the max of {name}")
            bound = most if most <= U32_MAX else U32_MAX
            if "each" in uniform:
                rows = scope.count(uniform["each"], f"the each of {name}")
                each = values[f"{name}.each"] = _each(name, count, rows)
                count = count if each is None else bound
            values[name] = _count(name, count, bound)

    def add_outputs(self, choice: Choice) -> None:
        kernel, values, tensors = self._kernel, self._values, self.tensors
        for name, declared in ((e["name"], e["type"]) for e in kernel["inputs"]):
            if declared in self._lets and (got := values[name]):
                wanted = tensors.element(declared, self.scope)[0]
                if got.type != wanted:
                    raise Error(f"{name} must be {wanted}, but got {got.type}")
        for entry in kernel["outputs"]:
            name, given = entry["name"], self._args.get(entry["name"])
            output = tensors.make(entry, self.scope, choice, given)
            values[name] = choice.outputs[name] = output
            if tensors.is_too_large(output):
                tensors.device.check_size(f"{name}, {output},", output.nbytes)
            if entry["start"] == "zeroed" and given is not None:
                choice.clear(output)

    def _take_inputs(self) -> list[tuple[str, str]]:
        """Return the name and declared type of each input that is a number."""
        numbers = []
        for entry in self._kernel["inputs"]:
            name, value = entry["name"], self._args.get(entry["name"])
            if value is None:
                if "texture" in entry or not entry["optional"]:
                    raise Error(f"the input {name} is missing")
                self._values[name] = None
            elif "texture" in entry or is_texture(value):
                if _check_texture(entry, value):
                    self._match_type(name, entry["type"], value)
            elif isinstance(value, Operand):
                self._match_type(name, entry["type"], value)
                if value.slot < 0 and entry["access"] != "read":
                    raise Error(f"{name} is written to, so it cannot be a number")
            elif isinstance(value, int | float) and entry["access"] == "read":
                numbers.append((name, entry["type"]))
            else:
                raise Error(f"{name} must be a Tensor, but got {value!r}")
        for name, declared in numbers:
            if self._is_open(declared):
                type = self._number_type(declared)
                self._match_type(name, declared, Operand(-1, type, ITEMSIZE[type], ()))
        return numbers

    def _is_open(self, declared: str) -> bool:
        """Whether a declared type is an axis that nothing has decided yet."""
        decided = self._elements, self._values, self._lets
        return not any(declared in names for names in decided)

    def _match_type(self, name: str, declared: str, operand: Operand) -> None:
        if self._is_open(declared):
            named = (n for n, type in self._structs.items() if type == operand.type)
            is_plain = operand.type in ITEMSIZE and operand.type not in self._structs
            fallback = operand.type if is_plain or operand.type in FORMATS else "struct"
            self._values[declared] = next(named, fallback)
            self._elements[declared] = operand.type, operand.itemsize
            self.typed_by[declared] = name
        elif declared not in self._lets:  # else `add_outputs` does it
            wanted = self.tensors.element(declared, self.scope)[0]
            if operand.type != wanted:
                first = self.typed_by.get(declared)
                like = f", like {first}" if first else ""
                raise Error(f"{name} must be {wanted}{like}, but got {operand.type}")

    def _number_type(self, axis: str) -> str:
        """Choose a type where only numbers were given for an axis."""
        baked = [
            v for a in self._kernel["axes"] if a["name"] == axis for v in a["values"]
        ]
        inputs = [e["name"] for e in self._kernel["inputs"] if e["type"] == axis]
        floats = any(isinstance(self._args.get(name), float) for name in inputs)
        wanted = ("f32", "f16") if floats else ("i32", "u32", "f32", "f16")
        return next((type for type in wanted if type in baked), wanted[0])


def _check_texture(entry: InputRecord, value: Any) -> bool:
    """Refuse an argument of the wrong kind. Return whether its format is an axis."""
    name, declared = entry["name"], entry["type"]
    if "texture" not in entry:
        raise Error(f"{name} must be a Tensor, but got {value}: copy it with tensor()")
    if not is_texture(value):
        raise Error(
            f"{name} must be a Texture, but got {value!r}: make one with "
            "gpu.texture(...)"
        )
    if declared in FORMATS and value.type != declared:
        raise Error(f"{name} must be {declared}, but got {value.type}")
    if declared in SAMPLE_TYPES and FORMATS[value.type].sample != declared:
        raise Error(
            f"{name} must have a format that is read as {declared}, but got "
            f"{value.type}"
        )
    return declared not in FORMATS and declared not in SAMPLE_TYPES


def _plainly_fits(type: str, length: int, value: Any) -> bool:
    """The commonest uniforms need no packing to be seen to fit."""
    if length != 1 or not isinstance(value, int | float):
        return False
    is_word = type == "u32" and isinstance(value, int)
    return type == "f32" or (is_word and 0 <= value <= U32_MAX)


def _each(name: str, value: Any, rows: int) -> Operand | None:
    """Return `value` if it is a tensor of one count for each row, and not just one."""
    if isinstance(value, Count) or value.__class__ is int:
        return None
    if isinstance(value, Operand) and value.type == "u32" and value.size in (1, rows):
        return None if value.size == 1 else value
    sizes = "one element" if rows == 1 else f"one element or of {rows}"
    raise Error(
        f"{name} must be an integer or a u32 tensor of {sizes}, but got {value!r}"
    )


def _count(name: str, value: Any, most: int) -> int | Count:
    if value.__class__ is int:
        if not 0 <= value <= most:
            raise Error(f"{name} must be from 0 to {most}, but got {value}")
        return value
    if isinstance(value, Count):
        return Count(value.operand, extreme(min, value.max, most))
    if isinstance(value, Operand) and (value.type, value.size) == ("u32", 1):
        return Count(value, most)
    raise Error(
        f"{name} must be an integer or a one-element u32 tensor, but got {value!r}"
    )
