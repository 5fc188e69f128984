"""A share of the random graphs. `python tests/random_graphs.py` runs any number."""

import dataclasses
import multiprocessing
import threading
import time

import numpy as np
import pytest

import random_graphs
from backends import backend
from graphs.draft import fixed, new_draft
from graphs.steps import draw_graph
from graphs.values import CALLS, F32, Unfit
from random_graphs import RIGHT, WRONG, describe, judge

SEEDS = range(80)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph(gpu, tmp_path, seed):
    graph = draw_graph(seed)
    verdict, reason = judge(gpu, graph, tmp_path)
    assert verdict == RIGHT, f"{verdict}: {reason}\n{describe(graph)}"


@pytest.fixture
def draft():
    return dataclasses.replace(new_draft(0), float_type=F32, f16=False)


def test_an_edge_that_rounding_could_cross_is_not_drawn(draft):
    x = draft.given([[4, 5]] * CALLS, F32)
    draft.node("Floor", draft.node("Mul", x, draft.literal(0.5, F32)))
    with pytest.raises(Unfit):
        draft.node("Floor", draft.node("Sqrt", x))


def test_a_small_fault_is_found_and_reduced_to_its_node(gpu, tmp_path, draft):
    x = draft.fresh([fixed(3), (2, 5, 1)], F32)
    y = draft.node("Tanh", draft.node("Neg", x))
    draft.node("Relu", x)
    graph = draft.graph()
    assert judge(gpu, graph, tmp_path) == (RIGHT, "")
    y.arrays[1][2, 4] += np.float32(1e-4)
    least, (verdict, reason) = random_graphs.reduce(gpu, graph, tmp_path)
    assert [node.op_type for node in least.model().graph.node] == ["Tanh"]
    assert verdict == WRONG
    assert reason.startswith(f"{y.name} in call 1: 1 of [3, 5] differ; [2, 4] is ")


def test_a_worker_that_dies_costs_one_seed():
    others = set(multiprocessing.active_children())

    def kill_the_first_worker():
        while not (started := set(multiprocessing.active_children()) - others):
            time.sleep(0.01)
        started.pop().kill()

    threading.Thread(target=kill_the_first_worker, daemon=True).start()
    verdicts = random_graphs.judge_seeds(range(2), 1, backend())
    assert verdicts[0][0] == WRONG and verdicts[0][1].startswith("the process died")
    assert verdicts[1] == (RIGHT, "")
