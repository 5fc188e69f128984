"""The expression parser, against Python's own reading of the same text."""

import random
import re

import pytest

import wgpack_aot
from projects import SCALE
from wgpack import Error
from wgpack._spec.expressions import Scope
from wgpack_aot._read.expressions import ExpressionError, parse

KINDS = {"a": "param", "b": "param", "t": "param", "x": "input", "n": "count"}
VALUES = {"a": 7, "b": 0, "t": (2, 3, 5)}
FORMS = [
    *(f"{{}} {op} {{}}" for op in ("+", "-", "*", "//", "%", "and", "or", "==", "<")),
    *("({})", "-{}", "(not {})", "({} if {} else {})", "({} < {} <= {})"),
    *("({} not in t)", "({} is not None)", "min({}, {}, {})", "t[{} % 3]"),
    *("sum((*t[{}:], {}))", "({} and {} and {})"),
]


def expression(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", "1", "3", "True", "K"])
    form = rng.choice(FORMS)
    return form.format(*(expression(rng, rng.randrange(depth)) for _ in range(3)))


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_trees_mean_what_python_means():
    rng, agreed = random.Random(1), 0
    for _ in range(2000):
        text = expression(rng, 4)
        try:
            expected = eval(text, {**VALUES, "K": 4})
        except (ZeroDivisionError, IndexError):
            with pytest.raises(Error, match=r"by zero|out of range"):
                Scope(dict(VALUES)).evaluate(parse(text, KINDS, {"K": 4}), "it")
        else:
            tree = parse(text, KINDS, {"K": 4})
            assert Scope(dict(VALUES)).evaluate(tree, "it") == expected, text
            agreed += 1
    assert agreed > 1500


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("x is None", ["==", "x", None]),
        ("limits.max_buffer_size", ["limit", "max-buffer-size"]),
        ("on_gpu(n) or clamped(n)", ["or", "n.on_gpu", "n.clamped"]),
        ("t[::-1]", ["slice", "t", None, None, -1]),
        ("LIST", ["tuple", 1, ["str", "f16"]]),
        ("\n  a +  # more\n  b\n", ["+", "a", "b"]),
    ],
)
def test_stored_form(text, tree):
    assert parse(text, KINDS, {"LIST": [1, "f16"]}) == tree


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" ", "the expression is empty"),
        ("a +", "cannot parse 'a +': invalid syntax"),
        ("a ** 2", "'a ** 2' is not allowed in an expression"),
        ("[i for i in t]", "'[i for i in t]' is not allowed in an expression"),
        ("min(t, key=a)", "'min(t, key=a)' is not allowed in an expression"),
        ("ceildiv(a, b)", "unknown function 'ceildiv'; did you mean 'ceil_div'?"),
        ("ceil_div(a)", "ceil_div() takes 2 arguments, not 1"),
        ("range()", "range() takes 1 to 3 arguments, not 0"),
        ("true", "unknown name 'true'; did you mean 'True'?"),
        ("x.ndim", "write .rank in place of .ndim"),
        ("a.size", "a is not a tensor, so it has no .size"),
        ("a is 1", "'is' only compares with None; use == for the rest"),
        ("clamped(a)", "clamped() takes the name of a gpu uniform"),
        ("1j", "an expression cannot hold a complex value"),
        (r"'\ud800'", r"the string '\ud800' is not printable"),
        (str(2**64), "an integer does not fit in 64 bits"),
        (
            "limits.max_buffer",
            "unknown limit 'max_buffer'; did you mean 'max_buffer_size'?",
        ),
    ],
)
def test_refusal(text, message):
    with pytest.raises(ExpressionError) as caught:
        parse(text, KINDS, {})
    assert str(caught.value) == message


def test_brackets_must_balance_over_lines_too():
    with pytest.raises(ExpressionError, match="cannot parse"):
        parse("a) +\n(b", KINDS, {})


@pytest.mark.parametrize(
    "text",
    [
        "(" * 4000 + "a" + ")" * 4000,
        "-" * 9000 + "a",
        "a+" * 4000 + "a",
        "a or " * 99 + "a",
    ],
    ids=["brackets", "signs", "sums", "ors"],
)
def test_depth_is_refused(text):
    with pytest.raises(ExpressionError, match="nested more than 64 deep"):
        parse(text, KINDS, {})


def test_chained_comparisons_cannot_double_without_end():
    with pytest.raises(ExpressionError, match="over 5000 parts"):
        parse("(a < " * 25 + "a" + " < b)" * 25, KINDS, {})


@pytest.mark.parametrize("order", [1, -1])
def test_depth_counts_through_lets(project, order):
    lets = [f'let.v{i + 1} = "v{i}"\n' for i in range(2000)][::order]
    project.more("let.v0 = 1\n" + "".join(lets))
    assert "is nested more than 256 deep" in project.error()


def test_deep_toml_is_refused(project):
    project.more("constants.C = " + "[" * 5000 + "]" * 5000)
    assert project.error() == "manifests/k.toml: is nested more than 32 deep"


def test_token_soup_never_raises_a_foreign_error():
    tokens = re.findall(
        r"\w+|\S", " ".join(FORMS) + " x.shape 1.5 1e999 ' \\ \0 é f lambda"
    )
    rng, parsed = random.Random(2), 0
    for _ in range(10_000):
        text = rng.choice(["", " ", "\n"]).join(
            rng.choices(tokens, k=rng.randint(1, 5))
        )
        try:
            parse(text, KINDS, {})
        except ExpressionError:
            continue
        parsed += 1
    assert 100 < parsed < 9000


RICH = """
doc = "All the keys."
exclude = ["V == 2"]
checks = [{ test = "x.rank > 0", message = "rank {x.rank}" }]
axes = { T = ["f32", "S"], V = [1, 2], B = { values = [true], from = "z is None" } }
structs.S = { p = "vec2<f32>", q = "array<u32, 2>" }
constants = { C = 2, D = { e = [1] } }
inputs.x = { type = "T", wgsl_name = "source" }
inputs.z = { type = "u32", optional = true, access = "read_write", atomic = true }
outputs.y = { type = "T", shape = "x.shape", start = "zeroed" }
params.p = { type = "ints", default = [1] }
uniforms.n = { type = "u32", gpu = true, max = "x.size", default = 0 }
uniforms.w = { type = "f32", length = "C", default = [1.0, 2.0] }
let.half = "n // C"
[[programs]]
name = "a"
template = "k.j2"
threads = "half + 1"
workgroup_size = "32 * V"
needs = ["subgroups"]
when = ["x.size > 1"]
uniforms.twice = "2 * n"
views.x = { shape = "(1, x.size)", strides = "(0, 1)", rank = 2, vector = "V" }
views.y = { as = "'u32'" }
[[programs]]
name = "b"
scratch.s = { type = "f32", shape = "(4,)" }
steps = [{ call = "other", args = { x = "s" }, when = "on_gpu(n)" }]
"""
ODD_VALUES = [
    *("-1", "0", "3", "1.5", "nan", "true", "[]", "{}", "[[]]", "[{}]", "{ a = 1 }"),
    *("07:32:00", '""', '"x"', '"y"', '"n"', '"T"', '"V"', '"S"', '"s"', '"D"', '"k"'),
    *(
        '"None"',
        '"()"',
        '"1 // 0"',
        '"x[0]"',
        '"half"',
        '"f16"',
        '"struct"',
        '"\\u0000"',
    ),
    *(
        '"source"',
        '"(V, [1])[1]"',
        "\"'a' * V\"",
        '"min(n)"',
        '"-n"',
        '"' + "a" * 300 + '"',
    ),
]


def mutate(rng, text):
    if rng.random() < 0.7:
        values = list(
            re.finditer(r'"[^"]*"|\b\d+\b|true|\[[^][\n]*\]|\{[^{}]*\}', text)
        )
        spot = rng.choice(values)
        return text[: spot.start()] + rng.choice(ODD_VALUES) + text[spot.end() :]
    words = list(re.finditer(r"\w+|\n.*", text))
    spot, other = rng.choice(words), rng.choice(words)[0]
    return text[: spot.start()] + rng.choice(["", other]) + text[spot.end() :]


def test_mutated_manifests_never_raise_a_foreign_error(project):
    project.manifest(SCALE, "other")
    project.template("{% call main() %}{% endcall %}")
    project.manifest(RICH)
    project.build()
    rng, built = random.Random(3), 0
    for _ in range(400):
        project.manifest(mutate(rng, RICH))
        try:
            project.build(profiles="baseline", cache=False)
        except wgpack_aot.BuildError as error:
            assert "k.toml" in str(error)
        else:
            built += 1
    assert 20 < built < 300
