"""A user's setuptools project bakes its kernels from a [tool.wgpack] table."""

import re
import sys
import tarfile
import tomllib
import zipfile

import pytest

TWICE = """
doc = "Double x with a stock kernel, then apply leaky_relu."
inputs.x = { type = "f32" }
outputs.y = { type = "f32", shape = "x.shape" }
scratch.doubled = { type = "f32", shape = "x.shape" }
steps = [
  { call = "add", args = { a = "x", b = "x", out = "doubled" } },
  { call = "leaky_relu", args = { x = "doubled", y = "y", slope = 0.25 } },
]
"""
TOTAL = """
doc = "Add up 64 numbers with a stock macro."
template = "total.wgsl.j2"
workgroups = 1
workgroup_size = 64
inputs.x = { type = "f32" }
outputs.y = { type = "f32", shape = "(1,)" }
"""
TOTAL_TEMPLATE = """
{% import "stock/macros/reduce.wgsl.j2" as reduce %}
{{ reduce.workgroup("add_up", "sum", workgroup_size, type="f32", subgroups=false) }}
{% call main() %}
  let all_of_them = add_up(x[local_idx], local_idx);
  if (local_idx == 0u) { y[0] = all_of_them; }
{% endcall %}
"""
USE = """
import demo, wgpack
gpu = wgpack.Runtime()
print(demo.load(gpu).leaky_relu(gpu.tensor([-2.0, 3.0]), slope=0.5).numpy().tolist())
"""


@pytest.fixture
def demo(author, tmp_path):
    author.run(author.folder / "bin" / "wgpack", "init", tmp_path / "demo")
    return tmp_path / "demo"


def configure(project, lines):
    with (project / "pyproject.toml").open("a") as file:
        file.write(f"{lines}\n")


def backend(environment, project, product="wheel", arguments="", **options):
    """Call setuptools as an installer would, without the cost of isolation."""
    code = f"import setuptools.build_meta as b; b.build_{product}('dist', {arguments})"
    options = {"cwd": project, "driver": False, **options}
    return environment.run(environment.python, "-I", "-c", code, **options)


def contents(project):
    (wheel,) = project.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if ".dist-info/" not in name}


def test_sdist_to_wheel_needs_only_the_runtime(demo, author, empty, release):
    (demo / "manifests/twice.toml").write_text(TWICE)
    (demo / "manifests/total.toml").write_text(TOTAL)
    (demo / "templates/total.wgsl.j2").write_text(TOTAL_TEMPLATE)
    author.run(author.python, "-m", "build", cwd=demo, driver=False)
    assert contents(demo) == {
        "demo/__init__.py",
        "demo/kernels.wgpack",
        "demo/kernels_wgpack.pyi",
        "demo/py.typed",
    }
    assert not list((demo / "src").rglob("*wgpack*"))

    empty.pip("install", "--find-links", release, *demo.glob("dist/*.whl"))
    # The bundle stands alone: it holds its own copy of the stock kernel.
    next(empty.folder.rglob("wgpack/kernels.wgpack")).unlink()
    code = """
import importlib.util, demo, wgpack
assert importlib.util.find_spec("jinja2") is None
gpu = wgpack.Runtime()
ops = demo.load(gpu)
twice = ops.twice(gpu.tensor([-2.0, 3.0])).numpy().tolist()
print(twice, ops.total(gpu.tensor([float(i) for i in range(64)])).item())
"""
    assert empty.execute(code) == "[-1.0, 6.0] 2016.0"


def test_an_editable_install_bakes_in_place_and_passes_its_test(demo, empty, release):
    empty.pip("install", "--find-links", release, "wgpack[aot]", "pytest", "-e", demo)
    assert empty.execute(USE) == "[-1.0, 3.0]"
    assert (demo / "src/demo/kernels_wgpack.pyi").is_file()
    assert " passed" in empty.run(empty.python, "-m", "pytest", cwd=demo)

    # Its debug bake finds a read out of bounds, though no result is wrong.
    template = demo / "templates/leaky_relu.wgsl.j2"
    right = template.read_text()
    template.write_text(right.replace("  let ", "  _ = x[global_idx + 1u];\n  let "))
    output = empty.run(empty.python, "-m", "pytest", cwd=demo, fails=True)
    assert "leaky_relu.wgsl.j2:2: index 15 is out of bounds for x" in output
    template.write_text(right)

    # The test that init writes is one that can fail.
    test = demo / "tests/test_leaky_relu.py"
    test.write_text(test.read_text().replace("x < 0", "x > 0"))
    assert " failed" in empty.run(empty.python, "-m", "pytest", cwd=demo, fails=True)


def test_a_strict_editable_install_links_the_products(demo, author):
    backend(author, demo, "editable", "{'editable_mode': 'strict'}")
    (tree,) = demo.glob("build/__editable__*/demo")
    for name in ("kernels.wgpack", "kernels_wgpack.pyi"):
        assert (tree / name).samefile(demo / "src/demo" / name)


@pytest.mark.parametrize("product", ["wheel", "editable"])
def test_a_bad_template_fails_the_install(demo, author, product):
    (demo / "templates/leaky_relu.wgsl.j2").write_text("\n{{ nowhere }}\n")
    output = backend(author, demo, product, fails=True)
    assert "leaky_relu.wgsl.j2:2" in output
    assert "wgpack could not bake the kernels of demo" in output
    assert not list(demo.glob("dist/*.whl"))


@pytest.mark.parametrize("product", ["wheel", "editable", "sdist"])
def test_an_unknown_key_fails_the_build(demo, author, product):
    configure(demo, "strikt = true")
    message = "[tool.wgpack] has no key 'strikt'; did you mean 'strict'?"
    assert message in backend(author, demo, product, fails=True)


def test_strict_needs_a_compiler(demo, author):
    configure(demo, "strict = true")
    assert "could not bake" in backend(author, demo, fails=True)
    backend(author, demo, driver=True)


def test_other_folders_and_names_and_the_files_that_options_name(demo, author):
    (demo / "gpu code").mkdir()
    for name in ("manifests", "templates"):
        (demo / name).rename(demo / "gpu code" / name)
    (demo / "used.txt").write_text("leaky_relu[T=f32]\n")
    (demo / "card.json").write_text('{"features": ["shader-f16"], "limits": {}}')
    configure(
        demo,
        'source = "gpu code"\nbundle = "ops.wgpack"\nkeep-usage = ["used.txt"]\n'
        'require-usage = ["used.txt"]\nmax-variants = 2\n'
        'profiles = ["baseline"]\nrequire-profiles = ["card.json"]',
    )
    backend(author, demo, "sdist")
    with tarfile.open(*demo.glob("dist/*.tar.gz")) as archive:
        archive.extractall(demo / "unpacked", filter="data")
    (unpacked,) = (demo / "unpacked").iterdir()
    backend(author, unpacked)
    assert contents(unpacked) >= {"demo/ops.wgpack", "demo/ops_wgpack.pyi"}
    baked = str(unpacked / "build/lib/demo/ops.wgpack")
    keys = author.execute(f"import wgpack; print(wgpack.Bundle.open({baked!r}).keys())")
    assert keys == "['leaky_relu[T=f32]']"


def test_the_stock_library_is_tuned_and_rebaked_from_an_install(demo, author):
    table = demo / "mine.tuning.toml"
    tune = ["tune", "--stock", "-o", table, "-c", "neg(f32[4096])"]
    author.run(author.folder / "bin" / "wgpack", *tune)
    # Whatever won, choose what the manifest would not.
    [found] = tomllib.loads(table.read_text())["calls"]
    other = next(key for key in found["microseconds"] if key != found["default"])
    table.write_text(re.sub("(?m)^use = .*", f'use = "{other}"', table.read_text()))
    (demo / "used.txt").write_text(found["default"])
    configure(
        demo, f'stock = true\ntuning = ["{table.name}"]\nkeep-usage = ["used.txt"]'
    )
    backend(author, demo)

    assert not [name for name in contents(demo) if "cache" in name]
    assert not list(author.folder.rglob(".wgpack-cache"))
    baked = str(demo / "build/lib/demo/kernels.wgpack")
    ran = author.execute(
        f"import wgpack; gpu = wgpack.Runtime(); ops = gpu.load({baked!r})\n"
        "print(ops.neg(gpu.tensor([2.0] * 4096)).numpy().sum(), *gpu.used_keys(ops))"
    )
    assert ran == f"-8192.0 {other}"


def test_a_build_command_of_the_projects_own_still_bakes(demo, author):
    (demo / "setup.py").write_text(
        "from setuptools import setup\n"
        "from setuptools.command.build import build\n"
        "class Mine(build):\n"
        "    sub_commands = list(build.sub_commands)\n"
        "setup(cmdclass={'build': Mine})\n"
    )
    backend(author, demo)
    assert "demo/kernels.wgpack" in contents(demo)


def test_a_project_without_the_table_is_left_alone(demo, author):
    pyproject = demo / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().partition("[tool.wgpack]")[0])
    code = """
import sys, setuptools.build_meta as backend
backend.build_wheel("dist")
assert "wgpack_aot._hooks.setuptools" in sys.modules
print(sorted({"jinja2", "msgpack", "numpy", "wgpack", "wgpu"} & set(sys.modules)))
"""
    assert author.execute(code, cwd=demo) == "[]"
    assert contents(demo) == {"demo/__init__.py", "demo/py.typed"}


def test_mypy_sees_the_installed_stock_stub(runtime_only, tmp_path):
    (tmp_path / "use.py").write_text(
        "import wgpack\n"
        "gpu = wgpack.Runtime()\n"
        "x = gpu.load().softmax(gpu.zeros((4,)), axis=0)\n"
        "gpu.load().softmax(x, axes=0)\n"
    )
    mypy = [sys.executable, "-m", "mypy", "--python-executable", runtime_only.python]
    output = runtime_only.run(*mypy, "--strict", "use.py", cwd=tmp_path, fails=True)
    (error,) = [line for line in output.splitlines() if ": error: " in line]
    assert error.startswith('use.py:4: error: Unexpected keyword argument "axes"')
