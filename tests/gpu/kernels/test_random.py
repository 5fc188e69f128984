import numpy as np

import wgpack
from gpu.kernels.cases import check


def threefry(key, block):
    """Threefry-2x32-20, a round at a time, on arrays of uint32."""
    keys = np.array([*key, key[0] ^ key[1] ^ 0x1BD11BDA], "u4")
    p, q = block[0] + keys[0], block[1] + keys[1]
    for turn in range(20):
        bits = (13, 15, 26, 6, 17, 29, 16, 24)[turn % 8]
        p = p + q
        q = (q << bits | q >> 32 - bits) ^ p
        if turn % 4 == 3:
            n = turn // 4 + 1
            p, q = p + keys[n % 3], q + keys[(n + 1) % 3] + n
    return np.stack([p, q], -1)


def uniform(shape, seed, counter=0):
    size = int(np.prod(shape))
    pairs = np.arange(size // 2 + 1, dtype="u4")
    counters = np.full_like(pairs, np.ravel(counter)[0])
    words = threefry((seed % 2**32, seed >> 32), (pairs, counters))
    return (words.ravel()[:size] >> 8).reshape(shape) / 2**24


def test_the_reference_gives_the_published_answers():
    for word, answer in [
        (0, [0x6B200159, 0x99BA4EFE]),
        (2**32 - 1, [0x1CB996FC, 0xBB002BE7]),
    ]:
        assert threefry((word, word), np.full((2, 1), word, "u4")).tolist() == [answer]


def test_random_uniform():
    cases = [{"shape": shape, "seed": 1} for shape in [(), (0, 3), (1,), (3, 5), 8]]
    cases.append({"shape": (9,), "seed": 2**64 - 1, "counter": 2**32 - 1})
    on_gpu = {"shape": (5001,), "seed": 2**40 + 3, "counter": np.array([2**31], "u4")}
    check("random_uniform", uniform, cases, everywhere=[on_gpu], rtol=0, atol=0)


def test_streams_are_even_and_unrelated(ops):
    n = 1 << 16
    streams = np.array(
        [
            ops.random_uniform(shape=n, seed=seed, counter=counter).numpy()
            for seed, counter in [(0, 0), (0, 1), (1, 0), (2**32, 0)]
        ]
    )
    assert streams.min() >= 0
    assert streams.max() < 1
    # Kolmogorov's bound, and five standard errors of a correlation.
    assert abs(np.sort(streams) - np.arange(n) / n).max() < 2 / n**0.5
    shifted = np.vstack([streams, np.roll(streams, 1, -1)])
    assert abs(np.corrcoef(shifted) - np.eye(8)).max() < 5 / n**0.5


def test_a_replay_follows_its_counter_and_seed(gpu, ops):
    counter, seed = gpu.zeros((1,), "u32"), wgpack.Scalar(5)
    with gpu.capture() as step:
        drawn = ops.random_uniform(shape=(6,), seed=seed, counter=counter)
        ops.add(counter, 1, out=counter)
    for turn in range(3):
        seed.set(5 + turn // 2)
        step.replay()
        np.testing.assert_array_equal(drawn.numpy(), uniform((6,), seed.value, turn))
