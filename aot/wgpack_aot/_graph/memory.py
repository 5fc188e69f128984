"""Where a graph's values live: in inputs, outputs, constants and scratch.

Each result starts a new *home*. A reshape stays in its source's home, and so does an
update, unless something reads the old content later: then it works on a copy. At the
end a home that holds an output becomes that output. One that holds the last content of
a `read_write` input becomes that input, if the input is no longer read by then. What is
left over is copied. The runtime shares scratch by lifetime, so none is reused here.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from numpy.typing import NDArray

from .._read.in_place import writes_in_place
from .._read.model import KernelDecl
from .model import Call, Constant, Graph, Lines, Operation, Reshape, TraceError, Value


@dataclass(eq=False)
class Home:
    """A tensor of the kernel, of the type and shape of its first value."""

    first: Value
    kind: Literal["input", "output", "constant", "scratch"] = "scratch"
    name: str = ""
    cleared: bool = False
    array: NDArray[Any] | None = None
    maker: Call | None = None
    born: int = -1  # The place of its maker among the nodes.
    last_use: int = -1
    moved_to: "Home | None" = None


@dataclass
class Placed:
    """A graph's calls, with the copies that they need, and each value's home."""

    calls: list[Call] = field(default_factory=list)
    homes: dict[Value, Home] = field(default_factory=dict)

    def home(self, value: Value) -> Home:
        home = self.homes[value]
        return home.moved_to or home


def place(graph: Graph, copier: KernelDecl) -> Placed:
    """`copier` is the kernel that takes a part of a tensor, or here all of it."""
    return _Placer(graph, copier).placed


class _Placer:
    def __init__(self, graph: Graph, copier: KernelDecl) -> None:
        self._graph, self._copier, self.placed = graph, copier, Placed()
        self._homes = homes = self.placed.homes
        # A value and its reshapes are one content, and its last read is theirs.
        self._content: dict[Value, Value] = {}
        self._last_read: dict[Value, float] = {}
        for time, node in enumerate(graph.nodes):
            if isinstance(node, Reshape):
                self._content[node.result] = self._content.get(node.source, node.source)
            else:
                self._note_reads(node.reads(), time)
        self._note_reads(graph.kept(), math.inf)
        for name, value in graph.inputs.items():
            homes[value] = Home(value, "input", name)
        for self._time, node in enumerate(graph.nodes):
            self._add(node)
        self._time = len(graph.nodes)
        self._finish()

    def _note_reads(self, values: list[Value], time: float) -> None:
        for value in values:
            self._last_read[self._content.get(value, value)] = time

    def _add(self, node: Operation) -> None:
        homes = self._homes
        if isinstance(node, Reshape):
            homes[node.result] = homes[node.source]
        elif isinstance(node, Constant):
            homes[node.result] = Home(node.result, "constant", array=node.array)
        else:
            assert isinstance(node, Call)
            args = dict(node.args)
            for name in node.updates():
                if not self._may_overwrite(node, args[name]):
                    args[name] = self._copy(args[name], node.lines)
                homes[node.results[name]] = homes[args[name]]
            self._emit(replace(node, args=args))

    def _may_overwrite(self, call: Call, value: Value) -> bool:
        home = self._homes[value]
        return (
            (home.kind == "scratch" or home.name in self._graph.updates)
            and self._last_read[self._content.get(value, value)] <= self._time
            and sum(self._homes[other] is home for other in call.reads()) == 1
        )

    def _emit(self, call: Call) -> None:
        for tensor in call.kernel.outputs:
            if (value := call.results[tensor.name]) not in self._homes:
                cleared = tensor.start == "cleared"
                self._homes[value] = Home(value, cleared=cleared, maker=call)
                self._homes[value].born = self._time
        for value in (*call.reads(), *call.makes()):
            self._homes[value].last_use = self._time
        self.placed.calls.append(call)

    def _copy(self, value: Value, lines: Lines, target: Home | None = None) -> Value:
        if value.texture:
            raise TraceError(
                "a texture would have to be copied, which a trace cannot do; return "
                "only textures that the function makes, each once"
            )
        result = replace(value)
        if target:
            self._homes[result] = target
        args = {"x": value, "start": 0, "shape": value.shape}
        self._emit(Call(self._copier, args, {"out": result}, lines))
        return result

    def _finish(self) -> None:
        graph, homes = self._graph, self._homes
        for name, value in graph.outputs.items():
            if homes[value].kind != "scratch":
                value = self._copy(value, ())
            home = homes[value]
            home.kind, home.name, home.first = "output", name, value
        targets = {name: homes[graph.inputs[name]] for name in graph.updates}
        # These come first, since another input's update may be about to replace them.
        sources = {
            name: self._copy(value, ())
            if homes[value] in targets.values() and homes[value] is not targets[name]
            else value
            for name, value in graph.updates.items()
        }
        for name, value in sources.items():
            home, target = homes[value], targets[name]
            if self._may_move(home, target):
                home.moved_to = target
            elif home is not target:
                self._copy(value, (), target)

    def _may_move(self, home: Home, target: Home) -> bool:
        """Say whether a result can be made in an input's memory from the start."""
        call = home.maker
        if home.kind != "scratch" or home.moved_to or home.cleared or call is None:
            return False
        [output] = (n for n, value in call.results.items() if value is home.first)
        return target.last_use <= home.born and all(
            writes_in_place(call.kernel, name, output)
            for name, arg in call.args.items()
            if isinstance(arg, Value) and self._homes[arg] is target
        )
