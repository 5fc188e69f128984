"""Bake seeded random ONNX graphs, and compare them with ONNX Runtime's CPU provider.

    python tests/random_graphs.py --seeds 0:2000 --jobs 16 --backend dawn
    python tests/random_graphs.py --show 17     # that graph, in ONNX's text form
    python tests/random_graphs.py --reduce 17   # the least of it that fails alike

tests/graphs/steps.py says what is drawn, and values.py how close an answer must be.
"""

import argparse
import dataclasses
import multiprocessing
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
if __name__ == "__main__":
    sys.path[:0] = [str(ROOT / "runtime"), str(ROOT / "aot"), str(ROOT / "tests")]

import numpy as np  # noqa: E402
import onnx.printer  # noqa: E402

import wgpack  # noqa: E402
from graphs.steps import draw_graph  # noqa: E402
from graphs.values import BOOL, CALLS, I32, I64  # noqa: E402
from onnx_models import bake_model  # noqa: E402

RIGHT, REFUSED, WRONG = "right", "refused", "wrong"
_SECONDS_A_GRAPH = 300
# The types in which tensors hold those of ONNX that the GPU lacks.
_HELD = {BOOL: np.dtype("u4"), I64: I32}


def judge(gpu, graph, folder):
    """Return the verdict on a graph, and the reason for it."""
    model = graph.model()
    inputs = [graph.values[value.name] for value in model.graph.input]
    try:
        kernel = gpu.load(bake_model(model, folder, f16=graph.f16, jobs=1)).model
        for call in range(CALLS):
            arrays = (x.arrays[call].astype(_HELD.get(x.type, x.type)) for x in inputs)
            results = kernel(*(gpu.tensor(array, array.dtype) for array in arrays))
            results = results if isinstance(results, tuple) else (results,)
            for name, result in zip(graph.outputs, results, strict=True):
                if fault := _difference(result.numpy(), graph.values[name], call):
                    return WRONG, f"{name} in call {call}: {fault}"
    except Exception as error:
        reason = " ".join(str(error).replace(f"{folder}/", "").split())
        if _is_refusal(error):
            return REFUSED, reason
        return WRONG, f"{type(error).__name__}: {reason[:600]}"
    return RIGHT, ""


def _is_refusal(error):
    """Every graph is valid, so only an error of ours that names a node can be right."""
    names_a_node = re.search(r"at 'v\d+'|model\.onnx:v\d+", str(error))
    is_ours = isinstance(error, wgpack.Error)
    is_missing = isinstance(error, wgpack.MissingVariantError)
    blames_the_model = re.search("do not fit together|cannot broadcast", str(error))
    return is_ours and names_a_node and not is_missing and not blames_the_model


def _difference(got, value, call):
    wanted, type = value.arrays[call], _HELD.get(value.type, value.type)
    if (got.dtype, got.shape) != (type, wanted.shape):
        return f"got {got.dtype}{list(got.shape)} for {type}{list(wanted.shape)}"
    allowed = 2 * value.slack[call]
    is_off = ~np.isclose(got.astype("f8"), wanted, 0, allowed)
    if not is_off.any():
        return None
    at = tuple(map(int, np.argwhere(is_off)[0]))
    return (
        f"{is_off.sum()} of {list(wanted.shape)} differ; {list(at)} is {got[at]}, "
        f"not {wanted[at]} within {allowed[at]:.1g}"
    )


def describe(graph):
    """Return a graph's text, its option, and its inputs' shapes in each call."""
    model = graph.model()
    lines = [onnx.printer.to_text(model), *["# built with f16=True"] * graph.f16]
    for value in model.graph.input:
        shapes = (list(array.shape) for array in graph.values[value.name].arrays)
        lines.append(f"# {value.name} is {', then '.join(map(str, shapes))}")
    return "\n".join(lines)


def _smaller(graph):
    """Yield graphs with an output less, or with a node's results as inputs instead."""
    nodes, _ = graph.needed()
    for name in graph.outputs:
        rest = [other for other in graph.outputs if other != name]
        [node] = (node for node in nodes if name in node.output)
        made = [x for x in node.input if any(x in other.output for other in nodes)]
        for outputs in rest, *([*rest, x] for x in made if x not in rest):
            if outputs:
                yield dataclasses.replace(graph, outputs=outputs)
    for node in reversed(nodes):
        if not set(node.output) & set(graph.outputs):
            others = [other for other in nodes if other is not node]
            yield dataclasses.replace(graph, nodes=others)


def reduce(gpu, graph, folder):
    """Return the least part of a graph that fails in the same way, and its verdict."""

    def kind(verdict):
        return verdict[0], re.match(r"\w+Error|", verdict[1])[0], "data" in verdict[1]

    verdict = judge(gpu, graph, folder)
    while verdict[0] != RIGHT:
        tried = ((part, judge(gpu, part, folder)) for part in _smaller(graph))
        found = next((pair for pair in tried if kind(pair[1]) == kind(verdict)), None)
        if not found:
            break
        graph, verdict = found
    return graph, verdict


def _serve(pipe, backend, root):
    """Judge each seed that comes down the pipe, with one runtime and one cache."""
    gpu, folder = wgpack.Runtime(backend=backend), Path(tempfile.mkdtemp(dir=root), "m")
    folder.mkdir()
    for seed in iter(pipe.recv, None):
        pipe.send(judge(gpu, draw_graph(seed), folder))


def _judge_in_a_process(seeds, backend, root, verdicts):
    """Take seeds until none is left. One that kills or hangs the process is wrong."""
    context, process = multiprocessing.get_context("spawn"), None
    for seed in seeds:
        if process is None:
            pipe, far_end = context.Pipe()
            process = context.Process(target=_serve, args=(far_end, backend, root))
            process.start()
            far_end.close()
        try:
            pipe.send(seed)
            if not pipe.poll(_SECONDS_A_GRAPH):
                raise TimeoutError
            verdicts[seed] = pipe.recv()
        except (EOFError, OSError) as error:
            process.kill()
            process.join()
            fate = "hung" if isinstance(error, TimeoutError) else "died"
            verdicts[seed] = WRONG, f"the process {fate}, with {process.exitcode}"
            process = None
        if verdicts[seed][0] == WRONG:
            print(f"seed {seed} is wrong: {verdicts[seed][1]}", flush=True)
    if process:
        pipe.send(None)
        process.join()


def judge_seeds(seeds, jobs, backend):
    """Return each seed's verdict and reason."""
    verdicts, waiting = {}, iter(seeds)
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(jobs) as pool:
        args = _judge_in_a_process, waiting, backend, root, verdicts
        for future in [pool.submit(*args) for _ in range(jobs)]:
            future.result()
    return dict(sorted(verdicts.items()))


def _summarize(verdicts, seconds):
    refusals = defaultdict(list)
    for seed, (verdict, reason) in verdicts.items():
        if verdict == REFUSED:
            refusals[re.sub(r"\d+", "#", reason)].append(seed)
    for reason, seeds in sorted(refusals.items()):
        print(
            f"{len(seeds)} refused: {reason} (seeds {', '.join(map(str, seeds[:8]))})"
        )
    counts = Counter(verdict for verdict, _ in verdicts.values())
    tally = ", ".join(f"{counts[v]:,} {v}" for v in (RIGHT, REFUSED, WRONG))
    print(f"{len(verdicts):,} graphs: {tally}, in {seconds:.0f} s")
    return int(counts[WRONG] > 0)


def _seed_range(text):
    start, stop = map(int, text.split(":"))
    return range(start, stop)


def main():
    form = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=form)
    parser.add_argument("--seeds", type=_seed_range, default="0:200", metavar="FROM:TO")
    parser.add_argument("--jobs", type=int, default=1, help="processes to run at once")
    parser.add_argument("--backend", choices=("wgpu", "dawn"), default="wgpu")
    parser.add_argument("--show", type=int, metavar="SEED")
    parser.add_argument("--reduce", type=int, nargs="+", metavar="SEED")
    args, start = parser.parse_args(), time.perf_counter()
    if args.show is not None:
        print(describe(draw_graph(args.show)))
    elif args.reduce:
        gpu = wgpack.Runtime(backend=args.backend)
        with tempfile.TemporaryDirectory() as root:
            (folder := Path(root, "m")).mkdir()
            for seed in args.reduce:
                graph, (verdict, reason) = reduce(gpu, draw_graph(seed), folder)
                print(f"{describe(graph)}\n# seed {seed} is {verdict}: {reason}\n")
    else:
        verdicts = judge_seeds(args.seeds, args.jobs, args.backend)
        return _summarize(verdicts, time.perf_counter() - start)
    return 0


if __name__ == "__main__":
    sys.exit(main())
