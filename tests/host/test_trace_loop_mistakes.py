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
    head = "from wgpack import loop\nkept = []\ndef f(ops, x, y):\n"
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
            "loop(3, lambda i: kept.append(x + i)); return kept[0] + 1",
            "add: this tensor is from inside a loop, and lived for one turn; return it "
            "as state, or write it to a tensor from outside, as in rows[i] = x",
        ),
        (
            "loop(3, kept.append); return x + kept[0]",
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


@pytest.mark.parametrize(("name", "line"), [("k", "k += 1"), ("y", "y = y * 2")])
def test_a_turn_may_not_assign_to_an_outer_variable(project, name, line):
    lines = ["k = 1", "def turn(i, x):", f"    nonlocal k, y; {line}; return x * k + y"]
    write(project, "\n    ".join([*lines, "return loop(3, turn, x)"]))
    assert project.error().startswith(
        f"templates/f.py:7: the loop assigns to {name}, a Python variable from outside"
    )


def test_a_writable_input_counts_as_read_at_the_end(project):
    write(project, "z = loop(y.size, lambda i, x: x + 1, x); z *= 2; return z")
    project.manifest(MANIFEST.replace('["n"]', '["n"], access = "read_write"'), "f")
    assert "the write at f.py:4 may have changed the input x" in project.error()
