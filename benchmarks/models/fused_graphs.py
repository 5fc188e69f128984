"""Whisper and OLMo 2 in ONNX Runtime's fused operators, from a network's weights.

ORT's optimizer fuses no attention in Whisper's export, so these are written by hand.
A decoder's graph takes one token, its position `last`, and `total`, which is one more.
Its caches are written in place and no shape changes, so that ORT can capture it.
"""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from benchmarks.common import ort_graphs
from benchmarks.common.ort_graphs import Spec
from benchmarks.models.decoders import Decoder

CONTRIB = "com.microsoft"
_LENGTHS = "last", "total"


class Graph(ort_graphs.Graph):
    def __init__(self, sizes: Decoder, dtype: str) -> None:
        super().__init__(dtype)
        self.sizes = sizes
        self.inputs: dict[str, Spec] = {}
        self.outputs: dict[str, Spec] = {}

    def product(self, x: str, *linears: Any) -> str:
        weights = np.concatenate([linear.weight for linear in linears])
        return self.add("MatMul", x, self.floats(weights.T))

    def linear(self, x: str, *linears: Any) -> str:
        """Several share one product."""
        biases = [
            np.zeros(m.out_features) if m.bias is None else m.bias for m in linears
        ]
        bias, x = np.concatenate(biases), self.product(x, *linears)
        return self.add("Add", x, self.floats(bias)) if bias.any() else x

    def skip_norm(self, x: str, skip: str, norm: Any, *bias: Any) -> tuple[str, str]:
        """Return the norm of x + skip + bias, and that sum."""
        out = [f"{x}.normed", "", "", f"{x}.sum"]
        weights = map(self.floats, (norm.weight, norm.bias, *bias))
        op = "SkipLayerNormalization"
        self.add(op, x, skip, *weights, out=out, domain=CONTRIB, epsilon=norm.eps)
        return out[0], out[3]

    def add_back(self, x: str, linear: Any, skip: str, norm: Any) -> tuple[str, str]:
        return self.skip_norm(self.product(x, linear), skip, norm, linear.bias)

    def feed_forward(self, x: str, layer: Any, skip: str, norm: Any) -> tuple[str, str]:
        x, bias = self.product(x, layer.fc1), self.floats(layer.fc1.bias)
        x = self.add("BiasGelu", x, bias, domain=CONTRIB)
        return self.add_back(x, layer.fc2, skip, norm)

    def rms_norm(self, x: str, norm: Any) -> str:
        op, gain = "SimplifiedLayerNormalization", self.floats(norm.weight)
        return self.add(op, x, gain, axis=-1, epsilon=norm.variance_epsilon)

    def attend(
        self, name: str, qkv: list[str], capacity: int, *lengths_and_tables: str
    ) -> str:
        """Write one key and value to the caches of this name, and attend to them."""
        sizes, caches = self.sizes, [f"{name}.k", f"{name}.v"]
        spec = (1, sizes.key_heads, capacity, sizes.head_size), self.dtype
        past, present = ([f"{t}.{c}" for c in caches] for t in ("past", "present"))
        self.inputs |= dict.fromkeys(past, spec)
        self.outputs |= dict.fromkeys(present, spec)
        return self.add(
            "GroupQueryAttention",
            *(*qkv, *past, *lengths_and_tables),
            out=[f"mixed.{name}", *present],
            domain=CONTRIB,
            num_heads=sizes.heads,
            kv_num_heads=sizes.key_heads,
            do_rotary=int(len(lengths_and_tables) > 2),
        )

    def decoder(self, x: str, head: Any) -> bytes:
        """The logits are f32, since NumPy is slow to compare f16."""
        self.add("Cast", self.product(x, head), out=["logits"], to=TensorProto.FLOAT)
        step = {"token": ((1, 1), "i4"), "last": ((1,), "i4"), "total": ((1,), "i4")}
        logits = {"logits": ((1, 1, self.sizes.vocabulary), "f4")}
        return self.model(step | self.inputs, logits | self.outputs)


def _features(graph: Graph, filters: Any, frames: int) -> str:
    """The log-mel spectrum, in f32, with the Fourier transform as one product."""
    add, constant = graph.add, graph.constant

    def f32(values: Any) -> str:
        return constant(values, "f4")

    waves = np.fft.rfft(np.diag(np.hanning(401)[:-1]))
    x = add("Pad", "sound", constant([0, 200, 0, 200]), mode="reflect")
    windows = np.arange(frames)[:, None] * 160 + np.arange(400)
    x = add("Gather", x, constant(windows, "i4"), axis=1)
    x = add("MatMul", x, f32(np.hstack([waves.real, waves.imag])))
    x = add("MatMul", add("Mul", x, x), f32(np.vstack([filters, filters])))
    x = add("Mul", add("Log", add("Clip", x, f32(1e-10))), f32(0.25 / np.log(10)))
    peak = add("ReduceMax", add("ReduceMax", x, constant([2])), constant([1]))
    floor = add("Sub", peak, f32(2))
    x = add("Add", add("Relu", add("Sub", x, floor)), add("Add", floor, f32(1)))
    x = add("Cast", x, to=helper.np_dtype_to_tensor_dtype(graph.dtype))
    return add("Transpose", x, perm=[0, 2, 1])


def whisper_encoder(network: Any, sizes: Decoder, filters: Any, dtype: str) -> bytes:
    """From sound to the keys and values of each layer's cross-attention."""
    graph, encoder = Graph(sizes, dtype), network.model.encoder
    add, places = graph.add, len(encoder.embed_positions.weight)
    x = _features(graph, filters, 2 * places)
    for conv in encoder.conv1, encoder.conv2:
        weights = map(graph.floats, (conv.weight, conv.bias))
        x = add("Gelu", add("Conv", x, *weights, pads=[1, 1], strides=conv.stride))
    x = add("Transpose", x, perm=[0, 2, 1])
    norms = [layer.self_attn_layer_norm for layer in encoder.layers]
    positions = graph.floats(encoder.embed_positions.weight[None])
    normed, x = graph.skip_norm(x, positions, norms[0])
    for index, norm in enumerate([*norms[1:], encoder.layer_norm]):
        layer = encoder.layers[index]
        own = layer.self_attn
        qkv = (graph.linear(normed, p) for p in (own.q_proj, own.k_proj, own.v_proj))
        mixed = add("MultiHeadAttention", *qkv, domain=CONTRIB, num_heads=sizes.heads)
        normed, x = graph.add_back(mixed, own.out_proj, x, layer.final_layer_norm)
        normed, x = graph.feed_forward(normed, layer, x, norm)
    shape = 1, sizes.heads, places, sizes.head_size
    heads = graph.constant([1, places, sizes.heads, sizes.head_size])
    for index, layer in enumerate(network.model.decoder.layers):
        for kind in "kv":
            x = graph.linear(normed, getattr(layer.encoder_attn, f"{kind}_proj"))
            whole, final = f"past.heard{index}.{kind}", f"final{index}.{kind}"
            add("Transpose", add("Reshape", x, heads), out=[whole], perm=[0, 2, 1, 3])
            add("Gather", x, graph.constant([places - 1], "i4"), out=[final], axis=1)
            graph.outputs |= {
                whole: (shape, dtype),
                final: ((1, 1, sizes.width), dtype),
            }
    return graph.model({"sound": ((1, places * 320), "f4")}, graph.outputs)


def whisper_decoder(network: Any, sizes: Decoder, capacity: int, dtype: str) -> bytes:
    """MultiHeadAttention would copy the encoder's keys and values for each token. So
    they are a cache in place too, and only their final row is written again."""
    graph, decoder = Graph(sizes, dtype), network.model.decoder
    places = network.config.max_source_positions
    lengths = [graph.constant([n], "i4") for n in (places - 1, places)]
    x = graph.add("Gather", graph.floats(decoder.embed_tokens.weight), "token")
    positions = graph.floats(decoder.embed_positions.weight[None])
    place = graph.add("Gather", positions, "last", axis=1)
    norms = [layer.self_attn_layer_norm for layer in decoder.layers]
    normed, x = graph.skip_norm(x, place, norms[0])
    for index, norm in enumerate([*norms[1:], decoder.layer_norm]):
        layer = decoder.layers[index]
        own, cross = layer.self_attn, layer.encoder_attn
        qkv = graph.linear(normed, own.q_proj, own.k_proj, own.v_proj)
        mixed = graph.attend(str(index), [qkv, "", ""], capacity, *_LENGTHS)
        normed, x = graph.add_back(
            mixed, own.out_proj, x, layer.encoder_attn_layer_norm
        )
        q, final = (
            graph.linear(normed, cross.q_proj),
            [f"final{index}.{x}" for x in "kv"],
        )
        graph.inputs |= dict.fromkeys(final, ((1, 1, sizes.width), dtype))
        mixed = graph.attend(f"heard{index}", [q, *final], places, *lengths)
        normed, x = graph.add_back(mixed, cross.out_proj, x, layer.final_layer_norm)
        normed, x = graph.feed_forward(normed, layer, x, norm)
    return graph.decoder(normed, network.proj_out)


def olmo(network: Any, sizes: Decoder, capacity: int, dtype: str) -> bytes:
    graph, model = Graph(sizes, dtype), network.model
    add, product, norm = graph.add, graph.product, graph.rms_norm
    angles = np.outer(np.arange(capacity), model.rotary_emb.inv_freq.numpy())
    tables = graph.floats(np.cos(angles)), graph.floats(np.sin(angles))
    x = add("Gather", graph.floats(model.embed_tokens.weight), "token")
    for index, layer in enumerate(model.layers):
        own, mlp = layer.self_attn, layer.mlp
        q = norm(product(x, own.q_proj), own.q_norm)
        k = norm(product(x, own.k_proj), own.k_norm)
        qkv = [q, k, product(x, own.v_proj)]
        mixed = graph.attend(str(index), qkv, capacity, *_LENGTHS, *tables)
        mixed = product(mixed, own.o_proj)
        x = add("Add", x, norm(mixed, layer.post_attention_layernorm))
        gate = add("QuickGelu", product(x, mlp.gate_proj), domain=CONTRIB, alpha=1.0)
        down = product(add("Mul", gate, product(x, mlp.up_proj)), mlp.down_proj)
        x = add("Add", x, norm(down, layer.post_feedforward_layernorm))
    return graph.decoder(norm(x, model.norm), network.lm_head)
