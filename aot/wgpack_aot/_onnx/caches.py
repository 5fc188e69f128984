"""A model's kernel with state: how its inputs are declared, read and written."""

from typing import Any

from wgpack._spec.records import ModelRecord, ModelTensor

from .._graph.growing.counts import Counts
from .._graph.growing.rules import Rewriter
from .._graph.model import Call, TraceError, Value
from .._graph.passes.dead import without_dead
from .._graph.passes.rewriting import Block, stock_name
from .._graph.symbols.free_values import wrap
from .._graph.symbols.sizes import free
from .._graph.symbols.spelling import show
from .._graph.symbols.symbolic import apply
from .._graph.tracing.tensors import TracedTensor
from .._graph.tracing.tracer import Tracer
from .builder import Builder
from .interface import dimensions
from .load import Model
from .names import KernelNames
from .state import State

_APPENDED_TYPES = "f32", "f16", "i32", "u32"


class Caches:
    """Edits a manifest's `table`. The floats of `halves` are stored in f16."""

    def __init__(
        self,
        state: State,
        model: Model,
        table: dict[str, Any],
        namer: KernelNames,
        halves: list[str],
    ) -> None:
        self._state, inputs = state, table["inputs"]
        self._names = [value.name for value in model.inputs]
        own = dict(zip(self._names, inputs, strict=True))
        # The outputs that leave in f16, and the free sizes that the kernel gains.
        self.halves, self.sizes = set[str](), list[str]()
        self.copied: list[str] = []  # The caches that are not written in place.
        for name, output in state.outputs.items():
            entry = inputs[own[name]]
            entry["access"] = "read_write" if output else "read"
            # State that is carried adds up its rounding errors, so it stays in f32.
            is_carried = output and name not in state.axes
            if name in halves and entry["type"] == "f32" and not is_carried:
                entry["type"] = "f16"
                self.halves.update([output] if output else [])
        for (name, axis), size in state.fixed.items():
            declared = model.inputs[self._names.index(name)].type.tensor_type.shape
            inputs[own[name]]["shape"][axis] = declared.dim[axis].dim_value = size
        if not state.axes:
            return
        self._step = state.step
        for value in model.inputs:
            pairs = zip(
                inputs[own[value.name]]["shape"], dimensions(value), strict=True
            )
            self._step = dict(pairs).get(state.step, self._step)
        self._length = namer.fresh("state_length", "input")
        capacity, past = (namer.fresh(n, "size") for n in ("capacity", "most_past"))
        for name, axis in state.axes.items():
            inputs[own[name]]["shape"][axis] = capacity
        inputs[self._length] = {"type": "u32", "shape": [1], "access": "read_write"}
        first, axis = next(iter(state.axes.items()))
        room = f"{own[first]}.shape[{axis}] - {state.step}"
        table["let"] = {past: room, capacity: f"{past} + {state.step}"}
        self.sizes, self._model = [past], model

    def arguments(self, g: Builder) -> list[Any]:
        """Return the model's inputs. A past is as long as it can be."""
        tracer = g.tracer
        state, given = self._state, tracer.arguments()[0]
        self._tensors: dict[str, Any] = dict(zip(self._names, given, strict=False))
        self._pasts = dict(self._tensors)
        for name in (name for name in state.outputs if name in state.axes):
            whole, axis = self._tensors[name], state.axes[name]
            ends = *whole.shape[:axis], wrap(free(self.sizes[0]), {})
            starts = (0,) * len(ends)
            self._pasts[name] = tracer.call_stock(
                "slice", whole, starts=starts, ends=ends
            )
            if state.outputs[name] in self.halves:
                g.precision.caches.add(self._pasts[name].storage)
        return list(self._pasts.values())

    def finish(
        self, tracer: Tracer, results: dict[str, TracedTensor], returned: list[str]
    ) -> None:
        """Write each output that is state to its input."""
        presents = {n: results[to] for n, to in self._state.outputs.items() if to}
        for name, present in presents.items():
            sizes = present.sizes, self._tensors[name].sizes
            problem = f"the state {name!r} would change from ", sizes[1], " to "
            tracer.require(apply("==", *sizes), *problem, sizes[0])
        if self._state.axes:
            self._grow(tracer, presents, {name: results[name] for name in returned})
        # One may be another's past, so all are read before any is written.
        for name, present in {n: x.copy() for n, x in presents.items()}.items():
            tracer.assign(self._tensors[name], present)

    def _grow(
        self,
        tracer: Tracer,
        presents: dict[str, TracedTensor],
        returned: dict[str, TracedTensor],
    ) -> None:
        held = tracer.arguments()[0][-1]
        assert held is not None
        values = {name: tracer.read(x) for name, x in presents.items()}
        kept = [*values.values(), *map(tracer.read, returned.values())]
        nodes = without_dead(tracer.nodes, [*kept, *(r.source for r in tracer.reads)])
        counts = Counts(tracer, free(self.sizes[0]), held)
        for name, tensor in returned.items():
            if counts.rests(tensor.sizes):
                raise TraceError(
                    f"the output {name!r} grows with the state, to "
                    f"{show(tensor.sizes)}; leave it out of results"
                )
        block, appends = Block(nodes, [], {}), dict[Value, Value]()
        for name in (name for name in presents if name in self._state.axes):
            if join := self._join(block, name, values[name]):
                appends[join.makes()[0]] = tracer.read(self._tensors[name])
        tracer.nodes.clear()
        rewriter = Rewriter(counts)
        rewriter.rewrite(nodes, appends)
        op, fits = counts.op, counts.spare() >= 0
        for name, value in values.items():
            present = tracer.tensor(value).reshape(self._tensors[name].shape)
            if block.source(value) not in appends:
                present = op("where", fits, present, self._tensors[name])
                self.copied += [name] * (name in self._state.axes)
            presents[name] = present
        step = self._state.step
        step = step if isinstance(step, int) else wrap(free(step), {})
        length = rewriter.checked(op("cast", held, to="i32"))
        tracer.assign(
            held, op("cast", op("where", fits, length + step, length), to="u32")
        )

    def _join(self, block: Block, name: str, present: Value) -> Call | None:
        """Return the call that makes a present, if it only adds to the past."""
        join, past = block.makers.get(block.source(present)), self._pasts[name]
        if not isinstance(join, Call) or stock_name(join) != "concat":
            return None
        first = join.reads()[0]
        is_past = (
            block.source(first) is past.storage.value and first.shape == past.sizes
        )
        is_along = join.args["axis"] == self._state.axes[name]
        return join if is_past and is_along and first.type in _APPENDED_TYPES else None

    def note_in(self, record: ModelRecord) -> None:
        """Tell a session which inputs are state, and which grow."""
        state = self._state
        for tensor in record["inputs"]:
            if (name := tensor["name"]) in state.outputs:
                tensor["state"] = "carried" if state.outputs[name] else "given"
            if name in state.axes:
                tensor["grows"] = state.axes[name]
        if state.axes:
            record["step"] = self._step
            for value, tensor in zip(self._model.inputs, record["inputs"], strict=True):
                # That size may have had no name.
                if self._step in (names := dimensions(value)):
                    tensor["shape"][names.index(self._step)] = self._step
            length = ModelTensor(
                name=self._length, type="tensor(uint32)", dtype="uint32", shape=[1]
            )
            record["inputs"].append({**length, "state": "length"})
