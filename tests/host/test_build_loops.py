"""Loops in steps, as the builder and the bundle see them."""

import pytest

import wgpack
from wgpack._bundle.verify import checker
from wgpack._spec.expressions import Scope
from wgpack._spec.records import KernelRecord
from wgpack_aot._read.expressions import parse

HEAD = """\
inputs.x = { type = "f32" }
outputs.out = { type = "f32", shape = "x.shape" }
scratch.done = { type = "u32", shape = "(1,)" }
[[steps]]
"""
KEYS = {
    "repeat": '"x.size"',
    "state.v": '{ first = "x", next = "w", last = "out" }',
    "steps": '[{ call = "k", args = { x = "v", y = "w" } }]',
}


def write(project, **changes):
    keys = KEYS | {key.replace("_", "."): text for key, text in changes.items()}
    lines = (f"{key} = {text}\n" for key, text in keys.items() if text)
    project.manifest(HEAD + "".join(lines), "turns")


def steps(x, y):
    return f'[{{ call = "k", args = {{ x = "{x}", y = "{y}" }} }}]'


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"repeat": None}, "steps[0]: the key 'repeat' is missing"),
        (
            {"repeat": '"x.size / 2"'},
            "steps[0].repeat: must be an integer, but is a float; give a whole number "
            "of turns",
        ),
        (
            {"call": '"k"'},
            "steps[0].repeat: does not go with 'call'; list the call in this loop's "
            "own 'steps'",
        ),
        ({"turn": '"x"'}, "steps[0].turn: the name 'x' is already taken, at "),
        (
            {"state_v": '{ first = "1", next = "w" }'},
            "steps[0].state.v.first: must be a tensor",
        ),
        (
            {"state_v": '{ first = "out", next = "w", last = "x" }'},
            "steps[0].state.v.last: x is read-only",
        ),
        (
            {"steps": "[]"},
            "steps[0].state.v.next: no step writes it; pass it in a step's args",
        ),
        (
            {"steps": steps("w", "v")},
            "steps[0].steps[0].args.y: k writes y, but a turn only reads the state v; "
            "write w",
        ),
        (
            {"steps": steps("out", "w")},
            "steps[0].steps[0].args.x: out is one of the buffers that the state v "
            "swaps, so the loop may reach it only as v or w",
        ),
        (
            {"test": "[]"},
            "steps[0].test: needs an 'until', which names the mask that it makes",
        ),
        (
            {"test": steps("v", "w"), "until": '"done"'},
            "steps[0].test[0].args.y: comes before the turn, when w is not written "
            "yet; use v",
        ),
        (
            {"until": '"x.size > 2"'},
            "steps[0].until: must be a one-element u32 tensor, which a step under "
            "'test' may write; a condition on sizes belongs in 'repeat'",
        ),
        ({"until": '"v"'}, "steps[0].until: a mask is u32, and v is not"),
    ],
)
def test_mistakes(project, changes, message):
    write(project, **changes)
    file, _, rest = project.error().split(":", 2)
    assert file == "manifests/turns.toml" and rest.startswith(f" {message}"), rest


def test_a_loops_names_end_with_it(project):
    write(project)
    file = project.root / "manifests" / "turns.toml"
    file.write_text(file.read_text() + '[[steps]]\ncall = "k"\nargs.x = "v"\n')
    assert "steps[1].args.x: unknown name 'v'" in project.error()


def test_only_until_changes_shaders_and_a_usage_file_keeps_what_it_needs(project):
    write(project)
    plain = project.bundle()
    assert plain._variant("k[T=f32]")["plan"] is None
    assert plain.keys() == ["k[T=f32]", "k[T=f16]"]
    write(project, until='"done"')
    pruned = project.bundle(keep_usage=project.write("usage.txt", "k[T=f32]"))
    assert pruned.keys() == ["k[T=f32]", "stock:loop_gate[]", "stock:loop_move[]"]
    assert project.error(require_profiles="baseline").endswith(
        "calls at risk\n  k with T=f16: no program (the device lacks shader-f16)"
    )


@pytest.mark.parametrize("damage", [{"steps": 2}, {"test": -1}, {"call": "k"}])
def test_a_loop_that_overruns_its_steps_is_malformed(project, damage):
    write(project)
    record = project.bundle()._kernel("turns")
    assert checker(KernelRecord)(record)
    record["programs"][0]["steps"][0].update(damage)
    assert not checker(KernelRecord)(record)


def evaluate(text):
    return Scope({}).evaluate(parse(text, {}, {}), "it")


@pytest.mark.parametrize(
    "text", ["1 << 40", "-9 >> 1", "5 >> 999", "0 << 999", "6 & 3 | 8 ^ 9", "True << 2"]
)
def test_bit_operators_are_pythons(text):
    assert evaluate(text) == eval(text)


def test_log2_rounds_down():
    sizes = 1, 2, 3, 1023, 1024, 2**53 - 1
    assert [evaluate(f"log2({n})") for n in sizes] == [0, 1, 1, 9, 10, 52]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("log2(0)", "log2 needs an integer of 1 or more, but got 0"),
        ("1 << 4000000000000", "an integer grew past 2\\*\\*128"),
        ("1 << -1", "negative shift count"),
        ("1.0 >> 1", ">> needs integers"),
    ],
)
def test_bad_operands(text, message):
    with pytest.raises(wgpack.Error, match=f"^cannot work out it: {message}$"):
        evaluate(text)
