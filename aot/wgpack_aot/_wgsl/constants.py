"""Working out a module's constant expressions, such as those that give sizes.

An override counts as its default, unless it is given a value. An expression that has no
value raises WgslError, and so does a result that its type cannot hold.
"""

import re

from . import values
from .syntax import SUFFIXES, VECTOR_OR_MATRIX, Declaration, Expression, Module
from .tokens import WgslError
from .values import Compound, NoValue, Single, Value

# Overrides' values and types, by name.
Given = dict[str, tuple[float, str]]

_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]+|[0-9]{1,20})([iu]?)")
# In a hexadecimal number, f is a digit unless an exponent comes before it.
_FLOAT = re.compile(r"(0[xX][^pP]*|.*?)([fh]?)")
_LANES = {lane: i for lanes in ("xyzw", "rgba") for i, lane in enumerate(lanes)}
# Zeros are written out, so a few characters could ask for billions.
_MAX_ZEROS = 65536


class Constants:
    """With `types_only`, no override's number is known, and so none can be at fault."""

    def __init__(
        self, module: Module, given: Given | None = None, *, types_only: bool = False
    ) -> None:
        self._module, self._types_only = module, types_only
        self._known: dict[str, Value] = {
            name: values.scalar(*value) for name, value in (given or {}).items()
        }

    def integer(self, node: Expression) -> int:
        value = self.value(node)
        if not isinstance(value, Single) or value.type not in values.INTEGERS:
            raise self._error(node, "is not an integer")
        if value.number is None:
            raise self._error(node, "rests on an override that has no value")
        return int(value.number)

    def value(self, node: Expression) -> Value:
        try:
            return self._evaluate(node)
        except RecursionError:
            problem = "depends on itself, or is nested too deeply"
            raise self._error(node, problem) from None

    def _evaluate(self, node: Expression) -> Value:
        try:
            if node.form == "literal":
                return _literal(node.text)
            if node.form == "name":
                if node.text not in self._known:
                    self._known[node.text] = self._declared(node.text)
                return self._known[node.text]
            if node.form == "call":
                name, *arguments = node.operands
                return self._call(name, [self._evaluate(a) for a in arguments])
            first = self._evaluate(node.operands[0])
            if node.text in ("&&", "||") and first == Single(node.text == "||", "bool"):
                return first
            rest = [self._evaluate(operand) for operand in node.operands[1:]]
            if node.form == "operator":
                return values.apply(node.text, [first, *rest])
            return _element(first, *rest) if rest else _member(first, node.text)
        except NoValue as problem:
            raise self._error(node, str(problem)) from None

    def _declared(self, name: str) -> Value:
        found = self._module.names.get(name)
        if found and found.keyword == "override":
            return self._override(found)
        if not found or not found.value or found.keyword != "const":
            raise NoValue("is not a constant")
        return self._as_type(self._evaluate(found.value), found.type)

    def _override(self, found: Declaration) -> Value:
        stated = self._module.unalias(found.type).text if found.type else None
        if stated in values.SCALARS and (self._types_only or not found.value):
            return Single(None, stated)
        value = self._evaluate(found.value) if found.value else None
        if not isinstance(value, Single) or stated not in (None, *values.SCALARS):
            raise NoValue("is an override, so it needs a scalar type")
        type = stated or values.DEFAULTS.get(value.type, value.type)
        return values.scalar(None if self._types_only else value.number, type)

    def _as_type(self, value: Value, type: Expression | None) -> Value:
        """Give abstract numbers the scalar type inside a stated type."""
        scalar = self._scalar_in(type) if type else None
        return values.concrete(value, scalar) if scalar else value

    def _scalar_in(self, written: Expression) -> str | None:
        type = self._module.unalias(written)
        if type.operands:
            return self._scalar_in(type.operands[0])
        if shape := VECTOR_OR_MATRIX.fullmatch(type.text):
            return SUFFIXES.get(shape[3])
        return type.text if type.text in values.SCALARS else None

    def _call(self, written: Expression, arguments: list[Value]) -> Value:
        callee = self._module.unalias(written)
        name, scalar = callee.text, self._scalar_in(callee)
        if found := self._module.names.get(name):
            return self._struct(found, arguments)
        if name in values.SCALARS and len(arguments) < 2:
            return values.converted((*arguments, Single(0, values.INTEGER))[0], name)
        if shape := VECTOR_OR_MATRIX.fullmatch(name):
            return _shaped(int(shape[1] or 0), int(shape[2]), scalar, arguments)
        if name == "array":
            return self._array(callee, arguments)
        if name == "bitcast" and scalar and len(arguments) == 1:
            return values.bitcast(arguments[0], scalar)
        return values.apply(name, arguments)

    def _struct(self, found: Declaration, arguments: list[Value]) -> Value:
        if found.keyword != "struct":
            raise NoValue("is not a constant")
        arguments = arguments or [self._call(m.type, []) for m in found.members]
        if len(arguments) != len(found.members):
            raise NoValue(f"needs {len(found.members)} values")
        pairs = zip(arguments, found.members, strict=True)
        items = tuple(self._as_type(value, member.type) for value, member in pairs)
        return Compound(items, names=tuple(member.name for member in found.members))

    def _array(self, type: Expression, arguments: list[Value]) -> Value:
        if arguments and type.operands:
            return self._as_type(Compound(tuple(arguments)), type)
        if arguments:
            common = values.common_type(arguments)
            return values.concrete(Compound(tuple(arguments)), common)
        if len(type.operands) != 2:
            raise NoValue("needs a length")
        zero, length = self._call(type.operands[0], []), self.integer(type.operands[1])
        if length * len(values.scalars([zero])) > _MAX_ZEROS:
            raise NoValue
        return Compound((zero,) * length)

    def _error(self, node: Expression, problem: str) -> WgslError:
        return WgslError(f"{self._module.text(node)} {problem}", node.start)


def _literal(text: str) -> Single:
    if text in ("true", "false"):
        return Single(text == "true", "bool")
    if found := _INTEGER.fullmatch(text):
        return values.scalar(int(found[1], 0), SUFFIXES.get(found[2], values.INTEGER))
    found = _FLOAT.fullmatch(text)
    assert found is not None
    type = SUFFIXES.get(found[2], values.FLOAT)
    try:
        number = float.fromhex(found[1]) if "x" in text.lower() else float(found[1])
    except OverflowError:
        number = float("inf")
    return values.scalar(number, type)


def _shaped(columns: int, rows: int, type: str | None, arguments: list[Value]) -> Value:
    """Construct a matrix, or with no `columns` a vector."""
    numbers = values.scalars(arguments) or [Single(0, values.INTEGER)]
    count = rows * (columns or 1)
    if len(numbers) not in (1, count):
        raise NoValue(f"needs {count} numbers")
    numbers *= count // len(numbers)
    vectors = tuple(
        Compound(tuple(numbers[i : i + rows]), is_vector=True)
        for i in range(0, count, rows)
    )
    if type is None:
        type = values.common_type(numbers)
        type = values.FLOAT if columns and type == values.INTEGER else type
    return values.converted(Compound(vectors) if columns else vectors[0], type)


def _member(value: Value, name: str) -> Value:
    if isinstance(value, Compound) and name in value.names:
        return value.items[value.names.index(name)]
    if isinstance(value, Compound) and value.is_vector:
        lanes = [_LANES.get(letter, 4) for letter in name]
        if max(lanes) < len(value.items):
            items = tuple(value.items[lane] for lane in lanes)
            return Compound(items, is_vector=True) if items[1:] else items[0]
    raise NoValue("names no member")


def _element(value: Value, index: Value) -> Value:
    is_integer = isinstance(index, Single) and index.type in values.INTEGERS
    if not (isinstance(value, Compound) and isinstance(index, Single) and is_integer):
        raise NoValue("names no element")
    if index.number is None and value.items:
        return values.each(value.items[0], lambda item: Single(None, item.type))
    if index.number not in range(len(value.items)):
        raise NoValue(f"is out of bounds, with {index.number} for an index")
    return value.items[int(index.number)]
