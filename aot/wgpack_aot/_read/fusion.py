"""The table `fusion`: what a kernel declares so that traces may fuse its calls."""

from .._support.errors import choices
from . import reserved
from .arguments import TensorDecl
from .model import FusionDecl, KernelDecl
from .templates import STOCK, Templates
from .toml import Node

_KEYS = (
    *("formula", "operands", "helpers", "narrow", "reduction", "move"),
    *("prologue", "epilogue", "vectors", "faults", "unbound"),
)
REDUCTIONS = ("sum", "mean", "max", "min", "argmax", "argmin", "rank")
# For each move, how many inputs it has, and the params that it needs.
MOVES = {
    "slice": (1, ("starts", "ends", "steps")),
    "transpose": (1, ("perm",)),
    "roll": (1, ("shifts",)),
    "windows": (1, ("axis",)),
    "take": (1, ("start",)),
    "concat": (2, ("axis",)),
    "pad": (2, ("pads", "mode")),
    "gather": (2, ("axis",)),
    "count": (0, ()),
    "put": (2, ("start",)),
    "put_slice": (2, ("starts", "ends", "steps")),
}


def read_fusion(
    root: Node, kernel: KernelDecl, templates: Templates, is_stock: bool
) -> FusionDecl:
    table = root.get("fusion", True)
    if isinstance(table.expect(dict, bool), bool):
        return FusionDecl(enabled=table.value)
    keys, fusion = table.table(_KEYS), FusionDecl()
    if formula := keys.get("formula"):
        formula.text()
        _require_plain(formula, kernel)
        fusion.formula, fusion.operands = formula, _operands(table, kernel)
    fusion.narrow = table.flag("narrow")
    for key in ("operands", "helpers", "narrow"):
        if key in keys and not formula:
            raise keys[key].error("goes only with a formula")
    if helpers := keys.get("helpers"):
        name = helpers.text()
        fusion.helpers = STOCK + name.removeprefix(STOCK) if is_stock else name
        if templates.find(fusion.helpers) is None:
            raise helpers.error(templates.missing(fusion.helpers))
    if reduction := keys.get("reduction"):
        fusion.reduction = reduction.choice(REDUCTIONS, "a reduction")
        _require_plain(reduction, kernel)
        params = {param["name"] for param in kernel.params}
        if formula or len(kernel.inputs) != 1 or "axis" not in params:
            raise reduction.error("needs one input, a param axis, and no formula")
        if fusion.reduction == "rank" and "rank" not in params:
            raise reduction.error("needs a param rank")
    if move := keys.get("move"):
        fusion.move = _move(move, kernel)
    if vectors := keys.get("vectors"):
        fusion.vectors = kernel.names.parse(vectors, "'vectors'")
    if prologue := keys.get("prologue"):
        names = prologue.items() if isinstance(prologue.value, list) else [prologue]
        fusion.prologues = [_hooked(name, kernel.inputs, "input") for name in names]
    fusion.faults = table.flag("faults")
    fusion.unbound = table.flag("unbound")
    if "epilogue" in keys:
        fusion.epilogue = _hooked(keys["epilogue"], kernel.outputs, "output")
    return fusion


def _require_plain(claim: Node, kernel: KernelDecl) -> None:
    if len(kernel.outputs) != 1 or not kernel.inputs:
        raise claim.error("needs a kernel with some inputs and exactly one output")
    for tensor in kernel.inputs + kernel.outputs:
        if tensor.texture or tensor.variadic:
            raise claim.error(f"needs {tensor.name} to be a single tensor")
    for tensor in kernel.inputs:
        if tensor.access != "read":
            raise claim.error(f"needs the input {tensor.name} to be read-only")


def _move(claim: Node, kernel: KernelDecl) -> str:
    name: str = claim.choice([*MOVES], "a move")
    (inputs, params), writes = MOVES[name], name.startswith("put")
    accesses = [tensor.access for tensor in kernel.inputs]
    wanted = ["read"] * (inputs - writes) + ["read_write"] * writes
    has_params = {param["name"] for param in kernel.params} >= set(params)
    if accesses != wanted or len(kernel.outputs) != (not writes) or not has_params:
        raise claim.error(f"needs the tensors and params that the stock {name} has")
    return name


def _operands(table: Node, kernel: KernelDecl) -> list[str]:
    given = table.table().get("operands")
    if given is None:
        return [tensor.wgsl_name for tensor in kernel.inputs]
    for item in given.items():
        name = item.text()
        objection = reserved.python_objection(name) or reserved.prelude_objection(name)
        if objection := objection or reserved.wgsl_objection(name, builtins=True):
            raise item.error(f"the name {name!r} {objection}")
    names: list[str] = given.plain()
    if not len(set(names)) == len(names) == len(kernel.inputs):
        inputs = ", ".join(tensor.name for tensor in kernel.inputs)
        raise given.error(f"needs a name of its own for each input: {inputs}")
    return names


def _hooked(node: Node, tensors: list[TensorDecl], kind: str) -> str:
    known = {tensor.name: tensor for tensor in tensors}
    if (tensor := known.get(node.text())) is None:
        raise node.error(
            f"there is no {kind} {node.value!r}{choices(node.value, known)}"
        )
    if tensor.texture or tensor.atomic or tensor.optional:
        raise node.error(f"{tensor.name} may not be a texture, atomic or optional")
    if kind == "input" and tensor.access != "read":
        raise node.error(f"{tensor.name} must be read-only")
    if kind == "output" and tensor.start != "overwritten":
        raise node.error(f'{tensor.name} needs start = "overwritten"')
    return tensor.name
