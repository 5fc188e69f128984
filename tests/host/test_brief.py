"""The share of the tests that a brief run repeats on Dawn."""

from pathlib import Path
from types import SimpleNamespace

import brief


def items(file, count):
    common = {"path": Path(file), "get_closest_marker": lambda name: None}
    return [SimpleNamespace(name=f"test_{n}", **common) for n in range(count)]


def run(tests):
    left_out = brief.left_out_on_dawn(tests)
    return [test for test in tests if test not in left_out]


def test_a_third_runs_and_new_tests_displace_none():
    tests = items("onnx/test_a.py", 600)
    before, after = run(tests[:300]), run(tests)
    assert 80 < len(before) < 120 and after[: len(before)] == before


def test_every_file_runs_something_and_the_runtimes_run_whole():
    alone = [test for n in range(20) for test in items(f"fusion/test_{n}.py", 1)]
    whole = items("runtime/test_a.py", 20)
    assert run(alone + whole) == alone + whole
