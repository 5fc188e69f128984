"""The records in a bundle, as docs/bundle-format.md describes them.

Format 1 spells two things "plan": a program's sizing, and a variant's grid block. Those
spellings are kept here, since elsewhere a plan is what selection decides for a call.
"""

from typing import Annotated, Any, Final, Literal, NotRequired, TypedDict

# The annotations name rules in _bundle/verify.py.
Expr = Annotated[Any, "expression"]
Default = Annotated[Any, "default"]
Ref = list[int]

# Set to true, this override fills workgroup memory that a shader claims to overwrite.
POISON_OVERRIDE: Final = "wp_poison"
# Set to true, this one makes neighbouring workgroups of a shader that works in place
# trade their work, so that a test sees a wrong claim whichever way the shader reads.
SWAP_OVERRIDE: Final = "wp_swap"

MAX_LOOP_DEPTH: Final = 8

# The log of faults and printed lines. An entry is a shader's number, a message's, and
# its values.
LOG_VALUES: Final = 14
LOG_ENTRY_WORDS: Final = 2 + LOG_VALUES
LOG_PRINTS: Final = 1024
# The bindings that follow a shader's others: the log, and its number and their sizes.
LOG_KINDS: Final = ("read_write", "uniform")


class Field(TypedDict):
    name: str
    type: str
    length: int
    offset: int
    # Only for a matrix, a struct, or an array of anything but scalars.
    shape: NotRequired[list[int]]
    members: NotRequired[Annotated[Any, "members"]]  # A struct's Layout.


class Layout(TypedDict):
    size: int
    fields: list[Field]


Dimension = Literal["2d", "3d"]
TextureAccess = Literal["sampled", "read", "write", "read_write"]


class TextureBinding(TypedDict):
    dimension: Dimension
    access: TextureAccess
    type: str  # A storage texture's format, or the scalar that a sampled one gives.
    filtered: bool  # Whether it may meet a linear sampler.


class SamplerBinding(TypedDict):
    filter: Literal["nearest", "linear"]
    address: list[Literal["clamp-to-edge", "repeat", "mirror-repeat"]]


class Binding(TypedDict):
    name: str
    kind: Literal["read", "read_write", "uniform", "texture", "sampler"]
    stride: int
    texture: NotRequired[TextureBinding]
    sampler: NotRequired[SamplerBinding]


class Message(TypedDict):
    """Text with values between its parts, and a letter for the type of each value."""

    parts: list[str]
    types: str


class Needs(TypedDict):
    """What a variant or a program asks of a device."""

    features: list[str]
    limits: dict[str, int]


class Outline(Needs):
    """Enough of a variant to tell which calls it fits, kept of those left out too."""

    bindings: list[Binding]


class VariantRecord(Outline):
    source: Ref
    standard_source: Ref | None
    workgroup_size: int
    workgroup_memory: int
    uniforms: Layout
    plan: Layout | None
    poison: NotRequired[bool]  # Whether the source declares POISON_OVERRIDE.
    in_place: NotRequired[dict[str, str]]  # For an input, the output that may be it.
    # Whether the source can take its grid from the grid block, and not only from
    # num_workgroups.
    reads_grid: NotRequired[bool]
    log: NotRequired[list[Message]]  # What the shader may say.
    # Set if it can fault outside a debug bake, so that `limits` counts the log.
    faults: NotRequired[bool]
    # A workgroup's threads along x, y and z, for a shader whose grid cannot be folded.
    unfolded: NotRequired[list[int]]


class InputRecord(TypedDict):
    name: str
    type: str
    access: Literal["read", "read_write"]
    optional: bool
    variadic: NotRequired[bool]  # Whether more may follow it, to be joined in pairs.
    many: NotRequired[str]  # A kernel that joins more than two of them at once.
    texture: NotRequired[Dimension]  # Its type is then a format or a sample type.


class OutputRecord(TypedDict):
    name: str
    type: str
    shape: Expr
    start: Literal["cleared", "zeroed", "overwritten"]
    array: NotRequired[str]  # For scratch that is a constant, its checksum in hex.
    label: NotRequired[str]  # Says in messages which constant that is.
    texture: NotRequired[Dimension]


class UniformRecord(TypedDict):
    name: str
    type: str
    length: Expr
    default: Default
    gpu: bool
    max: Expr
    shape: NotRequired[list[int]]  # As in its field.
    each: NotRequired[Expr]  # How many counts a tensor may hold in place of one.


class ParamRecord(TypedDict):
    name: str
    type: Literal["int", "float", "bool", "ints", "dtype", "word"]
    default: Default
    required: bool
    takes_none: NotRequired[bool]  # Whether None differs from the default.
    values: NotRequired[list[str]]  # What a word may be.


AxisRecord = TypedDict(
    "AxisRecord", {"name": str, "values": list[int | bool | str], "from": Expr}
)


class Condition(TypedDict):
    text: str
    test: Expr
    prefer: NotRequired[bool]  # Whether a tuned choice is excused from it.


class Check(TypedDict):
    test: Expr
    message: list[Expr]


class ViewRecord(TypedDict):
    shape: Expr
    strides: Expr
    rank: Expr


class Sizing(TypedDict):
    """How a planner works out a program's grid from counts on the GPU."""

    key: str
    given: list[Expr]
    values: dict[str, Expr]


class StepRecord(TypedDict):
    call: str
    args: dict[str, Expr]
    when: Expr
    lines: NotRequired[list[str]]  # Of the traced function that it came from.
    why: NotRequired[list[str]]  # Why fusion stored its results.


class StateRecord(TypedDict):
    name: str
    next: str
    first: Expr
    last: Expr
    start: Literal["cleared", "overwritten"]


class Until(TypedDict):
    """A loop's mask, and the two kernels with which the GPU obeys it."""

    mask: Expr
    gate: str
    move: str


class LoopRecord(TypedDict):
    """It stands among steps, and the next `test` and then `steps` of them are its."""

    repeat: Expr
    when: Expr
    turn: str | None
    state: list[StateRecord]
    let: dict[str, Expr]
    checks: list[Check]
    scratch: list[OutputRecord]
    until: Until | None
    test: int
    steps: int


class ProgramRecord(TypedDict):
    name: str
    axes: list[AxisRecord]
    exclude: list[Condition]
    when: list[Condition]
    needs: list[str]
    let: dict[str, Expr]
    scratch: list[OutputRecord]
    views: dict[str, ViewRecord]
    unit: Literal["threads", "workgroups"] | None
    work: Expr
    plan: Sizing | None
    steps: list[StepRecord | LoopRecord] | None
    iterations: NotRequired[Expr]


class ModelTensor(TypedDict):
    """An input or an output, as a model's file has it."""

    name: str
    type: str  # As ONNX spells it, such as "tensor(float)".
    dtype: Annotated[str, "dtype"]  # As NumPy does.
    shape: list[int | str | None]  # A free size has a name, or none.
    # For an input that a `State` holds, and for one with an axis of its capacity.
    state: NotRequired[Literal["carried", "given", "length"]]
    grows: NotRequired[int]


class ModelRecord(TypedDict):
    """What a `Session` tells of a model. Its tensors are in the kernel's order."""

    inputs: list[ModelTensor]
    outputs: list[ModelTensor]
    constants: dict[str, list[int | float | bool]]  # The inputs that were fixed, flat.
    meta: dict[str, Any]
    options: dict[str, Any]  # The keys of its manifest that it was baked with.
    shaders: list[str]  # Those that usual sizes need, in the order to compile them.
    step: NotRequired[int | str]  # What a call adds to the state's length, or its name.


class ReadRecord(TypedDict):
    """A kernel to call first, and a name for each integer of its first output."""

    call: str
    sizes: list[str]


class KernelRecord(TypedDict):
    doc: str
    file: str
    inputs: list[InputRecord]
    outputs: list[OutputRecord]
    uniforms: list[UniformRecord]
    params: list[ParamRecord]
    structs: dict[str, Layout]
    axes: list[AxisRecord]
    let: dict[str, Expr]
    checks: list[Check]
    programs: list[ProgramRecord]
    model: NotRequired[ModelRecord]
    reads: NotRequired[list[ReadRecord]]


class TuningEntry(TypedDict):
    """What to run in place of the manifest's choice, for calls like a timed one."""

    call: str
    same: dict[str, Default]
    near: dict[str, list[int]]
    program: str | None  # None keeps the manifest's choice.
    axes: dict[str, int | bool | str]


# One adapter's entries, by the key of the manifest's choice.
Tuning = dict[str, list[TuningEntry]]


class LibraryRecord(TypedDict):
    """What usage files need to know of the stock kernels in a bundle."""

    stamps: dict[str, str]  # By kernel.
    retired: list[str]  # Empty and unused, but a runtime of 1.0.0 requires it.


class WeightsRecord(TypedDict):
    """The file beside a bundle that holds its arrays."""

    tag: Annotated[str, "tag"]
    size: int


class Index(TypedDict):
    # References are checked when followed, which keeps opening a large bundle quick.
    blocks: list[list[int | bytes]]
    kernels: dict[str, Any]
    public: list[str]
    shaders: dict[str, Any]
    tuning: NotRequired[dict[str, Any]]
    library: NotRequired[Any]
    # By checksum: a reference, or with `weights` an offset in that file.
    arrays: NotRequired[dict[str, Any]]
    weights: NotRequired[WeightsRecord]
    # These two only improve the advice in errors.
    left_out: NotRequired[Any]
    stock: NotRequired[Any]


# The capability that every bundle of format 1 requires.
CORE: Final = "core"
# The uniform block that holds a folded grid and its clamped counts: the name of its
# binding, and the key of its layout in a variant.
GRID_BLOCK: Final = "plan"
# The key of a program's sizing.
SIZING: Final = "plan"
# A caller's None for a param that takes one. In a step, None itself means the default.
GIVEN_NONE: Final = "<None>"
# What a signature calls the further inputs of a variadic kernel.
MORE: Final = "more"
# What follows a program's label in its planner's key.
PLANNER_SUFFIX: Final = "@plan"


def arguments_of(kernel: KernelRecord) -> list[Any]:
    groups = kernel["inputs"], kernel["params"], kernel["uniforms"], kernel["outputs"]
    return [entry for group in groups for entry in group]


def is_variadic(kernel: KernelRecord) -> bool:
    return any(entry.get("variadic") for entry in kernel["inputs"])


def in_place_override(binding: int) -> str:
    """Name the override that makes a shader read this input from its output."""
    return f"wp_in_place_{binding}"


def in_place_bindings(variant: VariantRecord) -> dict[int, int]:
    """Return `in_place` with the bindings' numbers for their names."""
    names = [binding["name"] for binding in variant["bindings"]]
    pairs = variant.get("in_place", {}).items()
    return {names.index(source): names.index(target) for source, target in pairs}


def uniform_blocks(variant: VariantRecord) -> list[Layout]:
    """Return the layouts of a shader's last bindings: uniforms, and any grid block."""
    return [variant["uniforms"], *filter(None, [variant[GRID_BLOCK]])]
