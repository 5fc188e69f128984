"""A file that is not what it seems is named as such, and an odd name is no obstacle."""

import os
import sys

import pytest

import wgpack
from projects import LOOK_UP, SCALE
from wgpack_aot._cli.main import main

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9\n"
PLAIN = 'wgsl = "k.wgsl"\nworkgroups = 1\n'
TRACE = 'trace = "f.py:f"\ninputs.x.type = "f32"\n'
SHADER = "@compute @workgroup_size(1)\nfn go() {{ let a = 1; }}\n"
LATIN = os.fsdecode(b"caf\xe9") if sys.platform == "linux" else ""
any_name = pytest.mark.skipif(not LATIN, reason="here a file's name is always Unicode")


@pytest.mark.parametrize(
    ("manifest", "file"),
    [
        (SCALE, "templates/k.j2"),
        (SCALE, "manifests/k.toml"),
        (SCALE, "tuning/a.tuning.toml"),
        (PLAIN, "templates/k.wgsl"),
        (TRACE, "templates/f.py"),
    ],
)
def test_a_git_lfs_pointer_in_a_project(project, manifest, file):
    project.manifest(manifest)
    project.write(file, POINTER)
    assert f"{file}: is a Git LFS pointer" in project.error()


def test_a_git_lfs_pointer_for_a_bundle_or_its_weights(project):
    for name, text in LOOK_UP.items():
        project.write(name, text)
    project.build()
    for file in [*project.root.glob("*.weights"), project.output]:
        file.write_text(POINTER)
        with pytest.raises(wgpack.BundleError, match=f"{file.name} is a Git LFS"):
            _ = wgpack.Bundle.open(project.output)._weights


@pytest.mark.parametrize(
    ("old", "new", "start"),
    [
        ("fn", "#import common::noise\nfn", "2: #import"),
        ("@compute", '#include "a.wgsl"\n@compute', "1: #include"),
        ("let a", "\n#ifdef FAST\n#endif\nlet a", "3: #ifdef"),
        ("(1)", "(${size})", "1: ${size}"),
        ("(1)", "(#{SIZE})", "1: #"),
        ("(1)", "({{ size }})", "1: {{ size }}"),
        ("= 1", "= {{VALUE}}", "2: {{VALUE}}"),
        ("let", "{% if fast %} let", "2: {% if fast %}"),
    ],
)
def test_a_shader_that_needs_its_preprocessor(project, old, new, start):
    project.manifest(PLAIN)
    project.template(SHADER.replace(old, new), "k.wgsl")
    assert project.error().startswith(
        f"templates/k.wgsl:{start} is not WGSL, so this file needs its preprocessor"
    )


def test_comments_and_nested_blocks_need_no_preprocessor(project):
    project.manifest(PLAIN)
    more = "// #import ${a} {{ b }}\nfn f() {{ }}\nfn g() {{ if true {} }}"
    project.template(SHADER + more, "k.wgsl")
    assert project.build().variants == 1


def test_a_template_that_needs_another_preprocessor(project):
    project.body("y[0] = x[0];", before="#import common")
    assert project.error().startswith(
        "templates/k.j2:1: #import is not WGSL, so this file needs its preprocessor"
    )


@any_name
def test_names_that_are_not_utf_8(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.write(f"{LATIN}/manifests/t.toml", TRACE)
    project.write(f"{LATIN}/templates/{LATIN}.py", "def f(ops, x): return x + 1")
    project.write(f"{LATIN}/templates/f.py", f"f = __import__({LATIN!a}).f")
    project.write(f"{LATIN}.wgsl", SHADER)
    assert main(["init", LATIN, "--from", f"{LATIN}.wgsl"]) == 0
    assert main(["build", LATIN, "-o", f"{LATIN}.wgpack"]) == 0
    assert main(["inspect", f"{LATIN}.wgpack"]) == 0
    assert {"caf", "t"} <= set(wgpack.Bundle.open(f"{LATIN}.wgpack").kernels())


@any_name
def test_a_model_whose_name_is_not_utf_8(project):
    import onnx.parser

    text = "g (float[n] x) => (float[n] y) { y = Relu(x) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {text}')
    file = project.write(f"{LATIN}.onnx", model.SerializeToString())
    assert main(["build", str(file), "-o", str(project.output)]) == 0
    assert len(wgpack.Bundle.open(project.output).kernels()) == 1


@any_name
def test_a_name_that_no_manifest_can_spell(project, capfd):
    file = project.template(SHADER, f"{LATIN}.wgsl")
    assert main(["init", str(project.root), "--from", str(file)]) == 1
    assert "its name is not UTF-8" in capfd.readouterr().err


@any_name
def test_external_data_in_a_folder_whose_name_is_not_utf_8(project, capfd):
    import onnx

    from onnx_models import model_of

    (plain := project.root / "plain").mkdir()
    model = model_of("float[n,32] x", "y = MatMul(x, w)", w=(32, 32))
    onnx.save(model, plain / "m.onnx", save_as_external_data=True)
    latin = plain.rename(project.root / LATIN)
    assert main(["build", str(latin / "m.onnx"), "-o", str(project.output)]) == 1
    assert "the folder's name is not UTF-8" in capfd.readouterr().err
    latin.rename(plain)
    assert main(["build", str(plain / "m.onnx"), "-o", str(project.output)]) == 0
