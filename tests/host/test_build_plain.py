"""Reflecting and baking plain WGSL: what is read, and each mistake's message."""

import codecs
import random
import re
from pathlib import Path

import msgpack
import pytest

import wgpack
import wgpack_aot
from wgpack._spec.limits import facts_of
from wgpack_aot._cli.main import main
from wgpack_aot._wgsl import tokens
from wgpack_aot._wgsl.reflect import Shader

TESTS = Path(__file__).parents[1]
HEAT = TESTS / "wheel" / "more-kernels" / "templates" / "heat.wgsl"
SAMPLES = [HEAT, *TESTS.glob("gpu/plain_project/templates/*.wgsl")]
SAMPLES.sort(key=lambda file: file.name)
MANIFEST = """\
wgsl = "k.wgsl"
threads = "x.size"
outputs.y = { shape = "x.shape" }
"""
SHADER = """\
struct P { gain: f32 }
@group(0) @binding(0) var<uniform> p: P;
@group(0) @binding(1) var<storage> x: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;
override WIDTH = 64u;
@compute @workgroup_size(WIDTH)
fn run(@builtin(global_invocation_id) id: vec3u) {
  y[id.x] = x[id.x] * p.gain;
}
"""


def plain(project, shader=SHADER, more=""):
    project.manifest(MANIFEST + more)
    project.template(shader, "k.wgsl")
    return project


def arguments(project):
    record = project.bundle()._kernel("k")
    return [e["name"] for key in ("inputs", "uniforms") for e in record[key]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "struct",
            "import common;\nstruct",
            "1: expected a declaration, but found 'import'",
        ),
        ("override", "/* override", "5: this comment is never closed"),
        ("gain;\n}", "gain;\n", "6: a brace in run is never closed"),
        ("override WIDTH", "override x", "5: x is declared twice"),
        ("@group(0) @binding(1)", "", "3: x needs a @group and a @binding"),
        (
            "x: array<f32>",
            "x: array<Cell>",
            "3: Cell is not a type that memory can hold",
        ),
        (
            "x: array<f32>",
            "x: array<bool>",
            "3: x holds bool, but a buffer holds only f32, f16, i32, u32",
        ),
        (
            "x: array<f32>",
            "x: array<f32, WIDTH>",
            "3: the binding x cannot depend on the override WIDTH",
        ),
        (
            "<storage> x",
            "<immediate> x",
            "3: x is no storage buffer, uniform, texture or sampler",
        ),
        ("gain: f32", "gain: P", "2: P contains itself"),
        ("gain: f32", "gain: atomic<u32>", "1: a uniform cannot hold an atomic"),
        (
            "<storage> x: array<f32>",
            " x: texture_cube<f32>",
            "3: x is a texture_cube, but only 2-D and 3-D textures of colors "
            "are supported",
        ),
        (
            "<storage> x: array<f32>",
            " x: texture_storage_2d<r32float, write>",
            "3: x is only written, so list it in the manifest's [outputs], "
            "with its shape",
        ),
        (
            "<storage> x: array<f32>",
            " x: sampler",
            "3: the sampler x needs its filter and address; declare it in the "
            "manifest's [samplers]",
        ),
        (
            "gain: f32",
            "gain: f32, w: array<vec4f, 4096>",
            "2: the uniforms take 65,552 bytes together, and the limit is 65,536",
        ),
        (
            " = 64u",
            ": u32",
            "5: the override WIDTH has no value; give it one in the manifest's [axes] "
            "or [constants]",
        ),
        (
            "(WIDTH)",
            "(WIDTH, 32)",
            "6: a workgroup of 64 x 32 x 1 has more than 1024 threads",
        ),
        ("(WIDTH)", "()", "6: run needs a @workgroup_size of one to three numbers"),
        (
            "@builtin(global_invocation_id) ",
            "",
            "7: id needs a @builtin, since it is an input of run",
        ),
        ("@compute", "", " has no @compute function"),
    ],
)
def test_a_shader_that_cannot_be_reflected(project, old, new, message):
    error = plain(project, SHADER.replace(old, new)).error()
    assert error.split("\n")[0] == f"templates/k.wgsl:{message}"


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (
            'entry = "rum"',
            "entry: k.wgsl has no @compute function 'rum'; did you mean 'run'?",
        ),
        ("workgroup_size = 4", "workgroup_size: does not go with 'wgsl'"),
        ("inputs.z = {}", "inputs.z: run uses no binding called z"),
        (
            "outputs.x = { shape = 1 }",
            "outputs.x: the shader cannot write it, since x is not "
            "read_write at templates/k.wgsl:3",
        ),
        ('inputs.x.type = "f16"', "inputs.x.type: is f32 at templates/k.wgsl:3"),
        (
            "uniforms.gian = 1",
            "uniforms.gian: run has no uniform called gian; did you mean 'gain'?",
        ),
        (
            'uniforms.gain.type = "u32"',
            "uniforms.gain.type: is f32 at templates/k.wgsl:1",
        ),
        (
            "axes.width = [8]",
            "axes.width: run uses no override width; did you mean 'WIDTH'?",
        ),
        (
            'params.WIDTH.type = "int"',
            "params.WIDTH: WIDTH is an override, which is fixed when the shader is "
            'baked; make it an axis, whose "from" can name a param',
        ),
    ],
)
def test_a_manifest_that_disagrees(project, more, message):
    assert plain(project, more=more).error() == f"manifests/k.toml:4: {message}"


def test_several_entry_points_need_a_choice(project):
    plain(project, SHADER + "@compute @workgroup_size(1) fn other() {}")
    assert project.error() == (
        "manifests/k.toml:1: wgsl: k.wgsl has several entry points, so 'entry' must "
        "name one: run, other"
    )


def test_an_override_of_the_wrong_type(project):
    assert plain(project, more="axes.WIDTH = [8, -8]").error().split("\n")[0] == (
        "templates/k.wgsl:5: the override WIDTH is u32, but the manifest gives it -8"
    )


@pytest.mark.parametrize(
    ("declared", "value", "baked"),
    [
        ("= 2", "7", "i32 = 7"),
        ("= 2.", "7", "f32 = 7.0"),
        ("= 0x1f", "true", "i32 = 1"),
        ("= 1 << WIDTH", "7", "i32 = 7"),
        ("= max(2, WIDTH)", "7", "u32 = 7"),
        ("= WIDTH > 2", "0", "bool = false"),
        ("= select(1, 2e3, true)", '"0.25"', "f32 = 0.25"),
        ("= vec2(WIDTH, 1).y", "7", "u32 = 7"),
        ("= array(1, 2.5)[WIDTH]", "7", "f32 = 7.0"),
        ("= 1 / (WIDTH - 64)", "7", "u32 = 7"),
        ("= f32(WIDTH) / 2", "1e-9", "f32 = 1e-09"),
    ],
)
def test_an_override_keeps_its_type(project, declared, value, baked):
    shader = SHADER.replace("p.gain", "f32(K)") + f"@id(1) override K {declared};"
    source = plain(project, shader, f"constants.K = {value}").bundle().source("k[]")
    assert f"const K: {baked};" in source


@pytest.mark.parametrize("first", ["", "enable subgroups;"])
@pytest.mark.parametrize(
    ("old", "new", "line"),
    [("* p.gain", "* p.gain * id", 11), ("id: vec3u", "id: vec3i", 10)],
)
def test_a_compiler_names_the_authors_line(checked, first, old, new, line):
    # What is dropped or rewritten above the mistake spans lines.
    shader = SHADER.replace(" var<uniform>", "\n/*\n*/ var<uniform>").replace(old, new)
    error = plain(checked, f"{first} fn unused() {{\n}} {shader}").error()
    assert error.startswith(f"templates/k.wgsl:{line}: ")
    assert "(Tint)" in error


@pytest.mark.parametrize(
    ("body", "free"),
    [
        ("let a = a; _ = a;", ["a"]),
        ("{ let a = 1; } _ = a;", ["a"]),
        ("var<function> a: T; _ = a;", ["T"]),
        ("for (var a = 0; a < 2; a++) { { } _ = a; } _ = a;", ["a"]),
        ("_ = own.a + own;", []),
        ("switch own { case a: { } }", ["a"]),
        ("@diagnostic(off, a) { }", []),
    ],
)
def test_scopes(body, free):
    shader = Shader(f"fn f(own: u32) {{ {body} }}")
    words = [found[i].text for found, i in shader.mentions(["f"])]
    assert [word for word in words if word in ("a", "T", "own")] == free


def test_programs_share_one_interface(project):
    plain(project).template(SHADER.replace("gain", "bias"), "other.wgsl")
    project.manifest("""
        outputs.y = { shape = "x.shape" }
        [[programs]]
        name = "short"
        wgsl = "k.wgsl"
        threads = "x.size"
        when = "x.size < 9"
        [[programs]]
        name = "long"
        wgsl = "other.wgsl"
        threads = "x.size"
        uniforms.bias = "gain + 1"
    """)
    assert arguments(project) == ["x", "gain"]
    project.template(
        SHADER.replace("x: array<f32>", "x: array<i32>").replace("gain", "bias"),
        "other.wgsl",
    )
    assert project.error() == (
        "templates/other.wgsl:3: x is something else at templates/k.wgsl:3"
    )


def test_words_may_be_given_another_type(project):
    shader = SHADER.replace("x: array<f32>", "x: array<u32>")
    record = plain(project, shader, 'inputs.x.type = "u8"').bundle()._kernel("k")
    assert record["inputs"][0]["type"] == "u8"


def test_each_side_of_a_workgroup_is_a_limit(project):
    shader = SHADER.replace("size(WIDTH)", "size(1, 2, WIDTH)")
    variant = plain(project, shader).bundle()._variant("k[]")
    assert facts_of([], {}).lacks(variant) is None
    for axis, side in [("y", 2), ("z", 64)]:
        name = f"max-compute-workgroup-size-{axis}"
        assert str(facts_of([], {name: 1}).lacks(variant)) == (
            f"it needs {name} of {side}, and the device has 1"
        )


def test_subgroups_are_enabled_for_dawn_alone(project):
    for first in ("", "enable subgroups;"):
        shader = first + SHADER.replace("x[id.x]", "subgroupAdd(x[id.x])")
        bundle = plain(project, shader).bundle()
        assert bundle._variant("k[]")["features"] == ["subgroups"]
        texts = [bundle.source("k[]", standard=standard) for standard in (False, True)]
        assert [text.count("enable subgroups;") for text in texts] == [0, 1]


def test_a_bundle_requires_only_what_it_uses(project):
    def requires():
        project.build()
        return set(msgpack.unpackb(project.output.read_bytes())["requires"]) - {"core"}

    plain(project)
    assert requires() == {"unfolded-grids"}
    plain(project, SHADER.replace("gain: f32", "gain: f32, µ: mat2x2f"))
    assert requires() == {"unfolded-grids", "composite-types", "wgsl-names"}
    # Python reads the micro sign in a call as a Greek letter.
    assert arguments(project) == ["x", "gain", "μ"]


def test_an_edit_to_the_shader_is_baked_again(project):
    plain(project).build()
    assert project.build().rendered == 0
    plain(project, SHADER.replace("* p.gain", "+ p.gain"))
    assert "+ wp_uniforms.p.gain" in project.bundle().source("k[]")


def test_a_usage_file_keeps_its_variant(project):
    more = 'params.n.type = "int"\naxes.WIDTH = { values = [8, 16], from = "n" }'
    usage = plain(project, more=more).write("used.txt", "k[WIDTH=16]\n")
    assert list(project.bundle(keep_usage=usage).keys()) == ["k[WIDTH=16]"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
        lambda text: text.replace(";\n", "; // größer {{ %}\n").strip().encode(),
    ],
)
def test_a_shader_as_it_is_saved(project, save):
    digest = plain(project).build().digest
    assert plain(project, save(SHADER)).build().digest == digest


def test_damaged_shaders_get_our_error(project):
    rng, outcomes = random.Random(3), []
    project.manifest(
        'wgsl = "k.wgsl"\nentry = "main"\nworkgroups = 1\nconstants.GAIN = 1'
    )
    texts = [f.read_text("utf-8") for f in SAMPLES]
    texts = [tokens.blank_comments(text) for text in texts]
    texts = [
        re.sub(
            r"fn (place|diffuse)",
            "fn main",
            t.replace("main(w", "(w").replace("fn main(c", "fn f(c"),
        )
        for t in texts
    ]
    vocabulary = [
        *tokens.spellings(" ".join(texts)),
        "0",
        "-1",
        "4294967296",
        "/*",
        "é",
    ]
    for _ in range(250):
        words = tokens.spellings(rng.choice(texts))
        for _ in range(rng.randint(1, 3)):
            i = rng.randrange(len(words))
            words[i : i + rng.randint(0, 2)] = rng.sample(vocabulary, rng.randint(0, 2))
        project.template(" ".join(words).replace(";", ";\n").encode(), "k.wgsl")
        try:
            outcomes.append(project.build(cache=False).variants)
        except wgpack_aot.BuildError as error:
            assert re.match(r"\S+k\.(wgsl:\d+|toml:\d+|wgsl): ", str(error))
            outcomes.append(0)
    assert min(outcomes.count(0), outcomes.count(1)) > 30


def test_init_writes_a_manifest_that_fits_heat(project, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["init", "--from", str(HEAT)]) == 0
    assert Path("templates/heat.wgsl").read_bytes() == HEAT.read_bytes()
    assert Path("manifests/heat.toml").read_text().split("\n") == [
        'wgsl = "heat.wgsl"',
        'threads = ["state.shape[1]", "state.shape[0]"]  # a guess',
        'checks = [{ test = "state.rank == 2", message = "state must be '
        '[height, width], but is {state.shape}" }]',
        "",
        "# A binding that is not listed is an input.",
        "[outputs]",
        'next = { shape = "state.shape" }  # a guess',
        "",
        "# Each is an argument, unless it is derived.",
        "[uniforms]",
        'width = "state.shape[1]"  # a guess',
        'height = "state.shape[0]"  # a guess',
        "# rate = { default = ... }  # f32",
        "",
    ]
    # The copy is already in place, so only the manifest is in the way.
    assert main(["init", "--from", "templates/heat.wgsl"]) == 1
    assert capsys.readouterr().err == (
        "error: nothing was written, since init never overwrites: "
        f"{Path('manifests/heat.toml')}\n"
    )


def test_what_init_writes_builds(project, tmp_path):
    for source in SAMPLES:
        assert main(["init", str(tmp_path / "new"), "--from", str(source)]) == 0
    wgpack_aot.build(tmp_path / "new", tmp_path / "new.wgpack")
    assert {"census", "dim", "heat", "pick", "place", "tally"} <= set(
        wgpack.Bundle.open(tmp_path / "new.wgpack").kernels()
    )
