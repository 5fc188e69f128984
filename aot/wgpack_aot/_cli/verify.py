"""`wgpack verify`: a bundle against ONNX Runtime's CPU provider.

A bundle keeps no tensor but its outputs. So to find where one goes wrong, the model is
baked again, with some of the tensors that lead to it as its results. What leads to one
that agrees is cleared, and the search goes on behind the first that does not. Few are
taken at a time, since a result cannot be fused away, and fusion may be the cause.
"""

import math
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import wgpack
from wgpack import Error

from .._build import build
from .._onnx.inlining import place_of, places_named
from .._onnx.load import every_node, load, reads
from .._onnx.state import targets
from .._onnx.values import dtype_of
from .._support.errors import plural
from .feeds import Feed, Trial, shapes_text, with_state

# As a share of a result's largest value. Narrower storage has a wider one.
_TOLERANCE, _NARROW_TOLERANCE = 1e-3, 2e-2
_AT_A_TIME = 12


def difference(found: Any, wanted: Any) -> float:
    """Return the largest error, as a share of the largest value.

    Integers, types, shapes, and NaNs and infinities are equal, or infinitely far off.
    """
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return math.inf
    is_near = np.isfinite(wanted) & np.isfinite(found) & (wanted.dtype.kind == "f")
    if not np.array_equal(found[~is_near], wanted[~is_near], equal_nan=True):
        return math.inf
    ours, theirs = found[is_near].astype("f8"), wanted[is_near].astype("f8")
    error = np.abs(ours - theirs).max(initial=0)
    return float(error / max(np.abs(theirs).max(initial=0), 1e-30))


def _worded(found: Any, wanted: Any) -> str:
    ours, theirs = (f"{array.dtype} {list(array.shape)}" for array in (found, wanted))
    if ours != theirs:
        return f"is {ours}, but should be {theirs}"
    if not wanted.size:
        return "is empty in both, so these inputs do not test it"
    if (error := difference(found, wanted)) < math.inf:
        return f"is off by {error:.1e} of its largest value" if error else "is equal"
    wrong = (found != wanted) & ((found == found) | (wanted == wanted))
    if wanted.dtype.kind == "f":
        wrong &= ~(np.isfinite(found) & np.isfinite(wanted))
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"has {found[at]} at {list(at)}, but should have {wanted[at]}"


def verify(file: Path, trial: Trial, tolerance: float | None) -> int:
    """Return 0 if every output agrees, and 1 if not."""
    load(file)  # For its errors.
    session = trial.open()
    options, fixed = dict(session._model["options"]), session._model["constants"]
    if tolerance is None:
        is_narrow = options.get("f16") or options.get("weights")
        tolerance = _NARROW_TOLERANCE if is_narrow else _TOLERANCE
    if "state" in options:  # It may have fixed an input by itself.
        own = {name: items[0] for name, items in fixed.items() if len(items) == 1}
        options["constants"] = own | options.get("constants", {})
    for feed in trial.feeds(session):
        print(f"{shapes_text(feed)}, on {session.runtime._engine.adapter_name}")
        reference, strays = _Reference(file, feed, options), []
        found, presents = _results(session, feed)
        names = [*found, *(name for name in presents if name not in found)]
        for name, wanted in zip(names, reference.run(names), strict=True):
            pair = (presents | found)[name], wanted
            agrees = difference(*pair) <= tolerance
            if name in found or not agrees:
                verdict = "ok" if agrees else "DIFFERS"
                print(f"{verdict:8}{name} {_worded(*pair)}", flush=True)
            strays += [name] * (not agrees)
        if strays:
            with tempfile.TemporaryDirectory() as folder:
                search = _Search(reference, session, options, Path(folder), tolerance)
                print(search.explain(strays[0], names))
            return 1
        if presents:
            print(f"{'ok':8}the state, {plural(len(presents), 'tensor')}")
    return 0


def _results(session: wgpack.Session, feed: Feed) -> tuple[Feed, Feed]:
    """Return the outputs, and those that stay in the state, by the file's names."""
    rest, state = with_state(session, feed)
    names = (output.name for output in session.get_outputs())
    found = dict(zip(names, session.run(None, rest, state=state), strict=True))
    tensors, presents = session._inputs.tensors, {}
    carried = [name for name in tensors if tensors[name].get("state") == "carried"]
    for pair in session._model["options"].get("state", {}).items():
        for name, output in targets(pair[0], pair[1], carried).items():
            array = state._held[name].numpy().astype(tensors[name]["dtype"])
            if (axis := tensors[name].get("grows")) is not None:
                array = array.take(range(state.length), axis)
            presents[output] = array
    return found, presents


def _names(options: dict[str, Any], key: str) -> list[str]:
    given = options.get(key, [])
    return [given] if isinstance(given, str) else list(given)


class _Reference:
    """Any tensors of the graph, as ONNX Runtime works them out, node by node."""

    def __init__(self, file: Path, feed: Feed, options: dict[str, Any]) -> None:
        constants = options.get("constants", {})
        self.last_only = _names(options, "last_only")
        self.file, self.feed, self._model = (
            file,
            feed,
            onnx.load_model(file, "protobuf"),
        )
        self.graph, self._fixed = self._model.graph, {}
        weights = {tensor.name for tensor in self.graph.initializer}
        for value in (v for v in self.graph.input if v.name not in weights):
            type = value.type.tensor_type
            if value.name in constants:
                array = np.array(constants[value.name], dtype_of(type.elem_type))
                shape = array.shape or [max(d.dim_value, 1) for d in type.shape.dim]
                self._fixed[value.name] = np.full(shape, array)
            type.ClearField("shape")  # The build may have replaced it.

    def run(self, names: list[str]) -> list[Any]:
        del self.graph.output[:]
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        options, levels = (
            onnxruntime.SessionOptions(),
            onnxruntime.GraphOptimizationLevel,
        )
        options.graph_optimization_level = levels.ORT_DISABLE_ALL
        options.log_severity_level = 4
        try:
            data, providers = self._model.SerializeToString(), ["CPUExecutionProvider"]
            session = onnxruntime.InferenceSession(data, options, providers)
            made = zip(names, session.run(names, self.feed | self._fixed), strict=True)
            return [x[:, -1:] if name in self.last_only else x for name, x in made]
        except Exception as error:
            raise Error(f"ONNX Runtime cannot run {self.file}: {error}") from None


class _Search:
    def __init__(
        self,
        reference: _Reference,
        session: wgpack.Session,
        options: dict[str, Any],
        folder: Path,
        tolerance: float,
    ) -> None:
        self._reference, self._session = reference, session
        self._folder, self._tolerance = folder, tolerance
        # With state, a tensor that grows could not be a result.
        self._has_state = "state" in options
        self._options = {key: x for key, x in options.items() if key != "state"}
        if self._has_state and "keep_f32" in options:
            kept = _names(options, "keep_f32")
            places = [place_of(node) for node in every_node(reference.graph.node)]
            self._options["keep_f32"] = [n for n in kept if places_named(n, places)]
        # The node that makes each tensor which depends on the inputs, in order.
        self._makers: dict[str, onnx.NodeProto] = {}
        for node in reference.graph.node:
            if any(n in self._makers or n in reference.feed for n in reads(node)):
                self._makers |= dict.fromkeys(filter(None, node.output), node)

    def explain(self, stray: str, outputs: list[str]) -> str:
        if not (told := self._strays(outputs).get(stray)):
            return (
                f"{self._reference.file} agrees once it is baked again, so the bundle "
                "came of another file, or of another wgpack"
                + ", or the option state makes the difference"
                * self._has_state
            )
        suspects = self._behind([stray]) - {stray}
        while suspects:
            ordered = [name for name in self._makers if name in suspects]
            tried = ordered[:: -math.ceil(len(ordered) / _AT_A_TIME)][::-1]
            try:
                strays = self._strays(tried)
            except Error as error:
                return f"the search for the first node ended at {stray!r}: {error}"
            if strays:
                stray, told = next(iter(strays.items()))
                suspects &= self._behind([stray])
            agreed = (name for name in tried if name not in strays)
            suspects -= {*tried, *self._behind(agreed)}
        if (node := self._makers.get(stray)) is None:
            return f"{stray!r} comes of constants alone"
        return (
            f"the first node that strays is {place_of(node)!r} ({node.op_type}): "
            f"its result {told}"
        )

    def _behind(self, names: Iterable[str]) -> set[str]:
        """Return these tensors, and all that lead to them."""
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) in self._makers and name not in found:
                found.add(name)
                waiting += reads(self._makers[name])
        return found

    def _strays(self, names: list[str]) -> dict[str, str]:
        """Bake these tensors, and say how each that strays does."""
        made = zip(names, self._reference.run(names), strict=True)
        wanted = {name: array for name, array in made if isinstance(array, np.ndarray)}
        if not wanted:  # They are all sequences.
            return {}
        bundle = self._folder / "part.wgpack"
        options: Any = self._options | {"results": list(wanted)}
        options["last_only"] = [n for n in self._reference.last_only if n in wanted]
        build(self._reference.file, bundle, **options)
        part = wgpack.Session(bundle, runtime=self._session.runtime)
        found = dict(zip(wanted, part.run(None, self._reference.feed), strict=True))
        return {
            name: _worded(found[name], array)
            for name, array in wanted.items()
            if difference(found[name], array) > self._tolerance
        }
