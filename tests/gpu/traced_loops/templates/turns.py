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


def state_written_by_another_name(ops, x, store, *, count):
    a = x.copy()

    def turn(i, s):
        a[0] = 7
        return s + 1

    return loop(2, turn, a), loop(count, turn, a[:], until=lambda s: ops.sum(s) > 21)


def until_watches_a_view(ops, x, store, *, count):
    a = x.copy()

    def turn(i, s):
        ops.add(a, 1, out=a)
        return s

    loop(10 * count, turn, a[:1], until=lambda s: s > 3)
    return a


def one_tensor_as_two_states(ops, x, store, *, count):
    def turn(i, a, b):
        a += 1
        return a, a + b

    return loop(count, turn, store[0], store[0])


def writes_the_given_tensor_once(ops, x, store, *, count):
    def turn(i, s):
        s += 1
        return s * 2

    return loop(count, turn, store[1])


def state_is_the_last_row_written(ops, x, store, *, count):
    def turn(i, s):
        store[i] = s + x
        store[0] *= 2
        return store[i]

    return loop(count, turn, store[0])


def two_buffers_take_turns(ops, x, store, *, count):
    def turn(i, now, spare):
        ops.add(now, i, out=spare)
        return spare, now

    return loop(count, turn, x + 1, x * 0)


def result_goes_back_to_its_input(ops, x, store, *, count):
    last = loop(count, lambda i, s: s + x, store)
    store[...] = last
    return last
