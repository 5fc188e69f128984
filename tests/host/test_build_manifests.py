"""From manifests to the records of docs/bundle-format.md."""

import pytest

import wgpack_aot
from projects import COPY, SCALE

TWO_PROGRAMS = '''
doc = """
Has "quotes", [brackets] and
name = 'a line that looks like a key'
"""
inputs.x = { type = "f32" }  # [[programs]]
outputs.y = { type = "f32", shape = "x.shape" }

[[programs]]
name = "a"
template = "k.j2"
threads = 1

[[programs]]
name = "b"
template = "k.j2"
threads = 1
when = [
  "x.size > 1",  # ]
  "x.size > 2",
]

[programs.axes]
"V" = [1, 2]
'''


def test_kernel_record(project):
    project.more("""
        doc = "  Copy.  "
        constants.PAD = 2
        params.perm = { type = "ints", default = [1, 0] }
        params.gain = { type = "float", optional = true }
        params.to = { type = "dtype" }
        uniforms.shift = { type = "vec2<i32>", default = [1, -1] }
        uniforms.cols = "x.shape[-1] + PAD"
        checks = [{ test = "x.rank", message = "{{rank}} {x.rank}" }]
    """)
    record = project.bundle()._kernel("k")
    assert (record["doc"], record["file"]) == ("Copy.", "manifests/k.toml")
    assert record["params"] == [
        {"name": "perm", "type": "ints", "default": [1, 0], "required": False},
        {"name": "gain", "type": "float", "default": None, "required": False},
        {"name": "to", "type": "dtype", "default": None, "required": True},
    ]
    [shift] = record["uniforms"]
    assert (shift["type"], shift["length"], shift["default"]) == ("i32", 2, [1, -1])
    assert record["let"] == {"cols": ["+", ["index", ["attr", "x", "shape"], -1], 2]}
    text = [["str", part] for part in ("{", "rank", "}", " ")]
    rank = ["attr", "x", "rank"]
    assert record["checks"] == [{"test": rank, "message": [*text, rank]}]


def test_struct_layout_is_wgsls(project):
    project.more("""
        [structs.S]
        a = "f16"
        b = "vec3<f32>"
        c = "u32"
        d = "array<f16, 3>"
        e = "vec2<f32>"
    """)
    layout = project.bundle()._kernel("k")["structs"]["S"]
    assert [field["offset"] for field in layout["fields"]] == [0, 16, 28, 32, 40]
    assert layout["size"] == 48


def test_axes_make_their_product_less_exclusions(project):
    project.more("""
        exclude = ["T == 'f16' and V == 1"]
        axes.V = [4, 1]
        axes.WIDE = { values = [true, false], from = "V > 1" }
    """)
    assert project.bundle().keys() == [
        "k[T=f32,V=4,WIDE=true]",
        "k[T=f32,V=1,WIDE=false]",
        "k[T=f16,V=4,WIDE=true]",
    ]


def test_an_axis_that_follows_a_free_one_is_left_to_the_program(project):
    project.more('axes.V = [4, 1]\naxes.N = { values = [2, 8], from = "2 * V" }')
    record = project.bundle()._kernel("k")
    assert [axis["name"] for axis in record["axes"]] == ["T", "V"]
    assert [axis["name"] for axis in record["programs"][0]["axes"]] == ["T", "V", "N"]


def test_a_program_narrows_an_axis(project):
    head = SCALE.split("\n", 2)[2]
    program = '[[programs]]\nname = "{}"\ntemplate = "k.j2"\nthreads = 1\n{}\n'.format
    project.manifest(head + program("a", 'axes.T = ["f16"]') + program("b", ""))
    assert project.bundle().keys() == ["k.a[T=f16]", "k.b[T=f32]", "k.b[T=f16]"]
    project.manifest(head + program("a", 'axes.T = ["i32"]'))
    assert project.error() == (
        "manifests/k.toml:8: programs[0].axes.T[0]: 'i32' is not in the kernel's T"
    )


def test_the_product_limit_refuses_at_once_and_can_be_raised(project):
    project.more("".join(f"axes.A{i} = {list(range(10))}\n" for i in range(12)))
    assert "make 2,000,000,000,000 variants" in project.error()
    project.more("axes.V = [1, 2, 4]")
    assert project.error(max_variants=5) == (
        "manifests/k.toml:6: axes.V: the axes of k make 6 variants, 2 (T) x 3 (V), and "
        "the limit is 5; turn an axis into a uniform, or raise --max-variants"
    )
    assert project.build(max_variants=6).variants == 6


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("size > 2", "sise > 2", "19: programs[1].when[1]: unknown attribute 'sise'"),
        ("[1, 2]", "[1,\n1]", "24: programs[1].axes.V[1]: 1 is listed twice"),
        ('name = "b"', "", "13: programs[1]: the key 'name' is missing"),
        ('"b"', '"a"', "14: programs[1].name: there is already a program 'a'"),
    ],
)
def test_lines_are_found_in_any_toml(project, right, wrong, message):
    project.manifest(TWO_PROGRAMS.replace(right, wrong))
    assert project.error().startswith(f"manifests/k.toml:{message}")


def test_extends_merges_tables_and_replaces_the_rest(project):
    project.manifest(SCALE + "constants = { A = 1, B = 2 }", "family/base")
    project.manifest('extends = "family/base.toml"\naxes.T = ["i32"]\nconstants.B = 3')
    project.body("let v = {{ A }}{{ B }};")
    bundle = project.bundle()
    assert (bundle.kernels(), bundle.keys()) == (["k"], ["k[T=i32]"])
    assert "let v = 13;" in bundle.source("k[T=i32]")


def test_a_constant_drops_a_program_of_the_file_that_is_extended(project):
    interface = SCALE.split("\n", 2)[2] + "constants.SIDES = 2\n"
    program = '[[programs]]\ntemplate = "k.j2"\nthreads = "y.size"\naxes.T = ["f32"]\n'
    flat = 'name = "flat"\nexclude = ["SIDES == 3"]\n'
    project.manifest(f'{interface}{program}{flat}{program}name = "any"')
    project.manifest('extends = "k.toml"\nconstants.SIDES = 3', "j")
    wanted = {"j.any[T=f32]", "k.flat[T=f32]", "k.any[T=f32]"}
    assert set(project.bundle().keys()) == wanted


def test_an_error_names_the_file_that_was_extended_once(project):
    project.manifest(SCALE.replace("x.shape", "xs.shape"), "family/base")
    for name in "kj":
        project.manifest('extends = "family/base.toml"', name)
    assert project.error() == (
        "manifests/family/base.toml:5: outputs.y.shape: unknown name 'xs'; did you "
        "mean 'x'?"
    )


def test_every_broken_manifest_is_reported(project):
    project.manifest(SCALE, "my-kernel")
    project.manifest(SCALE.replace("k.j2", "k.j3"))
    project.manifest(b"\0\5", "._k")
    assert project.error().split("\n") == [
        "manifests/k.toml:1: template: there is no template 'k.j3' in templates; did "
        "you mean 'k.j2'?",
        "manifests/my-kernel.toml: the kernel's name 'my-kernel' must be ASCII "
        "letters, digits and underscores, starting with a letter",
    ]


def test_a_template_cannot_be_outside_its_folder(project):
    project.write("outside.j2", COPY)
    project.manifest(SCALE.replace("k.j2", "../outside.j2"))
    assert "there is no template '../outside.j2'" in project.error()


def test_a_folder_that_is_no_project(tmp_path):
    for folder, message in (
        (tmp_path, "is not a wgpack project: it has no manifests/*.toml"),
        (tmp_path / "absent", "is not a folder"),
    ):
        with pytest.raises(wgpack_aot.BuildError) as caught:
            wgpack_aot.build(folder, tmp_path / "out.wgpack")
        assert str(caught.value) == f"{folder} {message}"
