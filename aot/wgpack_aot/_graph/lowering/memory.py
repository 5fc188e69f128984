"""Where a graph's values live: in inputs, outputs, constants and scratch.

Each result starts a new *home*. A reshape stays in its source's home, and so does an
update, unless something reads the old content later: then it works on a copy. At the
end a home that holds an output becomes that output. One that holds the last content of
a `read_write` input becomes that input, if the input is no longer read by then. What is
left over is copied. The runtime shares scratch by lifetime, so none is reused here.

A loop's state that the body only updates keeps one home for all turns. Any other has
two, which the runtime swaps: the body reads one, and the home that holds the next state
becomes the other.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from ..._read.in_place import writes_in_place
from ..._read.model import KernelDecl
from ..model import (
    Call,
    Constant,
    Graph,
    Lines,
    Operation,
    Repeat,
    Reshape,
    TraceError,
    Value,
)


@dataclass(eq=False)
class Home:
    """A tensor of the kernel, of the type and shape of its first value."""

    first: Value
    kind: Literal["input", "output", "constant", "scratch", "state"] = "scratch"
    name: str = ""
    cleared: bool = False
    constant: Constant | None = None
    maker: Call | None = None
    born: int = -1  # The place of its maker among the nodes.
    last_use: int = -1
    moved_to: "Home | None" = None
    loop: "PlacedLoop | None" = None  # The loop in whose turns it lives.


@dataclass(eq=False)
class SwappedState:
    first: Value
    now: Home
    next: Home
    last: Value | None  # None if nothing reads it.


@dataclass(eq=False)
class PlacedLoop:
    node: Repeat
    state: list[SwappedState] = field(default_factory=list)
    test: "list[Call | PlacedLoop]" = field(default_factory=list)
    body: "list[Call | PlacedLoop]" = field(default_factory=list)


@dataclass
class Placed:
    """A graph's calls, with the copies that they need, and each value's home."""

    calls: list[Call] = field(default_factory=list)  # Those in loops too.
    steps: list[Call | PlacedLoop] = field(default_factory=list)
    homes: dict[Value, Home] = field(default_factory=dict)

    def home(self, value: Value) -> Home:
        home = self.homes[value]
        return home.moved_to or home


def place(graph: Graph, copier: KernelDecl) -> Placed:
    """`copier` is the kernel that takes a part of a tensor, or here all of it."""
    return _Placer(graph, copier).placed


def _origins(nodes: list[Operation]) -> dict[Value, Value]:
    """Map each value that comes from another by updates and reshapes to that one."""
    origins: dict[Value, Value] = {}
    for node in nodes:
        pairs: list[tuple[Value, Value]] = []
        if isinstance(node, Reshape):
            pairs = [(node.source, node.result)]
        elif isinstance(node, Call):
            pairs = [(node.args[name], node.results[name]) for name in node.updates()]
        elif isinstance(node, Repeat):
            inner = _origins(node.body)
            states = node.initial, node.state, node.following, node.results
            pairs = [
                (first, last)
                for first, now, following, last in zip(*states, strict=True)
                if inner.get(following, following) is now
            ]
        for source, result in pairs:
            origins[result] = origins.get(source, source)
    return origins


class _Placer:
    def __init__(self, graph: Graph, copier: KernelDecl) -> None:
        self._graph, self._copier, self.placed = graph, copier, Placed()
        self._homes = homes = self.placed.homes
        # A value and its reshapes are one content, and its last read is theirs.
        self._content: dict[Value, Value] = {}
        self._last_read: dict[Value, float] = {}
        # Each node's place among all of them. A loop's is after those inside it.
        self._times: dict[Operation, int] = {}
        self._note_nodes(graph.nodes)
        self._note_reads(graph.kept(), math.inf)
        for name, value in graph.inputs.items():
            homes[value] = Home(value, "input", name)
        self._time, self._steps = 0, self.placed.steps
        self._loop: PlacedLoop | None = None
        for node in graph.nodes:
            self._add(node)
        self._time = len(self._times)
        self._finish()

    def _note_nodes(self, nodes: list[Operation]) -> None:
        for node in nodes:
            if isinstance(node, Repeat):
                self._note_nodes(node.test)
                self._note_reads(
                    [node.stop] if node.stop else [], len(self._times) - 0.5
                )
                self._note_nodes(node.body)
                self._note_reads(node.following, len(self._times))
            self._times[node] = time = len(self._times)
            if isinstance(node, Reshape):
                self._content[node.result] = self._content.get(node.source, node.source)
            else:
                self._note_reads(node.reads(), time)

    def _note_reads(self, values: list[Value], time: float) -> None:
        for value in values:
            self._last_read[self._content.get(value, value)] = time

    def _add(self, node: Operation) -> None:
        homes, self._time = self._homes, self._times[node]
        if isinstance(node, Reshape):
            homes[node.result] = homes[node.source]
        elif isinstance(node, Constant):
            homes[node.result] = Home(node.result, "constant", constant=node)
        elif isinstance(node, Repeat):
            self._add_loop(node)
        else:
            args = dict(node.args)
            for name in node.updates():
                if not self._may_overwrite(node, args[name]):
                    args[name] = self._copy(args[name], node.lines)
                homes[node.results[name]] = homes[args[name]]
            self._emit(replace(node, args=args))

    def _add_loop(self, node: Repeat) -> None:
        homes, outer = self._homes, (self._loop, self._steps)
        origins, loop = _origins(node.body), PlacedLoop(node)
        swapped, updated = [], []
        states = node.initial, node.state, node.following, node.results
        for first, now, following, last in zip(*states, strict=True):
            if origins.get(following, following) is now:
                if not self._may_overwrite(node, first):
                    first = self._copy(first, node.lines)
                    homes[first].maker = None  # The turns may still read the source.
                homes[now] = homes[last] = homes[first]
                updated.append((now, following))
            else:
                homes[now] = Home(now, "state", loop=loop)
                homes[last] = Home(last, loop=self._loop)
                swapped.append((first, now, following, last))
        self._loop, self._steps = loop, loop.test
        for inner in node.test:
            self._add(inner)
        self._steps = loop.body
        tested = self._times[node.test[-1]] if node.test else -1
        for inner in node.body:
            self._add(inner)
        self._time = self._times[node]
        for first, now, following, last in swapped:
            home = homes[following]
            if home.kind != "scratch" or home.loop is not loop or home.born <= tested:
                home = homes[self._copy(following, node.lines)]
            home.kind, home.first = "state", now
            homes[last].born = self._time
            is_read = last in self._last_read
            loop.state.append(
                SwappedState(first, homes[now], home, last if is_read else None)
            )
        for now, following in updated:
            if homes[following] is not homes[now]:
                self._copy(following, node.lines, homes[now])
        for value in node.reads():
            homes[value].last_use = self._time
        self._loop, self._steps = outer
        self._steps.append(loop)

    def _may_overwrite(self, call: Call | Repeat, value: Value) -> bool:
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
                self._homes[value] = Home(
                    value, cleared=cleared, maker=call, loop=self._loop
                )
                self._homes[value].born = self._time
        for value in (*call.reads(), *call.makes()):
            self._homes[value].last_use = self._time
        self.placed.calls.append(call)
        self._steps.append(call)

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

    def _copy_at_end(self, value: Value, target: Home | None = None) -> Value:
        self._time += 1
        return self._copy(value, (), target)

    def _finish(self) -> None:
        graph, homes = self._graph, self._homes
        for name, value in graph.outputs.items():
            if homes[value].kind != "scratch":
                value = self._copy_at_end(value)
            home = homes[value]
            home.kind, home.name, home.first = "output", name, value
        targets = {name: homes[graph.inputs[name]] for name in graph.updates}
        # These come first, since another input's update may be about to replace them.
        sources = {
            name: self._copy_at_end(value)
            if homes[value] in targets.values() and homes[value] is not targets[name]
            else value
            for name, value in graph.updates.items()
        }
        for name, value in sources.items():
            home, target = homes[value], targets[name]
            if self._may_move(home, target):
                home.moved_to = target
            elif home is not target:
                self._copy_at_end(value, target)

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
