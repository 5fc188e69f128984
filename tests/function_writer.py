"""Writes a seeded random function, whose tensors share memory in every way they can.

A tensor has one of four shapes, each known by a letter. In the lines below, a capital
stands for any earlier tensor of that shape, and `F!` for one that may be written to.

    F [rows, n]    W [n]    R [rows, 1]    T [3, n]    A: one of F, W and R
"""

import itertools
import random
import re
from dataclasses import dataclass

# Each input's shape. Only `store` and `table` may be written to.
INPUTS = {
    "x": ["rows", "n"],
    "y": ["rows", "n"],
    "w": ["n"],
    "r": ["rows", 1],
    "m": ["n", "n"],
    "store": ["rows", "n"],
    "table": [3, "n"],
}
WRITABLE = "store", "table"
SIZES = [(0, 4), (3, 0), (1, 1), (5, 1), (1, 8), (4, 4), (7, 13), (150, 132)]
HEAD = f"""\
import numpy as np
from wgpack import constant, loop

NUMBERS = np.cos(np.arange(20000.0))

def f(ops, {", ".join(INPUTS)}, *, gain, count):
    rows, n = x.shape
"""

# New tensors. `S` is the result's shape, and `B` any that broadcasts to it.
_OF_ANY_SHAPE = [
    *("S + B", "B - S", "S * B", "S * 0.5 + B", "1 - S", "S * gain", "-S", "S.copy()"),
    *("ops.tanh(S)", "ops.sigmoid(S)", "ops.relu(S)", "ops.maximum(S, B)"),
    *("S / (ops.abs(B) + 1)", "ops.sqrt(S * S + 1)", "ops.clip(S, max=0.5)"),
    *("S + n / 100", "S + I", "NUMBERS[:1] * S", "S.copy()"),
]
# Tests and casts read only inputs, which are exact, so no rounding changes an answer.
_NEW = {
    "F": [
        "R + W",
        "ops.where(x < w, A, A)",
        "ops.where(x != y, A, 2)",
        "ops.where(ops.logical_not(r > 0.25), F, 2)",
        "A + ops.cast(ops.cast(y * 4, to='i32') - 1, to='f32')",
        "ops.tanh(F.reshape(rows * n)).reshape(rows, n) + A",
        "F - ops.mean(F, keepdims=True)",
        "ops.mean(F, keepdims=True) * W",
        "ops.mean(F, keepdims=True) + ops.mean(F, axis=0)",
        "ops.where(x == x, ops.mean(F * A, keepdims=True), 0)",
        "ops.softmax(F)",
        "ops.tanh(F @ m / (n + 1) + A)",
    ],
    "W": ["ops.sum(F * A, axis=0) / (rows + 1)", "ops.max(T, axis=0)"],
    "R": [
        "ops.sum(F, keepdims=True) / (n + 1)",
        "ops.tanh(ops.sum(F * y)).reshape(rows, 1)",
    ],
    "T": ["T * W", "T - ops.mean(T, keepdims=True)"],
}
_VIEWS = {
    "F": ["F", "F[:]", "F.reshape(n, rows).reshape(rows, n)"],
    "W": [
        *("W", "T[1]", "T[-1]", "T[I % 3]", "T[1:][I % 2]"),
        "T.reshape(3 * n)[1 : n + 1].reshape(n)",
    ],
    "R": ["R", "R.reshape(rows).reshape(rows, 1)"],
    "T": ["T", "T[...]"],
}
_CONSTANTS = {
    "F": "constant(NUMBERS, like=x)[: rows * n].reshape(rows, n)",
    "W": "constant(NUMBERS[:200], like=x)[:n].reshape(n)",
    "R": "constant(NUMBERS[:200], like=x)[:rows].reshape(rows, 1)",
    "T": "constant(NUMBERS[:400], like=x)[: 3 * n].reshape(3, n)",
}
_WRITES = [
    *("t = S!; t += B", "t = S!; t *= 0.5", "t = S!; t -= NUMBERS[:1]"),
    *("ops.add(S, B, out=S!)", "ops.tanh(S, out=S!)", "S![...] = S", "S![:] = 0.25"),
    *("S![1:] = S[:-1]", "S![:1] += 1", "S![I : I + 1] *= -0.5"),
    *("T![I % 3] = W", "T![0] -= W"),
]
_COUNTS = ["count", "count", "count + 1", "min(rows, 3)", "1", "2", "5"]


@dataclass(frozen=True)
class Name:
    text: str
    shape: str
    is_writable: bool


class FunctionWriter:
    """Has the function as `source`, and the sizes that its manifest fixes."""

    def __init__(self, seed):
        self._rng = rng = random.Random(seed)
        self._numbers, self._lines = itertools.count(), []
        sizes = dict(zip(("rows", "n"), rng.choice(SIZES), strict=True))
        self.fixed = {name: size for name, size in sizes.items() if rng.random() < 0.5}
        # Some functions only compute, which gives fusion the most to do.
        self._sharing = rng.choice([0, 0.3, 0.6, 0.6])
        inputs = zip(["x", "y", "w", "r", *WRITABLE], "FFWRFT", strict=True)
        names = [Name(text, shape, text in WRITABLE) for text, shape in inputs]
        for shape, text in [("W", "w"), ("R", "r")]:
            names.append(self._define(1, f"{text} * 0.5", shape, True))
        names = self._block(1, names, ["0", "1"], rng.randint(4, 10))
        results = [names[-1], *rng.choices(names[6:], k=2)]
        self._say(1, f"return {', '.join(name.text for name in results)}")
        self.source = HEAD + "".join(self._lines)

    def _say(self, depth, text):
        self._lines.append(f"{'    ' * depth}{text}\n")

    def _name(self, shape, is_writable):
        return Name(f"v{next(self._numbers)}", shape, is_writable)

    def _define(self, depth, text, shape, is_writable):
        name = self._name(shape, is_writable)
        self._say(depth, f"{name.text} = {text}")
        return name

    def _pick(self, names, shapes, to_write=False):
        fit = [n for n in names if n.shape in shapes and n.is_writable >= to_write]
        return self._rng.choice(self._rng.choice([fit[-1:], fit[-2:], fit]))

    def _fill(self, line, shape, names, indices):
        """Return a line with names for its letters, and the tensors among those."""
        used, broadcasting = [], {"F": "FWR", "T": "TW"}.get(shape, shape)

        def name_for(match):
            if match[1] == "I":
                return self._rng.choice(indices[-2:])
            shapes = {"S": shape, "B": broadcasting, "A": "FWR"}.get(match[1], match[1])
            used.append(self._pick(names, shapes, bool(match[2])))
            return used[-1].text

        return re.sub(r"\b([FWRTSBAI])\b(!?)", name_for, line), used

    def _block(self, depth, names, indices, length, shapes="FFFWWRT"):
        rng, names = self._rng, list(names)
        for _ in range(length):
            shape = rng.choice(shapes)
            kinds = ["write", "write", "view", *["loop"] * (3 - depth)]
            if rng.random() >= self._sharing:
                kinds = ["new"] * 9 + ["constant"]
            if (kind := rng.choice(kinds)) == "loop":
                names += self._loop(depth, names, indices)
            elif kind == "constant":
                names.append(self._define(depth, _CONSTANTS[shape], shape, False))
            elif kind == "write":
                line = rng.choice(_WRITES)
                self._say(depth, self._fill(line, shape, names, indices)[0])
            else:
                new = rng.choice([_OF_ANY_SHAPE, _NEW[shape]])
                line = rng.choice(_VIEWS[shape] if kind == "view" else new)
                text, used = self._fill(line, shape, names, indices)
                is_writable = kind == "new" or used[0].is_writable
                names.append(self._define(depth, text, shape, is_writable))
        return names

    def _loop(self, depth, names, indices):
        """Write a loop, and return its results. Writable state is so in every turn."""
        rng, body = self._rng, f"body{next(self._numbers)}"
        shapes = rng.choices(rng.choice(["F", "W", "FWRT"]), k=rng.randint(0, 3))
        state = [self._name(shape, rng.random() < 0.8) for shape in shapes]
        given = [self._like(name, names, indices) for name in state]
        listed, index = "".join(f"{name.text}, " for name in state), f"{body}_i"
        self._say(depth, f"def {body}({index}, {listed}):")
        indices, seen = [*indices, index], names + state
        inner = self._block(depth + 1, seen, indices, rng.randint(1, 4), shapes or "FW")
        returned = [
            name.text if rng.random() < 0.3 else self._like(name, inner, indices)
            for name in state
        ]
        self._say(depth + 1, f"return ({''.join(f'{text}, ' for text in returned)})")
        arguments = [rng.choice(_COUNTS), body, *given]
        if rng.random() < 0.4:
            watched = self._pick(seen, "FWRT").text
            test = f"{rng.choice('<>')} {rng.uniform(-2, 2):.4f}"
            total = f"ops.sum({watched}, axis=None)"
            arguments.append(f"until=lambda {listed}: {total} {test}")
        results = [self._name(name.shape, name.is_writable) for name in state]
        targets = ", ".join(name.text for name in results) or "_"
        self._say(depth, f"{targets} = loop({', '.join(arguments)})")
        return results

    def _like(self, state, names, indices):
        """Return the text of a tensor that may stand for a state."""
        line = self._rng.choice(["S", "S", "S", "S * 0.5", *_VIEWS[state.shape][-1:]])
        if state.shape == "W" and self._rng.random() < 0.3:
            line = self._rng.choice(_VIEWS["W"])
        line = re.sub(r"^[A-Z]", r"\g<0>" + "!" * state.is_writable, line)
        return self._fill(line, state.shape, names, indices)[0]
