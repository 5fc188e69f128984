"""Narrow and complex elements in a project's own kernels."""

import numpy as np
import pytest

import wgpack
from projects import Project
from runtime_support import raises, same
from wgpack._api.dtypes import DTYPES
from wgpack._bundle.container import read_container
from wgpack.testing import check_kernel

TYPES = ["u8", "i8", "u16", "i16", "c64", "f32"]
TENSORS = f"""\
axes.T = {TYPES}
inputs.x = {{ type = "T" }}
outputs.y = {{ type = "T", shape = "x.shape", start = "overwritten" }}
threads = "y.size"
"""
# Each kernel's extra keys, and the body of its main().
KERNELS = {
    # The four elements of a word come from four workgroups.
    "spread": (
        "",
        """let i = global_idx % 1001u * 4u + global_idx / 1001u;
        {{ y.store("i", x.load(x.size ~ " - 1u - i")) }}""",
    ),
    "twice": (
        'in_place.y = "x"',
        """let v: {{ x.element }} = {{ x.load("global_idx") }};
        {{ y.store("global_idx", "v + v") }};""",
    ),
    "mirror": (
        'views = { x = "(x.shape[0], x.shape[1])", y = "(y.shape[0], y.shape[1])" }',
        """var at = {{ y.index("global_idx") }};
        at[1] = {{ x.dim(1) }} - 1u - at[1];
        {{ y.store("global_idx", x.load(x.offset("at"))) }}""",
    ),
    "from_vectors": (
        "views.x = { vector = 2 }",
        '{{ y.store("global_idx", x.load("global_idx")) }}',
    ),
}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("elements"))
    for name, (keys, body) in KERNELS.items():
        project.manifest(f'template = "{name}.j2"\n{TENSORS}{keys}', name)
        project.template(f"{{% call main() %}}{body}{{% endcall %}}", f"{name}.j2")
    project.manifest(
        TENSORS.replace('"T", shape', '"f32", shape').replace(", 'c64'", "")
        + 'template = "k.j2"'
    )
    project.body('{{ y.store("global_idx", x.load("global_idx")) }}')
    return project.bundle()


def cases(*shape):
    rng = np.random.default_rng(0)
    for type in TYPES:
        values = rng.integers(-40000, 40000, (2, *shape))
        x = values[0] + 1j * values[1] if type == "c64" else values[0]
        yield {"x": x.astype(DTYPES[type])}


@pytest.mark.parametrize(
    ("name", "reference", "shape"),
    [
        ("spread", lambda x: x[::-1], [4004]),
        ("twice", lambda x: x + x, [1027]),
        ("mirror", lambda x: x[:, ::-1], [21, 35]),
        ("from_vectors", lambda x: x, [40]),
    ],
)
def test_neighbours_lose_nothing(bundle, name, reference, shape):
    check_kernel(name, reference, cases(*shape), bundle=bundle, devices="normal")


def test_a_load_has_the_sign_of_its_type(gpu, bundle):
    widen = gpu.load(bundle).k
    for type in ("u8", "i8", "u16", "i16"):
        limits = np.iinfo(DTYPES[type])
        x = gpu.tensor([limits.min, 1, limits.max], type)
        assert (x.dtype, x.nbytes) == (DTYPES[type], 3 * limits.bits // 8)
        same(widen(x), [limits.min, 1, limits.max])


def requires(project):
    project.build()
    return read_container(project.output.read_bytes(), "it")["requires"]


def test_a_bundle_says_when_it_has_a_later_type(tmp_path):
    project = Project(tmp_path)
    for type, wanted in (("u8", ["core"]), ("i16", ["core", "element-types"])):
        project.manifest(
            TENSORS.replace(str(TYPES), f'["{type}"]') + 'template = "k.j2"'
        )
        assert requires(project) == wanted


def test_a_project_keeps_the_names_that_became_types(gpu, tmp_path):
    project = Project(tmp_path)
    project.manifest("""
        template = "k.j2"
        threads = "y.size"
        structs.c64 = { re = "f32", im = "f32", id = "u32" }
        axes.u16 = ["f32", "i32"]
        constants.i8 = 3
        inputs = { x = { type = "u16" }, i16 = { type = "c64" } }
        outputs.y = { type = "u16", shape = "x.shape" }
    """)
    project.body("y[global_idx] = x[global_idx] + {{ u16 }}(i16[1].id * {{ i8 }});")
    assert requires(project) == ["core"]
    kernel = gpu.load(project.output).k
    records = gpu.tensor([(0, 0, 1), (0, 0, 2)], kernel.structs["c64"])
    same(kernel(gpu.tensor([1, 2]), records), [7, 8])
    with pytest.raises(wgpack.Error, match="i16 must be struct"):
        kernel(gpu.tensor([1, 2]), gpu.tensor([1j, 2j]))


def test_a_number_stands_for_any_type(gpu, tmp_path):
    project = Project(tmp_path)
    project.manifest(TENSORS + 'inputs.n = { type = "T" }\ntemplate = "k.j2"')
    project.body('{{ y.store("global_idx", x.load("global_idx") ~ "+" ~ n.load(0)) }}')
    kernel = gpu.load(project.bundle()).k
    same(kernel(gpu.tensor([1 + 2j]), 3), [4 + 2j])
    same(kernel(gpu.tensor([1], "i8"), -3), [-2])
    with raises("k: n must be an integer from -128 to 127 (i8), but got 128"):
        kernel(gpu.tensor([1], "i8"), 128)


@pytest.mark.parametrize(
    ("keys", "body", "message"),
    [
        ("", "x.store(0, 1)", "x is read-only; to store to it, give it access"),
        ("views.y.vector = 4", "y.store(0, 1)", "y is bound as vectors"),
        ('views.grid = "(2, 2)"', "grid.load(0)", "grid is only a shape"),
    ],
)
def test_mistakes(tmp_path, keys, body, message):
    project = Project(tmp_path)
    project.more(keys)
    project.body(f"{{{{ {body} }}}}")
    assert f"templates/k.j2:3: {message}" in project.error()
