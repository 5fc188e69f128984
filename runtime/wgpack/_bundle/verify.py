"""Checking decoded records, so that the rest of the runtime can rely on them.

`checker` turns a record type of `_spec/records.py` into a test of decoded data, and
`_RULES` adds what a type cannot say. Keys that a record type lacks are ignored.
"""

import functools
import keyword
import math
import re
import types
from collections.abc import Callable, Iterable
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    Union,
    get_args,
    get_origin,
    is_typeddict,
)

from .._spec.forms import ATTRIBUTES, FORMS, MAX_DEPTH, unpack
from .._spec.layout import CORE_TYPES, field_size
from .._spec.records import (
    LOG_VALUES,
    MAX_LOOP_DEPTH,
    MORE,
    Binding,
    Field,
    Index,
    KernelRecord,
    Layout,
    Message,
    ProgramRecord,
    VariantRecord,
    ViewRecord,
    arguments_of,
    is_variadic,
    uniform_blocks,
)
from .._spec.textures import FORMATS, SAMPLE_TYPES

MAX_RANK = 8
MAX_UNIFORM_BYTES = 65536
MAX_STRUCT_BYTES = 2**31 - 1  # NumPy's limit
MAX_FIELD_DEPTH = 15  # WGSL's limit on types inside types

_LEAF_TYPES = frozenset([int, float, bool, str, type(None)])
_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


@functools.cache
def checker(kind: Any) -> Callable[[Any], bool]:
    """Return a test of whether decoded data is a sound value of a record type."""
    origin, args = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda value: True
    if origin is Annotated:
        return _RULES[args[1]]
    if origin is NotRequired:
        return checker(args[0])
    if is_typeddict(kind):
        keys = [(key, checker(item)) for key, item in kind.__annotations__.items()]
        rule = _RULES.get(kind, checker(Any))
        return lambda value: (
            type(value) is dict
            and value.keys() >= kind.__required_keys__
            and all(k not in value or ok(value[k]) for k, ok in keys)
            and rule(value)
        )
    if origin is Literal:
        return lambda value: value in args
    if origin in (Union, types.UnionType):
        options = [checker(option) for option in args]
        return lambda value: any(ok(value) for ok in options)
    if origin is list:
        item = checker(args[0])
        return lambda value: type(value) is list and all(map(item, value))
    if origin is dict:
        item = checker(args[1])
        return lambda value: (
            type(value) is dict
            and all(type(k) is str and item(v) for k, v in value.items())
        )
    return lambda value: type(value) is kind


# A manifest can wrap an expression of full depth in TOML lists.
def is_expression(data: Any, depth: int = 2 * MAX_DEPTH) -> bool:
    """Say whether decoded data is safe to hand to the evaluator and the passes."""
    if not depth or type(data) is not list:
        return depth > 0 and type(data) in _LEAF_TYPES
    form = FORMS.get(data[0]) if data and type(data[0]) is str else None
    if form is None or (form.labelled and type(data[-1]) is not str):
        return False
    return (
        form.takes(len(data) - 1 - form.labelled)
        and (form.name != "attr" or data[-1] in ATTRIBUTES)
        and all(is_expression(operand, depth - 1) for operand in unpack(data)[1])
    )


def _default(value: Any) -> bool:
    return _is_within(value, 3 * MAX_FIELD_DEPTH)


def _members(value: Any) -> bool:
    return _is_within(value, 3 * MAX_FIELD_DEPTH + 1) and checker(Layout)(value)


def _is_within(value: Any, depth: int) -> bool:
    """Say whether data is only plain values, in lists and maps at most so deep."""
    if type(value) not in (list, dict):
        return type(value) in _LEAF_TYPES
    items = value.values() if type(value) is dict else value
    return depth > 0 and all(_is_within(item, depth - 1) for item in items)


def _distinct(entries: Iterable[Any]) -> bool:
    names = [entry["name"] for entry in entries]
    return len(set(names)) == len(names)


def _is_name(name: str) -> bool:
    return bool(NAME.fullmatch(name)) and not keyword.iskeyword(name)


def _is_argument(name: str) -> bool:
    return name.isidentifier() and name[0] != "_" and not keyword.iskeyword(name)


def _shape_fits(field: Field) -> bool:
    shape, members = field.get("shape"), field.get("members")
    if shape is None:
        return members is None
    if len(shape) > MAX_FIELD_DEPTH or min(shape, default=1) < 1:
        return False
    count = math.prod(shape)
    if members:
        return field["length"] == count and bool(members["fields"])
    padded = count // 3 * 4 if shape[-1:] == [3] else count
    return len(shape) > 1 and field["length"] in (count, padded)


def _layout(layout: Layout) -> bool:
    end = 0
    for field in layout["fields"]:
        types = ("struct",) if "members" in field else CORE_TYPES
        if field["type"] not in types or field["length"] < 1:
            return False
        if field["offset"] < end or not _shape_fits(field):
            return False
        end = field["offset"] + field_size(field)
    return end <= layout["size"] <= MAX_STRUCT_BYTES and _distinct(layout["fields"])


def _is_buffer(binding: Binding) -> bool:
    return binding["kind"] not in ("texture", "sampler")


def _binding(binding: Binding) -> bool:
    if _is_buffer(binding):
        return "texture" not in binding and "sampler" not in binding
    if binding["stride"] or binding["kind"] not in binding:
        return False
    if binding["kind"] == "sampler":
        return len(binding["sampler"]["address"]) == 3
    texture = binding["texture"]
    is_sampled = texture["access"] == "sampled"
    return texture["type"] in (SAMPLE_TYPES if is_sampled else FORMATS)


def _variant(variant: VariantRecord) -> bool:
    blocks, bindings = uniform_blocks(variant), variant["bindings"]
    storage, uniform = bindings[: -len(blocks)], bindings[-len(blocks) :]
    kinds = {binding["name"]: binding["kind"] for binding in storage}
    return (
        variant["workgroup_size"] > 0
        and len(sides := variant.get("unfolded", [1, 1, 1])) == 3
        and min(sides) > 0
        and all(0 < b["size"] <= MAX_UNIFORM_BYTES for b in blocks)
        and not any(b["size"] % 16 for b in blocks)
        and [b["stride"] for b in uniform] == [0] * len(blocks)
        and uniform[0]["kind"] in ("uniform", "read")
        and all(b["kind"] == "uniform" for b in uniform[1:])
        and all(b["kind"] != "uniform" for b in storage)
        and all(0 < b["stride"] <= MAX_STRUCT_BYTES for b in storage if _is_buffer(b))
        and _distinct(storage)
        and all(
            (kinds.get(source), kinds.get(target)) == ("read", "read_write")
            for source, target in variant.get("in_place", {}).items()
        )
    )


def _message(message: Message) -> bool:
    return len(message["parts"]) - 1 == len(message["types"]) <= LOG_VALUES


def _view(view: ViewRecord) -> bool:
    return type(view["rank"]) is not int or 1 <= view["rank"] <= MAX_RANK


def _program(program: ProgramRecord) -> bool:
    is_one_kind = (program["steps"] is None) != (program["unit"] is None)
    return is_one_kind and _loops_nest(program["steps"] or [], MAX_LOOP_DEPTH)


def _loops_nest(steps: list[Any], depth: int) -> bool:
    """Say whether each loop's steps lie within those of the loop around it."""
    at = 0
    while at < len(steps):
        step, at = steps[at], at + 1
        if ("call" in step) == ("repeat" in step):
            return False
        for length in (step["test"], step["steps"]) if "repeat" in step else ():
            if not (depth and 0 <= length <= len(steps) - at):
                return False
            if not _loops_nest(steps[at : at + length], depth - 1):
                return False
            at += length
    return True


def _kernel(kernel: KernelRecord) -> bool:
    arguments = arguments_of(kernel)
    counts = len(kernel["inputs"]), len(kernel["outputs"])
    structs, model = kernel["structs"].values(), kernel.get("model") or kernel
    return (
        bool(kernel["programs"])
        and (len(model["inputs"]), len(model["outputs"])) == counts
        and all(_is_argument(entry["name"]) for entry in arguments)
        and _distinct(arguments + [{"name": MORE}] * is_variadic(kernel))
        and (not is_variadic(kernel) or counts == (2, 1))
        and all(struct["fields"] for struct in structs)
        and all(
            f["name"].isidentifier() for struct in structs for f in struct["fields"]
        )
    )


def _index(index: Index) -> bool:
    return all(name in index["kernels"] and _is_name(name) for name in index["public"])


# What must hold beyond the types.
_RULES: dict[Any, Callable[[Any], bool]] = {
    "expression": is_expression,
    "default": _default,
    "tag": lambda tag: type(tag) is str and tag.isascii() and tag.isalnum(),
    "dtype": lambda name: type(name) is str and bool(_DTYPE.fullmatch(name)),
    "members": _members,
    Binding: _binding,
    Layout: _layout,
    VariantRecord: _variant,
    Message: _message,
    ViewRecord: _view,
    ProgramRecord: _program,
    KernelRecord: _kernel,
    Index: _index,
}
