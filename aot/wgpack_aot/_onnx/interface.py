"""A model's inputs and outputs as its file has them, and the options that change them.

`constants`, `shapes`, `sizes` and `results` edit the loaded model, so the importer
knows nothing of them. What is left is recorded for `wgpack.Session`.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from wgpack._spec.records import ModelRecord, ModelTensor

from .._graph.symbols.free_values import unwrap
from .._read.names import one_or_many
from .._read.toml import Node
from .._support.errors import choices, suggest
from .decoders import CACHE_SWITCH, keep_last, part_sizes_of_the_past
from .load import Model
from .options import OPTIONS
from .values import DType, ModelValue, dtype_of

Declared = list[int | str | None]


def declared_shape(value: onnx.ValueInfoProto) -> Declared:
    """None stands for a free size that has no name."""
    sizes: Declared = []
    for dimension in value.type.tensor_type.shape.dim:
        name = dimension.dim_param
        if dimension.HasField("dim_value") and dimension.dim_value >= 0:
            sizes.append(dimension.dim_value)
        else:
            # Some exporters write "?" or "-1" for every free size, equal or not.
            is_named = any(letter.isalpha() for letter in name) and name != "None"
            sizes.append(name if is_named else None)
    return sizes


def dimensions(value: onnx.ValueInfoProto) -> list[int | str]:
    """A dimension with no name of its own is named after its place, as in "x_0"."""
    sizes = enumerate(declared_shape(value))
    return [f"{value.name}_{axis}" if size is None else size for axis, size in sizes]


def apply_options(root: Node, model: Model, has_past: bool) -> dict[str, list[Any]]:
    """Edit the model as its manifest says. Return the fixed inputs' elements."""
    for name, node in root.get("shapes", {}).table().items():
        _set_shape(_input(model, name, node), [_size(item) for item in node.items()])
    _fix_sizes(root, model)
    constants, given = {}, root.get("constants", {}).table()
    if has_past and any(value.name == CACHE_SWITCH for value in model.inputs):
        given = {CACHE_SWITCH: root.like(True)} | given
    for name, node in given.items():
        value = _input(model, name, node)
        model.weights[name] = _constant(value, node)
        model.inputs.remove(value)
        constants[name] = model.weights[name].ravel().tolist()
    if nodes := one_or_many(root.get("results", [])):
        _choose_results(model, nodes)
    keep_last(root, model)
    part_sizes_of_the_past(model)
    return constants


def _input(model: Model, name: str, node: Node) -> onnx.ValueInfoProto:
    inputs = {value.name: value for value in model.inputs}
    if name not in inputs:
        raise node.error(f"the model has no input {name!r}{choices(name, inputs)}")
    return inputs[name]


def _size(node: Node) -> int | str:
    size: int | str = node.expect(int, str)
    if size < 0 if isinstance(size, int) else not any(map(str.isalpha, size)):
        raise node.error(f"a size is a name or an integer, 0 or more, but is {size!r}")
    return size


def _set_shape(value: onnx.ValueInfoProto, shape: list[Any]) -> None:
    element = value.type.tensor_type.elem_type
    value.type.CopyFrom(helper.make_tensor_type_proto(element, shape))


def _fix_sizes(root: Node, model: Model) -> None:
    every = (size for value in model.inputs for size in dimensions(value))
    free = list(dict.fromkeys(size for size in every if isinstance(size, str)))
    fixed: dict[int | str, int] = {}
    for name, node in root.get("sizes", {}).table().items():
        if name not in free:
            hint = choices(name, free) if free else "; all of them are fixed"
            raise node.error(f"the model's inputs have no dimension {name!r}{hint}")
        if type(node.value) is not int or node.value < 0:
            raise node.error(
                f"the size {name} must be an integer, 0 or more, but is {node.value!r}"
            )
        fixed[name] = node.value
    for value in model.inputs:
        pairs = zip(dimensions(value), declared_shape(value), strict=True)
        _set_shape(value, [fixed.get(name, size) for name, size in pairs])


def _constant(value: onnx.ValueInfoProto, node: Node) -> NDArray[Any]:
    """One number fills an input whose sizes are all fixed."""
    dtype, shape = dtype_of(value.type.tensor_type.elem_type), dimensions(value)
    try:
        given = np.array(node.plain())
    except ValueError:
        raise node.error("must be a number, or lists of equal lengths") from None
    if given.dtype.kind not in "biuf":
        raise node.error(f"must be a number or a list of them, but is {node.plain()!r}")
    with np.errstate(all="ignore"):
        array = given.astype(dtype)
    kept = np.isinf(array) == np.isinf(given) if dtype.kind == "f" else array == given
    if not kept.all():
        raise node.error(f"the input is {dtype}, which cannot hold {node.plain()!r}")
    sizes = [size for size in shape if isinstance(size, int)]
    if not array.ndim and sizes == shape:
        return np.full(sizes, array)
    pairs = zip(shape, array.shape, strict=False)
    if array.ndim != len(shape) or any(a != b for a, b in pairs if a in sizes):
        raise node.error(f"must have the shape {shape}, but has {list(array.shape)}")
    return array


def _choose_results(model: Model, nodes: list[Node]) -> None:
    graph = model.graph
    known = [value.name for value in graph.input]
    known += [name for node in graph.node for name in node.output if name]
    declared = {value.name: value for value in (*graph.value_info, *graph.output)}
    chosen = {}
    for node in nodes:
        if (name := node.text()) not in known:
            raise node.error(f"the model has no tensor {name!r}{suggest(name, known)}")
        chosen[name] = declared.get(name) or onnx.ValueInfoProto(name=name)
    del graph.output[:]
    graph.output.extend(chosen.values())


def model_record(
    root: Node,
    model: Model,
    constants: dict[str, list[Any]],
    results: list[tuple[onnx.ValueInfoProto, ModelValue]],
) -> ModelRecord:
    inputs = [
        _tensor(v.name, dtype_of(v.type.tensor_type.elem_type), declared_shape(v))
        for v in model.inputs
    ]
    outputs = [
        _tensor(value.name, result.dtype, _result_shape(value, result))
        for value, result in results
    ]
    return ModelRecord(
        inputs=inputs,
        outputs=outputs,
        constants=constants,
        meta=model.meta,
        options={k: node.plain() for k, node in root.table().items() if k in OPTIONS},
        shaders=[],
    )


def _result_shape(value: onnx.ValueInfoProto, result: ModelValue) -> Declared:
    """Numbers come of the trace, since files often declare wrong ones, or no shape."""
    names = [size if isinstance(size, str) else None for size in declared_shape(value)]
    if len(names) != result.rank:
        names = [None] * result.rank
    pairs = zip(unwrap(result.shape), names, strict=True)
    return [size if isinstance(size, int) else name for size, name in pairs]


def _tensor(name: str, dtype: DType, shape: Declared) -> ModelTensor:
    element = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype))
    type = f"tensor({element.lower()})"
    return ModelTensor(name=name, type=type, dtype=dtype.name, shape=shape)
