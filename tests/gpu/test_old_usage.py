"""Usage files that earlier releases wrote serve the calls that they recorded."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import wgpack
import wgpack_aot
from projects import use_compilers

ROOT = Path(__file__).parents[2]
OLD = ROOT / "tests/host/fixtures/usage"
APPLICATION = runpy.run_path(str(OLD / "application.py"))
each_release = pytest.mark.parametrize("ending", [".txt", "_stamped.txt"])


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def build(gpu, tmp_path, cache, monkeypatch):
    use_compilers(monkeypatch)

    def build(project, usage):
        options = {"keep_usage": usage, "cache": cache}
        report = wgpack_aot.build(project, tmp_path / "b.wgpack", **options)
        return report, gpu.load(report.output)

    return build


@each_release
def test_a_file_for_the_stock_library(gpu, ops, build, ending):
    file = OLD / f"stock{ending}"
    _, kept = build(None, file)
    gpu.warm(kept, file.read_text().splitlines())
    for name, args, options in APPLICATION["stock_calls"](gpu.zeros):
        wanted = ops[name].explain(*args, **options).keys
        assert kept[name].explain(*args, **options).keys == wanted


@each_release
def test_a_file_for_a_projects_steps_and_then_a_new_one(gpu, build, tmp_path, ending):
    file = OLD / f"project{ending}"
    old, kept = build(OLD, file)
    gpu.warm(kept, file.read_text().splitlines())
    calls = [args for _, args, _ in APPLICATION["project_calls"](gpu.zeros)]
    for args in calls:
        np.testing.assert_allclose(kept.layer(*args)[1].numpy(), 1, rtol=1e-3)

    lines = gpu.used_keys(kept, stamped=True)
    assert [line.split()[0] for line in lines] == gpu.used_keys(kept)
    (tmp_path / "new.txt").write_text("\n".join(lines))
    new, smaller = build(OLD, tmp_path / "new.txt")
    assert new.variants <= old.variants and "record the file again" not in str(new)
    gpu.warm(smaller, ["# a comment", "", *lines])
    for args in calls:
        assert smaller.layer.explain(*args).keys == kept.layer.explain(*args).keys
    with pytest.raises(wgpack.MissingVariantError, match="usage file left it out"):
        smaller.layer(gpu.zeros((2, 4)), gpu.zeros((4, 8192)))


def test_a_file_for_a_trace_and_then_a_new_one(gpu, ops, build, tmp_path):
    project = shutil.copytree(OLD / "traced", tmp_path / "traced")
    source, file = project / "templates/layers.py", tmp_path / "new.txt"
    args = [gpu.tensor(np.cos(np.arange(n * 8)).reshape(n, 8)) for n in (4, 8)]
    wanted = runpy.run_path(str(source))["layer"](ops, *args).numpy()
    old, kept = build(project, project / "used.txt")
    np.testing.assert_allclose(kept.layer(*args).numpy(), wanted, atol=1e-4)
    gpu.warm(kept, (project / "used.txt").read_text().splitlines())

    file.write_text("\n".join(gpu.used_keys(kept, stamped=True)))
    source.write_text(f"# This moves every line.\n{source.read_text()}")
    new, smaller = build(project, file)
    assert new.variants < old.variants / 2 and "record the file again" not in str(new)
    assert smaller.layer.explain(*args).keys == kept.layer.explain(*args).keys

    # Another step, as a release may add, although every recorded key is still baked.
    source.write_text(source.read_text().replace("* 3", "* 3, ops.cumsum(x)"))
    _, longer = build(project, file)
    np.testing.assert_allclose(longer.layer(*args)[0].numpy(), wanted, atol=1e-4)


def test_warming_passes_over_missing_stock_keys_only(gpu, ops, build):
    _, mine = build(OLD, OLD / "project.txt")
    gpu.warm(ops, ["gone[T=f32]"])
    gpu.warm(mine, ["stock:gone[T=f32]"])
    for library, line in (mine, "gone[T=f32]"), (ops, "matmul"):
        with pytest.raises(wgpack.MissingVariantError, match="has no shader"):
            gpu.warm(library, [line])
