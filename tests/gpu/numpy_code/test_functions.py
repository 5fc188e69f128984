"""Each supported function against NumPy's own, in value, type and shape."""

import re

import pytest

from numpy_cases import check, samples
from wgpack_aot._numpy.dispatch import FUNCTIONS
from wgpack_aot._numpy.functions.ufuncs import UFUNCS

SAMPLES = samples()


@pytest.mark.parametrize("group", SAMPLES)
def test_functions_agree_with_numpy(gpu, group):
    check(gpu, SAMPLES[group])


def test_the_samples_name_every_function():
    words = set(re.findall(r"\w+", str(SAMPLES)))
    # Operators and scalar types need no names, and `math` is spelled by the ufuncs.
    others = r"operator\.|math\.|.*__|u?(int|long|float|complex)\w*\d$|.*longlong"
    names = [n for n in (*FUNCTIONS, *UFUNCS) if not re.match(others, n)]
    assert [n for n in names if n.rpartition(".")[2] not in words] == []
