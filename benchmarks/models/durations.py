"""Quantized Kokoro's durations, against how far ONNX Runtime's own can move.

A float that differs in its last digit can round to the next 8-bit level, and the later
layers make a part of a frame of that. So no two engines agree on every duration. The
yardstick is ONNX Runtime itself, with such a digit of noise on what it quantizes.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

import wgpack
import wgpack_aot
from benchmarks.common.results import Row
from benchmarks.models.published import PUBLISHED, cpu_session

_DURATIONS = "/encoder/predictor/ReduceSum_output_0"  # In frames, at a speed of 1.
_TOKENS, _NOISY_RUNS = range(5, 17), 20
_LAST_DIGIT = 2.0**-23
_MOST_TIMES = 3  # How much farther off than the yardstick we may be.


def _only_durations(model: onnx.ModelProto, *, is_noisy: bool) -> onnx.ModelProto:
    needed, nodes = {_DURATIONS}, list[onnx.NodeProto]()
    for node in reversed(model.graph.node):
        if needed.isdisjoint(node.output):
            continue
        needed.update(node.input)
        if not is_noisy or node.op_type != "DynamicQuantizeLinear":
            nodes.append(node)
            continue
        x, (noise, error, noisy) = node.input[0], (node.name + n for n in "123")
        limits: dict[str, Any] = {
            "low": -_LAST_DIGIT,
            "high": _LAST_DIGIT,
            "seed": float(len(nodes)),
        }
        nodes += [
            helper.make_node(node.op_type, [noisy], node.output),
            helper.make_node("Add", [x, error], [noisy]),
            helper.make_node("Mul", [x, noise], [error]),
            helper.make_node("RandomUniformLike", [x], [noise], **limits),
        ]
    graph = helper.make_graph(
        nodes[::-1],
        "durations",
        model.graph.input,
        [onnx.ValueInfoProto(name=_DURATIONS)],
        [tensor for tensor in model.graph.initializer if tensor.name in needed],
    )
    imports, version = model.opset_import, model.ir_version
    return helper.make_model(graph, opset_imports=imports, ir_version=version)


def compare_durations(models: Path, out: Path) -> Row:
    """A phrase's error is that of its worst phoneme. The median phrase is judged."""
    kokoro, bundle = PUBLISHED["kokoro-int8"], out / "durations" / "durations.wgpack"
    file, voice = kokoro.fetch(models), kokoro.fetch(models, *kokoro.extras)
    bundle.parent.mkdir(parents=True, exist_ok=True)
    wgpack_aot.build(file, bundle, results=[_DURATIONS])
    model = onnx.load(file)
    plain, noisy = (_only_durations(model, is_noisy=n) for n in (False, True))
    feeds = [kokoro.inputs((1, tokens), voice) for tokens in _TOKENS]
    reference = cpu_session(plain)
    wanted = [reference.run(None, feed)[0] for feed in feeds]
    engines = {
        "wgpack": (wgpack.Session(bundle), 1),
        "ORT, optimized": (cpu_session(plain, "ORT_ENABLE_ALL"), 1),
        "ORT, noisy": (cpu_session(noisy), _NOISY_RUNS),
    }
    row: Row = {}
    medians = {}
    for name, (session, runs) in engines.items():
        found = [session.run(None, feed)[0] for feed in feeds * runs]
        pairs = list(zip(found, wanted * runs, strict=True))
        errors = [np.abs(a - b).max() for a, b in pairs]
        unequal = np.mean([(a.round() != b.round()).any() for a, b in pairs])
        medians[name] = np.median(errors)
        row[name] = (
            f"median {medians[name]:.2f}, worst {max(errors):.2f}, "
            f"rounded otherwise in {unequal:.0%}"
        )
    if not medians["wgpack"] <= _MOST_TIMES * medians["ORT, noisy"]:
        raise AssertionError(f"the durations are too far off: {row}")
    return row
