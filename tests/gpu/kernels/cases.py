"""Inputs and references that the tests of the stock kernels share."""

import shutil
from pathlib import Path

import numpy as np

import wgpack
import wgpack_aot
from wgpack.testing import check_kernel
from wgpack_aot._read.templates import stock_root

FLOATS = ["f4", "f2"]
TYPES = [*FLOATS, "i4", "u4"]
NARROW = ["u1", "i1", "u2", "i2"]
MOVED = [*TYPES, *NARROW, "c8"]
INF, NAN = np.inf, np.nan
RANK_8 = (2, 3, 2, 1, 3, 2, 2, 4)
PARTICLE = np.dtype([("position", "f4", (2,)), ("serial", "u4"), ("life", "f4")])


def noise(shape, dtype, seed=0):
    """Normal floats, or integers from the type's whole range."""
    rng = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind == "c":
        return noise((*shape, 2), "f4", seed).view(dtype).reshape(shape)
    if np.dtype(dtype).kind == "f":
        return np.asarray(2 * rng.standard_normal(shape, "f4"), dtype)
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def random_shapes(count, seed):
    """Shapes of every rank from 1 to 8 in turn, of up to some thousand elements."""
    rng = np.random.default_rng(seed)
    for i in range(count):
        rank = i % 8 + 1
        most = round(4000 ** (1 / rank))
        yield tuple(int(n) for n in rng.integers(1, most + 1, rank))


def exact(function):
    """Make a reference that works in float64, and is silent about inf and NaN."""

    def reference(**case):
        for name, value in case.items():
            if isinstance(value, np.ndarray) and value.dtype.kind == "f":
                case[name] = value.astype("f8")
        with np.errstate(all="ignore"):
            return function(**case)

    return reference


def check(name, reference, cases, *, everywhere=(), **options):
    """Run every variant on `cases`, and `everywhere` on the restricted devices.

    A device compiles each shader anew, so those get a case a program, not all.
    """
    cases = [*cases, *everywhere]
    reached = check_kernel(name, exact(reference), cases, devices=["normal"], **options)
    if everywhere:
        options |= {"complete": False, "every_variant": False}
        devices = ["tiny", "baseline"]
        check_kernel(name, exact(reference), everywhere, devices=devices, **options)
    return reached


def with_steps(*names):
    """Return the stock bundle, with some of its private steps made public."""
    stock = wgpack.Bundle.open(Path(wgpack.__file__).with_name("kernels.wgpack"))
    stock._index["public"] += names
    return stock


def published(root, *names):
    """A bundle whose public kernels are these private ones of the library."""
    for folder in ("templates", "manifests/families", "manifests/steps"):
        shutil.copytree(stock_root() / folder, root / folder)
    for name in names:
        shutil.move(root / f"manifests/steps/{name}.toml", root / "manifests")
    return wgpack_aot.build(root, root / "published.wgpack").output


def usable_keys(gpu, *prefixes, dtype=None):
    """The stock keys with these starts that the device can run, less planners."""
    stock, facts = wgpack.Bundle.open(), gpu._engine.facts
    other = {"f4": "T=f16", "f2": "T=f32", None: "?"}[dtype]
    return {
        key
        for key in stock.keys()  # noqa: SIM118
        if key.startswith(prefixes)
        and other not in key
        and "@" not in key
        and not facts.lacks(stock._variant(key))
    }
