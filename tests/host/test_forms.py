"""The table of expression forms, and the capabilities that a bundle requires."""

import itertools

import pytest

from bundles import Parts
from runtime_support import raises
from wgpack import Bundle, BundleError
from wgpack._bundle.verify import is_expression
from wgpack._select.bounds import upper_bound
from wgpack._spec.capabilities import IN_RECORDS
from wgpack._spec.expressions import Operand, Scope
from wgpack._spec.forms import ATTRIBUTES, FORMS, FUNCTIONS, Form
from wgpack_aot._coverage.prover import Signer, covers
from wgpack_aot._pack.capabilities import USES
from wgpack_aot._read.tree import ON_GPU, map_operands, walk
from wgpack_aot._render.planner import render_planner


def requires(project):
    project.build(cache=False)
    return Parts(project.output.read_bytes()).container["requires"]


def test_the_builder_detects_just_what_the_runtime_supports():
    assert sorted(USES) == sorted(IN_RECORDS)


def test_a_word_is_a_capability(project):
    project.more('params.mode = { type = "word", values = ["up", "down"] }')
    assert requires(project) == ["core", "words"]


@pytest.fixture
def new_rows(monkeypatch):
    twice = Form("twice", lambda n: 2 * n, capability="doubling")
    monkeypatch.setitem(FUNCTIONS, "twice", twice)
    monkeypatch.setitem(FORMS, "twice", twice)
    last = Form("last", lambda tensor: tensor.shape[-1], capability="last-size")
    monkeypatch.setitem(ATTRIBUTES, "last", last)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", ["core"]),
        ("let.twice = \"'last'\"", ["core"]),
        ('let.n = "twice(x.last)"', ["core", "doubling", "last-size"]),
        ('when = "1 < twice(1)"', ["core", "doubling"]),
        ('checks = [{ test = "True", message = "{x.last}" }]', ["core", "last-size"]),
        ('views.x = { shape = "(1, x.last)" }', ["core", "last-size"]),
        ('uniforms.n = { type = "u32", gpu = true, max = 9 }\n'
         'uniforms.m = "n + twice(x.size)"', ["core", "doubling"]),
    ],
)  # fmt: skip
def test_a_new_row_is_required_only_where_it_is_used(project, new_rows, line, expected):
    project.more(line)
    assert requires(project) == expected


def test_a_new_row_evaluates_and_an_older_runtime_refuses_it(project, new_rows):
    project.more('let.n = "twice(x.last)"')
    lets = project.bundle()._kernel("k")["let"]
    assert Scope({"x": Operand(0, "f32", 4, (2, 3))}, lets).evaluate("n", "n") == 6
    with pytest.MonkeyPatch.context() as older:
        older.delitem(FORMS, "twice")
        with raises(
            "the data requires the capability 'doubling', which this wgpack lacks: "
            "upgrade wgpack",
            BundleError,
        ):
            Bundle.open(project.output.read_bytes())


def test_a_capability_may_follow_from_any_record(project, monkeypatch):
    def is_wide(contents):
        return any(variant["workgroup_size"] > 256 for variant in contents.variants)

    monkeypatch.setitem(USES, "wide", is_wide)
    monkeypatch.setattr("wgpack._spec.capabilities.IN_RECORDS", (*IN_RECORDS, "wide"))
    assert requires(project) == ["core"]
    project.more("workgroup_size = 512")
    assert requires(project) == ["core", "wide"]


@pytest.mark.parametrize(
    "data",
    [
        ["+", 1],
        ["if", 1, 2, 3, 4],
        ["attr", "x"],
        ["attr", "x", "__class__"],
        ["str"],
        ["str", ["tuple"]],
        ["not", ["size", "x"]],
        [["+"], 1, 2],
    ],
    ids=str,
)
def test_data_that_fits_no_row_is_no_expression(data):
    assert not is_expression(data)


def test_a_label_is_no_operand():
    expr = ["+", ["attr", "x", "size"], ["limit", "x"]]
    assert is_expression(expr)
    assert [depth for part, depth in walk(expr) if part == "x"] == [3]
    assert map_operands(str.upper, expr[1]) == ["attr", "X", "size"]


@pytest.mark.parametrize("name", ON_GPU)
def test_a_form_on_the_gpu_has_wgsl_and_a_true_bound(name):
    counts = ["a", "b", "c"][: FORMS[name].most]
    expr = [name, *counts]
    planner = render_planner(counts, expr, {"key": "", "given": [], "values": {}})
    assert "let work = t" in planner["source"]
    for a in [(3, 9)] if name == "-" else [(3, 9), (0, 9), (0, 0)]:
        ranges = {"a": a, "b": (1, 3), "c": (0, 12)}
        points = itertools.product(*(range(lo, hi + 1) for lo, hi in ranges.values()))
        scopes = (Scope(dict(zip(ranges, point, strict=True))) for point in points)
        most = max(scope.evaluate(expr, "it") for scope in scopes)
        assert upper_bound(expr, ranges, "it") == most


def test_the_prover_pairs_opposite_tests_and_knows_no_arithmetic():
    term = Signer({}, {"size": "n"}).term
    large, small, odd = term([">", "size", 8]), term(["<=", "n", 8]), term("odd")
    even = term(["not", "odd"])

    def cases(*terms):
        return set(map(frozenset, terms))

    assert covers(cases([large], [small, odd], [small, even]), [])
    assert not covers(cases([large], [small, odd]), [])
    assert covers(cases([large], [small, odd]), [odd])
    assert not covers(cases([large]), [term([">", "n", 9])])
