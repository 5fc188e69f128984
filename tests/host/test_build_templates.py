"""What templates are given, what is found in their text, and their errors."""

import pytest

from projects import SCALE, crash_on_f16

KEY = "k[T=f32]"


def fields(bundle, key=KEY):
    layout = bundle._variant(key)["uniforms"]
    return {field["name"]: field["offset"] for field in layout["fields"]}


def test_a_block_holds_arguments_and_only_what_the_text_asks_for(checked):
    checked.more("""
        uniforms.seen = "x.size"
        uniforms.unseen = "x.rank"
        uniforms.gain = { type = "vec3<f32>" }
        uniforms.taps = { type = "T", length = 9 }
        views.x = { shape = "x.shape", rank = 8 }
    """)
    checked.body("""
        // uniforms.unseen
        y[{{ x.dim(-1) }} + uniforms.seen] = {{ taps.at("local_idx") }};
    """)
    bundle = checked.bundle(strict=True)
    assert fields(bundle) == {
        **{"gain": 0, "taps": 16, "seen": 64, "x.shape": 80},
        **{"grid.workgroups": 112, "grid.threads": 116},
    }
    assert fields(bundle, "k[T=f16]")["seen"] == 48


def test_a_member_named_uniforms_is_not_the_block(checked):
    checked.more('uniforms.n = { type = "u32", gpu = true, max = "x.size" }')
    checked.body(
        "var a: A; let b = a.uniforms.n + a. uniforms.other + uniforms /**/ . n;",
        "struct B { n: u32, other: u32 } struct A { uniforms: B }",
    )
    source = checked.bundle(strict=True).source(KEY)
    assert "a.uniforms.n + a. uniforms.other + wp_plan.n;" in source


def test_spaces_of_any_kind_become_plain(project):
    project.body("let\xa0a\u200e=\u30001;")
    assert "  let a = 1;\n" in project.bundle().source(KEY)


def test_equal_sources_are_stored_once(project):
    project.manifest(SCALE.replace("f16", "i32") + "views.x.as = \"'u32'\"", "j")
    project.manifest(SCALE.replace("f16", "u32") + "views.x.as = \"'u32'\"")
    for name in "jk":
        path = project.root / f"manifests/{name}.toml"
        path.write_text(path.read_text() + "\nviews.y.as = \"'u32'\"")
    bundle = project.bundle()
    keys = bundle.keys()
    assert len(keys) == 4
    assert len({tuple(bundle._variant(key)["source"]) for key in keys}) == 1


@pytest.mark.parametrize(
    ("text", "features"),
    [
        ("let a = 1.0; /* f16 /* subgroupAdd */ */ let depth2h = 0x1f;", []),
        ("let a = 1.5h;", ["shader-f16"]),
        ("let a = 2e-1h;", ["shader-f16"]),
        ("let a = vec2h();", ["shader-f16"]),
        ("let subgroupTotal = 1;", []),
        ("let a = subgroup_lane + subgroup_size;", ["subgroups"]),
        ("let a = subgroupAdd(1);", ["subgroups"]),
    ],
)
def test_features_are_found_in_the_text(project, text, features):
    project.body(text)
    bundle = project.bundle()
    assert bundle._variant(KEY)["features"] == features
    assert bundle.source(KEY).startswith("enable f16;") == ("shader-f16" in features)
    directive = "enable subgroups;\n" * ("subgroups" in features)
    assert bundle.source(KEY, standard=True) == directive + bundle.source(KEY)


def test_directives_move_to_the_top(checked):
    checked.body(
        "let a = subgroupAdd(1);",
        "@diagnostic(off, derivative_uniformity) fn f() {} enable f16, subgroups; "
        "diagnostic(off, subgroup_uniformity); diagnostic(off, subgroup_uniformity);",
    )
    assert checked.bundle(strict=True).source(KEY).split("\n")[:3] == [
        "enable f16;",
        "diagnostic(off, subgroup_uniformity);",
        "struct wp_Uniforms {",
    ]


def test_tint_takes_experimental_extensions(checked):
    needs = 'needs = ["subgroup-size-32"]'
    checked.manifest(SCALE.replace("threads", "workgroups") + needs)
    checked.body(
        "var a: subgroup_matrix_left<f32, 8, 8>;",
        "enable chromium_experimental_subgroup_matrix;",
    )
    features = checked.bundle(strict=True)._variant(KEY)["features"]
    assert features == ["chromium-experimental-subgroup-matrix", "subgroup-size-32"]


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("var<workgroup> a: u32; var<workgroup> b: atomic<i32>;", 32),
        ("var<workgroup> a: array<vec3f, 3>;", 48),
        ("var<workgroup> a: array<array<vec2<f16>, 5>, 4,>;", 80),
        ("var<workgroup> a: array<mat3x3<f32>, 2>;", 96),
        (
            "var<workgroup> a: array<f32, N>; const N: u32 = M / 2u; const M = 1 << 5;",
            64,
        ),
        (
            "alias A = array<u32, max(0x4u, 8)>; var<workgroup> a: array<A, (8 >> 1)>;",
            128,
        ),
        (
            "struct S { a: f32, b: vec3<f32>, c: f32 } var<workgroup> a: array<S, 2>;",
            64,
        ),
        ("struct S { @size(20) a: u32, @align(32) b: u32, } var<workgroup> a: S;", 64),
        ("const N = 4; fn f() { const N = 99; } var<workgroup> a: array<u32, N>;", 16),
    ],
)
def test_workgroup_memory(project, text, size):
    project.body("", text)
    assert project.bundle()._variant(KEY)["workgroup_memory"] == size


def test_workgroup_memory_that_must_be_stated(project):
    project.body("", "var<workgroup> tile: array<f32, pack4xU8(vec4(8, 0, 0, 0))>;")
    assert project.error().startswith(
        "templates/k.j2:1: cannot work out the size of tile; if its type is right, "
        "state the program's workgroup_memory in the manifest\n"
    )
    project.more("workgroup_memory = 32")
    limits = project.bundle()._variant(KEY)["limits"]
    assert limits["max-compute-workgroup-storage-size"] == 32


def test_stated_workgroup_memory_cannot_hide_what_is_used(project):
    project.more("workgroup_memory = 32")
    project.body(
        "a[0] = 1;", "var<workgroup> a: array<u32, 16>; var<workgroup> b: u32;"
    )
    assert project.bundle()._variant(KEY)["workgroup_memory"] == 64


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("var<workgroup> a array<u32, 4>;", "expected ';', but found 'array'"),
        ("var<workgroup> a: Tile;", "Tile is not a type that memory can hold"),
        ("var<workgroup> a: S; struct S { s: S }", "S contains itself"),
        (
            "override n: u32; override a = n + 1;",
            "the override n has no value, and a call cannot give it one; write one "
            "here, or use an axis or a uniform",
        ),
    ],
)
def test_declarations_that_no_compiler_is_needed_to_refuse(project, text, message):
    project.body("_ = a;", text)
    assert project.error().split("\n")[0] == f"templates/k.j2:1: {message}"


def test_an_override_may_have_a_value_or_be_unused(checked):
    checked.body("_ = a;", "override a = 1; override b: u32;")
    assert checked.build(strict=True).validated["Tint"] == 2


def test_workgroup_start_is_a_key_and_still_a_name(project):
    project.more('workgroup_start = "overwriten"')
    assert project.error() == (
        "manifests/k.toml:6: workgroup_start: 'overwriten' is not a start; did you "
        "mean 'overwritten'?"
    )
    project.more("[constants]\nworkgroup_start = 7")
    project.body("a = {{ workgroup_start }};", "var<workgroup> a: u32;")
    source = project.bundle().source(KEY)
    assert "a = 7;" in source and "a = u32();" in source


SHARED = """
alias A = u32; struct S { a: A } const C = 1; override O = 2;
var<private> p: S; var<workgroup> w: A;
@must_use fn f() -> A { return p.a + w + C; }
"""


def test_declarations_that_two_includes_share_are_kept_once(checked):
    checked.template(SHARED, "c.j2")
    checked.template("{% macro m() %}fn g() {}{% endmacro %}", "m.j2")
    use = '{% import "m.j2" as m %}{{ m.m() }}'
    checked.template('{% include "c.j2" %}' + use, "a.j2")
    checked.template('{% include "./c.j2" without context %}' + use, "b.j2")
    checked.template("{ var v = f(); p.a += v; }", "step.j2")
    checked.body(
        '{% for _ in range(3) %}{% include "step.j2" %}{% endfor %}',
        '{% include "a.j2" %}{% include "b.j2" %}',
    )
    source = checked.bundle(strict=True).source(KEY)
    assert [source.count(text) for text in ("fn f", "fn g", "p.a += v")] == [1, 1, 3]


@pytest.mark.parametrize(
    "second", ['{% include "b.j2" %}', '{% set N = 2 %}{% include "a.j2" %}']
)
def test_what_only_shares_a_name_is_not_merged(checked, second):
    checked.template("var<private> p: u32; const C = {{ N }};", "a.j2")
    checked.template("var<private> p: u32;", "b.j2")
    checked.body("", '{% set N = 1 %}{% include "a.j2" %}' + second)
    name = "p" if "b.j2" in second else "C"
    assert f"redeclaration of '{name}'" in checked.error()


def test_macros_see_axes_tensors_and_fixed_lets(project):
    project.more("let.HALF = \"T == 'f16'\"\nconstants.L = [1]")
    project.template(
        "{% macro m() %}{% do L.append(2) %}{{ x }}: {{ x.element }} {{ HALF }} "
        "{{ L | length }}{% endmacro %}",
        "lib/m.j2",
    )
    project.body("{{ m() }}", '{% from "lib/m.j2" import m %}')
    bundle = project.bundle()
    assert "  x: f32 false 2\n" in bundle.source(KEY)
    assert "  x: f16 true 2\n" in bundle.source("k[T=f16]")


def test_an_include_without_context_in_main(project):
    project.template("let seen = {{ T is defined }};", "a.j2")
    project.body('{% include ["none.j2", "a.j2"] without context %}')
    assert "  let seen = false;\n" in project.bundle().source(KEY)


def test_stock_templates_include_within_stock(project, tmp_path, monkeypatch):
    stock = type(project)(tmp_path / "stock")
    monkeypatch.setattr("wgpack_aot._read.project.stock_root", lambda: stock.root)
    stock.template('{% include "inner.j2" %}', "outer.j2")
    stock.template("theirs;", "inner.j2")
    project.template("ours;", "inner.j2")
    project.body('{% include "stock/outer.j2" %} {% include "inner.j2" %}')
    assert "theirs; ours;" in project.bundle().source(KEY)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "{{ workgroup_sise }}",
            "'workgroup_sise' is undefined; did you mean 'workgroup_size'?",
        ),
        ("{% for i in range(N) %}{% endfor %}", "'N' is undefined"),
        ("{{ x.elemnt }}", "x has no 'elemnt'; did you mean 'element'?"),
        ("{{ x.dim(1) }}", "index 1 is out of range for 1 item"),
        ("{{ x.dim }}", "this prints dim without calling it"),
        ("{{ none }}", "this prints None, which is not WGSL"),
        (
            "{{ 1 // (workgroup_size - 256) }}",
            "ZeroDivisionError: integer division or modulo by zero",
        ),
        ("{{ T | shout }}", "No filter named 'shout'."),
        (
            '{% include "k.j3" %}',
            "there is no template 'k.j3' in templates; did you mean 'k.j2'?",
        ),
        (
            "@group(0) @binding(5) var<storage> z: array<f32>;",
            "the builder writes every binding; declare this one in the manifest",
        ),
        ("let a = uniforms.gain;", "the manifest declares no uniform 'gain'"),
        ("let a\u200b = 1;", "the invisible character U+200B is not WGSL"),
        (
            "let a = workgroup_id.x;",
            "workgroup_id is wrong once a grid is folded; use workgroup_idx, local_idx "
            "or global_idx, or list the grid's sides for group_id, local_id and "
            "global_id",
        ),
        (
            "workgroupBarrier();",
            "workgroupBarrier needs every thread of a workgroup, but 'threads' turns "
            "the surplus away; launch this program by 'workgroups'",
        ),
    ],
)
def test_template_mistakes(project, text, message):
    project.body(text)
    lines = project.error().split("\n")
    assert lines[0] == f"templates/k.j2:3: {message}"
    assert lines[2] == f"  >   3 | {text}"


def test_an_unclosed_comment(project):
    project.body("/* a /* b */")
    assert project.error().startswith("templates/k.j2:3: this comment is never closed")


def test_a_barrier_that_main_never_reaches_is_harmless(project):
    helpers = "fn wait() { workgroupBarrier(); } fn outer() { wait(); }"
    project.body("", helpers)
    project.build()
    project.body("outer();", helpers)
    assert project.error().startswith("templates/k.j2:1: workgroupBarrier needs")


def test_a_template_needs_main(project):
    project.template("fn f() {}")
    assert project.error() == (
        "templates/k.j2: a template needs exactly one {% call main() %} block\n"
        "  k: 2 of 2 variants fail; the first is k[T=f32]"
    )


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_cycle_of_includes(project, monkeypatch, jobs):
    monkeypatch.setattr("wgpack_aot._render.driver._WORTH_A_CHILD", 1)
    project.body('{% include "a.j2" %}')
    project.template('{% include "b.j2" %}', "a.j2")
    project.template('// b\n{% import "a.j2" as a %}', "b.j2")
    assert project.error(jobs=jobs) == (
        "templates/a.j2:1: templates include or call each other without end: "
        "templates/a.j2:1 -> templates/b.j2:2 -> templates/a.j2:1"
    )


def test_a_template_nested_too_deeply(project):
    project.body("{{ " + "(" * 2000 + "1" + ")" * 2000 + " }}")
    assert project.error() == "templates/k.j2: is nested too deeply"


def test_a_syntax_error_counts_only_the_variants_that_meet_it(project):
    project.body('{% if T == "f16" %}{% include "half.j2" %}{% endif %}')
    project.template("// half\n{% endfor %}", "half.j2")
    lines = project.error().split("\n")
    assert lines[0] == "templates/half.j2:2: Encountered unknown tag 'endfor'."
    assert lines[-1] == "  k: 1 of 2 variants fails: k[T=f16]"


def test_a_compiler_error_is_traced_through_includes_and_macros(checked):
    checked.more("axes.V = [1, 2, 3, 4]\naxes.U = [1, 2, 3]")
    checked.template(
        """
        {# A comment
           over two lines. #}
        {% macro widen(value) -%}
          /* WGSL's too */
          sqrt({{ V }}.0f *
            {{ U }}.0f) + {{ value }}
        {%- endmacro %}
        """,
        "lib/macros.j2",
    )
    checked.template(
        '{% import "lib/macros.j2" as lib %}\n'
        'let first = {{ lib.widen("missing") if T == "f16" and U == 2 else 1 }};\n',
        "part.j2",
    )
    checked.body('{% include "part.j2" %}')
    assert checked.error() == (
        "templates/lib/macros.j2:6: unresolved value 'missing' (Tint)\n"
        "      5 |   sqrt({{ V }}.0f *\n"
        "  >   6 |     {{ U }}.0f) + {{ value }}\n"
        "      7 | {%- endmacro %}\n"
        "  rendered: 2.0f) + missing;\n"
        "  from templates/part.j2:2\n"
        "  from templates/k.j2:3\n"
        "  k: 4 of 24 variants fail, all with T=f16, U=2; the first is k[T=f16,U=2,V=1]"
    )


def test_each_cause_is_told_once_at_the_right_one_of_equal_lines(checked):
    checked.more("axes.V = [1, 2, 4]")
    checked.template("""
        {% macro one() %}1.0f{% endmacro %}
        {% call main() %}
        { let v = 1u;
          let w = v + 1u;
        }
        { let v = {{ vec("i32", V) if T == "f32" else "u32" }}();
          let w = v + 1u;
        }
        let z = {{ one() }};
        let s = z + x[0];
        {% endcall %}
    """)
    causes = [cause.split("\n") for cause in checked.error().split("\n\n")]
    assert [(cause[0].split(": ")[0], cause[-1]) for cause in causes] == [
        (
            "templates/k.j2:7",
            "  k: 3 of 6 variants fail, all with T=f32; the first is k[T=f32,V=1]",
        ),
        (
            "templates/k.j2:10",
            "  k: 3 of 6 variants fail, all with T=f16; the first is k[T=f16,V=1]",
        ),
    ]


def test_a_jinja_error_in_a_macro_names_its_callers(project):
    project.template("{% macro m(t) %}\n{{ t.nope }}{% endmacro %}", "lib.j2")
    project.body("{{ lib.m(x) }}", '{% import "lib.j2" as lib %}')
    lines = project.error().split("\n")
    assert lines[0].startswith("templates/lib.j2:2: x has no 'nope'; it has dim, ")
    assert lines[3] == "  from templates/k.j2:3"


def test_a_compiler_that_crashes_blames_only_the_shader_that_did_it(
    checked, monkeypatch
):
    monkeypatch.setattr("wgpack_aot._validate.validate.compile_all", crash_on_f16)
    assert checked.error() == (
        "templates/k.j2: the compiler crashed: exit status 3 (Tint)\n"
        "  k: 1 of 2 variants fails: k[T=f16]"
    )


def test_tint_checks_uniformity(checked):
    checked.manifest(SCALE.replace("threads", "workgroups"))
    checked.body("workgroupBarrier();")
    assert checked.build(strict=True).validated == {"naga": 0, "Tint": 2}
    checked.body("if local_idx > 0 { return; }\nworkgroupBarrier();")
    assert checked.error().startswith(
        "templates/k.j2:4: 'workgroupBarrier' must only be called from uniform control"
    )


LATE = (
    "has no value until the kernel runs, so jinja can only print it; compute with it "
    "in WGSL, or use an axis"
)
ABSENT = (
    "jinja cannot tell whether the optional bias was given; test an axis or a derived "
    'uniform of "bias is not None"'
)


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("bias", ABSENT),
        ("bias is not none", ABSENT),
        ("mode", f"uniforms.mode {LATE}"),
        ("mode == 1", f"uniforms.mode {LATE}"),
        ("mode in (1, 2)", f"uniforms.mode {LATE}"),
        ("x.size != 4", f"this number {LATE}"),
        ("x.size == y.size", f"this number {LATE}"),
        ("x.dim(0) > 1", f"this number {LATE}"),
        ("x.size * 2", f"this number {LATE}"),
        ("range(x.size)", f"this number {LATE}"),
        ("x and x is not none and mode is not none and bias is defined", None),
        ("x.size ~ ' * 2u' != ''", None),
    ],
)
def test_jinja_cannot_branch_on_what_a_call_decides(project, test, message):
    project.more(
        'inputs.bias = { type = "T", optional = true }\nuniforms.mode.type = "u32"'
    )
    project.body(f"{{% if {test} %}}y[0] = x[0];{{% endif %}}")
    if message:
        assert project.error().splitlines()[0] == f"templates/k.j2:3: {message}"
    else:
        assert "y[0] = x[0];" in project.bundle().source(KEY)
