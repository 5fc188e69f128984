"""Validation by naga, which needs an adapter."""

import pytest

from projects import SCALE, Project, use_compilers


@pytest.fixture
def project(tmp_path, monkeypatch):
    use_compilers(monkeypatch, "naga")
    return Project(tmp_path)


def test_both_kinds_of_error_point_at_the_template(project):
    project.manifest(SCALE.replace(', "f16"', "") + "axes.CASE = [0, 1, 2]")
    project.template("{% macro add(a) %}{{ a }} + 2.0f{% endmacro %}", "lib.j2")
    project.template("""
        {% import "lib.j2" as lib %}
        {% call main() %}
          let a = {{ "missing" if CASE == 1 else 1 }};
          let b = 2.0f * ({{ lib.add("local_idx" if CASE == 2 else "x[0]") }});
        {% endcall %}
    """)
    parsing, validation = (c.split("\n") for c in project.error().split("\n\n"))
    assert parsing[0] == (
        "templates/k.j2:3: no definition in scope for identifier: `missing` (naga)"
    )
    assert parsing[-1] == "  k: 1 of 3 variants fails: k[CASE=1,T=f32]"
    assert validation[0].startswith("templates/lib.j2:1: Operation Add can't work with")


def test_overrides_that_can_never_make_a_pipeline(project):
    project.manifest(SCALE.replace(', "f16"', "") + "axes.CASE = [0, 1, 2, 3]")
    cases = [
        "override a = 1u / N;",
        "override a = 3e38f * f32(N + 2);",
        "var<private> a: array<u32, 1>;",
        "override a = N + 1;",
    ]
    project.body(
        "y[0] = f32(a{{ '[N + 9]' if CASE == 2 }});",
        f"override N = 0u; {{{{ {cases}[CASE] }}}}",
    )
    causes = [cause.split("\n") for cause in project.error(strict=True).split("\n\n")]
    assert causes[0][0] == "templates/k.j2: Division by zero (naga)"
    assert [cause[-1] for cause in causes] == [
        f"  k: 1 of 4 variants fails: k[CASE={case},T=f32]" for case in range(3)
    ]


def test_what_the_adapter_cannot_compile_is_not_a_failure(project):
    project.manifest(SCALE.replace(', "f16"', "") + "axes.CASE = [0, 1, 2]")
    extensions = ["", "enable made_up;", "enable chromium_experimental_made_up;"]
    project.body("", f"{{{{ {extensions}[CASE] }}}}")
    report = project.build()
    assert report.notes[0] == (
        "naga: 1 passed, 1 not checked (the adapter lacks made-up), 1 not checked "
        "(for Tint only)"
    )
    assert report.warnings == ("no compiler checked 2 variants",)
