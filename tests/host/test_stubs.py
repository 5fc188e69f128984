"""Each bundle comes with a stub that mypy holds calls to."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import wgpack_aot
from wgpack_aot._pack.stubs import stub_path

ROOT = Path(__file__).resolve().parents[2]
DOC = 'A "quoted" \\n, three """ quotes, é,\nand a last quote"'
MANIFESTS = {
    "mix": f"""
doc = '''{DOC}'''
template = "nothing.wgsl.j2"
threads = "x.size"
inputs.x = {{ type = "f32" }}
inputs.bias = {{ type = "f32", optional = true }}
inputs.state = {{ type = "f32", access = "read_write" }}
outputs.low = {{ type = "f32", shape = "x.shape" }}
outputs.high = {{ type = "f32", shape = "x.shape" }}
uniforms.gain = {{ type = "f32", default = 0.5 }}
uniforms.tint = {{ type = "vec3<f32>", default = [0.0, 0.5, 1.0] }}
uniforms.seed = {{ type = "u32", default = 1 }}
params.order = {{ type = "ints", optional = true }}
params.kind = {{ type = "dtype", default = "f16" }}
params.flip = {{ type = "bool", default = false }}
""",
    # Also the name of a built-in that the stub's own annotations use.
    "tuple": """
template = "nothing.wgsl.j2"
threads = "n"
inputs.x = { type = "f32", access = "read_write" }
uniforms.n = { type = "u32", gpu = true, max = "x.size" }
uniforms.hidden = "x.size"
""",
    "secret": """
private = true
template = "nothing.wgsl.j2"
threads = 1
inputs.x = { type = "f32", access = "read_write" }
""",
}

# A line with a comment must give exactly that error, and any other line none.
PROGRAM = """
from typing import TYPE_CHECKING, assert_type, cast
import numpy as np
import wgpack
from wgpack import Tensor
if TYPE_CHECKING:
    from mine_wgpack import Kernels

gpu = wgpack.Runtime()
x = gpu.zeros((4,))

ops = gpu.load()
assert_type(ops.matmul_nbits(x, x, x, bits=8, block_size=64), Tensor)
ops.matmul_nbits(x, x, x, zero_points=None, bias=x, out=x)
ops.matmul_nbits(x, x, x, bit=8)  # call-arg
ops.matmul_nbits(x, x, x, bits="8")  # arg-type
ops.matmul_nbits(x, x)  # call-arg
ops.matmul_nbit(x, x, x)  # attr-defined
ops.add(x, 0.5)
ops.pad(x, pads=(1, 1), mode="edge")
ops.pad(x, pads=(1, 1), mode="edges")  # arg-type
ops.add.explain(x, c=x, b=x)  # call-arg
ops["add"](x, x)
gpu.warm(ops)

mine = cast("Kernels", gpu.load("mine.wgpack"))
assert_type(mine.mix(x, None, x), tuple[Tensor, Tensor])
mine.mix(x, state=x, gain=gpu.scalar(2.0), tint=(1, 2.0, 3), seed=np.uint32(3))
mine.mix(x, x, x, order=[1, 0], kind=np.dtype("f4"), flip=True, high=x)
mine.mix(x, x)  # call-overload
mine.mix(x, x, 1.0)  # call-overload
mine.mix(x, x, x, seed=0.5)  # call-overload
mine.tuple(x, n=3, hidden=1)  # call-arg
mine.tuple(x, n=3)
mine.tuple(x, n=x)
mine.tuple(x)  # call-arg
mine.tuple(x, 3)  # call-arg
print(mine.tuple(x, n=3))  # func-returns-value
mine.secret(x)  # attr-defined
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stubs")
    (folder / "manifests").mkdir()
    (folder / "templates").mkdir()
    for name, text in MANIFESTS.items():
        (folder / f"manifests/{name}.toml").write_text(text, "utf-8")
    (folder / "templates/nothing.wgsl.j2").write_text("{% call main() %}{% endcall %}")
    wgpack_aot.build(folder, folder / "mine.wgpack")
    return folder


def test_mypy_accepts_right_calls_and_rejects_wrong_ones(project):
    (project / "use.py").write_text(PROGRAM)
    mypy = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent"]
    done = subprocess.run(
        [*mypy, "use.py", "mine_wgpack.pyi"],
        cwd=project,
        env={**os.environ, "MYPYPATH": str(ROOT / "runtime"), "PYTHONPATH": ""},
        capture_output=True,
        text=True,
    )
    found = re.findall(r"^(\S+:\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    assert found == [
        (f"use.py:{number}", line.partition("  # ")[2])
        for number, line in enumerate(PROGRAM.splitlines(), 1)
        if "  # " in line
    ], done.stdout + done.stderr


def test_the_doc_survives_quoting(project):
    tree = ast.parse((project / "mine_wgpack.pyi").read_text("utf-8"))
    classes = {n.name: n for n in tree.body if isinstance(n, ast.ClassDef)}
    assert ast.get_docstring(classes["_kernel_mix"]).strip() == DOC


def test_a_rebuild_keeps_a_good_stub_and_mends_a_bad_one(project):
    stub = project / "mine_wgpack.pyi"
    text, inode = stub.read_bytes(), stub.stat().st_ino
    wgpack_aot.build(project, project / "mine.wgpack")
    assert stub.stat().st_ino == inode
    stub.write_text("edited")
    wgpack_aot.build(project, project / "mine.wgpack")
    assert stub.read_bytes() == text


@pytest.mark.parametrize(
    ("bundle", "stub"),
    [
        ("out/first.wgpack", "out/first_wgpack.pyi"),
        ("my kernels-1.2.wgpack", "my_kernels_1_2_wgpack.pyi"),
        ("3d", "_3d_wgpack.pyi"),
    ],
)
def test_the_stub_has_a_name_that_can_be_imported(bundle, stub):
    assert stub_path(Path(bundle)) == Path(stub)
