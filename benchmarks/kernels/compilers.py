"""Array code under torch.compile and jax.jit, each compiled for its exact shapes."""

import gc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.kernels.bandwidth import CALLS, Array, Bench

# What makes a timing's calls and waits for them, and what reads a result.
Side = tuple[Callable[[], None], Callable[[], Array]]


def torch_side(
    function: Callable[..., Any], inputs: Sequence[Array], bench: Bench
) -> Side:
    """The calls are replayed from a CUDA graph."""
    import torch

    torch.compiler.reset()
    compiled = torch.compile(function, dynamic=False, fullgraph=True)
    sets = [
        [torch.from_numpy(x).to("cuda", copy=True) for x in inputs] for _ in range(2)
    ]
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    # It compiles and tunes in its first calls, which a graph cannot hold.
    with torch.cuda.stream(stream):
        warm = [compiled(*tensors) for tensors in sets + sets]
    torch.cuda.synchronize()
    gc.collect()  # Freeing a dead graph would spoil the capture.
    outs = warm[:2]
    with torch.cuda.graph(graph, stream=stream):
        for i in range(CALLS):
            outs[i % 2] = compiled(*sets[i % 2])

    def run() -> None:
        assert sets  # A graph does not keep its inputs alive.
        bench.repeat(graph.replay, torch.cuda.synchronize)

    return run, lambda: outs[0].cpu().numpy()


def jax_side(
    function: Callable[..., Any], inputs: Sequence[Array], bench: Bench
) -> Side:
    """The calls are queued, and only the last is waited for."""
    import jax

    compiled = jax.jit(function)
    sets = [[jax.numpy.array(x) for x in inputs] for _ in range(2)]
    outs = [compiled(*arrays) for arrays in sets]

    def calls() -> None:
        for i in range(CALLS):
            outs[i % 2] = compiled(*sets[i % 2])

    def run() -> None:
        bench.repeat(calls, lambda: jax.block_until_ready(outs))

    return run, lambda: np.asarray(outs[0])
