"""A share of the seeded random functions. tests/random_functions.py runs any others."""

import pytest

from backends import backend
from random_functions import judge


@pytest.mark.parametrize("first", [0, 8])
def test_baked_and_eager_functions_agree_with_numpy(first):
    verdicts = judge(range(first, first + 8), backend())
    assert not {s: why for s, (verdict, why) in verdicts.items() if verdict == "wrong"}
    assert sum(verdict == "right" for verdict, _ in verdicts.values()) >= 6
