"""Bundles whose checksums are true but whose records are not: only our errors."""

import collections
import math

import numpy as np

import wgpack
from bundles import KEPT, Parts, forge
from runtime_support import floats, isolated, only_our_errors, raises, same

SEEDS = range(300)
# A forged record may honestly ask for hours of work.
MOST_WORK = 4096


def calls(gpu):
    body = gpu.load(KEPT).drift.structs["Body"]
    bodies, count = gpu.zeros(5, body), gpu.tensor([3], "u32")
    wide, narrow = gpu.zeros((2, 64)), gpu.zeros((2, 3))
    return [
        ("drift", (bodies,), {"wind": (1, 2, 3), "n": count}),
        ("drift", (bodies,), {"wind": (1, 2, 3), "n": 2}),
        ("row_sums", (wide,), {"keepdims": True}),
        ("row_sums", (gpu.zeros((3, 0)),), {}),
        ("row_sums", (count,), {}),
        ("grand_total", (narrow,), {}),
    ]


def exercise(gpu, kernel, args, kwargs):
    assert kernel.__name__ in repr(kernel)
    assert all(isinstance(dtype, np.dtype) for dtype in kernel.structs.values())
    account = kernel.explain(*args, **kwargs)
    assert isinstance(str(account), str)
    sizes = [d.grid for d in account.dispatches] + list(account.outputs.values())
    if all(math.prod(size) <= MOST_WORK for size in sizes):
        result = kernel(*args, **kwargs)
        if isinstance(result, wgpack.Tensor):
            result.numpy()
        gpu.wait()


@isolated
def test_loading_explaining_and_calling():
    gpu, outcomes = wgpack.Runtime(indirect="always"), collections.Counter()
    cases = calls(gpu)

    for seed in SEEDS:
        with only_our_errors(outcomes, seed):
            library = gpu.load(forge(seed))
            for name, args, kwargs in cases:
                with only_our_errors(outcomes, seed):
                    exercise(gpu, library[name], args, kwargs)
                    outcomes["ran"] += 1

    kinds = "ran", wgpack.Error, wgpack.BundleError, wgpack.MissingVariantError
    assert min(outcomes[kind] for kind in kinds) > 10, outcomes
    same(gpu.load(KEPT).grand_total(gpu.tensor(floats(6).reshape(2, 3))), 15)


def test_a_computed_rank_is_bounded(gpu):
    parts = Parts()
    for program in parts.kernel("row_sums")["programs"]:
        program["views"]["x"]["rank"] = ["*", 2**20, 2**20]
    with raises("row_sums: the view x has rank 1099511627776, but must have 1 to 8"):
        gpu.load(parts.seal()).row_sums(gpu.zeros((2, 64)))
