"""Tracing a project: each traced kernel becomes one with programs of steps.

trace, once for each point of the axes -> inline -> rounds -> passes -> memory -> lower
"""

import contextlib
import gc
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from wgpack._spec.keys import spell
from wgpack._spec.records import Layout
from wgpack._spec.tracing import loop_tracer

from .._expand.expand import MAX_VARIANTS, check_product, combinations
from .._read.declare import check_variadic
from .._read.model import KernelDecl, Program, TraceDecl
from .._read.project import Catalog
from .._support.reads import setting
from .arguments import can_occur
from .arrays import Arrays
from .lowering.memory import Placed, place
from .lowering.steps import lower
from .model import Graph, TraceError
from .passes.inline import Callee, inline_calls, snapshot
from .passes.order import FIRST_PASSES, PASSES
from .rounds import cut_at_reads
from .tracing.loops import trace_loop
from .tracing.naming import check_takes
from .tracing.side_effects import refusing_side_effects
from .tracing.source import ProjectPython
from .tracing.tracer import TAKE_PART, Tracer

# Bytes of baked arrays.
_WORTH_COLLECTING = 1 << 24


# Runs a function that is written for NumPy, and gives the tracer its result.
NumpyRunner = Callable[[Callable[..., Any], Tracer, ProjectPython], None]


def trace_project(catalog: Catalog, run_numpy: NumpyRunner) -> None:
    if _ProjectTracer(catalog, run_numpy).complete_all() > _WORTH_COLLECTING:
        # Folded weights may have replaced a model's own. Those should go before the
        # compilers start, and what imported them refers to itself.
        gc.collect()


def _points(kernel: KernelDecl, trace: TraceDecl) -> Iterator[Graph]:
    """Yield an empty graph for each way in which the function may be called."""
    whole = Program(
        kernel.name,
        "",
        kernel.names,
        kernel.axes,
        kernel.axis_classes,
        kernel.exclude,
        when=[],
        needs=[],
        uniforms=[],
        scratch=[],
        node=trace.node,
    )
    check_product(whole, MAX_VARIANTS)
    optional = [tensor.name for tensor in kernel.inputs if tensor.optional]
    optional += [
        p["name"]
        for p in kernel.params
        if "takes_none" in p or (not p["required"] and p["default"] is None)
    ]
    for axes in combinations(whole):
        for present in itertools.product((True, False), repeat=len(optional)):
            yield Graph(kernel, dict(axes), dict(zip(optional, present, strict=True)))


class _ProjectTracer:
    """Completes kernels, each before any trace that calls it."""

    def __init__(self, catalog: Catalog, run_numpy: NumpyRunner) -> None:
        self._run_numpy = run_numpy
        self._catalog, self.python = catalog, ProjectPython(catalog.root)
        self._arrays = Arrays()
        self._open: list[str] = []
        self._callees: dict[str, Callee] = {}
        self._found: dict[str, KernelDecl | None] = {}

    def complete_all(self) -> int:
        """Return the bytes of the arrays that were baked."""
        kernels = self._catalog.kernels.values()  # It grows as traces call for more.
        while kernel := next((k for k in kernels if not k.programs), None):
            self.complete(kernel)
        return self._arrays.size

    def names(self) -> list[str]:
        return self._catalog.names()

    def find(self, name: str) -> KernelDecl | None:
        if name not in self._found:
            kernel = self._catalog.find(name)
            self._found[name] = kernel and self.complete(kernel)
        return self._found[name]

    def stock(self, path: str) -> KernelDecl:
        return self.complete(self._catalog.stock(path))

    def complete(self, kernel: KernelDecl) -> KernelDecl:
        if kernel.trace is None or kernel.programs:
            return kernel
        if kernel.name in self._open:
            cycle = [*self._open[self._open.index(kernel.name) :], kernel.name]
            raise TraceError(
                f"kernels call each other: {' -> '.join(cycle)}; for the stock kernel "
                f'of that name, write ops["stock:{kernel.name}"]'
            )
        self._open.append(kernel.name)
        try:
            self._complete(kernel, kernel.trace)
        except TraceError as error:
            raise kernel.trace.node.error(str(error)) from None
        finally:
            self._open.pop()
        return kernel

    def _complete(self, kernel: KernelDecl, trace: TraceDecl) -> None:
        graphs: list[Graph] = []
        layouts: dict[str, Layout] = {}
        for graph in filter(can_occur, _points(kernel, trace)):
            tracer = Tracer(graph, self, self.python.where, self._arrays)
            if trace.front_end:
                trace.front_end(tracer)
            else:
                with self.python.running(trace):
                    function = self.python.function(trace)
                    kernel.doc = kernel.doc or inspect.getdoc(function) or ""
                    with _naming_the_point(graph):
                        run = self._run_numpy if trace.is_numpy else _run
                        run(function, tracer, self.python)
            inline_calls(tracer, self._callees)
            for run_pass in FIRST_PASSES:
                run_pass(graph, self._catalog)
            graphs.append(graph)
            layouts |= tracer.layouts
        if not graphs:
            raise TraceError("'from' and 'exclude' leave no point of the axes to trace")
        trace.front_end = None  # It holds a model's weights.
        is_inlinable = kernel.fusion.enabled and self._may_be_called(kernel)
        is_inlinable &= not trace.weights  # A caller would store them in its own way.
        for first, own in cut_at_reads(kernel, graphs, self._catalog).items():
            self._lower(first, own, layouts)
            if self._catalog.kernels.setdefault(first.name, first) is not first:
                raise TraceError(f"it needs the name {first.name}; rename that kernel")
        unfused = [*map(snapshot, graphs)] if is_inlinable and not kernel.reads else []
        self._lower(kernel, graphs, layouts)
        check_variadic(kernel)
        if unfused:
            self._callees[kernel.name] = Callee(kernel, unfused)

    def _lower(
        self, kernel: KernelDecl, points: list[Graph], layouts: dict[str, Layout]
    ) -> None:
        graphs: dict[Graph, Placed] = {}
        for graph in points:
            for run_pass in PASSES:
                run_pass(graph, self._catalog)
            graphs[graph] = place(graph, self.stock(TAKE_PART))
        lower(kernel, graphs, layouts, self._arrays)
        for placed in graphs.values():
            for call in placed.calls:
                self._catalog.kernels.setdefault(call.kernel.name, call.kernel)

    def _may_be_called(self, kernel: KernelDecl) -> bool:
        """Say whether a trace is still to come, since a graph holds all its arrays."""
        kernels = self._catalog.kernels.values()
        return any(not other.programs for other in kernels if other is not kernel)


@contextlib.contextmanager
def _naming_the_point(graph: Graph) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        point = [f"{name}={spell(value)}" for name, value in graph.axes.items()]
        point += [f"no {name}" for name, given in graph.present.items() if not given]
        at = f" with {', '.join(point)}" if point else ""
        error.add_note(f"while tracing {graph.kernel.name}{at}")
        raise


def _run(function: Callable[..., Any], tracer: Tracer, python: ProjectPython) -> None:
    def loop(count: Any, body: Any, state: Any, until: Any) -> tuple[Any, ...]:
        with refusing_side_effects(python.owns, body, until):
            return trace_loop(tracer, count, body, state, until)

    inputs, others = tracer.arguments()
    names = ["ops", *(tensor.name for tensor in tracer.graph.kernel.inputs)]
    check_takes(function, names, others)
    with setting(loop_tracer, loop):
        tracer.finish(function(tracer.ops, *inputs, **others))
