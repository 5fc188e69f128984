"""Usage files that the first release wrote serve the calls that they recorded."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import wgpack
import wgpack_aot
from projects import use_compilers

ROOT = Path(__file__).parents[2]
OLD = ROOT / "tests/host/fixtures/usage"
APPLICATION = runpy.run_path(str(OLD / "application.py"))


@pytest.fixture
def build(gpu, tmp_path, monkeypatch):
    use_compilers(monkeypatch)

    def build(project, usage):
        options = {"keep_usage": usage, "cache": tmp_path / "cache"}
        report = wgpack_aot.build(project, tmp_path / "b.wgpack", **options)
        return report, gpu.load(report.output)

    return build


def test_a_file_for_the_stock_library(gpu, ops, build):
    report, kept = build(None, OLD / "stock.txt")
    assert "usage: kept all of attention, " in str(report)
    for name, args, options in APPLICATION["stock_calls"](gpu.zeros):
        wanted = ops[name].explain(*args, **options).keys
        assert kept[name].explain(*args, **options).keys == wanted
    with pytest.raises(wgpack.MissingVariantError, match="usage file left it out"):
        kept.tanh(gpu.zeros(4))


def test_a_file_for_a_projects_steps_and_then_a_new_one(gpu, build, tmp_path):
    old, kept = build(OLD, OLD / "project.txt")
    assert "kept all of stock:matmul, whose" in str(old)
    gpu.warm(kept, (OLD / "project.txt").read_text().splitlines())
    calls = [args for _, args, _ in APPLICATION["project_calls"](gpu.zeros)]
    for args in calls:
        np.testing.assert_allclose(kept.layer(*args)[1].numpy(), 1, rtol=1e-3)

    lines = gpu.used_keys(kept, stamped=True)
    assert [line.split()[0] for line in lines] == gpu.used_keys(kept)
    (tmp_path / "new.txt").write_text("\n".join(lines))
    new, smaller = build(OLD, tmp_path / "new.txt")
    assert new.variants < old.variants and "kept all" not in str(new)
    gpu.warm(smaller, ["# a comment", "", *lines])
    for args in calls:
        assert smaller.layer.explain(*args).keys == kept.layer.explain(*args).keys
    with pytest.raises(wgpack.MissingVariantError):
        gpu.warm(smaller, ["stock:matmul.tilde[T=f32]"])
