"""Attention on operands that seeded chains of moves make, which it reads in place."""

import math
import random

import pytest

from onnx_models import assert_agrees, bake_model, feeds_of, model_of

SHAPE = 4, 6, 2, 8  # After the free batch.


class Chain:
    """Writes moves of x that leave its batch first. `shape` is that of the rest."""

    def __init__(self, name, rng):
        self.name, self.rng, self.lines = name, rng, []
        self.last, self.shape = "x", list(SHAPE)

    def add(self, op, *constants):
        made = f"{self.name}_{len(self.lines)}"
        names = [f"{made}_{i}" for i in range(len(constants))]
        self.lines += [f"{n} = {c}" for n, c in zip(names, constants, strict=True)]
        self.lines.append(f"{made} = {op}({', '.join([self.last, *names])})")
        self.last = made

    def reshape(self, shape):
        self.shape = list(shape)
        self.add("Reshape", [0, *shape])

    def move(self):
        rng, shape = self.rng, self.shape
        # The last axis is mostly left alone, or nothing could be read in place.
        axis = rng.randrange(len(shape) - (rng.random() < 0.9))
        size = shape[axis]
        match rng.choice(["transpose", "slice", "pick", "repeat", "merge"]):
            case "transpose":
                perm = [
                    *rng.sample(range(len(shape) - 1), len(shape) - 1),
                    len(shape) - 1,
                ]
                self.add(f"Transpose<perm = {[0, *(a + 1 for a in perm)]}>")
                self.shape = [shape[a] for a in perm]
            case "slice":
                start, step = rng.randrange(size), rng.choice([1, 1, 2, -1])
                self.add("Slice", [start], [99 * step], [axis + 1], [step])
                shape[axis] = len(range(size)[start : 99 * step : step])
            case "pick" if len(shape) > 2:
                self.add(f"Gather<axis = {axis + 1}>", rng.randrange(-size, size))
                del shape[axis]
            case "repeat" if len(shape) < 6:
                self.reshape([*shape[:axis], 1, *shape[axis:]])
                self.shape[axis] = 2
                self.add("Expand", [1, *self.shape])
            case "merge" if len(shape) > 2:
                merged = math.prod(shape[axis : axis + 2])
                self.reshape([*shape[:axis], merged, *shape[axis + 2 :]])


def attention(name, rng):
    chain = Chain(name, rng)
    for _ in range(rng.randrange(1, 5)):
        chain.move()
    *leading, size = chain.shape
    cut = rng.randrange(len(leading) + 1)
    chain.reshape([math.prod(leading[:cut]), math.prod(leading[cut:]), size])
    if rng.random() < 0.5:
        chain.add("Transpose<perm = [0, 2, 1, 3]>")
    x = chain.last
    return [*chain.lines, f"y_{name} = Attention({x}, {x}, {x})"]


@pytest.mark.parametrize("seed", range(2))
def test_seeded_chains_of_moves(gpu, tmp_path, seed):
    rng = random.Random(seed)
    lines = [line for i in range(16) for line in attention(f"a{i}", rng)]
    model = model_of(f"float[b, {str(SHAPE)[1:-1]}] x", lines, 23)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    for batch in 1, 3:
        assert_agrees(gpu, kernel, model, feeds_of(model, b=batch))
