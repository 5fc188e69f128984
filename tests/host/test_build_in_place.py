"""The manifest key `in_place`: what it bakes, and what it refuses."""

import pytest

from bundles import Parts
from wgpack import Bundle, BundleError

CLAIM = 'in_place.y = "x"\n'


def test_only_a_claim_requires_the_capability(project):
    project.more("let.in_place = 1")
    keys = project.bundle().keys()
    assert Parts(project.output.read_bytes()).container["requires"] == ["core"]
    project.more(CLAIM)
    assert project.bundle().keys() == keys
    parts = Parts(project.output.read_bytes())
    assert parts.container["requires"] == ["core", "in-place"]
    assert parts.variant("k[T=f32]")["in_place"] == {"x": "y"}

    parts.variant("k[T=f32]")["in_place"] = {"y": "x"}
    with pytest.raises(BundleError, match="malformed"):
        Bundle.open(parts.seal()).source("k[T=f32]")


def test_only_the_input_itself_is_redirected(project):
    project.more(CLAIM)
    project.body(
        """
        var sum = first(vec2(x[u32(x[0])], 1.0)) + Pair(x[1], 2.0).x;
        for (var x = vec2(0, 2); x[0] < x[1]; x[0]++) { sum += 1.0; }
        { let x = vec2(x[2]); sum += x[0]; }
        y[global_idx] = sum + x[3];
        """,
        before="struct Pair { x: {{ T }}, z: {{ T }} }\n"
        "fn first(x: vec2<{{ T }}>) -> {{ T }} { return x[0]; }",
    )
    source = project.bundle().source("k[T=f32]")
    for text in [
        "vec2(wp_x_read(u32(u32(wp_x_read(u32(0))))), 1.0)",
        "Pair(wp_x_read(u32(1)), 2.0).x",
        "x[0] < x[1]; x[0]++",
        "let x = vec2(wp_x_read(u32(2))); sum += x[0];",
        "sum + wp_x_read(u32(3));",
        "{ return x[0]; }",
    ]:
        assert text in source


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("let p = &x[0];", "x is in in_place, so it can only be read as x[index]"),
        ("let n = &x;", "and not through a pointer"),
        ("let p = x[global_idx] + nothing;", "nothing"),
    ],
)
def test_a_fault_is_traced_to_its_line(checked, line, message):
    checked.more(CLAIM)
    checked.body(f"y[0] = x[0];\n{line}")
    head = checked.error().partition("\n")[0]
    assert head.startswith("templates/k.j2:4: ") and message in head


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('in_place.x = "y"', "x is not an output"),
        ('in_place.y = "y"', "y is not an input"),
        ('in_place.y = ["x", "x"]', "x is already listed for y"),
        (
            'in_place.y = "z"\ninputs.z = { type = "T", access = "read_write" }',
            "z is written to, so no output can share it",
        ),
        (
            'in_place.z = "x"\noutputs.z = { type = "T", shape = 1, start = "zeroed" }',
            'z has start = "zeroed", which would wipe the input first',
        ),
        (
            'in_place.z = "x"\noutputs.z = { type = "u32", shape = 1, atomic = true }',
            "z is atomic, so it cannot be written in place",
        ),
    ],
)
def test_a_claim_that_cannot_hold(project, text, message):
    project.more(text)
    error = project.error()
    assert error.startswith("manifests/k.toml:6: ") and message in error


def test_a_step_may_share_a_tensor_only_if_its_callee_says_so(project):
    project.manifest(
        """
        inputs.x = { type = "f32", access = "read_write" }
        steps = [{ call = "k", args = { x = "x", y = "x" } }]
        """,
        name="caller",
    )
    assert "x is also given as x, and k writes one of the two" in project.error()
    project.more(CLAIM)
    assert "caller" in project.bundle().kernels()
