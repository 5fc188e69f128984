"""Running a model with state beside ONNX Runtime, which is given the past."""

from unittest import mock

import numpy as np

import wgpack
from onnx_models import bake_model, reference_of

STATE = {"past_*": "y_present_*"}
RANDOM = np.random.default_rng(0)
SIZES = """
    zero = 0
    one = 1
    first = [0]
    second = [1]
    shape = Shape(past_k)
    two = 2
    p = Gather(shape, two)
    own = Shape(x)
    s = Gather(own, one)
    total = Add(p, s)
    keys = Range(zero, total, one)
    tokens = Range(p, total, one)
"""


def normal(*shape):
    return RANDOM.normal(size=shape).astype("f4")


def padded_feed(length, tokens, batch=2):
    mask = np.ones((batch, length + tokens), "i8")
    mask[1:, [i for i in (0, 1, 7) if i < length + tokens]] = 0
    return {"x": normal(batch, tokens, 16), "mask": mask}


def session_of(gpu, model, folder, **options):
    bundle = bake_model(model, folder, **{"state": STATE} | options)
    with mock.patch.object(wgpack.Session, "_start_compiling"):  # For speed.
        return wgpack.Session(bundle, runtime=gpu)


def follow(session, model, state, past, steps, feed_of=padded_feed, atol=3e-5):
    """Run both from the same past, and return the past that follows."""
    theirs, names = reference_of(model), [o.name for o in session.get_outputs()]
    presents = [name.replace("past", "y_present") for name in past]
    for tokens in steps:
        feed, length = feed_of(state.length, tokens), state.length
        wanted = theirs.run(names + presents, feed | past)
        found = session.run(None, feed, state=state)
        for name, ours, expected in zip(names, found, wanted, strict=False):
            note = f"{name}, {tokens} after {length}"
            assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape), note
            np.testing.assert_allclose(ours, expected, 1e-5, atol, err_msg=note)
        past = dict(zip(past, wanted[len(names) :], strict=True))
    return past


def past_of(length, batch=2):
    return {name: normal(batch, 2, length, 8) for name in ("past_k", "past_v")}


def spoil(state):
    """What lies past the length must never be read."""
    for name, tensor in state.tensors.items():
        if name.startswith("past"):
            tensor[...] = np.nan
