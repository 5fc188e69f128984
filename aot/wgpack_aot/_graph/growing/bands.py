"""Attention to keys that rest on the count.

Its kernel is told how many keys are live, and the *band* of them, beside the diagonal,
outside which the masks hide every key. The GPU finds that band in the masks themselves,
once for all layers. So a causal mask or a sliding window saves the work that it hides,
however an exporter spelled it. Where the masks are 0 all over the band, as they are
with no padding, the kernel is told so, and does not read them.
"""

import math
from typing import Any

from ..interface import params_of
from ..model import Call, Value
from ..symbols.free_values import wrap
from ..symbols.sizes import Size
from ..tracing.tensors import TracedTensor
from .counts import Counts

# Beside a key that is shown, one whose score is lowered by this much has no weight.
_HIDING = -1e30
_FAR = 2**30


def banded(counts: Counts, call: Call) -> dict[str, Any]:
    """Return the arguments of steps/attend that change."""
    args, params = call.args, params_of(call.kernel, call.args)
    (batch, tokens), keys = args["q"].shape[:2], args["keys"].shape[1]
    keep, added, given = (args.get(name) for name in ("keep", "added", "rows"))
    fill, op = params["fill"], counts.op
    changed: dict[str, Any] = {"signed_rows": 0, "counts_all": given is None}
    # After a past, a query sees no key beyond its own. The band then says so.
    past, window = args.get("past", 0), args.get("window")
    if is_cached := params["cached"]:
        changed |= dict.fromkeys(("past", "window", "key_layout", "value_layout"))
        changed |= {"cached": False, "causal": 0}
    key: Any = *map(counts.identity, (keep, added)), fill
    levels, is_added = None, fill is None or fill <= _HIDING
    if keep or added:
        levels = counts.once(key, lambda: _levels(counts, keep, added, fill))
        if is_added:  # Adding it is then as good as replacing.
            changed |= {"keep": None, "fill": None, "added": levels}

    def rows() -> Any:
        own: Any = given and op("cast", counts.tracer.tensor(given), to="i32")
        # Beside the kernel's own limits, the keys that a mask shows may all be unseen.
        is_limited = is_cached or given or args.get("causal") != 0
        first, end, is_level = _band(
            counts, None if is_limited else levels, tokens, keys
        )
        count = counts.tensor(keys)
        if is_cached:
            before = counts.tensor(past) if given is None else own
            end = op("minimum", end, before + 1)
            if window is not None:
                first = op("maximum", first, before + 1 - wrap(window, {}))
        elif given:
            count = op("minimum", op("maximum", own, 0), count)
        count = op("where", counts.spare() < 0, 0, count)
        plane = counts.places((4, 1), 0)
        # Where `keep` fills in a score of 0, a level of 0 does not mean no mask.
        planes = op("cast", is_level, to="i32") if is_added else counts.tensor(0)
        for number, value in enumerate((count, first, end)):
            planes = op("where", plane == number, value, planes)
        return op("cast", op("steps/expand", planes, shape=(4, batch)), to="u32")

    whole = *key, counts.identity(given), batch, tokens, keys, past, window
    whole += is_cached, args.get("causal")
    return changed | {"rows": counts.once(whole, rows)}


def _levels(
    counts: Counts, keep: Value | None, added: Value | None, fill: float | None
) -> Any:
    """Return what the masks make of a score of 0, in f32."""
    op, tensor = counts.op, counts.tracer.tensor
    made = added and counts.cast(tensor(added), "f32")
    if keep:
        kept = op("where", tensor(keep), 0.0, -math.inf if fill is None else fill)
        made = kept if made is None else made + kept
    return made


def _band(
    counts: Counts, levels: TracedTensor | None, tokens: Size, keys: Size
) -> list[Any]:
    """Return a batch row's edges, and whether its levels are 0 all between them."""
    op, sizes = counts.op, None if levels is None else levels.sizes
    shape = ((1,) * 4 + sizes)[-4:] if isinstance(sizes, tuple) else ()
    if levels is None or shape[2:] != (tokens, keys):
        return [counts.tensor(-_FAR), counts.tensor(_FAR), counts.tensor(0)]
    levels, live = levels.reshape(shape), counts.live(shape, [3])
    shown = op("logical_and", op("logical_not", levels <= _HIDING), live)
    places = counts.places(shape, 3)
    first = op("steps/least", op("where", shown, places, _FAR), axis=3)
    end = op("steps/greatest", op("where", shown, places + 1, 0), axis=3)
    zeros = op(
        "sum", op("cast", op("logical_and", levels == 0, live), to="i32"), axis=3
    )
    # A query to which every key is hidden alike may weigh them all.
    is_blind, token = end <= 0, counts.places(shape[:3], 2)
    first, end = op("where", is_blind, 0, first), op("where", is_blind, _FAR, end)
    # A query's own edges must be the band's, unless the keys themselves stop there.
    inner_first = op("where", first == 0, -_FAR, first - token)
    inner_end = op("where", end == counts.tensor(keys), _FAR, end - token)
    inner_end = op("where", zeros == end - first, inner_end, -_FAR)
    first = op("steps/least", first - token, axis=(1, 2))
    end = op("steps/greatest", end - token, axis=(1, 2))
    starts_alike = op("steps/greatest", inner_first, axis=(1, 2)) <= first
    ends_alike = end <= op("steps/least", inner_end, axis=(1, 2))
    return [first, end, op("logical_and", starts_alike, ends_alike)]
