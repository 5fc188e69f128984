"""The graphs by which ONNX defines some of its operators, such as Softsign."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from .inlining import Inliner, domain_of
from .values import ModelValue, Unsupported


def _schema(node: onnx.NodeProto, opsets: dict[str, int]) -> onnx.defs.OpSchema | None:
    domain = domain_of(node.domain)
    if not onnx.defs.has(node.op_type, opsets.get(domain, 0), domain):
        return None
    return onnx.defs.get_schema(node.op_type, opsets[domain], domain)


def _versions(schema: Any) -> list[int]:
    """Return the opsets in which a definition is written."""
    plain = schema.function_opset_versions
    by_types = schema.context_dependent_function_opset_versions
    return sorted([*plain, *by_types])


def has_definition(node: onnx.NodeProto, opsets: dict[str, int]) -> bool:
    schema = _schema(node, opsets)
    return schema is not None and bool(_versions(schema))


def input_of_each_type(
    node: onnx.NodeProto, inputs: Sequence[ModelValue | None], opsets: dict[str, int]
) -> list[ModelValue | None]:
    """Return for each output the input whose type it has, or else the first input."""
    schema = _schema(node, opsets)
    assert schema is not None
    pairs = zip(schema.inputs, inputs, strict=False)
    given = {formal.type_str: value for formal, value in pairs if value}
    first = next(iter(inputs), None)
    return [given.get(formal.type_str, first) for formal in schema.outputs]


def definition(
    node: onnx.NodeProto,
    inputs: Sequence[ModelValue | None],
    count: int,
    opsets: dict[str, int],
) -> tuple[onnx.GraphProto, dict[str, int]]:
    """Return a node as a graph of the inputs that it is given, and that one's opsets.

    The graph's outputs are those among the first `count` that have names.
    """
    schema, domain = _schema(node, opsets), domain_of(node.domain)
    assert schema is not None
    names = [f"x{i}" * (value is not None) for i, value in enumerate(inputs)]
    results = [f"y{i}" * bool(name) for i, name in enumerate(node.output)]
    call = helper.make_node(node.op_type, names, results, domain=domain)
    call.attribute.extend(node.attribute)
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(value.dtype),
            [size if isinstance(size, int) else None for size in value.shape],
        )
        for name, value in zip(names, inputs, strict=True)
        if value is not None
    ]
    function = _function(schema, call, {value.name: value.type for value in declared})
    if not function.node:
        raise Unsupported("ONNX has no definition of it for these inputs")
    outputs = map(helper.make_empty_tensor_value_info, filter(None, results[:count]))
    nodes = list(Inliner().call(call, function))
    return helper.make_graph(nodes, node.op_type, declared, list(outputs)), opsets


def _function(
    schema: Any, call: onnx.NodeProto, types: dict[str, onnx.TypeProto]
) -> onnx.FunctionProto:
    """Return the definition, with the schema's defaults as its own."""
    version = _versions(schema)[0]  # Later ones work in doubles, which the GPU lacks.
    if version in schema.function_opset_versions:
        written = schema.get_function_with_opset_version(version)
    else:
        given = (types.get(name, onnx.TypeProto()) for name in call.input)
        try:
            written = schema.get_context_dependent_function_with_opset_version(
                version,
                call.SerializeToString(),
                [t.SerializeToString() for t in given],
            )
        except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
            raise Unsupported(f"onnx cannot spell it out: {error}") from None
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(written)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(value for value in defaults if value.type)
    return function
