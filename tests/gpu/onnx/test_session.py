"""`wgpack.Session`, against ONNX Runtime's `InferenceSession`."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import onnx
import pytest

import wgpack
from onnx_models import bake_model, model_of, reference_of
from promises import RELEASE_2
from runtime_support import watching

MODEL = model_of(
    "int64[batch,3] ids, float[batch,n] x",
    """
    rows = Gather(table, ids)
    y_rows = Relu(rows)
    y_mask = Equal(ids, ids)
    y_ids = Neg(ids)
    y = Tanh(x)
    """,
    table=(10, 4),
)
MODEL.graph.input[0].name = "input.1"
for _node in MODEL.graph.node:
    _node.input[:] = ["input.1" if name == "ids" else name for name in _node.input]
MODEL.metadata_props.add(key="character", value="a\nb")
MODEL.producer_name, MODEL.model_version = "a test", 3


def feed_of(batch=2, n=5):
    random = np.random.default_rng([batch, n])
    ids, x = random.integers(0, 10, (batch, 3)), random.random((batch, n), "f4")
    return {"input.1": ids, "x": x}


def assert_same(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return bake_model(MODEL, tmp_path_factory.mktemp("session"))


@pytest.fixture(scope="module")
def session(bundle, gpu):
    return wgpack.Session(bundle, runtime=gpu)


def test_it_answers_as_onnx_runtime_does(session):
    theirs = reference_of(MODEL)
    for side in ("get_inputs", "get_outputs"):
        found, wanted = (
            [(v.name, v.type, v.shape) for v in getattr(s, side)()]
            for s in (session, theirs)
        )
        assert found == wanted
    for name, value in vars(session.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)
    for names in (None, [], ["y_ids"], ["y", "y_mask"]):
        assert_same(session.run(names, feed_of()), theirs.run(names, feed_of()))
    lists = {"input.1": [[1, 2, 3]], "x": [[0.5, 1]]}
    assert_same(session.run(None, lists), theirs.run(None, lists))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": None}, "the feed lacks 'x'"),
        ({"input_1": 0}, "no input 'input_1'; did you mean input.1?"),
        ({"x": np.ones((2, 5))}, "'x' must be float32, but is float64"),
        ({"input.1": [[0.5] * 3] * 2}, "'input.1' must be int64, but is float64"),
        ({"x": [[1], [2, 3]]}, "the input 'x' is not an array"),
        ({"x": np.ones(2, "f4")}, "must have the shape ['batch', 'n'], but has [2]"),
        ({"input.1": np.ones((2, 4), "i8")}, "['batch', 3], but has [2, 4]"),
        ({"x": np.ones((3, 5), "f4")}, "has [3, 5]; batch is 2 in 'input.1'"),
        ({"input.1": np.full((2, 3), 2**40)}, "'input.1': the value 1099511627776"),
    ],
)
def test_a_bad_feed_is_refused_by_the_files_names(session, change, message):
    feed = {k: v for k, v in (feed_of() | change).items() if v is not None}
    with pytest.raises(wgpack.Error, match=re.escape(message)):
        session.run(None, feed)


def test_bad_outputs_and_sources_are_refused(session, bundle):
    for action, message in [
        (lambda: session.run(["y_id"], feed_of()), "did you mean y_ids?"),
        (lambda: session.run("y", feed_of()), "output_names is a list"),
        (lambda: session.run(None, [1]), "a feed maps names to arrays"),
        (lambda: wgpack.Session("a/b.onnx"), "`wgpack build a/b.onnx -o "),
        (lambda: wgpack.Session(bundle, kernel="b"), "one of the models model, not b"),
        (lambda: wgpack.Session(RELEASE_2), "was baked before wgpack had sessions"),
        (lambda: wgpack.Session(bundle, runtime="gpu"), "must be a Runtime"),
    ]:
        with pytest.raises(wgpack.Error, match=re.escape(message)):
            action()


def test_threads_get_their_own_results_and_their_own_faults(session):
    theirs = reference_of(MODEL)

    def work(number):
        feed = feed_of(1 + number % 5, 1 + number)
        if number % 4:
            return assert_same(session.run(None, feed), theirs.run(None, feed))
        feed["input.1"][0, 0] = 100 + number
        with pytest.raises(wgpack.Error, match=f"index {100 + number} is out of range"):
            session.run(None, feed)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(60)))


def test_sessions_share_a_runtime_until_it_is_closed(bundle):
    first, second = wgpack.Session(bundle), wgpack.Session(bundle.read_bytes())
    assert first.runtime is second.runtime
    info = first.runtime.device.adapter.info
    assert first.is_software == (info["adapter_type"] == "CPU")
    first.runtime.close()
    found = wgpack.Session(bundle).run(["y"], feed_of())
    assert_same(found, [np.tanh(feed_of()["x"])])


def test_other_sizes_find_their_shaders_compiled(tmp_path):
    model = model_of("float[n,64] x", "h = MatMul(x, w)\ny = Relu(h)", w=(64, 48))
    bundle = bake_model(model, tmp_path)
    with wgpack.Runtime() as gpu:
        session = wgpack.Session(bundle, runtime=gpu)
        session.run(None, {"x": np.ones((1, 64), "f4")})
        first = gpu.used_keys(session._library)
        for thread in session._compilers:
            thread.join()
        with mock.patch.object(gpu.device, "create_shader_module") as compile:
            for rows in (3, 50, 1000):
                session.run(None, {"x": np.ones((rows, 64), "f4")})
        compile.assert_not_called()
        assert len(gpu.used_keys(session._library)) > len(first)


def test_a_profile_names_the_nodes(session):
    times = session.profile(feed_of())
    assert times and all(step.seconds >= 0 and step.lines for step in times)


def test_a_project_may_have_several_models(gpu, tmp_path, bake_folder):
    for folder in ("manifests", "templates"):
        (tmp_path / folder).mkdir()
    for op in ("Neg", "Abs"):
        model = model_of("float[n] x", f"y = {op}(x)")
        onnx.save(model, tmp_path / "templates" / f"{op}.onnx")
        (tmp_path / "manifests" / f"of_{op}.toml").write_text(f'onnx = "{op}.onnx"')
    bundle = bake_folder(tmp_path, "two")
    with pytest.raises(wgpack.Error, match="one of the models of_Abs, of_Neg"):
        wgpack.Session(bundle)
    session = wgpack.Session(bundle, kernel="of_Neg", runtime=gpu)
    assert session.run(None, {"x": [2.0]})[0].tolist() == [-2]


def test_an_empty_list_and_a_double_that_does_not_fit(gpu, tmp_path):
    model = model_of("int64[n] i, double[m] x", "y = Neg(i)\ny_x = Neg(x)")
    session = wgpack.Session(bake_model(model, tmp_path), runtime=gpu)
    found = session.run(None, {"i": [], "x": np.array([np.inf, 1e38])})
    assert_same([found[0], found[1] / 1e38], [np.zeros(0, "i8"), -np.r_[np.inf, 1]])
    with pytest.raises(wgpack.Error, match="'x' does not fit f32"):
        session.run(None, {"i": [], "x": np.array([1e300])})


GAIN = model_of(
    "float[n] x, float gain, float[n] z",
    "scaled = Mul(x, gain)\ny = Relu(scaled)\ny_other = Neg(z)",
)


def test_constants_results_and_shapes(gpu, tmp_path):
    options = {"results": ["y_other", "scaled"], "shapes": {"z": ("m", 2)}}
    bundle = bake_model(GAIN, tmp_path, constants={"gain": np.float32(0.1)}, **options)
    session = wgpack.Session(bundle, runtime=gpu)
    shapes = [(v.name, v.shape) for v in session.get_inputs()]
    assert shapes == [("x", ["n"]), ("z", ["m", 2])]
    feed = {"x": np.float32([-1, 2, 3]), "z": np.float32([[1, 2]])}
    wanted = [-feed["z"], feed["x"] * np.float32(0.1)]
    assert_same(session.run(None, feed), wanted)
    # A caller that was written for the whole model still gives the fixed input.
    assert_same(session.run(None, feed | {"gain": np.float32(0.1)}), wanted)
    assert_same(session.run(None, feed | {"gain": 0.1}), wanted)
    with pytest.raises(wgpack.Error, match=r"'gain' was baked as \[0.1"):
        session.run(None, feed | {"gain": 3})


def test_all_outputs_come_back_in_one_read(session):
    with watching(session.runtime._engine.core.queue, "start_read") as calls:
        found = session.run(None, feed_of())
    assert len(found) > 1 and len(calls["start_read"]) == 1


def test_a_call_waits_for_a_shader_that_is_being_compiled(bundle):
    with wgpack.Runtime() as gpu:
        create, sources = gpu.device.create_compute_pipeline, []

        def slowly(**arguments):
            sources.append((arguments["label"], *arguments["compute"]["constants"]))
            time.sleep(0.1)
            return create(**arguments)

        with mock.patch.object(gpu.device, "create_compute_pipeline", slowly):
            session = wgpack.Session(bundle, runtime=gpu)
            time.sleep(0.02)
            session.run(None, feed_of())
            for thread in session._compilers:
                thread.join()
    assert sources and len(sources) == len(set(sources))


def test_closing_waits_for_the_shaders_that_are_being_compiled(bundle):
    """Dawn crashes if the host then destroys the device under one."""
    gpu, begun, ended = wgpack.Runtime(), threading.Event(), []
    create, pipelines = gpu.device.create_compute_pipeline, gpu._engine.core.pipelines

    def slowly(**arguments):
        begun.set()
        time.sleep(0.2)
        made = create(**arguments)
        ended.append(arguments["label"])
        return made

    with mock.patch.object(gpu.device, "create_compute_pipeline", slowly):
        session = wgpack.Session(bundle, runtime=gpu)
        assert begun.wait(10)
        gpu.close()
        at_close = list(ended)
        for thread in session._compilers:
            thread.join()
    assert ended == at_close != [] and not pipelines._compiled


def test_sizes_with_no_names_may_agree_across_axes(tmp_path):
    lines = """
        first = [0]
        h = Squeeze(state, first)
        both = Concat<axis = 1>(x, h)
        y = MatMul(both, w)"""
    model = model_of("float[?,64] x, float[1,?,64] state", lines, w=(128, 48))
    with wgpack.Runtime() as gpu:
        session = wgpack.Session(bake_model(model, tmp_path), runtime=gpu)
        for rows in (3, 50, 1000):
            x = np.ones((rows, 64), "f4")
            session.run(None, {"x": x, "state": x[None]})
        used, likely = gpu.used_keys(session._library), session._model["shaders"]
        assert {*used} <= {*likely} < {*session._library._bundle.keys()}
