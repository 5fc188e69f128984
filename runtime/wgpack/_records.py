"""The records in a bundle, as docs/bundle-format.md describes them."""

import functools
import types
from collections.abc import Callable
from typing import Any, Literal, TypedDict, Union, get_args, get_origin, is_typeddict

Expr = Any
Ref = list[int]


class Field(TypedDict):
    name: str
    type: str
    length: int
    offset: int


class Layout(TypedDict):
    size: int
    fields: list[Field]


class Binding(TypedDict):
    name: str
    kind: Literal["read", "read_write", "uniform"]
    stride: int


class Variant(TypedDict):
    source: Ref
    standard_source: Ref | None
    features: list[str]
    limits: dict[str, int]
    workgroup_size: int
    workgroup_memory: int
    bindings: list[Binding]
    uniforms: Layout
    plan: Layout | None


class Input(TypedDict):
    name: str
    type: str
    access: Literal["read", "read_write"]
    optional: bool


class Output(TypedDict):
    name: str
    type: str
    shape: Expr
    start: Literal["cleared", "zeroed", "overwritten"]


class Uniform(TypedDict):
    name: str
    type: str
    length: Expr
    default: Any
    gpu: bool
    max: Expr


class Param(TypedDict):
    name: str
    type: Literal["int", "float", "bool", "ints", "dtype"]
    default: Any
    required: bool


Axis = TypedDict("Axis", {"name": str, "values": list[int | bool | str], "from": Expr})


class Condition(TypedDict):
    text: str
    test: Expr


class Check(TypedDict):
    test: Expr
    message: list[Expr]


class View(TypedDict):
    shape: Expr
    strides: Expr
    rank: Expr


class GridPlan(TypedDict):
    key: str
    given: list[Expr]
    values: dict[str, Expr]


class Step(TypedDict):
    call: str
    args: dict[str, Expr]
    when: Expr


class Program(TypedDict):
    name: str
    axes: list[Axis]
    exclude: list[Condition]
    when: list[Condition]
    needs: list[str]
    let: dict[str, Expr]
    scratch: list[Output]
    views: dict[str, View]
    unit: Literal["threads", "workgroups"] | None
    work: Expr
    plan: GridPlan | None
    steps: list[Step] | None


class KernelRecord(TypedDict):
    doc: str
    file: str
    inputs: list[Input]
    outputs: list[Output]
    uniforms: list[Uniform]
    params: list[Param]
    structs: dict[str, Layout]
    axes: list[Axis]
    let: dict[str, Expr]
    checks: list[Check]
    programs: list[Program]


class Index(TypedDict):
    # References are checked when followed, which keeps opening a large bundle quick.
    blocks: list[list[int | bytes]]
    kernels: dict[str, Any]
    public: list[str]
    shaders: dict[str, Any]


@functools.cache
def checker(kind: Any) -> Callable[[Any], bool]:
    """Return a test of whether decoded data has the shape of a type above."""
    origin, args = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda value: True
    if is_typeddict(kind):
        keys = [(key, checker(item)) for key, item in kind.__annotations__.items()]
        return lambda value: (
            type(value) is dict and all(k in value and ok(value[k]) for k, ok in keys)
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
