"""The WGSL that the builder writes, run against Python's arithmetic."""

import random
import re

import numpy as np
import pytest

import wgpack
from projects import SCALE

DTYPES = {"f32": "f4", "f16": "f2", "i32": "i4", "u32": "u4"}


@pytest.mark.parametrize("type", DTYPES)
def test_uniforms_of_every_length_are_read_back(gpu, bake, type):
    lengths = list(range(1, 18))
    random.Random(type).shuffle(lengths)
    # A scalar after each one lands in any gap that its layout leaves.
    members = [
        (f"{name}{n}", size) for n in lengths for name, size in (("a", n), ("b", 1))
    ]
    total = sum(size for _, size in members)
    manifest = [
        f'template = "k.j2"\nthreads = {total}\nviews.out.vector = 2',
        f'outputs.out = {{ type = "f32", shape = "({total}, 2)" }}',
        *(f'uniforms.{u} = {{ type = "{type}", length = {n} }}' for u, n in members),
    ]
    template = """
        {% call main() %}
        // One store a thread: hundreds of them would take lavapipe long to compile.
        var found = vec2<f32>();
        var i = global_idx;
        {% for u in [NAMES] %}
          {% set n = u.length %}
          found.x += select(0.0, f32({{ u.at("i % " ~ n) }}), i < {{ n }});
          {% for i in range(u.length) %}
          found.y += select(0.0, f32({{ u.at(i) }}), i == {{ i }});
          {% endfor %}
          i -= {{ n }};
        {% endfor %}
        out[global_idx] = found;
        {% endcall %}
    """.replace("NAMES", ", ".join(name for name, _ in members))
    bundle = bake({"manifests/k.toml": "\n".join(manifest), "templates/k.j2": template})
    values = np.arange(total) - (0 if type == "u32" else 80)
    values = (values / (4 if type[0] == "f" else 1)).astype(DTYPES[type])
    parts = np.split(values, np.cumsum([size for _, size in members]))
    args = {
        name: part.tolist() if size > 1 else part.item()
        for (name, size), part in zip(members, parts, strict=False)
    }
    np.testing.assert_array_equal(
        gpu.load(bundle).k(**args).numpy().T, [values, values]
    )


def test_index_helpers_at_every_rank(gpu, bake):
    manifest = """
        template = "k.j2"
        threads = "out.size"
        axes.R = [1, 3, 5, 8]
        inputs.x = { type = "u32" }
        outputs.out = { type = "u32", shape = "x.shape[::-1]" }
        views.out = { shape = "out.shape", rank = "R" }
        let.steps = "strides(x.shape)[::-1]"
        views.x = { shape = "out.shape", strides = "steps", rank = "R" }
    """
    template = """
        {% call main() %}
        let index = {{ out.index("global_idx") }};
        out[{{ out.offset("index") }}] = x[{{ x.offset("index") }}] + {{ x.size }};
        {% endcall %}
    """
    k = gpu.load(bake({"manifests/k.toml": manifest, "templates/k.j2": template})).k
    for rank in range(1, 9):
        shape = (3, 2, 5, 1, 2, 3, 2, 4)[:rank]
        x = np.arange(np.prod(shape), dtype="u4").reshape(shape)
        np.testing.assert_array_equal(k(gpu.tensor(x)).numpy(), x.T + x.size)


FORMULAS = [
    "n * 3 + m - min(n, m)",
    "n // 7 + n % (m + 1) + ceil_div(n, c)",
    "ceil_div(n + 4294967195, 2147483648)",
    "max(n, m, 5) + min(n, m, c)",
    "(n and m) + (n or c) + (not m)",
    "(n < m) + 2 * (n <= m) + 4 * (n > c)",
    "(n >= c) + 2 * (n == m) + 4 * (n != 3)",
    "c if 3 < n <= 50 else m",
    "clamped(n) + 2 * clamped(m) + 4 * on_gpu(n)",
]


@pytest.mark.parametrize("indirect", ["always", "never"])
def test_the_planner_agrees_with_python(gpu, bake, indirect):
    manifest = [
        'template = "k.j2"\nthreads = 1\nparams.c = { type = "int" }',
        f'outputs.out = {{ type = "u32", shape = {len(FORMULAS)} }}',
        *(f'uniforms.{n} = {{ type = "u32", gpu = true, max = 100 }}' for n in "nm"),
        *(f'uniforms.v{i} = "{text}"' for i, text in enumerate(FORMULAS)),
    ]
    body = "".join(f"out[{i}] = uniforms.v{i};" for i in range(len(FORMULAS)))
    template = f"{{% call main() %}}{body}{{% endcall %}}"
    bundle = bake({"manifests/k.toml": "\n".join(manifest), "templates/k.j2": template})
    rng = random.Random(5)
    with wgpack.Runtime(gpu.device, indirect=indirect) as runtime:
        k = runtime.load(bundle).k
        for _ in range(40):
            raw = {name: rng.choice([0, 3, 50, 100, 101, 2**32 - 1]) for name in "nm"}
            values = {name: min(value, 100) for name, value in raw.items()}
            on_gpu = [name for name in raw if rng.random() < 0.7]
            args = values | {
                n: runtime.tensor(np.array([raw[n]], "u4")) for n in on_gpu
            }
            names = {"c": rng.choice([1, 3, 64]), "ceil_div": lambda a, b: -(-a // b)}
            for n in raw:
                names[f"on_gpu_{n}"] = n in on_gpu
                names[f"clamped_{n}"] = n in on_gpu and raw[n] > 100
            texts = (re.sub(r"(clamped|on_gpu)\((.)\)", r"\1_\2", f) for f in FORMULAS)
            expected = [eval(text, names | values) for text in texts]
            assert k(c=names["c"], **args).numpy().tolist() == expected


def test_a_form_feed_ends_a_comment(gpu, bake):
    template = "{% call main() %}y[0] = {{ T }}(1); // note\fy[0] = 2;\n{% endcall %}"
    bundle = bake({"manifests/k.toml": SCALE, "templates/k.j2": template})
    assert gpu.load(bundle).k(gpu.zeros(1)).item() == 2


def test_two_includes_may_share_a_third(gpu, bake):
    files = {
        "manifests/k.toml": SCALE,
        "templates/c.j2": "const TWO = 2.0;\n",
        "templates/a.j2": '{% include "c.j2" %}fn a() -> f32 { return TWO; }\n',
        "templates/b.j2": '{% include "c.j2" %}fn b() -> f32 { return TWO; }\n',
        "templates/k.j2": '{% include "a.j2" %}{% include "b.j2" %}'
        "{% call main() %}y[0] = {{ T }}(a() * b());{% endcall %}",
    }
    assert gpu.load(bake(files)).k(gpu.zeros(1)).item() == 4
