"""Each supported function against NumPy's own, in value, type and shape."""

import random
import re

import pytest

import wgpack
from numpy_cases import SIZES, check, expressions, raises_in_numpy, run, samples
from wgpack_aot._numpy.dispatch import FUNCTIONS
from wgpack_aot._numpy.functions.ufuncs import UFUNCS

pytestmark = pytest.mark.usefixtures("unchecked")
SAMPLES = samples()


@pytest.mark.parametrize("group", SAMPLES)
def test_functions_agree_with_numpy(gpu, group):
    check(gpu, SAMPLES[group])


ONES = {"d": 1, "h": 1, "w": 1, "n": 1}
EMPTY = {"d": 2, "h": 0, "w": 3, "n": 0}
# These raise for some small arrays that NumPy takes.
_NEED_ELEMENTS = "ndimage|signal|median|quantile|percentile|bincount"


@pytest.mark.parametrize(
    ("seed", "sizes", "is_fixed"),
    [
        (0, SIZES[1], True),
        (1, ONES, True),
        (2, EMPTY, True),
        (3, ONES, False),
        (4, EMPTY, False),
    ],
)
def test_a_share_agrees_at_fixed_and_tiny_sizes(gpu, seed, sizes, is_fixed):
    cases = [
        e for group in SAMPLES.values() for case in group for e in expressions(case)
    ]
    cases = [c for c in cases if sizes in SIZES or not re.search(_NEED_ELEMENTS, c)]
    share = random.Random(seed).sample(cases, 20)
    refused = [case for case in share if raises_in_numpy(case, sizes)]
    for case in refused:
        with pytest.raises(wgpack.Error):
            run(gpu, case, sizes, is_fixed)
    check(gpu, [case for case in share if case not in refused], [sizes], is_fixed)


def test_the_samples_name_every_function():
    words = set(re.findall(r"\w+", str(SAMPLES)))
    # Operators and scalar types need no names, and `math` is spelled by the ufuncs.
    others = r"operator\.|math\.|.*__|u?(int|long|float|complex)\w*\d$|.*longlong"
    names = [n for n in (*FUNCTIONS, *UFUNCS) if not re.match(others, n)]
    assert [n for n in names if n.rpartition(".")[2] not in words] == []
