"""Checking a call's arguments against a kernel's interface."""

from typing import Any

from .._errors import Error
from .._spec.expressions import Operand, Scope
from .._spec.fold import U32_MAX
from .._spec.layout import ITEMSIZE, SPELLED_OUT, pack_number, pack_values, struct_type
from .._spec.records import KernelRecord, OutputRecord, ParamRecord, UniformRecord
from .plan import Count, Plan

_PARAM_KINDS = {
    "int": "an integer",
    "float": "a number",
    "bool": "True or False",
    "ints": "a sequence of integers",
    "dtype": f"a type ({', '.join(ITEMSIZE)} or a NumPy dtype)",
}


def argument_names(kernel: KernelRecord) -> list[str]:
    groups = kernel["inputs"], kernel["params"], kernel["uniforms"], kernel["outputs"]
    return [entry["name"] for group in groups for entry in group]


def _shown(value: Any) -> str:
    return repr(value.operand if isinstance(value, Count) else value)


class Arguments:
    """Fills a scope with one call's arguments, refusing those that do not fit."""

    def __init__(
        self, kernel: KernelRecord, args: dict[str, Any], scope: Scope, plan: Plan
    ) -> None:
        self._kernel, self._args, self._scope, self._plan = kernel, args, scope, plan
        self._structs = {n: struct_type(s) for n, s in kernel["structs"].items()}
        plan.structs |= {self._structs[n]: s for n, s in kernel["structs"].items()}
        # For each axis that is a type, the first argument that has it.
        self.typed_by: dict[str, tuple[str, Operand]] = {}

    def bind_inputs(self) -> None:
        numbers = []
        for entry in self._kernel["inputs"]:
            name, value = entry["name"], self._args.get(entry["name"])
            self._scope.values[name] = value
            if isinstance(value, Operand):
                self._match_type(name, entry["type"], value)
                if value.slot < 0 and entry["access"] != "read":
                    raise Error(f"{name} is written to, so it cannot be a number")
            elif isinstance(value, int | float) and entry["access"] == "read":
                numbers.append(entry)
            elif value is not None:
                raise Error(f"{name} must be a Tensor, but got {_shown(value)}")
            elif not entry["optional"]:
                raise Error(f"the input {name} is missing")
        for entry in numbers:
            self._bind_number(entry["name"], entry["type"])
        for param in self._kernel["params"]:
            self._scope.values[param["name"]] = self._param(param)
        for uniform in self._kernel["uniforms"]:
            name, value = uniform["name"], self._args.get(uniform["name"])
            value = uniform["default"] if value is None else value
            if value is None:
                raise Error(f"the argument {name} is missing")
            self._scope.values[name] = tuple(value) if type(value) is list else value
            self._scope.values[f"{name}.on_gpu"] = isinstance(value, Operand | Count)

    def check(self) -> None:
        scope = self._scope
        plain = [u for u in self._kernel["uniforms"] if not u["gpu"]]
        for uniform in plain:
            self._check_uniform(uniform)
        for check in self._kernel["checks"]:
            if not scope.evaluate(check["test"], "a check"):
                parts = (scope.evaluate(part, "a message") for part in check["message"])
                raise Error("".join(map(str, parts)))
        for uniform in self._kernel["uniforms"]:
            if uniform["gpu"]:
                scope.values[uniform["name"]] = self._count(uniform)

    def tensor(self, entry: OutputRecord, scope: Scope, given: Any = None) -> Operand:
        """Allocate an output or scratch tensor, or check the one that was given."""
        name = entry["name"]
        type, itemsize = self._element(entry["type"], scope)
        shape = scope.shape(entry["shape"], f"the shape of {name}")
        if given is None:
            return self._plan.allocate(type, itemsize, shape, entry["start"])
        if (
            not isinstance(given, Operand)
            or given.slot < 0
            or (given.type, given.shape) != (type, shape)
        ):
            wanted = Operand(0, type, itemsize, shape)
            raise Error(f"{name} must be {wanted}, but got {_shown(given)}")
        return given

    def _element(self, declared: str, scope: Scope) -> tuple[str, int]:
        if declared in self.typed_by:
            operand = self.typed_by[declared][1]
            return operand.type, operand.itemsize
        if declared not in ITEMSIZE and declared not in self._structs:
            declared = scope.evaluate(declared, f"the type {declared}")
        if declared in self._structs:
            return self._structs[declared], self._kernel["structs"][declared]["size"]
        if declared not in ITEMSIZE:
            raise Error(f"{declared!r} is not an element type")
        return declared, ITEMSIZE[declared]

    def _is_open(self, declared: str) -> bool:
        """Whether a declared type is an axis that nothing has decided yet."""
        decided = ITEMSIZE, self._structs, self.typed_by, self._scope.lets
        return not any(declared in names for names in decided)

    def _match_type(self, name: str, declared: str, operand: Operand) -> None:
        if self._is_open(declared):
            named = (n for n, type in self._structs.items() if type == operand.type)
            fallback = operand.type if operand.type in ITEMSIZE else "struct"
            self._scope.values[declared] = next(named, fallback)
            self.typed_by[declared] = name, operand
        elif declared in self._scope.lets:
            pass  # checked by check_derived_types, once params are known
        else:
            self._require_type(name, declared, operand)

    def check_derived_types(self) -> None:
        for entry in self._kernel["inputs"]:
            operand = self._scope.values[entry["name"]]
            if entry["type"] in self._scope.lets and operand is not None:
                self._require_type(entry["name"], entry["type"], operand)

    def _require_type(self, name: str, declared: str, operand: Operand) -> None:
        wanted = self._element(declared, self._scope)[0]
        if operand.type != wanted:
            first = self.typed_by.get(declared)
            like = f", like {first[0]}" if first else ""
            raise Error(f"{name} must be {wanted}{like}, but got {operand.type}")

    def _bind_number(self, name: str, declared: str) -> None:
        value = self._args[name]
        if self._is_open(declared):
            type = self._number_type(declared)
        else:
            type = self._element(declared, self._scope)[0]
        if type not in ITEMSIZE:
            raise Error(f"{name} must be a Tensor of {type}, but got {value!r}")
        operand = self._plan.constant(type, value, pack_number(name, type, value))
        self._scope.values[name] = operand
        self._match_type(name, declared, operand)

    def _number_type(self, axis: str) -> str:
        """Choose a type where only numbers were given for an axis."""
        baked = [
            v for a in self._kernel["axes"] if a["name"] == axis for v in a["values"]
        ]
        inputs = [e["name"] for e in self._kernel["inputs"] if e["type"] == axis]
        floats = any(isinstance(self._args.get(name), float) for name in inputs)
        wanted = ("f32", "f16") if floats else ("i32", "u32", "f32", "f16")
        return next((type for type in wanted if type in baked), wanted[0])

    def _param(self, param: ParamRecord) -> Any:
        name, kind, value = param["name"], param["type"], self._args.get(param["name"])
        if value is None:
            if param["required"]:
                raise Error(f"the argument {name} is missing")
            default = param["default"]
            return tuple(default) if type(default) is list else default
        if kind == "ints" and type(value) is int:
            value = (value,)
        if kind == "dtype" and type(value) is str:
            value = SPELLED_OUT.get(value, value)
        fits = {
            "int": type(value) is int,
            "float": type(value) in (int, float),
            "bool": isinstance(value, int) and value in (0, 1),
            "ints": type(value) is tuple and all(type(item) is int for item in value),
            "dtype": type(value) is str and value in ITEMSIZE,
        }
        if not fits[kind]:
            raise Error(f"{name} must be {_PARAM_KINDS[kind]}, but got {_shown(value)}")
        return bool(value) if kind == "bool" else value

    def _check_uniform(self, uniform: UniformRecord) -> None:
        name, scope = uniform["name"], self._scope
        known = ITEMSIZE.keys() | scope.values.keys() | scope.lets.keys()
        # A type or length that hangs on a free axis is checked when it is packed.
        if uniform["type"] in known and type(uniform["length"]) is int:
            element = self._element(uniform["type"], scope)[0]
            pack_values(name, element, uniform["length"], scope.values[name])

    def _count(self, uniform: UniformRecord) -> int | Count:
        name = uniform["name"]
        value = self._scope.values[name]
        most = min(self._scope.count(uniform["max"], f"the max of {name}"), U32_MAX)
        if isinstance(value, Count):
            return Count(value.operand, min(value.max, most))
        if isinstance(value, Operand) and (value.type, value.size) == ("u32", 1):
            return Count(value, most)
        if type(value) is not int:
            raise Error(
                f"{name} must be an integer or a one-element u32 tensor, "
                f"but got {value!r}"
            )
        if not 0 <= value <= most:
            raise Error(f"{name} must be from 0 to {most}, but got {value}")
        return value
