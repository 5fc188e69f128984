"""The `wgpack` command."""

import errno
import io
import json
import os
import re
import subprocess
import sys

import pytest

from platforms import WINDOWS
from projects import SCALE
from wgpack_aot._cli.main import main


@pytest.fixture
def run(project, capsys, monkeypatch):
    """Run the command in the project; return its status, output and errors."""
    monkeypatch.chdir(project.root)
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_build(project, run):
    project.write("usage.txt", "k[T=f32]")
    status, out, err = run(
        "build . -o out.wgpack --keep-usage usage.txt --require-profile baseline "
        "--no-cache -j 1 --max-variants 2"
    )
    assert (status, err) == (0, "")
    head, *rest = out.splitlines()
    size = f"{project.output.stat().st_size:,}"
    assert re.fullmatch(
        rf"out.wgpack: 1 kernel, 1 variant \(2 rendered\), {size} bytes from \d+ of "
        r"WGSL, in [\d.]+ s",
        head,
    )
    assert rest[2:] == [
        "usage: kept 1 of 2 variants for 1 key",
        "profile baseline: no call loses its program",
        "warning: no compiler checked 1 variant",
    ]
    assert (project.root / "out_wgpack.pyi").exists()
    assert not (project.root / ".wgpack-cache").exists()


def test_a_failed_build(run):
    assert run("build . -o out.wgpack -j 0") == (
        *(1, ""),
        "error: jobs must be 1 or more, but is 0\n",
    )


def test_progress_shows_on_a_terminal(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, _, err = run("build . -o out.wgpack")
    assert [line.rstrip() for line in err.split("\r") if line] == [
        "render   [####################] 2 of 2",
        "",
    ]


def test_inspect(project, run):
    project.manifest(SCALE.replace(', "f16"', "") + "private = true", "j")
    bundle = project.bundle()
    facts = json.loads(run("inspect out.wgpack --json")[1])
    k = facts["kernels"]["k"]
    assert (facts["digest"], facts["variants"]) == (bundle.digest, 3)
    assert facts["size"] == project.output.stat().st_size
    assert (k["keys"], k["features"]) == (["k[T=f32]", "k[T=f16]"], ["shader-f16"])
    assert k["text_size"] == sum(len(bundle.source(key)) for key in k["keys"])
    rows = [line.split() for line in run("inspect out.wgpack")[1].splitlines()]
    assert [row[:3] for row in rows[1:3]] == [["(j)", "1", "1"], ["k", "2", "2"]]


def test_show(project, run):
    project.body("let a = subgroup_lane;")
    source = project.bundle().source("k[T=f32]")
    assert run("show out.wgpack k[T=f32]") == (0, source, "")
    assert run("show out.wgpack k[T=f32] --standard")[1].startswith("enable subgroups;")
    assert run("show out.wgpack k") == (
        *(1, ""),
        "error: k has several shaders:\n  k[T=f32]\n  k[T=f16]\n",
    )
    assert "the nearest are k[T=f32]" in run("show out.wgpack k[T=i32]")[2]


def test_a_typed_key_may_have_its_axes_in_any_order(project, run):
    project.more("axes.A = [1]\naxes.A1 = [2]")
    usage = project.write("usage.txt", "k[T=f32, A1=2, A=1]")
    bundle = project.bundle(keep_usage=usage)
    source = bundle.source("k[A=1,A1=2,T=f32]")
    assert run("show out.wgpack k[T=f32,A1=2,A=1]") == (0, source, "")


def test_show_a_kernel_made_of_steps(project, run):
    project.manifest('inputs.x.type = "f32"\nsteps = [{call = "k", args.x = "x"}]', "s")
    project.build()
    assert run("show out.wgpack s")[2] == (
        "error: s has no shader of its own: it is made of steps, or a usage file left "
        "it out\n"
    )


def test_diff(project, run):
    project.manifest(SCALE.replace(', "f16"', ""), "j")
    project.body("let a = 1;")
    run("build . -o a.wgpack")
    assert run("diff a.wgpack a.wgpack") == (0, "no differences\n", "")
    (project.root / "manifests/j.toml").unlink()
    project.manifest(SCALE.replace("f16", "i32"))
    project.body("let a = 2;")
    run("build . -o b.wgpack")
    status, out, _ = run("diff a.wgpack b.wgpack --sources")
    summary, listing = out.split("\n\n")
    assert status == 1
    assert summary.splitlines() == [
        "- kernel j",
        "~ kernel k: axes, programs",
        "- j[T=f32]",
        "~ k[T=f32]: source",
        "- k[T=f16]",
        "+ k[T=i32]",
    ]
    assert listing.endswith("\n-  let a = 1;\n+  let a = 2;\n }\n")
    assert run("diff a.wgpack manifests/k.toml")[0] == 2


def python(code, *args, **env):
    command = [sys.executable, "-c", code, *args]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env)


def test_importing_the_builder_loads_nothing():
    code = "import sys, wgpack_aot; print([m for m in sys.modules if 'pack' in m])"
    assert python(code).stdout == "['wgpack_aot']\n"


def test_only_building_needs_jinja2(project):
    project.build()
    code = (
        "import sys; sys.modules['jinja2'] = None; "
        "from wgpack_aot._cli.main import main; sys.exit(main())"
    )
    assert python(code, "inspect", project.output).returncode == 0
    failed = python(code, "build", project.root, "-o", project.output)
    assert failed.stderr == "error: building needs jinja2: install wgpack[aot]\n"


def test_a_machine_with_no_driver_builds(project):
    result = python(
        "import sys; from wgpack_aot._cli.main import main; sys.exit(main())",
        *("build", project.root, "-o", project.output, "--strict"),
        VK_DRIVER_FILES=os.devnull,
        VK_ICD_FILENAMES=os.devnull,
        # Those two do not hide Wine's driver, so ask for a backend that Windows lacks.
        WGPU_BACKEND_TYPE="Metal" if WINDOWS else "Vulkan",
    )
    assert result.stdout.splitlines()[1:] == [
        "naga: did not run (there is no adapter)",
        "Tint: 2 passed",
    ]


@pytest.mark.parametrize("line", ["show out.wgpack k[T=f32]", "--version"])
@pytest.mark.parametrize(
    ("platform", "number", "status", "message"),
    [
        ("linux", errno.EPIPE, 141, ""),
        ("win32", errno.EINVAL, 141, ""),
        ("linux", errno.EINVAL, 1, f"error: [Errno {errno.EINVAL}] no\n"),
        ("win32", errno.ENOSPC, 1, f"error: [Errno {errno.ENOSPC}] no\n"),
    ],
)
def test_output_that_cannot_be_written(
    project, run, line, platform, number, status, message
):
    class Failing(io.StringIO):
        def flush(self):
            raise OSError(number, "no")

        def fileno(self):
            return file.fileno()

    project.build()
    with open(os.devnull, "w") as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        patch.setattr(sys, "stdout", Failing())
        assert run(line) == (status, "", message)
