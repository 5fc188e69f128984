"""What selection settles once must give each call what working it all out would."""

import itertools
import math
import sys

import pytest

import wgpack
from wgpack._select.choose import Selector, select
from wgpack._spec.expressions import Operand, Scope
from wgpack._spec.limits import BASELINE_LIMITS, DeviceFacts
from wgpack._spec.terms import Known
from wgpack_aot._read.expressions import parse

DEVICE = DeviceFacts(frozenset(["subgroups"]), BASELINE_LIMITS)
SHAPES = [(), (5,), (0, 3), (2, 3), (7, 1, 4), (2, 3, 4, 5)]
FUNCTIONS = {"prod": math.prod, "ceil_div": lambda a, b: math.ceil(a / b)}


def tensor(shape, slot=0):
    return Operand(slot, "f32", 4, shape)


def term(text, rank):
    expr = parse(text, {"x": "input", "n": "param"}, {})
    return Scope({"x.rank": rank}).term(expr, "it")


@pytest.mark.parametrize(
    "text",
    [
        "x.shape[-1] - x.shape[0] * n",
        "x.shape[:-1][1:] + (1, x.shape[0]) + x.shape[5:]",
        "prod(x.shape[:1]) + prod(x.shape[1:]) + len(x.shape[1:])",
        "x.shape[::-1] + x.shape[n:] + (*x.shape, n)",
        "(x.shape[0], True)[1]",
        "x.shape[1] // x.shape[0] if x.rank > 1 else 1 // 0",
        "x.shape[3:] or n and x.shape * 2",
        "(*x.shape[:2], n + 1, *x.shape[1:], n * n)",
        "(3 * x.shape, 2 * n, x.shape[0] % n, -7 % (n + 3), prod(x.shape))",
        "(ceil_div(x.shape[0], 2), ceil_div(7, n), 4 if n else 1)",
    ],
)
def test_a_term_of_known_rank_agrees_with_python(text):
    for shape, n in itertools.product(SHAPES, (0, 2)):
        values = {"x": tensor(shape), "n": n}
        settled = term(text, len(shape))
        try:
            expected = eval(text, FUNCTIONS | values)
        except (IndexError, ZeroDivisionError):
            with pytest.raises(wgpack.Error, match="cannot work out it"):
                settled(values)
        else:
            assert repr(settled(values)) == repr(expected)


def test_what_follows_from_the_rank_needs_no_call():
    assert isinstance(term("broadcast(x.shape[:-2], (3,))", 2), Known)
    assert not isinstance(term("broadcast(x.shape[:-2], (3,))", 3), Known)


def test_a_used_selector_plans_as_a_new_one_does():
    stock = wgpack.Bundle.open()
    used = Selector(stock, DEVICE)
    for m, n, axis in itertools.product((0, 1, 300), (3, 64, 70_000), (0, 1)):
        x, w = tensor((m, n)), tensor((n, 8), 1)
        for name, args, given in [
            ("softmax", {"x": x, "axis": axis}, [x]),
            ("sum", {"x": x, "axis": axis, "keepdims": m > 0}, [x]),
            ("matmul", {"a": x, "b": w}, [x, w]),
            ("sub", {"a": axis, "b": x}, [x]),
        ]:
            cold = select(stock, name, args, given, DEVICE)
            assert used.plan(name, args, given) == cold


def test_a_new_size_settles_nothing_again():
    selector, entered = Selector(wgpack.Bundle.open(), DEVICE), set()

    def plan(rows):
        x = tensor((rows, 64))
        selector.plan("sum", {"x": x}, [x])

    plan(300)
    sys.setprofile(lambda frame, *_: entered.add(frame.f_code.co_qualname))
    try:
        plan(301)
    finally:
        sys.setprofile(None)
    assert "Launcher.launch" in entered
    assert not entered & {"Scope._term", "shader_key", "DeviceFacts.lacks"}
