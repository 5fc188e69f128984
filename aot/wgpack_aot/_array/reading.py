"""Sizes that depend on data. The host reads them back, and they are free from then on.

A read makes the host wait for the GPU, and a kernel that has one cannot be captured. It
costs nothing if no result needs it.
"""

from .._graph.symbols.free_values import unwrap, wrap
from . import spans
from .builder import ArrayBuilder
from .creation import places_along
from .elementwise import astype, divide, remainder
from .layout import broadcast_to, reshaped
from .places import gathered
from .reductions import total
from .scans import cumsum
from .values import BOOL, INT64, Array, GpuValue, HostValue, Size, form, product

# More integers than this are data, and no sizes.
_MOST_READ = 64


def can_be_read(x: Array) -> bool:
    count = product(x.shape)
    return x.dtype.kind in "iub" and isinstance(count, int) and count <= _MOST_READ


def read(g: ArrayBuilder, x: Array) -> Array:
    """Return integers or bools that `can_be_read`, as the host knows them."""
    if isinstance(x, HostValue):
        return x
    if ("read", x) not in g.read_back:
        whole, count = astype(g, x, INT64), product(x.shape)
        vector = g.tracer.read(g.tensor(whole).reshape(count))
        sizes = g.tracer.add_read(vector, [spans.span_of(whole)] * count)
        items = tuple(n != 0 if x.dtype == BOOL else n for n in wrap(sizes, {}))
        known = g.read_back["read", x] = HostValue.of(items, x.dtype, x.shape)
        known.name = x.name
    return g.read_back["read", x]


def read_float(g: ArrayBuilder, x: Array) -> Array:
    """Return one finite float as the host knows it, by reading its bits."""
    if isinstance(x, HostValue):
        return x
    data = g.ops["steps/float_bits"](g.tensor(x, type="f32").reshape(1))
    (bits,) = read(g, GpuValue(data, INT64)).items()
    exponent, digits = bits // 2**23 % 256, bits % 2**23
    g.require(exponent < 255, f"{x.name!r} must be finite")
    digits = form("if", exponent > 0, digits + 2**23, 2 * digits)
    number = form("if", bits < 0, -digits, digits) * 2.0 ** (exponent - 150)
    return HostValue.of((number,), x.dtype, ())


def flatnonzero(g: ArrayBuilder, x: Array) -> Array:
    """As numpy.flatnonzero."""
    if ("nonzero", x) not in g.read_back:
        size = product(x.shape)
        mask = g.tensor(astype(g, x, BOOL)).reshape(size)
        kept, found = g.ops.compact(g.ops["steps/count_up"](length=size), mask)
        counted = g.result(found, INT64)
        counted.span = 0, spans.longest(size)
        places = g.ops["steps/take_part"](kept, start=0, shape=read(g, counted).items())
        made = g.read_back["nonzero", x] = GpuValue(places, INT64)
        made.span = 0, max(spans.longest(size) - 1, 0)
    return g.read_back["nonzero", x]


def nonzero(g: ArrayBuilder, x: Array) -> list[Array]:
    """As numpy.nonzero."""
    rest, coordinates = flatnonzero(g, x), list[Array]()
    for size in x.shape[:0:-1]:
        length = HostValue.of(size)
        coordinates.append(remainder(g, rest, length, truncates=True))
        rest, span = divide(g, rest, length), rest.span
        rest.span, coordinates[-1].span = span, (0, max(spans.longest(size) - 1, 0))
    return [rest, *coordinates[::-1]]


def selected(g: ArrayBuilder, x: Array, mask: Array, axis: int = 0) -> Array:
    """Return `x[..., mask]`, for a mask whose shape is that of x from `axis` on."""
    end = axis + mask.rank
    table = reshaped(
        g, x, (*x.shape[:axis], product(x.shape[axis:end]), *x.shape[end:])
    )
    return gathered(g, table, flatnonzero(g, mask), axis)


def repeated(g: ArrayBuilder, x: Array, counts: Array, axis: int) -> Array:
    """As numpy.repeat, for a count of each item. A negative one is a fault."""
    if (key := ("repeat", counts, unwrap(x.shape[axis]))) not in g.read_back:
        g.read_back[key] = _owners(g, counts, x.shape[axis])
    return gathered(g, x, g.read_back[key], axis)


def _owners(g: ArrayBuilder, counts: Array, size: Size) -> Array:
    """Return `repeat(arange(size), counts)`."""
    counts = astype(g, counts, INT64)
    if (span := spans.span_of(counts))[0] < 0:
        check = g.ops["steps/check_natural"]
        counts = g.map(
            lambda n: check(g.ops.maximum(n, 0), n, meaning="repeats"), counts
        )
        counts.span = 0, max(span[1], 0)
    counts = broadcast_to(g, counts, (size,))
    length = total(g, counts, (0,))
    length.span = 0, spans.I32[1]
    places = g.tensor(places_along(g, *read(g, length).items()))
    ends = g.tensor(cumsum(g, counts, 0))
    return GpuValue(g.ops["steps/search_sorted"](ends, places, right=True), INT64)
