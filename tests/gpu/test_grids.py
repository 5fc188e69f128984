"""Grids with sides: ids under folding, with barriers, and with counts on the GPU."""

import msgpack
import numpy as np
import pytest

import wgpack
from wgpack.testing import check_kernel
from wgpack_aot import BuildError

VISIT = """
    {% call main() %}
      let at = (global_id.z * {{ ids.dim(1) }} + global_id.y) * {{ ids.dim(2) }}
        + global_id.x;
      for (var i = 0u; i < 3u; i++) {
        atomicAdd(&ids[at * 9u + i], global_id[i] + 1u);
        atomicAdd(&ids[at * 9u + 3u + i], local_id[i]);
        atomicAdd(&ids[at * 9u + 6u + i], group_id[i]);
      }
    {% endcall %}
"""
IDS = """
    template = "visit.wgsl.j2"
    {launch}
    views.ids = "(11, 12, 13, 9)"
    outputs.ids = {{ type = "u32", shape = "(11, 12, 13, 9)", atomic = true }}
    [uniforms]
    w = {{ type = "u32"{count} }}
    h = {{ type = "u32" }}
    d = {{ type = "u32"{count} }}
"""
ON_GPU = ", gpu = true, max = 11"
LAUNCHES = {
    "box": ('threads = ["w", "h", "d"]\nworkgroup_size = [4, 3, 2]', ""),
    "counted": ('threads = ["w", "h", "d"]\nworkgroup_size = [4, 3, 2]', ON_GPU),
    "groups": ('workgroups = "(w, h)"\nworkgroup_size = [4, 1, 2]', ON_GPU),
    "usual": ('threads = ["w", "h"]', ""),
    "line": ('threads = ["w"]\nworkgroup_size = 4', ""),
}


@pytest.fixture(scope="module")
def bundle(bake):
    files = {
        f"manifests/{name}.toml": IDS.format(launch=launch, count=count)
        for name, (launch, count) in LAUNCHES.items()
    }
    files["templates/visit.wgsl.j2"] = VISIT
    files["manifests/turn.toml"] = """
        template = "turn.wgsl.j2"
        workgroups = ["ceil_div(w, SIDE)", "ceil_div(h, SIDE)"]
        workgroup_size = ["SIDE", "SIDE"]
        axes.SIDE = [4, 2]
        inputs.x = { type = "f32" }
        outputs.y = { type = "f32", shape = "(w, h)", start = "overwritten" }
        uniforms = { h = "x.shape[0]", w = "x.shape[1]" }
    """
    files["templates/turn.wgsl.j2"] = """
        var<workgroup> tile: array<f32, {{ workgroup_size }}>;
        {% call main() %}
          if global_id.x < uniforms.w && global_id.y < uniforms.h {
            tile[local_idx] = x[global_id.y * uniforms.w + global_id.x];
          }
          workgroupBarrier();
          let to = group_id.yx * {{ workgroup_size[0] }}u + local_id.xy;
          if to.x < uniforms.h && to.y < uniforms.w {
            y[to.y * uniforms.h + to.x] = tile[local_id.x * {{ SIDE }}u + local_id.y];
          }
        {% endcall %}
    """
    return bake(files)


def expected(threads, size):
    places = np.stack(np.indices((11, 12, 13))[::-1], -1)
    ids = np.concatenate([places + 1, places % size, places // size], -1)
    return ids * (places < threads).all(-1, keepdims=True)


def count(n):
    return np.array([n], "u4")


@pytest.mark.parametrize(
    ("name", "threads", "size"),
    [
        ("box", lambda w, h, d: (w, h, d), (4, 3, 2)),
        ("usual", lambda w, h, d: (w, h, 1), (16, 16, 1)),
        ("line", lambda w, h, d: (w, 1, 1), (4, 1, 1)),
    ],
)
def test_each_thread_has_its_own_place(bundle, name, threads, size):
    sides = [(13, 12, 11), (5, 7, 3), (1, 1, 1), (0, 4, 4), (4, 0, 4)]
    cases = [dict(zip("whd", s, strict=True)) for s in sides]
    check_kernel(name, lambda **s: expected(threads(**s), size), cases, bundle=bundle)


def test_sides_may_be_counts_on_the_gpu(bundle):
    def reference(w, h, d):
        w, d = (min(np.ravel(n)[0], 11) for n in (w, d))
        return expected((w, h, d), (4, 3, 2))

    counts = [(count(9), count(99)), (count(0), 3), (5, count(0)), (6, 5)]
    cases = [{"w": w, "h": 12, "d": d} for w, d in counts]
    check_kernel("counted", reference, cases, bundle=bundle)


def test_workgroups_may_be_counts_on_the_gpu(bundle):
    want = expected((12, 10, 2), (4, 1, 2))
    cases = [{"w": w, "h": 10, "d": 0} for w in (3, count(3))]
    check_kernel("groups", lambda **_: want, cases, bundle=bundle)


def test_a_barrier_works_in_a_grid_of_workgroups(bundle):
    x = np.arange(19 * 23, dtype="f4").reshape(19, 23)
    check_kernel("turn", lambda x: x.T, [{"x": x}], bundle=bundle)


def test_a_grid_needs_nothing_new_of_the_runtime(bundle):
    assert msgpack.unpackb(bundle.read_bytes())["requires"] == ["core"]


@pytest.mark.parametrize("threads", ['"2"', '["2", "1"]'])
def test_a_project_keeps_its_own_use_of_the_names(gpu, bake, threads):
    own = "let local_id = local_idx;" if threads == '"2"' else ""
    bundle = bake(
        {
            "manifests/own.toml": f"""
                template = "own.wgsl.j2"
                threads = {threads}
                inputs.group_id = {{ type = "u32" }}
                outputs.y = {{ type = "u32", shape = "2" }}
                uniforms.global_id = {{ type = "u32" }}
            """,
            "templates/own.wgsl.j2": f"""
                {{% call main() %}}
                  {own}
                  let i = vec3(local_id).x;
                  y[i] = group_id[i] + uniforms.global_id;
                {{% endcall %}}
            """,
        }
    )
    y = gpu.load(bundle).own(gpu.tensor([1, 2], "u32"), global_id=10)
    assert y.numpy().tolist() == [11, 12]


def test_a_negative_side_is_refused(gpu, bake):
    manifest = 'template = "t.wgsl.j2"\nworkgroups = ["n", "n"]\nparams.n.type = "int"'
    files = {"templates/t.wgsl.j2": "{% call main() %}{% endcall %}"}
    library = gpu.load(bake(files | {"manifests/k.toml": manifest}))
    with pytest.raises(wgpack.Error, match=r"workgroups_x must be an integer from 0"):
        library.k(n=-2)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ("threads = [1, 2, 3, 4]", "takes one to three items, but has 4"),
        ("threads = []", "takes one to three items, but has 0"),
        ('threads = [4, "3 / 2"]', "must be an integer, but is a float"),
        ("threads = [4, 4]\nworkgroup_size = [64, 32]", "makes 2048 threads"),
        ("threads = [4, 4]\nworkgroup_size = [8, 0]", "must be an integer from 1"),
    ],
)
def test_a_wrong_grid_is_refused(bake, launch, message):
    files = {"templates/t.wgsl.j2": "{% call main() %}{% endcall %}"}
    with pytest.raises(BuildError, match=message):
        bake(files | {"manifests/k.toml": f'template = "t.wgsl.j2"\n{launch}'})
