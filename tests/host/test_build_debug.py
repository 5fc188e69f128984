"""What a debug bake does to a bundle, and what a normal one leaves out."""

import msgpack
import pytest

from projects import SCALE, Project

COPY = "y[global_idx] = x[global_idx];"
PRINT = '{{ printf("%f of %u", "x[global_idx]", x.size) }}'


def test_a_normal_bake_carries_none_of_it(project):
    project.body(COPY)
    plain = project.bundle().digest
    project.body(f"{PRINT}\n{COPY}")
    assert "do not ship" in str(project.build(debug=True))
    assert "log" in msgpack.unpackb(project.output.read_bytes())["requires"]
    assert project.bundle().digest == plain
    assert "log" not in msgpack.unpackb(project.output.read_bytes())["requires"]


def test_each_kind_of_bake_keeps_its_cache_and_lines_stay_current(project):
    project.body(COPY)
    reports = [project.build(debug=debug) for debug in (False, True, False, True)]
    assert [report.rendered for report in reports] == [2, 2, 0, 0]
    project.body(f"// Only the lines move.\n{COPY}")
    assert project.build(debug=True).digest != reports[1].digest


def test_the_digest_does_not_depend_on_the_folder(project, tmp_path):
    other = Project(tmp_path / "elsewhere")
    assert project.bundle(debug=True).digest == other.bundle(debug=True).digest


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('"%f %f", 1', "printf's format takes 2 values, but got 1"),
        ('"%s", 1', "printf has no '%s'; it has %f, %d, %u, %x, vectors of those"),
        ('"5%"', "printf has no '%';"),
        ('"%v4f" * 4, 1, 1, 1, 1', "printf takes up to 14 numbers, but got 16"),
    ],
)
def test_a_wrong_printf_is_refused(project, call, message, debug):
    project.body(f"{{{{ printf({call}) }}}}")
    assert project.error(debug=debug).startswith(f"templates/k.j2:3: {message}")


def test_a_project_may_have_its_own_printf(project):
    project.manifest(f"{SCALE}axes.printf = [7]")
    project.body("y[{{ printf }}] = x[0];")
    assert "y[7]" in project.bundle().source("k[T=f32,printf=7]")


@pytest.mark.parametrize(
    "line", ["y[nowhere] = x[0];", "y[0] = x[(0];", "let = x[0];", "y[0] = x[0]]; } }"]
)
def test_a_compilers_error_keeps_its_line(checked, line):
    checked.body(f"{COPY}\n{line}\n{COPY}")
    assert checked.error(debug=True).startswith("templates/k.j2:4: ")


def test_checks_keep_barriers_uniform_and_fit_beside_eight_tensors(checked):
    more = "".join(f'inputs.{name} = {{ type = "f32" }}\n' for name in "abcdef")
    checked.manifest(more + SCALE.replace("threads", "workgroups"))
    checked.body(
        "for (var i = 0u; i < u32(x[workgroup_idx]); i++) { workgroupBarrier(); }\n"
        f"y[workgroupUniformLoad(&tile[workgroup_idx])] = x[0]; {PRINT}",
        "var<workgroup> tile: array<u32, 4>;",
    )
    assert checked.build(debug=True).validated["Tint"] == 2
