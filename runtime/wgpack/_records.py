"""The records in a bundle, as docs/bundle-format.md describes them."""

from typing import Annotated, Any, Literal, TypedDict

# The annotations name rules in _verify.
Expr = Annotated[Any, "expression"]
Default = Annotated[Any, "default"]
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
    default: Default
    gpu: bool
    max: Expr


class Param(TypedDict):
    name: str
    type: Literal["int", "float", "bool", "ints", "dtype"]
    default: Default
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
