"""A share of the seeded random chains. tests/random_chains.py runs any others."""

import re

import numpy as np
import pytest

from backends import backend
from chain_operations import NUMPY
from chain_writer import MODES, ChainWriter
from random_chains import first_fault, judge

SEEDS = range(138, 150)  # The first twelve in a row that hold all that is asked below.


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("chains")


@pytest.mark.parametrize("seed", SEEDS)
def test_fused_and_unfused_chains_agree_with_numpy(seed, cache):
    assert judge(seed, backend(), cache) is None


def test_a_chain_whose_indices_divide_by_an_empty_size(cache):
    assert judge(9027, backend(), cache, ["fused"]) is None


def test_the_share_has_every_operation_and_kind_of_size():
    writers = list(map(ChainWriter, SEEDS))
    text = "".join(writer.source for writer in writers)
    assert set(re.findall(r"xp\.(\w+)", text)) == set(vars(NUMPY))
    assert all(repr(mode) in text for mode in MODES)
    assert any(writer.written for writer in writers)
    assert {len(writer.fixed) for writer in writers} == {0, 1, 2}
    sizes = {n for w in writers for case in w.sizes for n in case.values()}
    assert {0, 1, 3, 4} <= sizes and max(sizes) > 2000


def test_a_wrong_element_is_found(cache):
    writer = ChainWriter(0, has_f16=False)
    value = writer.results[-1]
    case = next(i for i, array in enumerate(value.arrays) if array.size)
    value.arrays[case] = wrong = np.array(value.arrays[case])
    wrong.flat[-1] += 1
    fault = first_fault(writer, backend(), cache, ["unfused"])
    assert f"{value} differs in 1 of {wrong.size} elements" in fault
