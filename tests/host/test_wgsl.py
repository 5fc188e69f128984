"""Reading WGSL: tokens, declarations, constants and layouts."""

import random

import pytest

from wgpack_aot._wgsl import tokens
from wgpack_aot._wgsl.constants import Constants
from wgpack_aot._wgsl.parser import parse
from wgpack_aot._wgsl.tokens import TokenKind, WgslError
from wgpack_aot._wgsl.types import Types

SHADER = """\
enable f16, subgroups,;
diagnostic(off, chromium.unreachable_code);
alias Row = array<vec3f, N>;  // A comment; with } punctuation.
struct Cell { @size(8) id: u32, row: Row, }
const N: u32 = 2; ;
const_assert N < 3;
@id(7) override gain: f32;
@group(0) @binding(N + 1) var<storage, read_write> cells: array<Cell>;
var<private> unused: vec2<f32>= vec2(1, 2);
fn first() -> Row { if true { return cells[0].row; } return Row(); }
@compute @workgroup_size(8, N)
fn main(@builtin(local_invocation_index) i: u32) { let a = first()[0].unused; }
"""


@pytest.mark.parametrize("end", [*"\n\v\f\r\x85\u2028\u2029", "\r\n"])
def test_each_line_break_ends_a_comment_and_a_line(end):
    code = tokens.blank_comments(f"a // b{end}c /* {end} */ d")
    assert tokens.spellings(code) == ["a", "c", "d"]
    assert tokens.locate(code, code.index("d")) == (3, 5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a/* b /* c */ // */d", "a d"),
        ("a // b \x1c\u200e /* c", "a"),
        ("a /*/ b */ c /* d /* e */", "a c /* d /* e * /"),
        ("a\u200eb\u200fc\td", "a b c d"),
        ("größe+गुलाबी·1-_x", "größe + गुलाबी·1 - _x"),
        (
            "1e-3-1.e+4f-.5h-01.+0x1f-0x1e+2",
            "1e-3 - 1.e+4f - .5h - 01. + 0x1f - 0x1e + 2",
        ),
        ("0xa.fp+2h+0X.3+0x1P-4f+7u+0i", "0xa.fp+2h + 0X.3 + 0x1P-4f + 7u + 0i"),
        ("a<<=b>=c&&d->e!=f", "a <<= b >= c && d -> e != f"),
    ],
)
def test_tokens(text, expected):
    code = tokens.blank_comments(text)
    assert tokens.spellings(code) == expected.split()
    assert [text[t.start : t.end] for t in tokens.tokenize(code)] == expected.split()


def test_a_name_is_made_of_xid_characters():
    words = ["朝焼け", "गुलाबी", "_a", "_", "a²", "a→b", "\u0301a"]
    assert [tokens.is_name(word) for word in words] == [True] * 3 + [False] * 4


@pytest.mark.parametrize(
    "marked",
    [
        "array«vec4«f32»»",
        "var«private» a: vec2«u32»= b >> c;",
        "array«i32, 1 << 2»",
        "array«i32, select(2, 3, a > b)»",
        "a«b <= c»",
        "f(a«b, c» d)",
        "a < b || c > d",
        "(a < b) == (c > d)",
        "a[b < c] > d",
        "a < b; c > d",
        "1 < b, true < c, d > e",
    ],
)
def test_template_lists(marked):
    code = marked.replace("«", "<").replace("»", ">")
    marks = {TokenKind.LIST_START: "«", TokenKind.LIST_END: "»"}
    found = "".join(marks.get(t.kind, t.text) for t in tokens.tokenize(code))
    assert found == marked.replace(" ", "")


def test_declarations():
    module = parse(SHADER)
    assert module.unreadable == []
    assert [(d.keyword, *d.arguments) for d in module.directives] == [
        ("enable", "f16", "subgroups"),
        ("diagnostic", "off", "chromium.unreachable_code"),
    ]
    assert " ".join(f"{d.keyword}:{d.name}" for d in module.declarations) == (
        "alias:Row struct:Cell const:N override:gain var:cells var:unused fn:first "
        "fn:main"
    )
    cells, main = module.names["cells"], module.names["main"]
    assert module.variables("storage") == [cells]
    assert cells.qualifiers == ("storage", "read_write")
    assert module.text(cells) == SHADER.splitlines()[7]
    assert tokens.locate(SHADER, cells.type.start) == (8, 59)
    assert Constants(module).integer(*cells.attributes["binding"]) == 3
    assert list(map(module.text, main.attributes["workgroup_size"])) == ["8", "N"]
    assert main.members[0].attributes["builtin"][0].text == "local_invocation_index"
    assert SHADER[main.body : main.end] == "{ let a = first()[0].unused; }"
    used = module.reachable("main") & module.names.keys()
    assert used == {"main", "first", "cells", "Cell", "Row", "N"}


def test_a_mistake_costs_only_its_own_declaration():
    text = f"const a = ; let b = 1; const c = 2; const d = {'(' * 2000}; fn e("
    module = parse(text)
    assert list(module.names) == ["c"]
    assert [(str(u.error), u.error.position) for u in module.unreadable] == [
        ("expected a name, but found ';'", 10),
        ("expected a declaration, but found 'let'", 12),
        ("this is nested too deeply", 36),
        ("expected a name, but found the end", len(text)),
    ]


def test_damaged_code_raises_nothing_else():
    rng, words = random.Random(1), tokens.spellings(tokens.blank_comments(SHADER))
    measured = 0
    for _ in range(200):
        damaged = [rng.choice(words) if rng.random() < 0.03 else w for w in words]
        module = parse(" ".join(damaged))
        types = Types(module)
        for declaration in module.declarations:
            try:
                measured += types.workgroup_bytes(types.of(declaration)) > 0
            except WgslError as error:
                assert 0 <= error.position <= len(module.code)
    assert measured > 200


def evaluate(expression):
    module = parse(
        "alias U = u32; const A: U = B * 2; override B = 3; const LOOP = LOOP + 1;"
        f"var<private> V = 1; const X = {expression};"
    )
    return Constants(module).integer(module.names["X"].value)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("2 + 3 * 4 - 6 / 2 - 1", 10),
        ("-7 / 2 * 10 + -7 % 2", -31),
        ("1--1", 2),
        ("(1 << 40) >> 38u", 4),
        ("~A >> 28", 15),
        ("~5", -6),
        ("(0xFu & A) | (1 ^ 9)", 14),
        ("select(4, 8, (A < 7) && !(B == 4))", 8),
        ("clamp(abs(-9), min(1, 2), max(U(5), u32(true)))", 5),
    ],
)
def test_constants(expression, value):
    assert evaluate(expression) == value


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 + (A - 7)", "(A - 7) does not fit its type, u32"),
        ("1 % 0", "1 % 0 divides by zero"),
        ("u32(1.5)", "1.5 is not an integer that the builder can work out"),
        ("V", "V is not an integer that the builder can work out"),
        ("LOOP", "LOOP depends on itself, or is nested too deeply"),
    ],
)
def test_constants_that_are_not_worked_out(expression, message):
    with pytest.raises(WgslError) as caught:
        evaluate(expression)
    assert str(caught.value) == message


@pytest.mark.parametrize(
    ("type", "footprint"),
    [
        ("vec3h", (6, 8, ())),
        ("mat2x3<f32>", (32, 16, ())),
        ("mat3x2h", (12, 4, ())),
        ("array<vec3<u32>>", (16, 16, ())),
        ("Inner", (24, 8, (0, 8, 16))),
        ("Outer", (128, 32, (0, 12, 32, 96))),
    ],
)
def test_layouts(type, footprint):
    module = parse(f"""
        struct Inner {{ a: f16, b: vec2f, c: atomic<i32> }}
        struct Outer {{ a: vec3f, @size(8) b: u32, @align(32) c: Pair, d: vec2u }}
        struct Pair {{ @size(64) both: array<Inner, 2> }}
        var<storage> v: {type};
    """)
    types = Types(module)
    assert types.measure(types.of(module.names["v"])) == footprint
