"""Reading `in_place`: the inputs whose memory a program's outputs may take."""

from .._support.errors import choices
from .model import KernelDecl
from .names import one_or_many
from .toml import Node


def read_in_place(table: Node, kernel: KernelDecl) -> dict[str, str]:
    """Return the output for each input that is listed."""
    inputs = {tensor.name: tensor for tensor in kernel.inputs}
    outputs = {tensor.name: tensor for tensor in kernel.outputs}
    found: dict[str, str] = {}
    for target, node in table.table().items():
        if target not in outputs:
            raise node.error(f"{target} is not an output{choices(target, outputs)}")
        if outputs[target].texture:
            raise node.error(f"{target} is a texture, so it cannot be written in place")
        if outputs[target].atomic:
            raise node.error(f"{target} is atomic, so it cannot be written in place")
        if outputs[target].start == "zeroed":
            raise node.error(
                f'{target} has start = "zeroed", which would wipe the input first'
            )
        for item in one_or_many(node):
            if (source := item.text()) not in inputs:
                raise item.error(f"{source} is not an input{choices(source, inputs)}")
            if inputs[source].access != "read":
                raise item.error(f"{source} is written to, so no output can share it")
            if inputs[source].texture:
                raise item.error(f"{source} is a texture, so no output can share it")
            if source in found:
                raise item.error(f"{source} is already listed for {found[source]}")
            found[source] = target
    return found


def writes_in_place(kernel: KernelDecl, a: str, b: str) -> bool:
    """Say whether every program lets these two arguments be one tensor."""
    return all(
        program.shader and {(a, b), (b, a)} & program.shader.in_place.items()
        for program in kernel.programs
    )
