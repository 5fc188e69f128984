"""What a traced loop may not do stops the build at its line."""

import pytest

MANIFEST = """
    trace = "f.py:f"
    inputs.x = { type = "f32", shape = ["n"] }
    inputs.y = { type = "f32", shape = ["m"] }
"""
CHANGES = (
    "; start it with the type and shape that every turn gives, or if these are always "
    "equal, reshape the result to the state's shape"
)
STARTS = "the loop's state 0 starts as a tensor of f32 (n,), but the body returned "


def write(project, code):
    project.manifest(MANIFEST, "f")
    head = "import queue\nfrom wgpack import loop\ndef f(ops, x, y):\n"
    project.template(f"{head}    {code}\n".encode(), "f.py")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            "return loop(3, lambda i, x: ops.concat(x, x), x)",
            f"{STARTS}a tensor of f32 (2 * n,){CHANGES}",
        ),
        (
            "return loop(3, lambda i, x: ops.sum(x, keepdims=True), x)",
            f"{STARTS}a tensor of f32 (1,){CHANGES}",
        ),
        (
            "return loop(3, lambda i, x: x > 0, x)",
            f"{STARTS}a tensor of u32 (n,){CHANGES}",
        ),
        (
            "return loop(3, lambda i, x: (x, x), x)",
            "the loop's body returned 2 tensors for a state of 1",
        ),
        (
            "return loop(3, lambda i, x: x, 1.0)",
            "a loop's state must be tensors, but state 0 is 1.0; make it one with "
            "wgpack.constant",
        ),
        (
            "return loop(x.size / 2, lambda i, x: x, x)",
            "a loop's count must be a whole number, but is n / 2; to let a tensor end "
            "the loop, give the most turns, and until",
        ),
        ("return loop(-1, lambda i, x: x, x)", "a loop cannot run -1 times"),
        (
            "return loop(3, lambda i, x: x, x, until=lambda x: ops.max(x))",
            "until must return a one-element u32 tensor, as a comparison gives, but "
            "returned f32 (); reduce it first, as with ops.max",
        ),
        (
            "return loop(3, lambda i, x: x, -x, until=lambda x: ops.neg(x, out=x) > 0)",
            "until may write to no tensor; do that in the body",
        ),
        (
            "return loop(9, lambda i, a, b: (ops.neg(a, out=a) + b,) * 2, -x, -x)",
            "the write at f.py:4 may change the loop's state by another name, or "
            "another tensor through the state, in some turns only; let the body return "
            "a copy() of each tensor, or make new ones, as in x = x + 1",
        ),
        (
            "a = -x; b = loop(y.size, lambda i, a: a + 1, a); b *= 2; return a + b",
            "add: the write at f.py:4 may have changed this tensor, since it depends "
            "on a loop's turns whether the two share memory; write to a copy(), or "
            "make a new tensor, as in x = x + 1",
        ),
        (
            "q = queue.Queue(); loop(3, lambda i: q.put(x + i)); return q.get() + 1",
            "add: this tensor is from inside a loop, and lived for one turn; return it "
            "as state, or write it to a tensor from outside, as in rows[i] = x",
        ),
        (
            "q = queue.Queue(); loop(3, q.put); return x + q.get()",
            "add: a turn's number cannot be used after its loop",
        ),
    ],
)
def test_mistakes(project, code, message):
    write(project, code)
    assert project.error().split("\n")[0] == f"templates/f.py:4: {message}"


def test_a_doubt_from_broadcasting_is_left_to_each_call(project):
    write(project, "return loop(3, lambda i, x: x + y, x)")
    [loop, _] = project.bundle()._kernel("f")["programs"][0]["steps"]
    assert ["str", "the loop's state 0 has the shape "] in loop["checks"][-1]["message"]


CHANGING = """\
import collections, functools, itertools, logging, pathlib, random, sys, warnings
import numpy as np
from wgpack import loop
calls = 0

class Schedule:
    made = 0
    def __init__(self): self.rate = 1
    def __call__(self): self.rate *= 2; return self.rate
    def count(self): Schedule.made += 1; return Schedule.made

def counted():
    global calls
    calls += 1
    return calls

def rates():
    yield 1
    yield 2

def f(ops, x, y):
    k, it = 1, {}
    def turn(i, x):
        nonlocal k, y
        return x * {}
    return loop(3, turn, x)
"""


@pytest.mark.parametrize(
    ("given", "factor", "name"),
    [
        ("0", "(k := k + 1)", "k"),
        ("0", "(y := y * 2)", "y"),
        ("0", "counted()", "calls"),
        ("[2, 1, 1]", "it.pop()", "it"),
        ("[2, 1, 1].pop", "it()", "it"),
        ("[]", "(it.append(0) or 1)", "it"),
        ("{'a': [0]}", "(it['a'].append(0) or 1)", "it"),
        ("collections.deque([1, 2, 3])", "(it.rotate() or it[0])", "it"),
        ("iter([1, 1, 2])", "next(it)", "it"),
        ("iter(np.arange(3.0))", "next(it)", "it"),
        ("zip(range(3), 'abc')", "next(it)[0]", "it"),
        ("itertools.count()", "next(it)", "it"),
        ("itertools.cycle([1, 2])", "next(it)", "it"),
        ("rates()", "next(it)", "it"),
        ("(n * n for n in range(3))", "next(it)", "it"),
        ("np.ones(1)", "np.add(it, 1, out=it)", "it"),
        ("np.random.default_rng(0)", "it.random()", "it"),
        ("0", "np.random.rand()", "np.random"),
        ("0", "random.gauss()", "random"),
        ("open(__file__)", "len(it.readline())", "it"),
        ("Schedule()", "it()", "it"),
        ("Schedule()", "it.count()", "made"),
    ],
)
@pytest.mark.filterwarnings("ignore:unclosed file")
def test_a_turn_may_not_change_pythons_state(project, given, factor, name):
    project.manifest(MANIFEST, "f")
    project.template(CHANGING.format(given, factor).encode(), "f.py")
    assert project.error().startswith(
        "templates/f.py:26: the loop changes a Python value from outside, through "
        f"{name}, "
    )


@pytest.mark.filterwarnings("ignore:careful")
def test_a_turn_may_read_pythons_state_and_fill_a_librarys_caches(project):
    given = (
        "(Schedule(), rates(), np.ones(1), functools.cache(abs), pathlib.Path('a'), "
        "logging.getLogger('turns'), random.Random(0), [x, y, ops], sys.stderr)"
    )
    factor = (
        "vars(it[0])['rate'] * it[2] * it[3](-2) * len(str(it[4])) * "
        "(print(0, file=it[-1]) or it[5].debug('turn') or "
        "warnings.warn('careful') or next(rates()))"
    )
    project.manifest(MANIFEST, "f")
    project.template(CHANGING.format(given, factor).encode(), "f.py")
    assert project.bundle()._kernel("f")["programs"][0]["steps"][0]["repeat"] == 3


def test_a_writable_input_counts_as_read_at_the_end(project):
    write(project, "z = loop(y.size, lambda i, x: x + 1, x); z *= 2; return z")
    project.manifest(MANIFEST.replace('["n"]', '["n"], access = "read_write"'), "f")
    assert "the write at f.py:4 may have changed the input x" in project.error()
