"""What the passes that replace some calls by others have in common.

Most are part of fusion as a user sees it, so `fusion = false` turns them off too.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from wgpack._spec.keys import STOCK_PREFIX

from ..._read.project import Catalog
from ..interface import infer
from ..model import (
    Call,
    Constant,
    Graph,
    Lines,
    Operation,
    Repeat,
    Reshape,
    Value,
    every_node,
)
from ..symbols.sizes import Shape

END = 2**31 - 1  # Of a slice that goes to the end of its axis.


def stock_name(node: Operation | None) -> str:
    """Return the name of the stock kernel that a node calls, or else ""."""
    if isinstance(node, Call) and node.kernel.name.startswith(STOCK_PREFIX):
        return node.kernel.name.removeprefix(STOCK_PREFIX)
    return ""


class Block:
    """The nodes of a graph, or of a loop's test or body, and how their values flow.

    It does not follow changes. `edits` gathers them, and `rewrite` puts them in.
    """

    def __init__(
        self,
        nodes: list[Operation],
        kept: list[Value],
        constants: dict[Value, Constant],
    ) -> None:
        self.nodes, self._constants = nodes, constants
        self.makers = {value: node for node in nodes for value in node.makes()}
        self.places = {node: place for place, node in enumerate(nodes)}
        self.edits: dict[Operation, list[Operation]] = {}
        # Set where an edit reads a value that is made only later, which then moves up.
        self.is_shuffled = False
        self._readers: dict[Value, list[Operation | None]] = defaultdict(list)
        for value in kept:
            self._readers[value].append(None)
        for node in nodes:
            for value in dict.fromkeys(node.reads()):
                self._readers[value].append(node)

    def calls(self, *names: str) -> list[Call]:
        return [n for n in self.nodes if isinstance(n, Call) and stock_name(n) in names]

    def source(self, value: Value) -> Value:
        """Return the value that this is a reshape of, or else itself."""
        while isinstance(maker := self.makers.get(value), Reshape):
            value = maker.source
        return value

    def takers(self, value: Value) -> list[Operation | None]:
        """As `readers`, but of the value itself. Its reshapes are among them."""
        return self._readers.get(value, [])

    def readers(self, value: Value) -> list[Operation | None]:
        """Return what reads a value or its reshapes. None is what follows the block."""
        found: list[Operation | None] = []
        for node in self._readers.get(value, ()):
            found += self.readers(node.result) if isinstance(node, Reshape) else [node]
        return list(dict.fromkeys(found))

    def constant(self, value: Value) -> Constant:
        return self._constants[self.source(value)]

    def array(self, value: Any) -> NDArray[Any] | None:
        """Return the elements of a constant."""
        shape = self._constant_shape(value)
        return None if shape is None else self.constant(value).array.reshape(shape)

    def data(self, value: Any) -> NDArray[Any] | None:
        """As `array`, but floats may be of another width, and so need no copy."""
        shape = self._constant_shape(value)
        return None if shape is None else self.constant(value).data.reshape(shape)

    def _constant_shape(self, value: Any) -> list[int] | None:
        if not isinstance(value, Value) or self.source(value) not in self._constants:
            return None
        if not isinstance(shape := value.shape, tuple):
            return None
        fixed = [size for size in shape if isinstance(size, int)]
        return fixed if len(fixed) == len(shape) else None


def rewrite(graph: Graph, edit: Callable[[Block], None]) -> None:
    if graph.kernel.fusion.enabled:
        rewrite_always(graph, edit)


def rewrite_always(graph: Graph, edit: Callable[[Block], None]) -> None:
    """Let `edit` fill in the `edits` of each block: what takes the place of a node."""
    nodes = every_node(graph.nodes)
    constants = {node.result: node for node in nodes if isinstance(node, Constant)}

    def rewritten(nodes: list[Operation], kept: list[Value]) -> list[Operation]:
        for loop in nodes:
            if isinstance(loop, Repeat):
                stop = [loop.stop] if loop.stop else []
                later = [value for node in loop.body for value in node.reads()]
                loop.test = rewritten(loop.test, [*stop, *later, *loop.following])
                loop.body = rewritten(loop.body, loop.following)
        edit(block := Block(nodes, kept, constants))
        nodes = [new for node in nodes for new in block.edits.get(node, [node])]
        return _in_order(nodes) if block.is_shuffled else nodes

    graph.nodes = rewritten(graph.nodes, graph.kept())


def _in_order(nodes: list[Operation]) -> list[Operation]:
    makers = {value: node for node in nodes for value in node.makes()}
    done: dict[Operation, None] = {}
    waiting = nodes[::-1]
    while waiting:
        before = (makers.get(value) for value in waiting[-1].reads())
        if lacking := [node for node in before if node and node not in done]:
            waiting += lacking[::-1]
        else:
            done[waiting.pop()] = None
    return [*done]


class Writer:
    """Makes nodes whose checks follow from those of the nodes that they replace."""

    def __init__(self, catalog: Catalog, *replaced: Call | Constant) -> None:
        self._catalog = catalog
        self._lines: Lines = tuple(dict.fromkeys(x for c in replaced for x in c.lines))
        self.nodes: list[Operation] = []

    def call(self, path: str, args: dict[str, Any], out: Value | None = None) -> Value:
        """Call a stock kernel. `out` is the value that its result is to be."""
        kernel = self._catalog.stock(path)
        args = {name: arg for name, arg in args.items() if arg is not None}
        out = out or infer(kernel, args).outputs["out"]
        self.nodes.append(Call(kernel, args, {"out": out}, self._lines))
        return out

    def again(self, call: Call, args: dict[str, Any], out: Value) -> Value:
        """Repeat a call of one result with some other arguments."""
        (name,) = call.results
        self.nodes.append(Call(call.kernel, call.args | args, {name: out}, self._lines))
        return out

    def reshape(self, value: Value, shape: Shape, out: Value | None = None) -> Value:
        out = out or replace(value, shape=shape)
        self.nodes.append(Reshape(value, out, self._lines))
        return out

    def cut(
        self, value: Value, part: slice, axis: int = -1, out: Value | None = None
    ) -> Value:
        """Slice along one axis."""
        assert isinstance(value.shape, tuple)
        before = axis % len(value.shape)
        starts, ends = (*[0] * before, part.start), (*[END] * before, part.stop)
        cut = {"starts": starts, "ends": ends, "steps": (*[1] * before, part.step or 1)}
        return self.call("slice", {"x": value, **cut}, out)

    def join(self, parts: list[Value], axis: int) -> Value:
        made = parts[0]
        for part in parts[1:]:
            made = self.call("concat", {"a": made, "b": part, "axis": axis})
        return made

    def constant(self, array: NDArray[Any], like: Value) -> Value:
        out = replace(like, shape=array.shape)
        self.nodes.append(Constant(array, out, self._lines))
        return out

    def part_of(self, whole: Constant, data: NDArray[Any], type: str = "") -> Value:
        """Bake some of a constant, or its codes in another type, under its name."""
        out = replace(whole.result, shape=data.shape)
        out = replace(out, type=type, itemsize=data.itemsize) if type else out
        self.nodes.append(Constant(data, out, whole.lines, whole.name))
        return out
