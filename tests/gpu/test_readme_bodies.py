"""The six manifests in the README bake and run as they are written."""

import re
from pathlib import Path

import numpy as np
import onnx

import wgpack_aot
from onnx_models import model_of

ROOT = Path(__file__).parents[2]
HEAT = """
@group(0) @binding(0) var<storage, read> state: array<f32>;
@group(0) @binding(1) var<storage, read_write> next: array<f32>;

@compute @workgroup_size(1, 1)
fn cool(@builtin(global_invocation_id) id: vec3u) {
  next[3 * id.y + id.x] = state[3 * id.y + id.x] - 1;
}
"""


def test_each_kind_of_body(gpu, tmp_path):
    page = (ROOT / "README.md").read_text("utf-8")
    block = page.split("```toml\n")[1].split("```")[0]
    files = {f"manifests/{m.split()[1][:-1]}": m for m in block.split("\n\n")}
    edges, files["templates/rows.py"] = re.findall(r"def .*", block)
    files["templates/filters.py"] = f"import numpy as np\n{edges}"
    files["templates/twice.wgsl.j2"] = re.search(r"{% call.*", block)[0]
    files["templates/heat.wgsl"] = HEAT
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    model = model_of("float[n, 3] x", "y = Neg(x)")
    onnx.save(model, tmp_path / "templates" / "encoder.onnx")
    wgpack_aot.build(tmp_path, tmp_path / "out.wgpack")
    mine, x = gpu.load(tmp_path / "out.wgpack"), np.array([[1, 2, 6], [0, 0, 3]], "f4")
    expected = {"encoder": -x, "centre": x - x.mean(1, keepdims=True), "heat": x - 1}
    expected |= {"twice": 2 * x, "square": x * x, "edges": np.hypot(*np.gradient(x))}
    assert sorted(mine) == sorted(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(mine[name](gpu.tensor(x)).numpy(), values, atol=1e-6)
