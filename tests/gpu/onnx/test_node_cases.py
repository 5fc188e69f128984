"""A seeded share of onnx's node cases. `python tests/onnx_cases.py` runs them all."""

import dataclasses
import zlib

import pytest

import onnx_cases
from onnx_cases import FAILED, FOLDED, PASSED, REFUSED

# The shares' cases of these operators are refused. All others must pass.
UNSUPPORTED = {"BitCast", "Col2Im", "DeformConv", "LinearAttention"}


def share(one_in, free):
    """Chosen by name, so that a release of onnx with more cases moves none."""
    cases = onnx_cases.node_cases(free)
    return [c for c in cases if zlib.crc32(f"{free} {c.name}".encode()) % one_in == 0]


@pytest.mark.parametrize(("one_in", "free"), [(32, False), (128, True)])
def test_share(gpu, tmp_path, one_in, free):
    cases = share(one_in, free)
    verdicts = onnx_cases.run(gpu, cases, tmp_path)
    assert len(verdicts) == len(cases) > 500 // one_in
    for case in cases:
        verdict, reason = verdicts[case.name]
        allowed = [REFUSED] if case.operator in UNSUPPORTED else [PASSED, FOLDED]
        assert verdict in allowed, f"{case.name}: {reason}"


def test_wrong_results_fail(gpu, tmp_path):
    [case] = (case for case in onnx_cases.node_cases() if case.name == "test_abs")
    [y] = case.outputs
    changes = {"value": y * 1.002, "shape": y[None], "type": y.astype("f2")}
    cases = [dataclasses.replace(case, name=n, outputs=[y]) for n, y in changes.items()]
    verdicts = onnx_cases.run(gpu, [case, *cases], tmp_path)
    assert [verdict for verdict, _ in verdicts.values()] == [PASSED, *[FAILED] * 3]
