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
from .counts import Counts

# Beside a key that is shown, one whose score is lowered by this much has no weight.
# templates/attention/band_line.wgsl.j2 has the same number.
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

    def live(count: Any) -> Any:
        return op("where", counts.spare() < 0, 0, count)

    def searched() -> Any:
        assert levels is not None
        # Where `keep` fills in a score of 0, a level of 0 does not mean no mask.
        given = levels.reshape(shape), live(counts.tensor(keys))
        return op("steps/find_band", *given, zero_is_none=is_added)

    def limited() -> Any:
        own: Any = given and op("cast", counts.tracer.tensor(given), to="i32")
        count, first, end = map(counts.tensor, (keys, -_FAR, _FAR))
        if is_cached:
            before = counts.tensor(past) if given is None else own
            end = op("minimum", end, before + 1)
            if window is not None:
                first = op("maximum", first, before + 1 - wrap(window, {}))
        elif given:
            count = op("minimum", op("maximum", own, 0), count)
        plane, planes = counts.places((4, 1), 0), counts.tensor(0)
        for number, value in enumerate((live(count), first, end)):
            planes = op("where", plane == number, value, planes)
        return op("cast", planes, to="u32")

    sizes = None if levels is None else levels.sizes
    shape = ((1,) * 4 + sizes)[-4:] if isinstance(sizes, tuple) else ()
    # Beside the kernel's own limits, the keys that a mask shows may all be unseen.
    if is_cached or given or args.get("causal") != 0 or shape[2:] != (tokens, keys):
        whole: Any = "limited", counts.identity(given), keys, past, window, is_cached
        rows = counts.once(whole, limited)
    else:
        whole = "searched", key
        found: Any = counts.once(whole, searched)
        levels, rows = found
    if is_added and levels is not None:  # Adding it is then as good as replacing.
        changed |= {"keep": None, "fill": None, "added": levels}
    if rows.sizes != (4, batch):
        rows = counts.once(
            (whole, batch), lambda: op("steps/expand", rows, shape=(4, batch))
        )
    return changed | {"rows": rows}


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
