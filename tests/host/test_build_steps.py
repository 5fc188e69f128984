"""Steps, stock kernels in a user's bundle, and counts on the GPU."""

import pytest

from projects import SCALE

STEPS = """\
inputs.a = { type = "f32" }
inputs.i = { type = "i32" }
outputs.b = { type = "f32", shape = "a.shape" }
uniforms.m = { type = "u32", gpu = true, max = "a.size" }
[[steps]]
"""
COUNTED = SCALE.replace('"y.size"', '"WORK"') + (
    'uniforms.n = { type = "u32", gpu = true, max = "x.size" }\n'
)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("", "5: steps[0]: k also needs x, n"),
        ('xx = "a"', "7: steps[0].args.xx: k has no argument 'xx'; did you mean 'x'?"),
        ('x = "i", n = 1', "7: steps[0].args.x: k takes x as f32 or f16, but i is i32"),
        ('x = 1, n = "a"', "7: steps[0].args.n: a count is u32, and a is not"),
        ("x = 1, n = 1, y = 2", "7: steps[0].args.y: k writes y, so it takes a tensor"),
        (
            'x = "b", y = "a", n = 1',
            "7: steps[0].args.y: k writes y, but a is read-only; give it access = "
            '"read_write"',
        ),
        (
            'x = "reshape(b, b.size)", y = "b", n = 1',
            "7: steps[0].args.y: b is also given as x, and k writes one of the two; "
            "use a scratch tensor",
        ),
        (
            'x = "a", n = 1, gain = "a"',
            "7: steps[0].args.gain: k takes gain from the host, so it cannot be the "
            "tensor a",
        ),
        (
            'x = "a", n = "m + 1"',
            "7: steps[0].args.n: m may be on the GPU, where the host cannot see it, so "
            "it cannot feed a step, except by its bare name as a gpu uniform",
        ),
    ],
)
def test_wiring_is_checked(project, args, message):
    gain = 'uniforms.gain = { type = "f32", default = 1 }'
    project.manifest(COUNTED.replace("WORK", "n") + gain)
    project.manifest(f'{STEPS}call = "k"\nargs = {{ {args} }}', "s")
    assert project.error() == f"manifests/s.toml:{message}"


def test_an_unknown_kernel(project):
    project.manifest(f'{STEPS}call = "softmx"', "s")
    assert project.error() == (
        "manifests/s.toml:6: steps[0].call: there is no kernel 'softmx'; did you mean "
        "'softmax'?"
    )


def test_a_cycle_of_steps(project):
    for name, callee in ("pq", "qr", "rp"):
        project.manifest(f'steps = [{{ call = "{callee}" }}]', name)
    assert project.error() == (
        "manifests/p.toml:1: steps[0].call: kernels call each other: p -> q -> r -> p"
    )


def test_stock_kernels_are_copied_in_with_their_own_steps(project):
    project.manifest(SCALE, "neg")
    steps = [("neg", "x"), ("stock:neg", "x"), ("sum", "x")]
    text = "[[steps]]\n".join(f'call = "{k}"\nargs.{arg} = "a"\n' for k, arg in steps)
    project.manifest(STEPS + text + 'args.out = "reshape(b, ())"', "s")
    bundle = project.bundle()

    def calls(name):
        programs = bundle._kernel(name)["programs"]
        return [step["call"] for program in programs for step in program["steps"] or ()]

    assert bundle.kernels() == ["k", "neg", "s"]
    assert calls("s") == ["neg", "stock:neg", "stock:sum"]
    names = calls("stock:sum")
    assert names
    while names:
        name = names.pop()
        assert name.startswith("stock:")
        names += calls(name)
        assert calls(name) or any(key.startswith(name) for key in bundle.keys())  # noqa: SIM118


def test_a_plan_leaves_the_host_all_that_it_can_see(project):
    project.manifest(
        COUNTED.replace("WORK", "tiles * cols")
        + 'let.tiles = "ceil_div(n, 8)"\n'
        + 'uniforms.cols = "x.shape[-1]"\n'
        + 'uniforms.last = "0 if clamped(n) else n + x.size // 2"\n'
    )
    project.body("let a = uniforms.n + uniforms.last + uniforms.cols;")
    bundle = project.bundle()
    record = bundle._kernel("k")
    [program] = record["programs"]
    assert list(record["let"]) == ["cols"]
    assert program["work"] == ["*", ["ceil_div", "n", 8], "given.0"]
    assert program["plan"] == {
        "key": "k@plan[]",
        "given": ["cols", ["//", ["attr", "x", "size"], 2]],
        "values": {"n": "n", "last": ["if", "n.clamped", 0, ["+", "n", "given.1"]]},
    }
    variant = bundle._variant("k[T=f32]")
    assert [field["name"] for field in variant["uniforms"]["fields"]] == ["cols"]
    assert [field["name"] for field in variant["plan"]["fields"]] == [
        *("grid.x", "grid.y", "grid.z", "grid.workgroups", "grid.threads", "n", "last")
    ]
    assert "wp_plan.n + wp_plan.last + uniforms.cols" in bundle.source("k[T=f32]")


@pytest.mark.parametrize(
    ("work", "extra", "message"),
    [
        ("n * 0.5", "", "2: threads: the planner works in u32, and 0.5 is not one"),
        ("next_pow2(n)", "", "2: threads: n may be on the GPU, where only + - * // %"),
        ("n", 'let.m = "n"\nwhen = "m > 1"', "8: when: n may be on the GPU, where the"),
        (
            "n",
            'views.x = "(clamped(n),)"',
            "7: views.x: n may be on the GPU, where the",
        ),
        ("n", 'uniforms.f = { type = "f32", value = "n" }', "7: uniforms.f: a value"),
    ],
)
def test_what_a_count_cannot_do(project, work, extra, message):
    project.manifest(COUNTED.replace("WORK", work) + extra)
    assert project.error().startswith(f"manifests/k.toml:{message}")


def test_inlining_cannot_double_without_end(project):
    lets = "".join(f'let.v{i + 1} = "v{i} + v{i}"\n' for i in range(40))
    project.manifest(COUNTED.replace("WORK", "v40") + 'let.v0 = "n"\n' + lets)
    assert project.error() == (
        "manifests/k.toml:2: threads: the expression has over 5000 parts"
    )


def test_an_output_that_no_step_writes(project):
    project.manifest("""
        inputs.x = { type = "f32" }
        outputs.y = { type = "f32", shape = "x.shape" }
        steps = [{ call = "relu", args = { x = "x" } }]
    """)
    assert project.error() == (
        "manifests/k.toml:2: outputs.y: no step writes it; pass it in a step's args"
    )


@pytest.mark.parametrize("prefix", ["", "stock:"])
@pytest.mark.parametrize("name", ["sum_parts", "steps/sum_parts", "families/unary"])
def test_a_private_stock_kernel_cannot_be_called(project, prefix, name):
    project.manifest(f'{STEPS}call = "{prefix}{name}"', "s")
    assert project.error() == (
        f"manifests/s.toml:6: steps[0].call: the stock kernel {name} is private"
    )


def calling(*paths):
    steps = (f'{{ call = "{path}", args = {{ x = "x", y = "y" }} }}' for path in paths)
    return f"""
        inputs.x = {{ type = "f32" }}
        outputs.y = {{ type = "f32", shape = "x.shape" }}
        steps = [{", ".join(steps)}]
    """


def test_a_step_reaches_a_subfolder_by_path(project):
    project.manifest(calling("steps/outer", "./steps/deep/inner"), "s")
    project.manifest(calling("steps/deep/inner", "k"), "steps/outer")
    project.manifest('extends = "families/copy.toml"', "steps/deep/inner")
    project.manifest(SCALE, "families/copy")
    project.manifest("not TOML, and never called", "steps/k")
    bundle = project.bundle()
    assert sorted(bundle.kernels()) == ["k", "s"]
    assert sorted(bundle.keys()) == [
        *("inner[T=f16]", "inner[T=f32]", "k[T=f16]", "k[T=f32]")
    ]
    assert bundle._kernel("inner")["file"] == "manifests/steps/deep/inner.toml"

    project.manifest(SCALE.replace(', "f16"', ""), "steps/deep/inner")
    assert project.bundle().keys() == project.bundle(cache=False).keys()
    assert "inner[T=f16]" not in project.bundle().keys()  # noqa: SIM118


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (
            ["a/k"],
            "manifests/a/k.toml and manifests/k.toml would both be the kernel k; "
            "rename one",
        ),
        (
            ["a/part", "b/part"],
            "manifests/b/part.toml and manifests/a/part.toml would both be the kernel "
            "part; rename one",
        ),
        (["../outside"], "'../outside' is not a path under manifests/"),
        (["a/../../outside"], "'a/../../outside' is not a path under manifests/"),
        (["/a/part"], "'/a/part' is not a path under manifests/"),
        (["C:/a/part"], "'C:/a/part' is not a path under manifests/"),
        (["part"], "part is in a subfolder, so call it as 'a/part'"),
        (["a/part.toml"], "there is no kernel 'a/part.toml'; did you mean 'a/part'?"),
    ],
)
def test_a_wrong_path_in_a_step(project, paths, message):
    for name in ("a/k", "a/part", "b/part", "../outside"):
        project.manifest(SCALE, name)
    project.manifest(calling(*paths), "s")
    place = f"manifests/s.toml:3: steps[{len(paths) - 1}].call"
    assert project.error() == f"{place}: {message}"
