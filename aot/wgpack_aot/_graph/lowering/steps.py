"""Lowering: from a kernel's graphs to its outputs, checks and programs of steps.

Each graph becomes one program, for its own point of the axes. Outputs and checks belong
to the kernel, so where the graphs differ in them, an expression chooses by the point.
"""

import functools
import itertools
import re
from typing import Any

from wgpack._spec.keys import spell
from wgpack._spec.layout import struct_type
from wgpack._spec.records import Check, Expr, Layout

from ..._read.arguments import ANY_STRUCT, TensorDecl, TextureDecl
from ..._read.axes import Axis
from ..._read.model import KernelDecl, Program
from ..._read.names import Formula, Names
from ..._read.sequence import Loop, State, Step
from ..._read.toml import Node
from ..arrays import Arrays
from ..model import Call, Graph, TraceError, Value
from ..symbols.sizes import Sym
from ..symbols.spelling import ExpressionWriter
from .memory import Home, Placed, PlacedLoop


def lower(
    kernel: KernelDecl,
    graphs: dict[Graph, Placed],
    layouts: dict[str, Layout],
    arrays: Arrays,
) -> None:
    """Complete a kernel's declaration. `layouts` has each struct that may be met."""
    assert kernel.trace is not None
    lowering = _KernelWriter(kernel, kernel.trace.node, layouts, arrays)
    for name, value in (item for graph in graphs for item in graph.earlier.items()):
        kind = "input" if isinstance(value, Value) else "param"
        _declare(kernel.names, name, kind, kernel.trace.node)
    lowering.add_checks(list(graphs))
    lowering.add_outputs(graphs)
    # Programs take the kernel's names as they stand, so all lets are made first.
    bodies = [lowering.body(graph, placed) for graph, placed in graphs.items()]
    for graph, (scratch, steps) in zip(graphs, bodies, strict=True):
        lowering.add_program(graph, scratch, steps, is_alone=len(graphs) == 1)


class _KernelWriter:
    def __init__(
        self, kernel: KernelDecl, node: Node, layouts: dict[str, Layout], arrays: Arrays
    ) -> None:
        self._kernel, self._node, self._layouts = kernel, node, layouts
        self._arrays = arrays
        self._write = ExpressionWriter(kernel.names, node)
        late = kernel.axis_classes.late
        self._early = [
            a.name for a in kernel.axes if len(a.values) > 1 and a.name not in late
        ]

    def _point(self, graph: Graph) -> list[Expr]:
        """Return the tests that tell a call is for this graph, free axes aside."""
        tests = [["==", name, self._write(graph.axes[name])] for name in self._early]
        return tests + _presence(graph)

    def _by_point(self, values: dict[Graph, Any], what: str) -> Expr:
        """Return an expression that gives each graph's value for its calls."""

        def choose(items: list[tuple[list[Expr], Expr]]) -> Expr:
            if all(expr == items[0][1] for _, expr in items):
                return items[0][1]
            if not items[0][0]:
                raise TraceError(
                    f"{what} depends on an axis that the arguments do not settle"
                )
            test = items[0][0][0]
            these = [(tests[1:], expr) for tests, expr in items if tests[0] == test]
            others = [(tests, expr) for tests, expr in items if tests[0] != test]
            return (
                ["if", test, choose(these), choose(others)] if others else choose(these)
            )

        return choose([(self._point(g), self._write(v)) for g, v in values.items()])

    def add_checks(self, graphs: list[Graph]) -> None:
        for graph in graphs:
            for test, message in graph.checks.items():
                expr = self._write(test)
                if not all(test in other.checks for other in graphs):
                    point = functools.reduce(_both, self._point(graph), True)
                    expr = ["or", ["not", point], expr]
                elif graph is not graphs[0]:
                    continue
                parts = [self._write(part) for part in message]
                self._kernel.checks.append(Check(test=expr, message=parts))

    def add_outputs(self, graphs: dict[Graph, Placed]) -> None:
        first = next(iter(graphs))
        for graph in graphs:
            if list(graph.outputs) != list(first.outputs):
                raise TraceError(
                    "the function must return the same outputs at every point of the "
                    f"axes, but gave ({', '.join(first.outputs)}) and "
                    f"({', '.join(graph.outputs)})"
                )
        for name, value in first.outputs.items():
            values = {graph: graph.outputs[name] for graph in graphs}
            shapes = {graph: value.shape for graph, value in values.items()}
            types = {graph: self._type(value, graph) for graph, value in values.items()}
            homes = (h for placed in graphs.values() for h in placed.homes.values())
            # A step is always given its output, so nothing else would clear it.
            is_zeroed = any(home.cleared and home.name == name for home in homes)
            output = self._tensor(name, value, self._output_type(name, types))
            output.shape = self._by_point(shapes, f"the shape of {name}")
            output.start = "zeroed" if is_zeroed else "overwritten"
            self._kernel.outputs.append(output)
            _declare(self._kernel.names, name, "output", self._node)

    def _output_type(self, name: str, types: dict[Graph, str]) -> str:
        kernel, distinct = self._kernel, list(dict.fromkeys(types.values()))
        for axis in self._early:
            if all(type in (graph.axes[axis], axis) for graph, type in types.items()):
                return axis
        if len(distinct) == 1:
            return distinct[0]
        source = Formula(self._by_point(types, f"the type of {name}"), self._node)
        axis = f"wp_{name}_type"
        _declare(kernel.names, axis, "axis", self._node)
        kernel.axes.append(Axis(axis, [*distinct], source, self._node))
        del kernel.axis_classes  # It is cached.
        for graph, type in types.items():
            graph.axes[axis] = type
        return axis

    def _type(self, value: Value, graph: Graph) -> str:
        """Return a value's type as the kernel's manifest would name it."""
        structs = self._kernel.structs
        if value.type == ANY_STRUCT:
            return next(name for name, v in graph.axes.items() if v == ANY_STRUCT)
        if not value.type.startswith("struct("):
            return value.type
        for name, layout in structs.items():
            if struct_type(layout) == value.type:
                return name
        if value.type not in self._layouts:
            raise TraceError(f"declare {value.type} under the manifest's [structs]")
        name = f"wp_struct{len(structs)}"
        structs[name] = self._layouts[value.type]
        return name

    def _tensor(self, name: str, value: Value, type: str) -> TensorDecl:
        return TensorDecl(
            name,
            wgsl_name=name,
            type=type,
            access="read_write",
            optional=False,
            atomic=False,
            shape=self._write(value.shape),
            start="overwritten",
            node=self._node,
            texture=value.texture and TextureDecl(value.texture, "write"),
        )

    def body(
        self, graph: Graph, placed: Placed
    ) -> tuple[list[TensorDecl], list[Step | Loop]]:
        scratch: list[TensorDecl] = []
        sequence: list[Step | Loop] = []
        loops: dict[PlacedLoop, Loop] = {}
        numbers = itertools.count()
        loop_lines: tuple[str, ...] = ()  # What no call makes, the latest loop does.

        def declare(home: Home) -> TensorDecl:
            home.name = f"wp_t{next(numbers)}"
            tensor = self._tensor(home.name, home.first, self._type(home.first, graph))
            tensor.start = "cleared" if home.cleared else "overwritten"
            lines = home.maker.lines if home.maker else loop_lines
            tensor.label = " ".join(["for a result", *(f"at {n}" for n in lines[-1:])])
            if constant := home.constant:
                tensor.access = "read"
                tensor.array = self._arrays.baked(constant)
            if home.kind != "state":
                (loops[home.loop].scratch if home.loop else scratch).append(tensor)
            return tensor

        def argument(arg: Any) -> Expr:
            if isinstance(arg, Value):
                if not (home := placed.home(arg)).name:
                    declare(home)
                if arg.shape == home.first.shape:
                    return home.name
                return ["reshape", home.name, self._write(arg.shape)]
            if isinstance(arg, Sym) and arg.kind == "count":
                count = next(u for u in self._kernel.uniforms if u.name == arg.args[0])
                return (
                    ["or", f"{count.name}.each", count.name]
                    if count.each
                    else count.name
                )
            return self._write(arg)

        def formula(arg: Any) -> Formula:
            return Formula(argument(arg), self._node)

        def add(steps: list[Call | PlacedLoop], outer: Loop | None) -> int:
            """Add steps to the sequence, and return by how much it grew."""
            start = len(sequence)
            for step in steps:
                if isinstance(step, PlacedLoop):
                    add_loop(step, outer)
                    continue
                args = {n: formula(a) for n, a in (step.args | step.results).items()}
                sequence.append(
                    Step(
                        step.kernel.name,
                        args,
                        True,
                        self._node,
                        outer,
                        lines=step.lines,
                        why=step.why,
                    )
                )
            return len(sequence) - start

        def add_loop(placed: PlacedLoop, outer: Loop | None) -> None:
            nonlocal loop_lines
            node, write, loop_lines = placed.node, self._write, placed.node.lines
            loop = loops[placed] = Loop(
                outer,
                self._node,
                Names(),
                write(node.count),
                True,
                write(node.index),
                [],
            )
            sequence.append(loop)
            for s in placed.state:
                ends = formula(s.first), formula(s.last)
                loop.state.append(State(declare(s.now), declare(s.next), *ends))
            for test, message in node.checks.items():
                loop.checks.append(
                    Check(test=write(test), message=[*map(write, message)])
                )
            loop.test, loop.steps = add(placed.test, loop), add(placed.body, loop)
            if node.stop:
                gate, move = (
                    Step(kernel.name, {}, True, self._node, loop, is_implied=True)
                    for kernel in node.implied
                )
                loop.until = argument(node.stop), gate, move

        add(placed.steps, None)
        return scratch, sequence

    def add_program(
        self,
        graph: Graph,
        scratch: list[TensorDecl],
        sequence: list[Step | Loop],
        is_alone: bool,
    ) -> None:
        kernel, node = self._kernel, self._node
        names = kernel.names.child()
        for tensor in scratch:
            _declare(names, tensor.name, "scratch", node)
        steps = [entry for entry in sequence if isinstance(entry, Step)]
        for loop in (entry for entry in sequence if isinstance(entry, Loop)):
            loop.names = names
            steps += loop.until[1:] if loop.until else ()
        axes = [
            Axis(a.name, [graph.axes[a.name]], a.source, a.node) for a in kernel.axes
        ]
        words = [spell(graph.axes[a.name]) for a in kernel.axes if len(a.values) > 1]
        words += [
            f"{'with' if p else 'no'}_{name}" for name, p in graph.present.items()
        ]
        title = "" if is_alone else re.sub(r"\W", "_", "_".join(words))
        while any(program.name == title for program in kernel.programs):
            title += "_"
        texts = (f"{n} is {'not ' * p}None" for n, p in graph.present.items())
        when = [
            Formula(t, node.like(text))
            for t, text in zip(_presence(graph), texts, strict=True)
        ]
        kernel.programs.append(
            Program(
                kernel.name,
                title,
                names,
                axes,
                axis_classes=kernel.classify(axes, names),
                exclude=[],
                when=when,
                needs=[],
                uniforms=kernel.uniforms,
                scratch=scratch,
                node=node,
                steps=steps,
                sequence=sequence,
                earlier=graph.earlier,
            )
        )


def _declare(names: Names, name: str, kind: str, node: Node) -> None:
    """Enter a name that no shader sees, so that WGSL's reserved words do not matter."""
    names.kinds[name], names.nodes[name] = kind, node


def _presence(graph: Graph) -> list[Expr]:
    return [["!=" if p else "==", name, None] for name, p in graph.present.items()]


def _both(a: Expr, b: Expr) -> Expr:
    return b if a is True else ["and", a, b]
