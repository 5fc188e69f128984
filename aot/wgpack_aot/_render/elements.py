"""`x.load(i)` and `y.store(i, v)`: single elements, of whatever type.

WGSL has nothing narrower than a word, so narrow elements are reached through generated
functions. Which of those a text calls decides how the tensor is bound. With either, its
view counts elements and not words. With a store, its words are atomic, since other
threads may be writing the rest of the word.
"""

from wgpack._spec.layout import ITEMSIZE, NARROW

from .._expand.jobs import Job, ViewSpec


def load(view: ViewSpec, index: int | str) -> str:
    """Return an expression for one element."""
    _require_tensor(view)
    if view["type"] in NARROW or _is_vectorized(view):
        return f"{_function(view, 'load')}(u32({index}))"
    return _read(view, str(index))


def store(view: ViewSpec, index: int | str, value: object) -> str:
    """Return a statement that writes one element."""
    _require_tensor(view)
    name, type = view["wgsl_name"], view["type"]
    if view["access"] == "read":
        raise ValueError(
            f'{name} is read-only; to store to it, give it access = "read_write"'
        )
    if _is_vectorized(view):
        raise ValueError(
            f"{name} is bound as vectors, which WGSL writes whole; assign to "
            f"{name}[i], or leave 'vector' out of its view"
        )
    if type in ITEMSIZE and type != "c64":
        value = f"{view['scalar']}({value})"
    if type in NARROW:
        return f"{_function(view, 'store')}(u32({index}), {value});"
    if _is_atomic(view):
        return f"atomicStore(&{name}[{index}], {value});"
    return f"{name}[{index}] = {value};"


def bind(job: Job, words: set[str]) -> tuple[Job, list[str]]:
    """Return the job as a text of these words needs it, and functions to add."""
    views, functions = [], []
    for view in job["views"]:
        loads, stores = (_function(view, verb) in words for verb in ("load", "store"))
        if (loads or stores) and not _is_vectorized(view):
            view = {**view, "stride": ITEMSIZE[view["type"]]}
        if stores:
            view = {**view, "element": f"atomic<{view['scalar']}>"}
            functions += _storer(view)
        if loads:
            functions += _loader(view)
        views.append(view)
    return {**job, "views": views}, functions


def _require_tensor(view: ViewSpec) -> None:
    if view["access"] is None:
        raise ValueError(f"{view['name']} is only a shape, and has no elements")


def _function(view: ViewSpec, verb: str) -> str:
    return f"wp_{view['wgsl_name']}_{verb}"


def _is_atomic(view: ViewSpec) -> bool:
    return view["element"].startswith("atomic<")


def _is_vectorized(view: ViewSpec) -> bool:
    return view["vector"] > (2 if view["type"] == "c64" else 1)


def _read(view: ViewSpec, index: str) -> str:
    place = f"{view['wgsl_name']}[{index}]"
    return f"atomicLoad(&{place})" if _is_atomic(view) else place


def _loader(view: ViewSpec) -> list[str]:
    type, size = view["type"], ITEMSIZE[view["type"]]
    result, lanes = view["scalar"], view["vector"]
    per_lane = 4 // size if type in NARROW else 1
    if type == "c64":
        pair = _read(view, "wp_i / 2u")
        result, value = "vec2<f32>", f"select({pair}.xy, {pair}.zw, wp_i % 2u == 1u)"
    else:
        value = _read(view, f"wp_i / {per_lane * lanes}u")
        if lanes > 1:
            value += f"[wp_i / {per_lane}u % {lanes}u]"
        if per_lane > 1:
            bits = 8 * size
            value = f"extractBits({value}, wp_i % {per_lane}u * {bits}u, {bits}u)"
    head = f"fn {_function(view, 'load')}(wp_i: u32) -> {result} {{"
    return [head, f"  return {value};", "}"]


def _storer(view: ViewSpec) -> list[str]:
    scalar, size = view["scalar"], ITEMSIZE[view["type"]]
    word, bits = f"&{view['wgsl_name']}[wp_i / {4 // size}u]", 8 * size
    # Each bit moves straight to its new value, so equal stores to one element agree.
    return [
        f"fn {_function(view, 'store')}(wp_i: u32, wp_value: {scalar}) {{",
        f"  let wp_at = wp_i % {4 // size}u * {bits}u;",
        f"  atomicAnd({word}, insertBits(~{scalar}(), wp_value, wp_at, {bits}u));",
        f"  atomicOr({word}, insertBits({scalar}(), wp_value, wp_at, {bits}u));",
        "}",
    ]
