"""Models that cannot be baked. Each error names its cause, and spares the bundle."""

import gzip
import io
import pickle
import re
import runpy
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

import onnx
import onnx.parser
import onnxruntime
import pytest

import wgpack_aot
from onnx_models import bake_model, model_of

ROWS = "float[n, 4] x"
POINTER = (
    f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 4800\n"
)


def weighted():
    return model_of(ROWS, "y = Mul(x, w)", w=(300, 1, 4))


@pytest.fixture
def refusal(tmp_path):
    """Return the message for a model, or for the file as it lies, less its folder."""
    bundle = tmp_path / "model.wgpack"
    bundle.write_bytes(b"the previous bundle")

    def build(model=None, file=tmp_path / "model.onnx", **options):
        if model:
            onnx.save(model, file)
        with pytest.raises(wgpack_aot.BuildError) as caught:
            wgpack_aot.build(file, bundle, cache=False, **options)
        assert bundle.read_bytes() == b"the previous bundle"
        return str(caught.value).replace(str(file), file.name)

    return build


def test_one_message_lists_every_unsupported_part(refusal):
    lines = """
        a = Det(x)
        b = Det(square)
        c = com.microsoft.Made_up(a)
        d = Unique(b)
        e = BatchNormalization<training_mode = 1>(c, v, v, v, v)
        f = Gelu<approximate = "cubic">(e)
        g = Cast<to = 16>(x)
        unread = Det(x)
        y = Identity(f)
        y_places = Identity(d)
        y_wide = Identity(g)
    """
    model = model_of("float[3, 3] x, float[3, 3] square", lines, v=(3,))
    model.graph.node[1].name = "/head/Det"
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    assert refusal(model).splitlines() == [
        "model.onnx: cannot be baked:",
        "  Det: the operator is not supported; at 'a', '/head/Det'",
        "  com.microsoft.Made_up: the operator is not supported; at 'c'",
        "  Unique: the operator is not supported; at 'd'",
        "  BatchNormalization: the attribute training_mode = 1 is not supported; "
        "at 'e'",
        "  Gelu: the attribute approximate = 'cubic' is not supported; at 'f'",
        "  Cast: the GPU has no bfloat16; at 'g'",
    ]


def test_a_shape_that_depends_on_data(refusal):
    model = model_of(f"{ROWS}, int64[k] wanted", "y = Reshape(x, wanted)")
    assert refusal(model).splitlines()[1:] == [
        "  Reshape: 'wanted' decides a shape or an option, but depends on data; only "
        "a few integers that are sizes can; at 'y'"
    ]


def test_a_shape_that_the_build_cannot_work_out(refusal, tmp_path):
    lines = """
        n = Shape(x)
        count = Cast<to = 1>(n)
        logs = Log(count)
        back = Exp(logs)
        kept = Round(back)
        whole = Cast<to = 7>(kept)
        y = Reshape(x, whole)
    """
    assert refusal(model := model_of(ROWS, lines)).splitlines()[1:] == [
        "  Reshape: 'whole' decides a shape or an option, but the build cannot work "
        "out its Log of free sizes; fix those sizes; at 'y'"
    ]
    assert bake_model(model, tmp_path, sizes={"n": 2}).exists()


@pytest.mark.parametrize("opset", [11, 17])
def test_operators_that_onnx_does_not_know_are_listed_too(refusal, opset):
    model = model_of(ROWS, ["a = Relu(x)", "b = Relu(a)", "y = Det(b)"], opset)
    model.graph.node[0].op_type, model.graph.node[1].domain = "ATen", "mine"
    assert refusal(model).splitlines()[1:] == [
        "  ATen: the operator is not supported; at 'a'",
        "  mine.Relu: the operator is not supported; at 'b'",
        "  Det: the operator is not supported; at 'y'",
    ]


@pytest.mark.parametrize("large", ["5000000000", "[1, -5000000000]"])
def test_an_int64_constant_that_matters_and_does_not_fit(refusal, large):
    message = refusal(model_of("int64[2] x", [f"large = {large}", "y = Add(x, large)"]))
    assert "Add: the int64 constant 'large' holds " in message
    assert "5000000000, which does not fit the GPU's 32 bits; at 'y'" in message


def test_an_int64_constant_that_only_says_no_limit(tmp_path):
    lines = """
        start = [1]
        end = [9223372036854775807]
        least = 0
        most = 9223372036854775807
        rest = Slice(x, start, end)
        y = Clip(rest, least, most)
        y_least = Min(most, x)
    """
    assert bake_model(model_of("int64[n] x", lines), tmp_path).exists()


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("bfloat16[2] x", "input 'x': the GPU has no bfloat16"),
        ("string[2] x", "input 'x': the GPU has no string"),
        ("float[] x", "the input 'x' must be a tensor with a shape"),
        ("seq(float[2]) x", "the input 'x' must be a tensor with a shape"),
    ],
)
def test_an_input_of_another_kind(refusal, inputs, expected):
    assert expected in refusal(model_of(inputs, "y = Identity(x)"))


def test_a_file_that_is_cut_off_anywhere(refusal, tmp_path):
    model = weighted()
    del model.opset_import[1]  # Without this last field it would still be whole.
    whole = model.SerializeToString()
    for length in (*range(0, 120, 7), len(whole) // 2, *range(-40, 0, 3)):
        (tmp_path / "model.onnx").write_bytes(whole[:length])
        assert "model.onnx: is cut off, damaged or not an ONNX model" in refusal()


def test_a_git_lfs_pointer_and_a_missing_file(refusal, tmp_path):
    assert refusal() == "there is no model.onnx"
    (tmp_path / "model.onnx").write_text(POINTER)
    assert "model.onnx: is a Git LFS pointer" in refusal()


def zipped(name):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, pickle.dumps({"weight": 1}))
    return stream.getvalue()


def tarred():
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (struct.pack("<Q", 13) + b'{"weight":{}}', "a safetensors file"),
        (zipped("archive/data.pkl"), "a PyTorch checkpoint"),
        (zipped("model.onnx"), "a zip archive; unpack it"),
        (pickle.dumps({"weight": 1}, 2), "a pickle"),
        (b"GGUF\3\0\0\0" + bytes(16), "a GGUF file"),
        (b"\x1c\0\0\0TFL3" + bytes(16), "a TensorFlow Lite model"),
        (b"\x89HDF\r\n\x1a\n" + bytes(16), "an HDF5 file"),
        (b"\n<!DOCTYPE html>\n<html></html>", "an HTML page"),
        (gzip.compress(b"model"), "compressed with gzip; unpack it"),
        (tarred(), "a tar archive; unpack it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("name", ["model.onnx", "model.bin"])
def test_a_file_of_another_format(refusal, tmp_path, name, content, expected):
    (file := tmp_path / name).write_bytes(content)
    assert f"{name}: is not an ONNX model, but {expected}" in refusal(file=file)


def test_a_model_in_onnx_runtimes_format(refusal, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(file := tmp_path / "model.ort")
    onnxruntime.InferenceSession(weighted().SerializeToString(), options)
    for each in (file, shutil.copy(file, tmp_path / "m.onnx")):
        assert "in ONNX Runtime's own format" in refusal(file=each)


@pytest.mark.parametrize(
    ("functions", "expected"),
    [
        ("F (a) => (b) { b = own.F(a) }", "the function F calls itself"),
        ("F () => (b) { b = Constant<value_int = 1>() }", "more inputs or outputs"),
        ("F (a) => (b) { b = Relu(nowhere) }", "nowhere"),
        ("F (a) => (b) { c = Relu(a) }", "the function F does not make its output 'b'"),
    ],
)
def test_a_function_that_is_not_valid(refusal, functions, expected):
    imports = 'opset_import: ["": 18, "own": 1]'
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, {imports}> g ({ROWS}) => (float[n, 4] y) {{ y = own.F(x) }}
        <domain: "own", {imports}> {functions}""")
    assert "model.onnx: is not a valid model: " in (message := refusal(model))
    assert expected in message


@pytest.mark.parametrize(
    ("opset", "line"),
    [
        (6, "y = Dropout<is_test = 0>(x)"),
        (6, "y = BatchNormalization<is_test = 0>(x, v, v, v, v)"),
        (9, "y, a, b, c, d = BatchNormalization(x, v, v, v, v)"),
    ],
)
def test_training_in_an_old_opset(refusal, opset, line):
    assert re.search(
        "training.* not supported", refusal(model_of(ROWS, line, opset, v=(4,)))
    )


def test_a_graph_that_is_not_valid(refusal):
    model = weighted()
    model.graph.node[0].input[0] = "nowhere"
    assert "model.onnx: is not a valid model: " in (message := refusal(model))
    assert "nowhere" in message


@pytest.fixture
def external(tmp_path):
    """A model in a folder of its own, with its weights in weights.bin."""
    (file := tmp_path / "inner" / "model.onnx").parent.mkdir()
    onnx.save(weighted(), file, save_as_external_data=True, location="weights.bin")
    return file


def test_external_data_gives_the_same_bundle(external, tmp_path):
    onnx.save(weighted(), tmp_path / "model.onnx")
    for name, file in ("apart", external), ("whole", tmp_path / "model.onnx"):
        wgpack_aot.build(file, tmp_path / f"{name}.wgpack")
    apart, whole = sorted(tmp_path.glob("*.wgpack"))
    assert apart.read_bytes() == whole.read_bytes()


def test_external_data_that_is_short_or_missing(refusal, external):
    data = external.with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:-8])
    assert "model.onnx: its external data cannot be read: " in refusal(file=external)
    data.unlink()
    message = refusal(file=external)
    assert "its external data cannot be read: " in message
    assert "weights.bin" in message


def test_external_data_that_is_a_git_lfs_pointer(refusal, external):
    external.with_name("weights.bin").write_text(POINTER)
    assert refusal(file=external) == (
        "model.onnx: its external data, weights.bin, is a Git LFS pointer; get the "
        "file itself with git lfs pull"
    )


@pytest.mark.parametrize("is_absolute", [False, True])
def test_external_data_outside_the_models_folder(refusal, external, is_absolute):
    outside = external.with_name("weights.bin").rename(external.parents[1] / "out.bin")
    model = onnx.load(external, load_external_data=False)
    location = str(outside) if is_absolute else "../out.bin"
    model.graph.initializer[0].external_data[0].value = location
    message = refusal(model, file=external)
    assert "its external data cannot be read: " in message
    assert ("absolute path" if is_absolute else "outside the directory") in message


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"m": 1}, "the model's inputs have no dimension 'm'; expected one of n"),
        ({"n": -1}, "the size n must be an integer, 0 or more, but is -1"),
        ({"n": "2"}, "the size n must be an integer, 0 or more, but is '2'"),
    ],
)
def test_a_wrong_size(refusal, sizes, expected):
    assert refusal(weighted(), sizes=sizes) == f"model.onnx: {expected}"


def test_the_options_of_a_model_are_refused_for_a_project(refusal, tmp_path):
    assert "f16 is for a model" in refusal(file=tmp_path, f16=True)


def test_with_an_old_onnx_package(refusal, monkeypatch):
    monkeypatch.setattr(onnx, "__version__", "1.23.2")
    assert "needs a later onnx than 1.23.2: install wgpack[onnx]" in refusal(weighted())


def test_without_the_onnx_package(refusal, monkeypatch):
    monkeypatch.setattr("wgpack_aot._onnx.package_stamp", lambda name: None)
    assert refusal(weighted()) == (
        "reading model.onnx needs onnx: install wgpack[onnx], or if a wheel is being "
        "built, name wgpack[onnx] under requires in the [build-system] table of "
        "pyproject.toml"
    )


def test_the_manuals_tables_are_current():
    path = Path(__file__).parents[2] / "docs" / "generate_onnx.py"
    generator = runpy.run_path(str(path))
    page = generator["PAGE"].read_text("utf-8")
    assert page == generator["updated_page"](), "run docs/generate_onnx.py"


def test_equal_causes_are_grouped_and_the_message_stays_short(refusal):
    lines = [f"y{i} = Det(x)" for i in range(200)]
    lines += [f"y_{i} = Softmax<axis={i + 2}>(x)" for i in range(40)]
    lines += [f"y_own{i} = com.microsoft.Own{i}(x)" for i in range(20)]
    message = refusal(model_of(ROWS, "\n".join(lines))).splitlines()
    assert message[1].endswith("at 'y0', 'y1', 'y2' and 197 more")
    assert message[2].endswith("at 'y_0'; likewise 'y_1', 'y_2', 'y_3' and 36 more")
    assert message[-1].startswith("  and 10 more causes, in com.microsoft.Own10, ")
    assert len(message) == 14


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constants": {"rat": 1}}, "no input 'rat'; did you mean 'rate'?"),
        ({"constants": {"rate": 0.5}}, "the input is int64, which cannot hold 0.5"),
        ({"constants": {"rate": "a"}}, "must be a number or a list of them"),
        ({"constants": {"x": [1, 2]}}, "must have the shape ['n', 4], but has [2]"),
        ({"constants": {"x": [[1e300] * 4]}}, "the input is float32, which cannot"),
        ({"constants": {"x": [[1], [1, 2]]}}, "or lists of equal lengths"),
        ({"results": ["hiden"]}, "no tensor 'hiden'; did you mean 'hidden'?"),
        ({"shapes": {"z": [1]}}, "no input 'z'; expected one of x, rate"),
        ({"shapes": {"x": [-1, 4]}}, "a size is a name or an integer, 0 or more"),
        ({"shapes": {"x": "n,4"}}, "must be a list, but is 'n,4'"),
    ],
)
def test_a_bad_option_is_refused_by_the_files_names(refusal, options, message):
    model = model_of(f"{ROWS}, int64 rate", "hidden = Neg(x)\ny = Abs(hidden)")
    assert message in refusal(model, **options)


def test_negative_pads(refusal):
    model = model_of(
        "float[n, 8, 8, 8] x", "y = Conv<pads = [-1, -1, 0, 0]>(x, w)", w=(8, 8, 1, 1)
    )
    assert "pads cannot be negative, but are [-1, -1, 0, 0]" in refusal(model)
