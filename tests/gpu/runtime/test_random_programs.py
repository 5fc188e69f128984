"""Random programs of calls, copies, writes and captures, against NumPy.

All arithmetic here is exact, so results must be equal. Set WGPACK_PROGRAMS for a
longer run.
"""

import os
import random
from typing import Any, NamedTuple

import numpy as np
import pytest

import wgpack

SHAPES = [(), (1,), (0,), (3,), (6,), (2, 3), (3, 2), (1, 3), (3, 3), (0, 3), (2, 1, 3)]
SHAPES += [(6001, 3)]  # past the size at which cleared temporaries share a clear
TYPES = {"i32": np.int32, "u32": np.uint32, "f32": np.float32}


class Pair(NamedTuple):
    """An argument as wgpack sees it, and as NumPy does."""

    ours: Any
    model: np.ndarray


class Program:
    def __init__(self, gpu, first_bundle, lab_bundle, seed):
        self.gpu, self.ops, self.first = gpu, gpu.load(), gpu.load(first_bundle)
        self.lab = gpu.load(lab_bundle)
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.live, self.captures = [], []
        self.scalars = [Pair(gpu.scalar(1), np.array(1)) for _ in range(2)]
        self.recording = None

    def values(self, shape, dtype):
        return self.rng.integers(0, 8, shape).astype(dtype)

    def upload(self, shape, dtype):
        values = self.values(shape, dtype)
        self.live.append(Pair(self.gpu.tensor(values), values))
        return self.live[-1]

    def pick(self, dtype=None, shape=None):
        fitting = [
            pair
            for pair in self.live
            if dtype in (None, pair.model.dtype.type)
            and shape in (None, pair.model.shape)
        ]
        if fitting and self.random.random() < 0.95:
            return self.random.choice(fitting)
        return self.upload(
            self.random.choice(SHAPES) if shape is None else shape,
            dtype or self.random.choice(list(TYPES.values())),
        )

    def number(self):
        if self.random.random() < 0.5:
            return self.random.choice(self.scalars)
        value = self.random.randrange(4)
        return Pair(value, np.array(value))

    def operand(self, like):
        if self.random.random() < 0.3:
            return self.number()
        shape = like.model.shape
        return self.pick(like.model.dtype.type, shape[self.random.choice([0, 0, 1]) :])

    def effect(self, action):
        if self.recording is None:
            action()
        else:
            self.recording.append(action)

    def call(self, kernel, reference, *args, **options):
        # Only arrays are kept for replays, so that the tensors can be dropped.
        models = [arg.model for arg in args]
        like = np.asarray(reference(*models))
        if like.size > 50_000:
            return
        if self.random.random() < 0.4:
            out = self.pick(like.dtype.type, like.shape)
            assert kernel(*(a.ours for a in args), **options, out=out.ours) is out.ours
        else:
            out = Pair(
                kernel(*(a.ours for a in args), **options),
                np.zeros_like(like, order="C"),
            )
            self.live.append(out)
        target = out.model
        self.effect(lambda: np.copyto(target, reference(*models)))

    def do_binary(self):
        name, function = self.random.choice(
            [("add", np.add), ("sub", np.subtract), ("less", np.less)]
        )
        a = self.pick(self.random.choice([np.int32, np.uint32]))
        dtype = a.model.dtype
        result = np.uint32 if name == "less" else dtype
        args = self.random.sample([a, self.operand(a)], 2)
        self.call(
            self.ops[name],
            lambda p, q: function(p.astype(dtype), q.astype(dtype)).astype(result),
            *args,
        )

    def do_scalar(self):
        x, scalar = self.pick(np.uint32), self.random.choice(self.scalars)
        self.call(self.ops.add, lambda p, q: np.add(p, q.astype(p.dtype)), x, scalar)

    def do_where(self):
        a = self.pick()
        dtype = a.model.dtype
        mask = self.pick(np.uint32, a.model.shape)
        self.call(
            self.ops.where,
            lambda c, p, q: np.where(c, p, q.astype(dtype)),
            mask,
            a,
            self.operand(a),
        )

    def do_cast(self):
        x = self.pick(self.random.choice([np.int32, np.uint32]))
        to = self.random.choice(["i32", "u32"])
        self.call(self.ops.cast, lambda p: p.astype(TYPES[to]), x, to=to)

    def do_transpose(self):
        self.call(self.ops.transpose, lambda p: p.T.copy(), self.pick())

    def do_sum(self):
        x = self.pick(np.uint32)
        if x.model.ndim:
            options = {"axis": self.random.randrange(x.model.ndim), "keepdims": True}
            self.call(
                self.ops.sum, lambda p: p.sum(dtype=p.dtype, **options), x, **options
            )

    def do_cumsum(self):
        x = self.reshaped(self.pick(np.uint32), (-1,))
        self.call(self.ops.cumsum, lambda p: p.cumsum(dtype=p.dtype), x)

    def do_concat(self):
        a = self.pick()
        if a.model.ndim:
            b = self.pick(a.model.dtype.type, a.model.shape)
            self.call(self.ops.concat, lambda *both: np.concatenate(both), a, b)

    def do_compact(self):
        x = self.reshaped(self.pick(), (-1,))
        mask = self.pick(np.uint32, x.model.shape)
        given = {}
        if self.random.random() < 0.4:
            given["kept"] = self.pick(x.model.dtype.type, x.model.shape)
        if self.random.random() < 0.4 and x.model.shape != (1,):
            given["count"] = self.pick(np.uint32, (1,))
        made = self.ops.compact(
            x.ours, mask.ours, **{n: p.ours for n, p in given.items()}
        )
        kept = given.get("kept", Pair(made[0], np.zeros_like(x.model)))
        count = given.get("count", Pair(made[1], np.zeros(1, np.uint32)))
        self.live += [kept, count]
        source, flags, target, total = (p.model for p in (x, mask, kept, count))

        def action():
            chosen = source[flags != 0]
            target[:], total[:] = 0, len(chosen)
            target[: len(chosen)] = chosen

        self.effect(action)

    def do_counted(self):
        x = self.pick(np.float32)
        if x.model.size > 7 and self.random.random() < 0.4:
            self.negate_first(x, self.number())
            return
        count = self.pick(np.uint32, (1,))
        self.negate_first(x, count)
        if self.random.random() < 0.5:
            self.ops.add(count.ours, 1, out=count.ours)
            n = count.model
            self.effect(lambda: np.add(n, 1, out=n))
        self.negate_first(self.pick(np.float32, x.model.shape), count)

    def negate_first(self, x, count):
        self.first.negate_first(x.ours, n=count.ours)
        flat, n = x.model.reshape(-1), count.model
        self.effect(lambda: np.negative(flat[: n.item()], out=flat[: n.item()]))

    def head(self, x, count, given=None):
        """Copy the first elements, and leave the rest of the output unwritten."""
        made = self.lab.head(x.ours, n=count.ours, y=given and given.ours)
        out = given or Pair(made, np.zeros(x.model.shape, np.float32))
        source, target, n = x.model.reshape(-1), out.model.reshape(-1), count.model
        is_new = given is None

        def action():
            kept = source[: n.item()].copy()
            if is_new:
                target.fill(0)
            target[: n.item()] = kept

        self.effect(action)
        return out

    def do_leave_unwritten(self):
        x = self.pick(np.float32)
        for _ in range(self.random.randrange(1, 4)):
            count = self.pick(np.uint32, (1,))
            if x.model.size > 7 and self.random.random() < 0.4:
                count = self.number()
            reuse = self.random.random() < 0.2
            x = self.head(
                x, count, self.pick(np.float32, x.model.shape) if reuse else None
            )
        self.live.append(x)

    def do_copy(self):
        self.call(wgpack.Tensor.copy, np.copy, self.pick())

    def do_zeros(self):
        model = np.zeros(self.random.choice(SHAPES), np.uint32)
        make = self.random.choice([self.gpu.zeros, self.gpu.empty])
        self.live.append(Pair(make(model.shape, "u32"), model))
        self.effect(lambda: model.fill(0))

    def reshaped(self, x, shape):
        return Pair(x.ours.reshape(shape), x.model.reshape(shape))

    def do_reshape(self):
        x = self.pick()
        self.live.append(self.reshaped(x, x.model.shape[::-1] or (1,)))

    def do_drop(self):
        self.live = [pair for pair in self.live if self.random.random() < 0.7]

    def host_write(self, x=None):
        x = x or self.pick()
        x.model[...] = self.values(x.model.shape, x.model.dtype)
        x.ours.write(x.model)

    def host_set(self):
        scalar = self.random.choice(self.scalars)
        scalar.model[...] = self.random.randrange(8)
        scalar.ours.set(scalar.model.item())

    def host_read(self):
        x = self.pick()
        np.testing.assert_array_equal(x.ours.numpy(), x.model, strict=True)

    def host_share(self):
        x = self.pick()
        if self.random.random() < 0.3:
            wrapped = self.gpu.wrap(x.ours.buffer(), x.model.shape, x.model.dtype)
            self.live.append(Pair(wrapped, x.model))

    def host_capture(self):
        actions = self.recording = []
        with self.gpu.capture() as step:
            self.run(self.random.randrange(15), "do_")
            self.do_drop()
        self.recording = None
        self.captures = [*self.captures[-2:], (step, actions)]

    def host_replay(self):
        for step, actions in self.random.sample(self.captures, len(self.captures)):
            self.host_set()
            for count in self.live:
                if count.model.shape == (1,) and self.random.random() < 0.5:
                    self.host_write(count)
            if self.random.random() < 0.8:
                step.replay()
            else:
                encoder = self.gpu.device.create_command_encoder()
                step.encode(encoder)
                self.gpu.device.queue.submit([encoder.finish()])
            for action in actions:
                action()
        if self.random.random() < 0.5:
            self.check()

    def check(self):
        for ours, model in self.live:
            np.testing.assert_array_equal(ours.numpy(), model, strict=True)

    def run(self, length, prefixes=("do_", "host_")):
        names = [name for name in dir(self) if name.startswith(prefixes)]
        for _ in range(length):
            getattr(self, self.random.choice(names))()


@pytest.mark.parametrize(
    ("indirect", "pool_bytes"), [("auto", 1 << 30), ("always", 1024)]
)
def test_random_programs(gpu, first_bundle, lab_bundle, indirect, pool_bytes):
    with wgpack.Runtime(gpu.device, indirect=indirect, pool_bytes=pool_bytes) as fresh:
        for seed in range(int(os.environ.get("WGPACK_PROGRAMS", "8"))):
            print("seed", seed)
            program = Program(fresh, first_bundle, lab_bundle, seed)
            program.run(150)
            program.check()
