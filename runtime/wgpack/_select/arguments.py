"""Checking a call's arguments against a kernel's interface.

What follows from the kinds of the arguments, such as the axes that are types, is
settled once in an `Interface`. Each call then has only its sizes and numbers checked.
"""

from collections.abc import Callable, Hashable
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
from .._spec.params import number_type, param_value
from .._spec.records import (
    Check,
    KernelRecord,
    OutputRecord,
    ParamRecord,
    UniformRecord,
)
from .._spec.terms import Known, Term, Values
from .._spec.textures import FORMATS
from . import textures
from .plan import Count, Plan

# Adds a tensor to the plan, or checks the one that was given, and returns it.
TensorMaker = Callable[[Values, Plan, Any], Operand]

# These have so few values that each may have an interface of its own.
_FEW_VALUED = frozenset([type(None), bool, str])


def argument_names(kernel: KernelRecord) -> list[str]:
    groups = kernel["inputs"], kernel["params"], kernel["uniforms"], kernel["outputs"]
    return [entry["name"] for group in groups for entry in group]


def kinds_of(args: dict[str, Any]) -> list[Hashable]:
    """Return all that an `Interface` may assume of the arguments."""
    kinds: list[Any] = [*args]
    for value in args.values():
        if type(value) is Operand:
            kinds.append(value.kind)
        else:
            kinds.append(value if type(value) in _FEW_VALUED else type(value))
    return kinds


def checker_of(checks: list[Check], scope: Scope) -> Callable[[Values], None]:
    """Return a function that raises the message of the first check that fails."""
    complaint = scope.first_false(
        [(c["test"], "a check", c["message"]) for c in checks]
    )

    def run(values: Values) -> None:
        if (message := complaint(values)) is not None:
            parts = [scope.term(part, "a message")(values) for part in message]
            raise Error("".join(map(str, parts)))

    return run


class Interface:
    """A kernel's arguments, for calls of the same kinds as `args`.

    It adds what those kinds decide to the scope, and refuses kinds that do not fit.
    """

    def __init__(
        self, kernel: KernelRecord, args: dict[str, Any], scope: Scope
    ) -> None:
        self._kernel, self._scope = kernel, scope
        self._structs = {n: struct_type(s) for n, s in kernel["structs"].items()}
        self._layouts = {self._structs[n]: s for n, s in kernel["structs"].items()}
        self._types = element_types(kernel)
        # For each axis that is a type, the first argument that has it.
        self.typed_by: dict[str, tuple[str, Operand]] = {}
        numbers = self._settle_inputs(args)
        self._params = self._settle_params(args)
        self._settle_uniforms(args)

        self._textures = [entry for entry in kernel["inputs"] if "texture" in entry]
        self._numbers = [(name, self._element(type, scope)) for name, type in numbers]
        self._uniforms = [
            (u, self._element(u["type"], scope), scope.term(u["name"], u["name"]))
            for u in kernel["uniforms"]
            if not u["gpu"] and self._needs_check(u, args.get(u["name"]))
        ]
        self._run_checks = checker_of(kernel["checks"], scope)
        self._counts = [
            (u["name"], u["default"], scope.count(u["max"], f"the max of {u['name']}"))
            for u in kernel["uniforms"]
            if u["gpu"]
        ]
        self._row_counts = {
            u["name"]: scope.count(u["each"], f"the each of {u['name']}")
            for u in kernel["uniforms"]
            if "each" in u
        }
        self._derived_types = [
            (entry["name"], self._element(entry["type"], scope))
            for entry in kernel["inputs"]
            if entry["type"] in scope.lets and args.get(entry["name"]) is not None
        ]

    # For each call.

    def bind(self, args: dict[str, Any], plan: Plan) -> Values:
        """Return a call's values, with an operand for each number that is an input."""
        values: Values = args.copy()
        if self._layouts:
            plan.structs |= self._layouts
        for entry in self._textures:
            texture = args[entry["name"]]
            textures.checked_type(entry, texture.type, texture.shape)
        for param in self._params:
            values[param["name"]] = param_value(param, args[param["name"]])
        for name, element in self._numbers:
            type, number = element(values)[0], args[name]
            if type not in ITEMSIZE:
                raise Error(f"{name} must be a Tensor of {type}, but got {number!r}")
            values[name] = plan.constant(type, number, pack_number(name, type, number))
        return values

    def check(self, values: Values) -> None:
        for uniform, element, value in self._uniforms:
            given, form = value(values), (element(values)[0], uniform["length"])
            # The commonest kind needs no packing to be seen to fit.
            if form != ("u32", 1) or type(given) is not int or given >> 32:
                pack_values(uniform["name"], *form, given)
        self._run_checks(values)
        for name, default, most in self._counts:
            given = values.get(name)
            count = default if given is None else given
            bound = min(most(values), U32_MAX)
            if rows := self._row_counts.get(name):
                each = values[f"{name}.each"] = _each(name, count, rows(values))
                count = count if each is None else bound
            values[name] = _count(name, count, bound)

    def check_derived_types(self, values: Values) -> None:
        for name, element in self._derived_types:
            if (got := values[name].type) != (wanted := element(values)[0]):
                raise Error(f"{name} must be {wanted}, but got {got}")

    # Once.

    def scratch_maker(
        self, entry: OutputRecord, scope: Scope, device: DeviceFacts
    ) -> Callable[[Values, Plan], Operand]:
        """Return the maker of a scratch tensor, which messages call by its label."""
        kind = "constant" if "array" in entry else "scratch"
        title = f"the {kind} {entry.get('label') or entry['name']}"
        make = self.tensor_maker({**entry, "name": title}, scope)

        def make_within_limits(values: Values, plan: Plan) -> Operand:
            tensor = make(values, plan, None)
            if tensor.nbytes > device.largest_tensor:
                textures.check_size(device, title, tensor)
            return tensor

        return make_within_limits

    def tensor_maker(self, entry: OutputRecord, scope: Scope) -> TensorMaker:
        """Return the maker of an output or scratch tensor."""
        name, start, array = entry["name"], entry["start"], entry.get("array")
        shape_of = scope.shape(entry["shape"], f"the shape of {name}")
        if "texture" in entry:
            return textures.texture_maker(entry, shape_of, scope)
        element = self._element(entry["type"], scope)
        settled = element.value if isinstance(element, Known) else None

        def make(values: Values, plan: Plan, given: Any) -> Operand:
            type, itemsize = settled or element(values)
            shape = shape_of(values)
            if given is None:
                return plan.allocate(type, itemsize, shape, start, array)
            if (
                not isinstance(given, Operand)
                or given.slot < 0
                or (given.type, given.shape) != (type, shape)
            ):
                wanted = Operand(0, type, itemsize, shape)
                raise Error(f"{name} must be {wanted}, but got {given!r}")
            return given

        return make

    def _element(self, declared: str, scope: Scope) -> Term:
        """Return a term for the element type and item size of a declared type."""
        if declared in self.typed_by:
            operand = self.typed_by[declared][1]
            return Known((operand.type, operand.itemsize))
        elements = {type: (type, size) for type, size in ITEMSIZE.items()}
        elements |= {name: (name, f.itemsize) for name, f in FORMATS.items()}
        for name, type in self._structs.items():
            elements[name] = type, self._layouts[type]["size"]
        if declared in self._types or declared in self._structs:
            return Known(elements[declared])
        term = scope.term(declared, f"the type {declared}")

        def element(values: Values) -> tuple[str, int]:
            if (type := term(values)) not in elements:
                raise Error(f"{type!r} is not an element type")
            return elements[type]

        return element

    def _settle_inputs(self, args: dict[str, Any]) -> list[tuple[str, str]]:
        """Return the name and declared type of each input that is a number."""
        known, numbers = self._scope.known, []
        for entry in self._kernel["inputs"]:
            name, value = entry["name"], args.get(entry["name"])
            if "texture" in entry or textures.is_texture(value):
                if textures.check_input(entry, value):
                    self._match_type(name, entry["type"], args[name])
            elif isinstance(value, Operand):
                self._match_type(name, entry["type"], value)
                known[f"{name}.rank"] = value.rank
                if value.slot >= 0:
                    known[f"{name}.number"] = None
                elif entry["access"] != "read":
                    raise Error(f"{name} is written to, so it cannot be a number")
            elif isinstance(value, int | float) and entry["access"] == "read":
                known[f"{name}.rank"] = 0
                numbers.append((name, entry["type"]))
            elif value is not None:
                raise Error(f"{name} must be a Tensor, but got {value!r}")
            elif entry["optional"]:
                known[name] = None
            else:
                raise Error(f"the input {name} is missing")
        for name, declared in numbers:
            if self._is_open(declared):
                type = self._number_type(declared, args)
                self._match_type(name, declared, Operand(-1, type, ITEMSIZE[type], ()))
        return numbers

    def _settle_params(self, args: dict[str, Any]) -> list[ParamRecord]:
        """Return the params that each call must have checked."""
        varying = []
        for param in self._kernel["params"]:
            if type(value := args.get(param["name"])) in _FEW_VALUED:
                self._scope.known[param["name"]] = param_value(param, value)
            elif (param["type"], type(value)) not in (("int", int), ("float", float)):
                varying.append(param)
        return varying

    def _settle_uniforms(self, args: dict[str, Any]) -> None:
        known = self._scope.known
        for uniform in self._kernel["uniforms"]:
            name, value = uniform["name"], args.get(uniform["name"])
            if value is None and uniform["default"] is None:
                raise Error(f"the argument {name} is missing")
            if value is None and not uniform["gpu"]:
                known[name] = frozen(uniform["default"])
            known[f"{name}.on_gpu"] = isinstance(value, Operand | Count)

    def _is_open(self, declared: str) -> bool:
        """Whether a declared type is an axis that nothing has decided yet."""
        decided = self._types, self._structs, self.typed_by, self._scope.lets
        return not any(declared in names for names in decided)

    def _match_type(self, name: str, declared: str, operand: Operand) -> None:
        if self._is_open(declared):
            named = (n for n, type in self._structs.items() if type == operand.type)
            is_plain = operand.type in ITEMSIZE and operand.type not in self._structs
            fallback = operand.type if is_plain or operand.type in FORMATS else "struct"
            self._scope.known[declared] = next(named, fallback)
            self.typed_by[declared] = name, operand
        elif declared not in self._scope.lets:  # else `check_derived_types` does it
            wanted = self._element(declared, self._scope)({})[0]
            if operand.type != wanted:
                first = self.typed_by.get(declared)
                like = f", like {first[0]}" if first else ""
                raise Error(f"{name} must be {wanted}{like}, but got {operand.type}")

    def _number_type(self, axis: str, args: dict[str, Any]) -> str:
        """Choose a type where only numbers were given for an axis."""
        baked = [
            v for a in self._kernel["axes"] if a["name"] == axis for v in a["values"]
        ]
        inputs = [e["name"] for e in self._kernel["inputs"] if e["type"] == axis]
        floats = any(isinstance(args.get(name), float) for name in inputs)
        return number_type(baked, floats)

    def _needs_check(self, uniform: UniformRecord, value: Any) -> bool:
        """A type or length that hangs on a free axis is checked when it is packed."""
        is_float = (uniform["type"], uniform["length"]) == ("f32", 1)
        if value is None or (is_float and type(value) in (int, float)):
            return False
        if "shape" in uniform:  # Only its field says how it is laid out.
            return False
        settled = self._types, self._scope.known, self._scope.lets
        has_type = any(uniform["type"] in names for names in settled)
        return has_type and type(uniform["length"]) is int


def _each(name: str, value: Any, rows: int) -> Operand | None:
    """Return `value` if it is a tensor of one count for each row, and not just one."""
    if isinstance(value, Count) or type(value) is int:
        return None
    if isinstance(value, Operand) and value.type == "u32" and value.size in (1, rows):
        return None if value.size == 1 else value
    sizes = "one element" if rows == 1 else f"one element or of {rows}"
    raise Error(
        f"{name} must be an integer or a u32 tensor of {sizes}, but got {value!r}"
    )


def _count(name: str, value: Any, most: int) -> int | Count:
    if type(value) is int:
        if not 0 <= value <= most:
            raise Error(f"{name} must be from 0 to {most}, but got {value}")
        return value
    if isinstance(value, Count):
        return Count(value.operand, min(value.max, most))
    if isinstance(value, Operand) and (value.type, value.size) == ("u32", 1):
        return Count(value, most)
    raise Error(
        f"{name} must be an integer or a one-element u32 tensor, but got {value!r}"
    )
