"""Building traces: mistakes, the function's own imports and files, and the tools."""

import os
import sys

import numpy as np
import pytest

import wgpack
from wgpack_aot._cli import bake
from wgpack_aot._cli.inspect import describe
from wgpack_aot._cli.main import main

MANIFEST = """\
trace = "f.py:f"
inputs.x = { type = "f32", shape = ["n", 4] }
"""
ADVICE = 'give the manifest an axis with from = "{}", to trace each of its values'


def traced(project, body, more="", arguments="x"):
    """Make the kernel f, with `body` from line 3 of its file."""
    project.manifest(MANIFEST + more, "f")
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    text = f"import numpy as np, wgpack\ndef f(ops, {arguments}):\n{lines}"
    project.write("templates/f.py", text)


def baked_arrays(project):
    bundle = wgpack.Bundle.open(project.output)
    return [
        np.frombuffer(bundle._item(ref, bytes, "an array"), "f4").tolist()
        for ref in bundle._index["arrays"].values()
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "return x if ops.max(x) > 0 else -x",
            "cannot branch on a tensor's value, which exists only on the GPU; choose "
            "with ops.where, or stop a wgpack.loop with until",
        ),
        (
            "return x if x.shape[0] * 2 == 6 else -x",
            "cannot branch on `(2 * n) == 6`, which only a call decides; fix it in the "
            "input's shape, put the test in the manifest's checks, or "
            + ADVICE.format("(2 * n) == 6"),
        ),
        (
            "return [x for _ in range(len(x))]",
            "only a call decides n, so it cannot be used as a Python int; repeat with "
            "wgpack.loop(count, body, ...), or fix it in the input's shape",
        ),
        (
            "return list(x)",
            "cannot go through n rows, a count that only a call decides; use "
            "wgpack.loop, or fix it in the input's shape",
        ),
        (
            "return x / np.log(len(x))",
            "only a call decides n, so it cannot be used by NumPy; use + - * / // % "
            "and ** 0.5 on it, or pass it to a kernel",
        ),
        *(
            (
                read,
                "cannot read a tensor, whose values exist only when the kernel runs; "
                "compute with ops, or return it and read it in the caller",
            )
            for read in (
                *("x.numpy()", "x.item()", "float(x)", "np.mean(x)", "np.exp(x)"),
                "a = np.ones(4); a += x",
            )
        ),
        ("x &= x", "a tensor has no operator &: join masks with ops.logical_and"),
        (
            "x == [1, 2]",
            "equal: an operator takes a tensor, a NumPy array or a real number, but "
            "got list",
        ),
        ("raise ValueError('no such layer')", "ValueError: no such layer"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        (
            "import nowhere",
            "ModuleNotFoundError: No module named 'nowhere'; a wheel's build finds "
            "only the project's own modules, and what is under requires in the "
            "[build-system] table of pyproject.toml",
        ),
        ("ops.sofmax(x)", "there is no kernel 'sofmax'; did you mean 'softmax'?"),
        ("ops.copy_bytes(x)", "there is no kernel 'copy_bytes'"),
        (
            "ops.sum(x, axes=0)",
            "sum: there is no argument 'axes'; did you mean 'axis'?",
        ),
        (
            "x + np.ones(3)",
            "add: a of shape (n, 4) and b of shape (3,) do not broadcast",
        ),
        ("x + ops.cast(x, to='i32')", "add: b must be f32, like a, but got i32"),
        ("ops.add(x)", "add: the input b is missing"),
        ("ops.add(x, 'one')", "add: b must be a Tensor, but got 'one'"),
        (
            "ops.random_uniform(shape=x.shape)",
            "random_uniform: the argument seed is missing",
        ),
        ("ops.exp(x > 0)", "exp: x must be f32 or f16, but is u32"),
        (
            "ops.sum(x, axis=0.5)",
            "sum: axis must be an integer or a sequence of them, but got 0.5",
        ),
        ("x.reshape(len(x), 2).reshape(-1, -1)", "cannot reshape (n, 2) to (-1, -1)"),
        ("x[0][4]", "index 4 is out of range for the shape (4,)"),
        (
            "x[:, 0]",
            "a tensor takes one integer, or one slice with no step, but got "
            "(slice(None, None, None), 0): use ops.slice or ops.gather",
        ),
        (
            "x += 1",
            "x is read-only; make a new tensor, as in x = x + 1, or give the input "
            'access = "read_write"',
        ),
        (
            "ops.k(x, y=np.ones(3))",
            "k: cannot write y: an array is baked as a constant; write to the copy() "
            "of a wgpack.constant",
        ),
        (
            "ops.f(x)",
            "kernels call each other: f -> f; for the stock kernel of that name, "
            'write ops["stock:f"]',
        ),
    ],
)
def test_a_mistake_names_its_line(project, body, message):
    traced(project, body)
    assert project.error() == (
        f"templates/f.py:3: {message}\n    {body}\n  while tracing f"
    )


def test_a_mistake_names_its_callers_and_its_point(project):
    project.write(
        "templates/inner.py", "def g(x):\n    return 1 // (x.dtype.itemsize - 2)"
    )
    traced(project, "import inner\nreturn x * inner.g(x)")
    project.manifest(MANIFEST.replace('"f32"', '"T"') + 'axes.T = ["f32", "f16"]', "f")
    assert project.error().startswith("templates/inner.py:2: ")
    assert project.error().endswith(
        "\n  called from templates/f.py:4\n  while tracing f with T=f16"
    )


@pytest.mark.parametrize(
    ("body", "more", "arguments", "message"),
    [
        ("return 3", "", "x", "the function must return tensors, but out is 3"),
        (
            "x + 1",
            "",
            "x",
            "the function returns no tensor, and writes to no read_write input",
        ),
        (
            "return {'n': x}",
            "",
            "x",
            "the output's name 'n' is taken in the manifest; return a NamedTuple or a "
            "dict with other names",
        ),
        (
            "return x",
            'uniforms.gain.type = "f32"',
            "x",
            "the function must take (ops, x, *, gain): got an unexpected keyword "
            "argument 'gain'",
        ),
    ],
)
def test_a_mistake_in_the_function_as_a_whole(project, body, more, arguments, message):
    traced(project, body, more, arguments)
    assert project.error().startswith(f"templates/f.py:2: {message}\n    def f(ops, x)")


def test_outputs_must_not_depend_on_the_point(project):
    more = 'inputs.b = { type = "f32", optional = true }'
    traced(project, "return x if b is None else (x, b)", more, "x, b")
    assert project.error() == (
        "manifests/f.toml:1: trace: the function must return the same outputs at every "
        "point of the axes, but gave (out0, out1) and (out)"
    )


def test_only_points_that_can_occur_are_traced(project):
    more = """\
inputs.step = { type = "f32", shape = ["patch"], optional = true }
axes.HAS = { values = [false, true], from = "step is not None" }"""
    traced(project, "return x if step is None else x * step", more, "x, step")
    assert len(project.bundle()._kernel("f")["programs"]) == 2


def test_a_count_can_only_be_passed_on(project):
    more = 'uniforms.count = { type = "u32", gpu = true, max = "n" }'
    for use in ("x * count", "x[:count]", "count + 1"):
        traced(project, use, more, "x, count")
        assert (
            "count may be on the GPU, where the host cannot see it" in project.error()
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "f.py:f",
            "f.py",
            ':1: trace: must name a file and a function, as in "rows.py',
        ),
        ("f.py:f", "g.py:f", ":1: trace: there is no template 'g.py' in templates"),
        (
            "f.py:f",
            "f.py:ff",
            ":1: trace: templates/f.py has no function 'ff'; did you",
        ),
        ("4]", "-1]", ":2: inputs.x.shape[1]: is -1; a size that is free has a name"),
        ("4]", "1.5]", ":2: inputs.x.shape[1]: must be an integer or a string"),
        ("4]", '"2 + m"]', ":2: inputs.x.shape[1]: unknown name 'm'"),
        ("4]", '"x"]', ":2: inputs.x.shape[1]: must be an integer, but is a tensor"),
        ('["n", 4]', '"n"', ":2: inputs.x.shape: must be a list, but is 'n'"),
        ("inputs", "threads = 1\ninputs", ":2: threads: does not go with 'trace'"),
    ],
)
def test_a_mistake_in_the_manifest(project, old, new, message):
    traced(project, "return x")
    project.manifest(MANIFEST.replace(old, new), "f")
    assert project.error().startswith(f"manifests/f.toml{message}")


def test_a_file_that_is_not_python(project):
    traced(project, "return x +")
    assert project.error() == (
        "templates/f.py:3: is not valid Python: invalid syntax\n    return x +"
    )


def test_a_file_as_people_save_it(project):
    traced(project, "return x + 1  # café")
    digest, file = project.build().digest, project.root / "templates/f.py"
    text = file.read_text("utf-8").replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        file.write_bytes(text.encode(encoding))
        assert project.build().digest == digest


def test_equal_sizes_are_seen_as_equal(project):
    body = """\
n = len(x)
y = x.reshape(n * 2, -1)
assert y.shape == (n + n, 2) and y.size == x.size and len(y) > -1
assert (n + 1) * (n - 1) == n * n - 1 and (4 * n + 6) // 2 % 2 == 1
z = ops.transpose(ops.concat(x, x)) @ y.reshape(-1, 2)
assert z.shape == (4, 2) and (x + ops.mean(x, keepdims=True)).shape == x.shape
assert len(x[1:][1:]) == len(x[2:]) == max(n - 2, 0)
assert len(ops.concat(x[3:], x[:3])) == n
return z"""
    traced(project, body)
    # Only the declared shape is left to check.
    assert len(project.bundle()._kernel("f")["checks"]) == 2


def test_no_edit_is_missed(project, tmp_path, monkeypatch):
    """Each edit keeps the file's size and time, which is all that Python looks at."""
    data, far = project.root / "data.bin", tmp_path / "far" / "far_module.py"
    body = f"""\
import near, far_module
from package import inner
extra = int(open({str(data)!r}).read()) + 1000
return x * np.full(4, near.N + inner.N + far_module.N + extra)"""
    traced(project, body)
    files = [project.root / "templates/near.py", project.root / "package/inner.py", far]
    for file in files:
        project.write(file, "N = 1")
    data.write_text("1")
    monkeypatch.syspath_prepend(far.parent)
    total, modules, path = 1004, set(sys.modules), sys.path[:]
    for file in [None, *files, data, project.root / "templates/f.py"]:
        if file:
            was, total = file.stat(), total + 1
            text = file.read_text()
            is_traced = file.name == "f.py"
            file.write_text(text.replace(*(("1000", "1001") if is_traced else "12")))
            os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))
        report = project.build()
        assert baked_arrays(project) == [[total] * 4]
        assert not file or report.rendered == 0
    assert sys.path == path and not list(project.root.rglob("__pycache__"))
    assert not {"near", "package", "far_module"} & (set(sys.modules) - modules)


def test_watch_follows_what_the_function_reads(project, monkeypatch, capsys):
    data = project.root / "data.npy"
    traced(project, f"import outside\nreturn x * (np.load({str(data)!r}) + outside.N)")
    project.write("outside.py", "N = 10")

    def saves():
        np.save(data, np.ones(4))  # The first bake failed for want of it.
        yield from range(3)
        assert baked_arrays(project) == [[11] * 4]
        project.write("outside.py", "N = 200")
        yield from range(6)
        assert baked_arrays(project) == [[201] * 4]
        raise KeyboardInterrupt

    steps = saves()
    monkeypatch.setattr(bake.time, "sleep", lambda _: next(steps))
    assert (
        main(["build", str(project.root), "-o", str(project.output), "--watch"]) == 130
    )
    assert capsys.readouterr().out.count("watching for changes") == 3


def test_the_tools_see_an_ordinary_kernel(project):
    more = 'uniforms.gain = { type = "f32", default = 1.0 }'
    traced(project, "return ops.k(x), ops.softmax(x * gain)", more, "x, *, gain")
    whole = project.build(debug=True, profiles="baseline")
    [risks] = (note for note in whole.notes if note.startswith("profile"))
    assert "\n  k " in risks and "\n  f" not in risks  # k has an f16 variant.
    assert describe(project.output)["kernels"]["f"]["public"]
    stub = (project.root / "out_wgpack.pyi").read_text()
    assert "out1: Tensor | None" in stub and "-> tuple[Tensor, Tensor]" in stub
    project.build(keep_usage=project.write("used.txt", "k[T=f32]"))
    assert "k[T=f16]" not in wgpack.Bundle.open(project.output)


def test_a_bundle_holds_no_path_and_no_chance(project, tmp_path):
    traced(project, "return ops.concat(x, x[1:]) * np.ones(4)")
    digest = project.build().digest
    project.root = project.root.rename(tmp_path / "moved")
    project.output = project.root / "other.wgpack"
    assert project.build(cache=False).digest == digest


@pytest.mark.parametrize("turn", ["x if i < 3 else -x", "x * {0: 1, 1: 2}[i % 2]"])
def test_no_axis_is_advised_for_a_loops_index(project, turn):
    project.manifest('trace = "f.py:f"\ninputs.x = { type = "f32" }', "f")
    code = f"import wgpack\nf = lambda ops, x: wgpack.loop(5, lambda i, x: {turn}, x)"
    project.template(code, "f.py")
    first = project.error().split("\n")[0]
    assert first.endswith("; choose with ops.where, or split the loop in two")
