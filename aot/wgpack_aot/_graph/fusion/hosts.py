"""Prologues and epilogues: a copy of a kernel, with a circuit hooked to one tensor.

The copy takes the circuit's leaves as further arguments. A program with a shader must
have declared the hook. One of steps needs no declaration: it passes the tensor on,
perhaps reshaped, which keeps each element's index, and those callees are copied too.
"""

import contextlib
from types import SimpleNamespace

from wgpack import Error
from wgpack._spec.expressions import Scope

from ..._read.model import KernelDecl, Program
from ..._read.names import one_or_many
from ..._read.project import Catalog
from ..._read.sequence import Step
from ..._read.steps import tensors_of
from ..._read.toml import node_of
from ..model import Call, Value
from . import code, kernels
from .circuit import PREFIX, Circuit
from .formulas import short_name
from .groups import MAX_BINDINGS
from .members import known_of


class Hosts:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._rooms: dict[tuple[str, str, str], int] = {}

    def takes(self, call: Call, tensor: str, bindings: int) -> bool:
        """Say whether each program that may serve the call has room for this hook."""
        kernel = call.kernel
        tight = [p for p in kernel.programs if self._room(kernel, p, tensor) < bindings]
        return len(tight) < len(kernel.programs) and all(
            _is_ruled_out(call, program) for program in tight
        )

    def _room(self, kernel: KernelDecl, program: Program, tensor: str) -> int:
        """Return how many more tensors a hook may bind, or -1 if there is no hook."""
        key = kernel.name, program.name, tensor
        if key not in self._rooms:
            self._rooms[key] = self._find_room(kernel, program, tensor)
        return self._rooms[key]

    def _find_room(self, kernel: KernelDecl, program: Program, tensor: str) -> int:
        if kernel.trace or program.loops:
            return -1
        if any(name.startswith(PREFIX) for name in program.names.kinds):
            return -1
        tensors = kernel.inputs + kernel.outputs
        declared = next((t for t in tensors if t.name == tensor), None)
        if declared is None or any(t.variadic for t in tensors):
            return -1
        is_output = _is_output(kernel, tensor)
        if declared.start != "overwritten" if is_output else declared.access != "read":
            return -1
        if shader := program.shader:
            claims = kernel.fusion.prologue, kernel.fusion.epilogue
            view = shader.views.get(tensor)
            if tensor not in claims or shader.plain:
                return -1
            # The hook goes by an element's index, and an epilogue sets the type.
            if view and (view.strides or (is_output and view.bound_as.expr)):
                return -1
            bound = kernel.inputs + kernel.outputs + program.scratch
            blocks = any(uniform.composite for uniform in program.uniforms)
            return max(MAX_BINDINGS - sum(not t.texture for t in bound) - blocks, -1)
        rooms = []
        for step in program.steps:
            callee, slots = (
                self._catalog.kernels[step.call],
                _slots(step, program, tensor),
            )
            if not slots:
                continue
            (slot, *others) = slots
            if others or not slots[slot] or _is_output(callee, slot) != is_output:
                return -1
            rooms += [self._room(callee, p, slot) for p in callee.programs]
        return min(rooms, default=-1)

    def hooked(self, kernel: KernelDecl, tensor: str, circuit: Circuit) -> KernelDecl:
        """Return the copy, which lacks the programs that have no room for it."""
        is_output, own = _is_output(kernel, tensor), short_name(kernel)
        ends = (own, "") if is_output else ("", own)
        name = circuit.kernel_name(*ends, salt=(kernel.name, tensor))
        if name in self._catalog.kernels:
            return self._catalog.kernels[name]
        assert kernel.root is not None
        root, tables = kernel.root, kernels.leaf_tables(circuit)
        passed = [*tables["inputs"], *tables["params"]]
        passed += [n for n, u in tables["uniforms"].items() if isinstance(u, dict)]
        if is_output:
            tables["outputs"] = {tensor: {"type": circuit.type_of(circuit.results[0])}}
        more = len(tables["inputs"])
        more += circuit.may_fault
        programs = [p for p in kernel.programs if self._room(kernel, p, tensor) >= more]
        tables["programs"] = [
            self._program(p, tensor, circuit, passed) for p in programs
        ]
        tables["checks"] = [
            *root.get("checks", []).items(),
            *kernels.rank_checks(circuit),
        ]
        tables["fusion"] = False
        # A manifest of one program has that program's keys among its own.
        moved = () if "programs" in root.table() else programs[0].node.table()
        base = root.like({k: n for k, n in root.table().items() if k not in moved})
        copy = kernels.add_kernel(name, node_of(tables, root).over(base), self._catalog)
        copy.host = kernel
        hooked = next(t for t in copy.inputs + copy.outputs if t.name == tensor)
        hooked.hooks = {width: code.hook(circuit, width) for width in (1, 2, 4)}
        return copy

    def _program(
        self, program: Program, tensor: str, circuit: Circuit, passed: list[str]
    ) -> kernels.Table:
        node = program.node
        table: kernels.Table = dict(node.table())
        if program.shader is None:
            table["steps"] = []
            for step in program.steps:
                own: kernels.Table = step.node.table() | {"call": step.call}
                for slot in _slots(step, program, tensor):
                    callee = self._catalog.kernels[step.call]
                    own["call"] = self.hooked(callee, slot, circuit).name
                    own["args"] = own["args"].table() | {name: name for name in passed}
                table["steps"].append(own)
            return table
        table.pop("in_place", None)
        table["template"] = program.shader.template
        views = node.get("views", {}).table()
        if tensor in views and isinstance(views[tensor].value, dict):
            width = views[tensor].get("vector", 1).value
            table["views"] = views | kernels.leaf_views(circuit, width)
            if tests := kernels.vector_tests(circuit, f"({width})"):
                fits = f"({width}) == 1 or ({' and '.join(tests)})"
                table["when"] = [*one_or_many(node.get("when", [])), fits]
        return table


def _is_output(kernel: KernelDecl, tensor: str) -> bool:
    return any(output.name == tensor for output in kernel.outputs)


def _slots(step: Step, program: Program, tensor: str) -> dict[str, bool]:
    """Return the arguments of a step that may be the tensor, and whether each must."""
    options = {n: tensors_of(a.expr, program.names, {}) for n, a in step.args.items()}
    return {name: len(among) == 1 for name, among in options.items() if tensor in among}


class _AnySize:
    """A size that is not known, so that no test of it has an answer."""

    def _refuse(self, *other: object) -> bool:
        raise TypeError("the size is not known")

    __eq__ = __bool__ = _refuse


def _is_ruled_out(call: Call, program: Program) -> bool:
    """Say whether the call's types, ranks and params keep it from a program."""
    known = known_of(call)
    for name, arg in call.args.items():
        if isinstance(arg, Value) and isinstance(arg.shape, tuple):
            shape = tuple(_AnySize() for _ in arg.shape)
            known[name] = SimpleNamespace(rank=len(shape), shape=shape)
    scope = Scope(known, program.names.lets)
    for test in program.when[: len(program.when) - len(program.prefer)]:
        with contextlib.suppress(Error):  # Only a call can tell.
            if not scope.evaluate(test.expr, "a test"):
                return True
    return False
