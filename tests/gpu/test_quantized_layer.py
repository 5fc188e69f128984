import runpy
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "quantized_layer.py"


def test_a_real_projection_agrees_with_onnx_runtime():
    example = runpy.run_path(EXAMPLE)
    results = list(example["compare"](example["load_projection"]()))
    assert [result[:2] for result in results] == [(4, 1), (4, 64), (8, 1), (8, 64)]
    for bits, _, error, loss in results:
        assert error < 1e-4
        assert 0 < loss < 2 / 2**bits
