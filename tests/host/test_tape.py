"""What is taped once must give each later call what working it all out would."""

import copy
import itertools
import math
import operator
import random

import pytest

import wgpack
from planning import selector_for
from stock_calls import calls
from wgpack._ops import Launch
from wgpack._replay.loops import flattened
from wgpack._select.resolve import Resolver
from wgpack._select.values import signature
from wgpack._spec.expressions import Operand, Scope
from wgpack._spec.layout import ITEMSIZE
from wgpack._spec.limits import BASELINE_LIMITS, DeviceFacts
from wgpack._spec.tape import Tape
from wgpack_aot._read.expressions import parse

LIMITS = BASELINE_LIMITS | {"max-compute-workgroups-per-dimension": 300}
DEVICE = DeviceFacts(frozenset(["subgroups"]), LIMITS)
FUNCTIONS = {"prod": math.prod, "ceil_div": lambda a, b: -(-a // b)}
OPERATORS = [
    *(operator.add, operator.sub, operator.mul, operator.mul, operator.floordiv),
    *(operator.mod, operator.lt, operator.le, operator.gt, operator.ge, operator.eq),
    *(operator.ne, min, max, lambda a, b: -a, lambda a, b: a or b),
    *(lambda a, b: abs(a) + b, lambda a, b: (3, 5)[a % 2] * b, lambda a, b: a / 4 + b),
]


def check_replays(work, inputs, rng):
    """Tape `work` on some inputs, and return on how many others the guards hold."""
    tape, held = Tape(), 0
    try:
        result = tape.register(work(*map(tape.input, rng.choice(inputs))))
    except (ZeroDivisionError, IndexError, TypeError, wgpack.Error):
        return 0
    for numbers in inputs:
        tape.set_inputs(numbers)
        if tape.trail.run(tape.registers) and tape.trail.holds(tape.registers):
            assert repr(tape.registers[result]) == repr(work(*numbers)), numbers
            held += 1
    return held


def random_work(rng, depth):
    if not depth or rng.random() < 0.2:
        leaf = rng.choice([0, 1, 0, 1, None, None])
        constant = rng.choice([-4, -1, 0, 1, 2, 3, 4, 6, 8])
        return lambda *numbers: constant if leaf is None else numbers[leaf]
    a, b = random_work(rng, depth - 1), random_work(rng, depth - 1)
    function = rng.choice(OPERATORS)
    return lambda *numbers: function(a(*numbers), b(*numbers))


def test_arithmetic_agrees_with_python_wherever_its_guards_hold():
    rng, inputs = random.Random(0), [*itertools.product(range(-4, 9), repeat=2)]
    held = [check_replays(random_work(rng, 4), inputs, rng) for _ in range(1500)]
    assert sum(held) > 30 * len(held)


@pytest.mark.parametrize(
    "text",
    [
        "x.shape[-1] - x.shape[0] * n",
        "x.shape[:-1][1:] + (1, x.shape[0]) + x.shape[5:]",
        "prod(x.shape[:1]) + prod(x.shape[1:]) + len(x.shape[1:])",
        "x.shape[::-1] + x.shape[n:] + (*x.shape, n)",
        "x.shape[n] // x.shape[0] if x.rank > 1 else 1 // 0",
        "x.shape[3:] or n and x.shape * 2",
        "(3 * x.shape, 2 * n, x.shape[0] % n, -7 % (n + 3), n * x.shape)",
        "(ceil_div(x.shape[0], 2), ceil_div(7, n), 4 if n else 1)",
        "(min(x.shape), max(n, 1.5), n << 2 | 1, sorted(x.shape) == 0, n in x.shape)",
    ],
)
def test_an_expression_agrees_with_python(text):
    expr, rng = parse(text, {"x": "input", "n": "param"}, {}), random.Random(1)

    def work(rows, columns, n):
        values = {"x": Operand(0, "f32", 4, (rows, columns)), "n": n}
        result = Scope(values.copy()).evaluate(expr, "it")
        if type(n) is int:
            assert repr(result) == repr(eval(text, FUNCTIONS | values))
        return result

    inputs = [*itertools.product((0, 1, 2, 5), (0, 1, 3), (0, 1, 2))]
    assert sum(check_replays(work, inputs, rng) for _ in range(40)) > 20


def test_multiples_of_a_size_need_no_operation_and_share_one_guard():
    tape = Tape()
    n = tape.input(300)
    assert 64 * n % 4 == 0 and 64 * n // 16 == 4 * n and 100 < 8 * n <= 4000
    assert (tape.trail.ops, tape.trail.guards) == ({}, {1: (13, 500)})


def test_only_what_rests_on_an_input_that_has_changed_is_run_again():
    tape = Tape()
    rows, columns = tape.input(3), tape.input(8)
    assert rows < 100 and columns < 100
    result = tape.register((rows + 1, columns // 2 + columns % 3))
    lengths = []
    for inputs in [(3, 8), (4, 8), (3, 8), (3, 9), (3, 8), (5, 200)]:
        tape.set_inputs(inputs)
        trail = tape.narrowed(tape.trail)
        assert trail.run(tape.registers)
        assert trail.holds(tape.registers) == (inputs[1] < 100)
        n = inputs[1]
        assert tape.registers[result] == (inputs[0] + 1, n // 2 + n % 3)
        lengths.append(len(trail.ops))
    assert lengths == [0, 2, 2, 5, 5, 5]


def test_values_share_a_signature_only_if_they_are_the_same():
    values = [1, 1.0, True, "1", None, 0, 0.0, -0.0, (), {}, (1,), (1.0,), ((1,),)]
    values += [(1, 2), ((1, 2),), ((1,), 2), (1, (2,)), (0.0,), (-0.0,), {"a": 1}]
    values += [{"b": 1}, Operand(0, "f32", 4, (1,)), "f32", Operand(0, "f32", 4, ())]
    assert len({*map(signature, values)}) == len(values)
    assert [*map(signature, values)] == [*map(signature, copy.deepcopy(values))]


def test_a_later_call_cannot_make_a_number_grow_without_end():
    tape = Tape()
    n = tape.input(1)
    for _ in range(100):
        n = n * n
    tape.set_inputs([3])
    assert not tape.trail.run(tape.registers)


def operands(args):
    slots = itertools.count()
    return {
        name: Operand(next(slots), value[0], ITEMSIZE[value[0]], value[1])
        if isinstance(value, tuple) and value[0] in ITEMSIZE
        else value
        for name, value in args.items()
    }


def outcome(plan, name, args):
    try:
        call = flattened(plan(name, args))
    except wgpack.Error as error:
        return str(error)
    values = [
        (v.grid, v.data, v.pinned) if type(v) is Launch else v for v in call.values
    ]
    ops = [(op.key, op.memory) for op in call.plan.ops]
    return ops, values, list(call.sizes), call.shapes


def test_a_used_selector_gives_the_bytes_that_plain_numbers_do():
    selector, rng = selector_for(wgpack.Bundle.open(), DEVICE), random.Random(2)
    for _ in range(25):
        m, n = (rng.choice([0, 1, 4, 64, int(2 ** rng.uniform(0, 14))]) for _ in "mn")
        for name, args in calls("f32", m, n):
            used = outcome(selector.plan, name, operands(args))
            plain = outcome(
                lambda *call: selector.explain(*call)[0], name, operands(args)
            )
            assert used == plain, (name, args)


def test_only_the_step_whose_guard_fails_is_chosen_again(project, monkeypatch):
    project.write(
        "manifests/two.toml",
        """
        inputs.x = { type = "f32" }
        inputs.y = { type = "f32" }
        steps = [
          { call = "neg", args = { x = "x" } },
          { call = "abs", args = { x = "y" } },
        ]
        """,
    )
    selector, chosen, select = (
        selector_for(project.bundle(), DEVICE),
        [],
        Resolver._select,
    )
    monkeypatch.setattr(
        Resolver,
        "_select",
        lambda *args: chosen.append(args[1].task.name) or select(*args),
    )
    for x, y, wanted in [
        (8, 8, ["two", "stock:neg", "stock:abs"]),
        (400, 16, []),
        (400, 17, ["stock:abs"]),
        (9, 17, ["stock:neg"]),
        (11, 20, []),
    ]:
        selector.plan("two", operands({"x": ("f32", (x,)), "y": ("f32", (y,))}))
        assert chosen == wanted
        chosen.clear()
