"""Reading WGSL: tokens, declarations, constants and layouts."""

import contextlib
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
ATOMS = "0 -1 40 1u 2.5 1e30 true A OPEN T T[0] S() mat2x2f() array<u32,0>()"
OPERATORS = "+ - * / % << >> & && == ^"
CALLS = """u32 f16 bool vec2 vec3u mat2x2 array S all dot length normalize select min
clamp pow ldexp round extractBits insertBits reverseBits smoothstep quantizeToF16
bitcast<f32>"""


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
        "alias U = u32; const A: U = B * 2; override B = 3u; const LOOP = LOOP + 1;"
        "struct S { n: u32, v: vec2f } const T: array<vec2u, 2> = array(vec2(1, 2), "
        "vec2(3, 4)); override OPEN: u32; fn f() -> u32 { return 1; }"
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
        ("select(1, 2, false && (1 / 0 == 0))", 1),
        ("(vec3u(8, 4, 2).zx * 3 + vec2(1)).g", 25),
        ("vec4(vec2(1, 2), 3, 4)[B] + vec3i().x", 4),
        ("~T[1].y >> 28", 15),
        ("dot(T[0], T[1]) + array(5, 6, 7)[2] + array<u32, 3>()[2]", 18),
        ("S(7, vec2(1, 2)).n + u32(S(0, vec2(5, 2)).v.x / 2 * 2) + S().n", 12),
        ("i32(mat2x2(1, 2, 3, 4)[1].x) + i32(mat2x3f()[1].z)", 3),
        ("u32(ceil(100.0 / 32)) + u32(-1.5) + u32(0x1.8p1f) + u32(0x1.f)", 8),
        ("i32(round(2.5)) * 10 + i32(round(3.5)) + i32(-7.5 % 2)", 23),
        ("u32(f32(16777217)) + u32(f16(2049))", 16777216 + 2048),
        ("u32(sqrt(81) + log2(f32(A + 2)) + pow(2, 3) + ldexp(1.0, 2))", 24),
        ("u32(length(vec2(3, 4)) + mix(2, 4, 0.5) + step(1, 2) + fract(1.5))", 9),
        ("u32(-1i) - u32(i32(4294967290u))", 5),
        ("countOneBits(0xF0u) + countLeadingZeros(A) + countTrailingZeros(0u)", 65),
        ("firstLeadingBit(100) + firstTrailingBit(8) + firstLeadingBit(-1)", 8),
        ("firstLeadingBit(0u) - reverseBits(1u)", 2**31 - 1),
        ("extractBits(0xF0, 4, 4) * 10 + insertBits(1, 3, 2, 1)", -5),
        ("bitcast<u32>(1.0f) >> 23", 127),
        ("select(vec2(1, 2), vec2(3, 4), vec2(A, 9) > vec2(7)).y", 4),
        ("u32(all(T[0] < T[1])) + u32(any(vec2<bool>()))", 1),
    ],
)
def test_constants(expression, value):
    assert evaluate(expression) == value


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 + (A - 7)", "(A - 7) does not fit its type, u32"),
        ("1 % 0", "1 % 0 divides by zero"),
        ("1.5", "1.5 is not an integer"),
        ("T[0]", "T[0] is not an integer"),
        ("V", "V is not a constant"),
        ("f()", "f() is not a constant"),
        ("OPEN + 1", "OPEN + 1 rests on an override that has no value"),
        ("T[2].x", "T[2] is out of bounds, with 2 for an index"),
        ("T[0].z", "T[0].z names no member"),
        ("u32(sqrt(-1))", "sqrt(-1) has no value"),
        ("u32(f16(1e6))", "f16(1e6) does not fit its type, f16"),
        (
            "pack4xU8(vec4u())",
            "pack4xU8(vec4u()) is beyond what the builder can work out",
        ),
        ("LOOP", "LOOP depends on itself, or is nested too deeply"),
    ],
)
def test_constants_that_are_not_worked_out(expression, message):
    with pytest.raises(WgslError) as caught:
        evaluate(expression)
    assert str(caught.value) == message


def test_a_senseless_constant_raises_nothing_else():
    rng, found = random.Random(2), 0
    atoms, calls, operators = ATOMS.split(), CALLS.split(), OPERATORS.split()

    def draw(depth):
        if depth == 0:
            return rng.choice(atoms)
        a, b, *more = (draw(rng.randrange(depth)) for _ in range(4))
        call = f"{rng.choice(calls)}({', '.join([a, b, *more][: rng.randrange(5)])})"
        operator = rng.choice(operators)
        return rng.choice([call, call, f"({a} {operator} {b})", f"({a})[{b}]", f"~{a}"])

    for _ in range(1500):
        with contextlib.suppress(WgslError):
            found += isinstance(evaluate(f"u32({draw(2)})"), int)
    assert found > 50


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
