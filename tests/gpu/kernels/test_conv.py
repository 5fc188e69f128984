import numpy as np
import onnxruntime
from onnx import TensorProto, helper

from gpu.kernels.cases import FLOATS, check, noise

# x, w, and the other arguments.
CONVS = [
    ((2, 8, 9, 7), (16, 8, 3, 3), {"pads": (1, 1, 1, 1)}),
    ((1, 3, 20, 23), (8, 3, 7, 7), {"strides": (2, 2), "pads": (3, 3, 3, 3)}),
    (
        (2, 6, 7, 5),
        (9, 2, 2, 3),
        {"groups": 3, "dilations": (3, 1), "pads": (0, 2, 1, 0)},
    ),
    ((2, 5, 17), (7, 5, 3), {"strides": (2,), "pads": (2, 0)}),
]


def oracle(operator):
    def reference(x, w, bias=None, groups=1, **attributes):
        feeds = {"x": x, "w": w} | ({} if bias is None else {"bias": bias})
        node = helper.make_node(operator, feeds, ["y"], group=groups, **attributes)
        *inputs, y = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
            for name in (*feeds, "y")
        )
        model = helper.make_model_gen_version(
            helper.make_graph([node], operator, inputs, [y]),
            opset_imports=[helper.make_opsetid("", 17)],
        )
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return session.run(None, {k: v.astype("f4") for k, v in feeds.items()})[0]

    return reference


def eighths(shape, dtype, seed):
    """Numbers whose products add up exactly in f32, in whatever order."""
    return np.rint(noise(shape, dtype, seed) * 2) / 8


def test_conv():
    cases = [
        {
            "x": eighths(x, t, 1),
            "w": eighths(w, t, 2),
            "bias": eighths(w[:1], t, 3),
            **more,
        }
        for t in FLOATS
        for x, w, more in CONVS
    ]
    check("conv", oracle("Conv"), cases)
