"""Seeded random chains of moves, arithmetic, writes and reductions, as Python source.

Each step is proposed at random and tried in NumPy on all of the chain's sizes. It is
kept only if it works on each of them, so the proposals need to know little of shapes.

Floats are small whole numbers, so that most results are exact in any order, and ties
are real. Each value has a bound on its rounding error, and only an exact one may go
where an error could grow without bound: into a comparison, an integer or an f16.
"""

import contextlib
import random
from dataclasses import dataclass

import numpy as np

from chain_operations import ARITHMETIC, MOST_ELEMENTS, NUMPY

TYPES = ["f4", "f4", "i4", "u4", "u1", "i1", "u2", "i2"]
MODES = "constant", "reflect", "symmetric", "edge", "wrap"
CUTS = "1:", ":-1", "1:-1", "2:", ":3", "-2:", "4:", ":-4"
CUTS += "::2", "1::2", "::3", "::-1", "-2::-2", "3:0:-1"
SHORT = 1, 2, 3, 4, 4, 5, 7, 8, 8, 12, 16, 17
# Grids of these fold on the tiny device, and the last need more than one workgroup.
LARGE = (36, 68), (67, 45), (64, 64), (3, 2500), (4100, 2), (1, 9001), (4, 4096)
MOST_AXES = 6
# Each whole number up to these is a float.
EXACT_UP_TO = {"f2": 2048, "f4": 2**23}


@dataclass
class Value:
    name: str
    arrays: list  # One for each of the chain's sizes.
    error: float = 0.0
    readers: int = 0

    def __post_init__(self):
        self.rank, self.type = self.arrays[0].ndim, self.arrays[0].dtype.str[1:]
        self.peak = max(float(abs(a.astype("f8")).max(initial=0)) for a in self.arrays)

    def __str__(self):
        return self.name


class _Unfit(Exception):
    pass


class ChainWriter:
    """`source` defines `chain(xp, x, y, z)`, for the `xp` of chain_operations.

    It returns what is written to x or None, and then the outputs.
    """

    def __init__(self, seed, has_f16=True):
        self._random = r = random.Random(seed)
        self._types = TYPES + ["f2"] * (r.random() < 0.25 and has_f16)
        self._choose_sizes()
        depth = r.choice([2, 3, 3, 4])
        self.inputs = {
            "x": (r.choice(["f4"] * 8 + self._types), ["n", "m"]),
            "y": ("f4", [r.choice("nm")]),
            "z": (r.choice(self._types), r.sample(["n", "m", depth], 3)),
        }
        rng = np.random.default_rng(seed)
        self._values, self._lines, self._read = [], [], []
        for name, (type, shape) in self.inputs.items():
            shapes = ([sizes.get(s, s) for s in shape] for sizes in self.sizes)
            low, high = (-8, 9) if type[0] == "f" else (-120, 250)
            arrays = [rng.integers(low, high, s).astype(type) for s in shapes]
            self._values.append(Value(name, arrays))
        self.arguments = list(zip(*(v.arrays for v in self._values), strict=True))
        steps = r.randint(4, 16)
        while len(self._lines) < steps:
            self._propose()
        self._finish()

    def _choose_sizes(self):
        r = self._random
        pairs = [(r.choice(SHORT), r.choice(SHORT)) for _ in range(2)]
        pairs += [(4 * r.randint(1, 4), 4 * r.randint(1, 4)), r.choice(LARGE)]
        if r.random() < 0.5:
            least = r.choice([0, 1])
            pairs += [(least, r.choice(SHORT)), (r.choice(SHORT), least)]
        chosen = dict(zip("nm", r.choice(pairs), strict=True))
        self.fixed = {name: n for name, n in chosen.items() if r.random() < 0.35}
        sizes = [{"n": n, "m": m} | self.fixed for n, m in pairs]
        fits = (s for s in sizes if 4 * s["n"] * s["m"] <= 70_000)
        self.sizes = list({tuple(s.values()): s for s in fits}.values())

    def _finish(self):
        r, x, made = self._random, self._values[0], self._values[3:]
        outputs = [v for v in made if not v.readers or r.random() < 0.1]
        alike = [v for v in made if v.type == x.type and _shapes(v) == _shapes(x)]
        self.written = r.choice(alike) if alike and r.random() < 0.5 else None
        self.results = [self.written, *outputs]
        lines = [*self._lines, f"return {', '.join(map(str, self.results))}"]
        self.source = "def chain(xp, x, y, z):\n" + "".join(f"    {s}\n" for s in lines)

    # Trying a step.

    def _propose(self):
        kinds = {
            **{self._slice: 4, self._reorder: 3, self._spread: 2, self._reshape: 2},
            **{self._pad: 3, self._roll: 2, self._windows: 2, self._join: 3},
            **{self._take: 2, self._create: 1, self._write: 4, self._cast: 2},
            **{self._arithmetic: 8, self._stencil: 2, self._reduce: 6},
        }
        [kind] = self._random.choices(list(kinds), list(kinds.values()))
        for _ in range(6):
            self._read = []
            with contextlib.suppress(_Unfit):
                return kind()

    def _emit(self, text, *, gain=1, rounds=False, needs_exact=False):
        """`gain` is how much the step can magnify the errors of what it reads."""
        arrays = []
        for case in range(len(self.sizes)):
            scope = {value.name: value.arrays[case] for value in self._values}
            try:
                with np.errstate(all="ignore"):
                    made = eval(text, {"xp": NUMPY, "s_": np.s_}, scope)
            except (ValueError, IndexError, MemoryError):
                raise _Unfit from None
            _need(made.size <= MOST_ELEMENTS and made.ndim <= MOST_AXES)
            arrays.append(np.asarray(made))
        value = Value(f"v{len(self._lines)}", arrays)
        value.error = gain * sum(read.error for read in self._read)
        if rounds or value.error:
            value.error += 1e-5 * max(value.peak, 1)
        _need(not value.error or (value.type == "f4" and not needs_exact))
        _need(value.error < 0.05 and value.peak <= EXACT_UP_TO.get(value.type, np.inf))
        _need(any(a.size for a in arrays) or self._random.random() < 0.05)
        for read in self._read:
            read.readers += 1
        self._values.append(value)
        self._lines.append(f"{value} = {text}")

    def _pick(self, least_rank=1, like=None):
        """Recent values are likelier, so that chains are long."""
        fit = [v for v in self._values if v.rank >= least_rank]
        fit = [v for v in fit if like is None or v.type == like.type]
        _need(fit)
        [value] = self._random.choices(fit, [1.6**i for i in range(len(fit))])
        self._read.append(value)
        return value

    def _axis(self, value):
        return self._random.randrange(value.rank)

    def _axes(self, value):
        count = self._random.choice([1, 1, self._random.randint(1, value.rank)])
        return tuple(sorted(self._random.sample(range(value.rank), count)))

    def _number(self, value):
        return self._random.randint(0 if value.type[0] == "u" else -4, 5)

    def _index(self, value):
        choose = self._random.choice
        items = []
        for axis in range(value.rank):
            half = f"{value}.shape[{axis}] // 2"
            rare = "0", "-1", "1", "None, :", f"{half}:", f":{half}"
            items.append(choose([":", ":", choose(CUTS), choose(CUTS), choose(rare)]))
        return f"s_[{', '.join(items)}]"

    # Moves.

    def _slice(self):
        v = self._pick()
        self._emit(f"xp.index({v}, {self._index(v)})")

    def _reorder(self):
        if (v := self._pick()).rank == 1 or self._random.random() < 0.3:
            return self._emit(f"xp.flip({v}, {self._axes(v)})")
        order = tuple(self._random.sample(range(v.rank), v.rank))
        self._emit(f"xp.transpose({v}, {order})")

    def _spread(self):
        r, v = self._random, self._pick(0)
        if v.rank and r.random() < 0.3:
            repeats = tuple(r.choice([1, 1, 2, 3]) for _ in range(v.rank))
            return self._emit(f"xp.tile({v}, {repeats})")
        place, size = r.randint(0, v.rank), r.choice([2, 3, 4, "y.shape[0]"])
        wider = f"xp.index({v}, s_[{':, ' * place}None])"
        shape = f"(*{v}.shape[:{place}], {size}, *{v}.shape[{place}:])"
        self._emit(f"xp.broadcast_to({wider}, {shape})")

    def _reshape(self):
        r, v = self._random, self._pick()
        sizes, axis = [f"{v}.shape[{axis}]" for axis in range(v.rank)], self._axis(v)
        if (way := r.random()) < 0.5:
            sizes[axis : axis + 2] = [" * ".join(sizes[axis : axis + 2])]
        elif way < 0.8:
            part = r.choice([2, 3, 4])
            sizes[axis : axis + 1] = r.sample(
                [f"{sizes[axis]} // {part}", f"{part}"], 2
            )
        else:
            r.shuffle(sizes)
        self._emit(f"xp.reshape({v}, ({', '.join(sizes)},))")

    def _pad(self):
        r, v = self._random, self._pick()
        axes, mode = self._axes(v), r.choice(MODES)
        pairs = [
            tuple(r.choices([0, 1, 1, 2, 4, 9], k=2)) if axis in axes else (0, 0)
            for axis in range(v.rank)
        ]
        fill = f", {self._number(v)}" if mode == "constant" else ""
        self._emit(f"xp.pad({v}, {pairs}, {mode!r}{fill})")

    def _roll(self):
        r, v = self._random, self._pick()
        axes, shifts = self._axes(v), ["1", "-1", "3", "-4", "8", "-70", "y.shape[0]"]
        if r.random() < 0.25:  # As PyTorch exports it.
            before, k = ":, " * axes[0], r.choice(shifts)
            parts = (f"xp.index({v}, s_[{before}{cut}])" for cut in (f"{k}:", f":{k}"))
            return self._emit(f"xp.concatenate([{', '.join(parts)}], {axes[0]})")
        by = ", ".join(r.choices(shifts, k=len(axes)))
        self._emit(f"xp.roll({v}, ({by},), {axes})")

    def _windows(self):
        v, size = self._pick(), self._random.choice([1, 2, 3, 3, 4, 5])
        self._emit(f"xp.windows({v}, {size}, {self._axis(v)})")

    def _join(self):
        v = self._pick()
        others = [self._pick(like=v) for _ in range(self._random.choice([1, 1, 2]))]
        parts = ", ".join(map(str, [v, *others]))
        self._emit(f"xp.concatenate([{parts}], {self._axis(v)})")

    def _take(self):
        r, v = self._random, self._pick()
        axis, source = self._axis(v), self._pick(0)
        size, taken = f"xp.number({v}.shape[{axis}], 'i4')", str(source)
        _need(not source.error and all(a.shape[axis] for a in v.arrays))
        if source.rank > 1 or r.random() < 0.3:
            taken = f"xp.index({source}, s_[{':3, ' * source.rank}...])"
        indices = f"xp.remainder(xp.astype({taken}, 'i4'), {size})"
        if r.random() < 0.3:
            indices = f"xp.subtract({indices}, {size})"
        self._emit(f"xp.take({v}, {indices}, {axis})")

    def _create(self):
        r, v = self._random, self._pick()
        if r.random() < 0.4:
            made = f"xp.full({v}.shape, {self._number(v)}, {v.type!r})"
        else:
            axis, line = self._axis(v), r.choice([(0, 1), (3, 2), (-2, -1)])
            made = f"xp.arange(*{line}, {v}.shape[{axis}], {r.choice(['i4', 'f4'])!r})"
            _need(line[0] >= 0 or v.type[0] != "u")
            _need(v.type in ("f4", "i4") or max(a.shape[axis] for a in v.arrays) < 60)
            made = f"xp.index({made}, s_[:{', None' * (v.rank - 1 - axis)}])"
            made = f"xp.astype({made}, {v.type!r})"
        if r.random() < 0.3:
            self._read.clear()
            return self._emit(made)
        self._emit(f"xp.add({v}, {made})")

    def _write(self):
        r, v = self._random, self._pick()
        index = self._index(v)
        if (way := r.random()) < 0.15:
            new = f"xp.number({self._number(v)}, {v.type!r})"
        elif way < 0.35:
            new = self._pick(0, like=v)
        elif way < 0.7:
            part = f"xp.index({self._pick(like=v)}, {index})"
            new = f"xp.add({part}, xp.index({v}, {index}))"
        else:  # What is read and what is written overlap.
            before = ":, " * self._axis(v)
            cuts = r.choice([("1:", ":-1"), ("4:", ":-4"), (":", "::-1")])
            index, other = (f"s_[{before}{cut}]" for cut in r.sample(cuts, 2))
            new = f"xp.index({v}, {other})"
        self._emit(f"xp.assign({v}, {index}, {new})", gain=2)

    # Arithmetic and reductions.

    def _cast(self):
        v, type = self._pick(0), self._random.choice(self._types)
        _need(type != v.type)
        if v.type[0] == "f" and type[0] != "f":
            limits = np.iinfo(type)
            lowest = min(float(a.min(initial=0)) for a in v.arrays)
            _need(limits.min <= lowest and v.peak <= limits.max)
        self._emit(f"xp.astype({v}, {type!r})", needs_exact=True)

    def _arithmetic(self):
        r, a = self._random, self._pick(0)
        if (way := r.random()) < 0.15:
            name = r.choice(["negative", "absolute", "tanh"])
            _need(name != "tanh" or a.type == "f4")
            return self._emit(f"xp.{name}({a})", rounds=name == "tanh")
        name, b = r.choice(ARITHMETIC), f"xp.number({self._number(a)}, {a.type!r})"
        if way > 0.3:
            b = self._pick(0, like=a)
        if way > 0.85 and b.rank:  # Every row meets every row.
            a = f"xp.index({a}, s_[..., {'None, ' * r.randint(1, b.rank)}])"
        elif way > 0.75:
            other = self._pick(0, like=a)
            text = f"xp.where(xp.less({a}, {b}), {other}, {b})"
            return self._emit(text, needs_exact=True)
        gain = max(5, *(v.peak for v in self._read)) if name == "multiply" else 1
        self._emit(f"xp.{name}({a}, {b})", gain=gain)

    def _stencil(self):
        r, v = self._random, self._pick()
        before = ":, " * self._axis(v)
        cuts = r.choice([("1:", ":-1"), ("2:", ":-2"), ("4:", ":-4"), ("::2", "1::2")])
        a, b = (f"xp.index({v}, s_[{before}{cut}])" for cut in cuts)
        self._emit(f"xp.{r.choice(['add', 'subtract', 'maximum'])}({a}, {b})", gain=2)

    def _reduce(self):
        r, v = self._random, self._pick()
        name = r.choice(["sum", "sum", "mean", "max", "min", "argmax", "argmin"])
        keepdims, axes = r.random() < 0.5, self._axes(v)
        if name.startswith("arg"):
            text = f"xp.{name}({v}, {axes[0]}, {keepdims})"
            return self._emit(text, needs_exact=True)
        count = max(np.prod([a.shape[axis] for axis in axes]) for a in v.arrays)
        _need(name != "mean" or v.type == "f4")
        _need(v.type[0] != "f" or count * v.peak <= EXACT_UP_TO["f4"])
        gain = count if name == "sum" else 1
        text = f"xp.{name}({v}, {axes}, {keepdims})"
        self._emit(text, gain=gain, rounds=name == "mean")


def _shapes(value):
    return [array.shape for array in value.arrays]


def _need(test):
    if not test:
        raise _Unfit
