"""Functions with loops. With `loop` and `ops` swapped for NumPy's, each is its own
reference. x is f32 [n], and `store` is a writable f32 [4, n]."""

from wgpack import loop


def settle(ops, x, store, *, count):
    return loop(count, lambda i, x: x * 0.5, x, until=lambda x: ops.sum(x) <= 6.0)


def count_from_sizes(ops, x, store, *, count):
    return loop(x.shape[0].bit_length(), lambda i, x: x + (2**i ^ 5 & count >> i), x)


def shuffled_state(ops, x, store, *, count):
    def turn(i, a, b, same, twin, other):
        total = a + b
        return b, total, same, total, x

    return loop(
        count, turn, x, x + 1, x * 2, x, x + 5, until=lambda a, *_: ops.sum(a) > 40
    )


def collects_rows(ops, x, store, *, count):
    def turn(i, x):
        store[i] = x + store[i - 1]
        return x + 1

    return loop(count, turn, x, until=lambda x: ops.sum(x) > 14)


def updates_its_state(ops, x, store, *, count):
    def turn(i, rows, total):
        before = rows.copy()
        rows[i] = rows[i] + 1
        total += before[i]
        return rows, total

    mine, total = store * 2, x + 0
    kept = mine.copy()
    loop(count, turn, mine, total)
    return mine, kept, total


def reads_what_it_replaces(ops, x, store, *, count):
    old = store.copy()

    def turn(i):
        store[i] = old[i - 1]

    loop(count, turn)
    return x + 1


def nested(ops, x, store, *, count):
    def inner(j, y):
        store[j] = store[j] + y
        return y + 1

    def outer(i, x):
        y = loop(i, inner, x * 2, until=lambda y: ops.sum(y) > 30)
        return loop(2, lambda j, y: (y.reshape(1, -1) + j).reshape(y.shape), y)

    return loop(count, outer, x, until=lambda x: ops.sum(x) > 70)


def growing_views(ops, x, store, *, count):
    return loop(count, lambda i, x: x + ops.sum(store[: i + 1], axis=0), x)
