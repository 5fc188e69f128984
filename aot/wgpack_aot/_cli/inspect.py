"""Looking into baked bundles: the `inspect` and `diff` commands."""

import difflib
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wgpack import Bundle, BundleError
from wgpack._bundle.weights import weights_name
from wgpack._spec.keys import is_planner, shader_key, split_key
from wgpack._spec.records import Tuning

from .._support.errors import plural

_SHOWN_KEYS = 3


def describe(file: Path) -> dict[str, Any]:
    """Return what `wgpack inspect --json` prints."""
    bundle = Bundle.open(file)
    keys: dict[str, list[str]] = {name: [] for name in bundle._index["kernels"]}
    for key in bundle._index["shaders"]:
        keys.setdefault(split_key(key)[0], []).append(key)
    public, kernels = set(bundle.kernels()), {}
    for name, own in keys.items():
        sources = [bundle.source(key).encode() for key in own]
        distinct = b"".join(dict.fromkeys(sources))
        features = {f for key in own for f in bundle._variant(key)["features"]}
        kernels[name] = {
            "public": name in public,
            "programs": [
                program["name"] for program in bundle._kernel(name)["programs"]
            ],
            "variants": len(own),
            "planners": sum(map(is_planner, own)),
            "sources": len(set(sources)),
            "text_size": sum(map(len, sources)),
            "packed_size": len(zlib.compress(distinct, 9)) if distinct else 0,
            "features": sorted(features),
            "keys": own,
        }
    return {
        "digest": bundle.digest,
        "size": file.stat().st_size,
        "variants": sum(kernel["variants"] for kernel in kernels.values()),
        "text_size": sum(kernel["text_size"] for kernel in kernels.values()),
        "kernels": kernels,
        "weights": _weights(bundle),
        "models": {
            name: _model(bundle, name)
            for name in bundle.kernels()
            if "model" in bundle._kernel(name)
        },
        "tuning": {
            adapter: [
                {
                    "call": entry["call"],
                    "default": default,
                    "use": shader_key(
                        split_key(default)[0], entry["program"], entry["axes"]
                    ),
                }
                for default, entries in tuning.items()
                for entry in entries
                if entry["program"] is not None
            ]
            for adapter, tuning in _tunings(bundle).items()
        },
    }


def _weights(bundle: Bundle) -> dict[str, Any]:
    places, record = bundle._index.get("arrays", {}), bundle._index.get("weights")
    inside = (bundle._item(place, bytes, "an array") for place in places.values())
    return {
        "arrays": len(places),
        "size": record["size"] if record else sum(map(len, inside)),
        "file": record and weights_name(bundle._file.name, record["tag"]),
    }


def _model(bundle: Bundle, name: str) -> dict[str, Any]:
    """Its shaders are those of every kernel that it calls, however deep."""
    reached, waiting = set(), [name]
    while waiting:
        if (kernel := waiting.pop()) not in reached:
            reached.add(kernel)
            record = bundle._kernel(kernel)
            steps: list[Any] = [s for p in record["programs"] for s in p["steps"] or ()]
            steps += record.get("reads", ())
            waiting += [step["call"] for step in steps if "call" in step]
    model, keys = bundle._kernel(name)["model"], bundle.keys()
    return {
        "inputs": model["inputs"],
        "outputs": model["outputs"],
        "options": model["options"],
        "shaders": sum(split_key(key)[0] in reached for key in keys),
        "likely_shaders": len(model["shaders"]),
    }


def _model_lines(name: str, model: dict[str, Any]) -> Iterator[str]:
    shaders, likely = plural(model["shaders"], "shader"), model["likely_shaders"]
    yield f"the model {name}: {shaders}, of which usual sizes need {likely:,}"
    for side in ("input", "output"):
        for tensor in model[f"{side}s"]:
            sizes = ", ".join("?" if s is None else str(s) for s in tensor["shape"])
            role = "state" if "state" in tensor else side
            yield f"  {role} {tensor['name']}: {tensor['dtype']} [{sizes}]"


def table(facts: dict[str, Any]) -> str:
    columns = ("variants", "sources", "text_size", "packed_size")
    rows = [["kernel", "variants", "sources", "text", "packed alone", "may need"]]
    for name, kernel in facts["kernels"].items():
        title = name if kernel["public"] else f"({name})"
        numbers = (f"{kernel[column]:,}" for column in columns)
        rows.append([title, *numbers, " ".join(kernel["features"])])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            [title.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), features]
        ).rstrip()
        for title, *numbers, features in rows
    ]
    for adapter, entries in facts["tuning"].items():
        lines.append(f"tuned for {adapter}:")
        lines += [
            f"  {e['call']}: {e['use']} in place of {e['default']}" for e in entries
        ]
    for name, model in facts["models"].items():
        lines += _model_lines(name, model)
    if (weights := facts["weights"])["arrays"]:
        arrays, home = (
            plural(weights["arrays"], "array"),
            weights["file"] or "the bundle",
        )
        lines.append(f"weights: {arrays}, {weights['size']:,} bytes in {home}")
    total = (
        f"{plural(len(facts['kernels']), 'kernel')}, "
        f"{plural(facts['variants'], 'variant')}, {facts['size']:,} bytes from "
        f"{facts['text_size']:,} of WGSL"
    )
    return "\n".join([*lines, total, f"digest {facts['digest']}"])


def diff(old: Bundle, new: Bundle, *, sources: bool) -> list[str]:
    """List what differs, ignoring how each bundle is packed."""
    lines = []
    for name in sorted(old._index["kernels"].keys() | new._index["kernels"].keys()):
        a, b = _kernel(old, name), _kernel(new, name)
        if a is None or b is None:
            lines.append(f"{'+' if a is None else '-'} kernel {name}")
        elif parts := _changed(a, b):
            lines.append(f"~ kernel {name}: {', '.join(parts)}")
    was, now = _tunings(old), _tunings(new)
    for adapter in sorted(was.keys() | now.keys()):
        if was.get(adapter) != now.get(adapter):
            sign = "+" if adapter not in was else "~" if adapter in now else "-"
            lines.append(f"{sign} tuning for {adapter}")
    # Variants that change in the same way share one listing.
    edits: dict[tuple[str, ...], tuple[list[str], list[str]]] = {}
    for key in dict.fromkeys(old.keys() + new.keys()):
        if key not in old or key not in new:
            lines.append(f"{'-' if key in old else '+'} {key}")
        elif parts := _changed(_variant(old, key), _variant(new, key)):
            lines.append(f"~ {key}: {', '.join(parts)}")
            if sources and "source" in parts:
                before, after = (b.source(key).splitlines() for b in (old, new))
                hunks = list(difflib.unified_diff(before, after, lineterm="", n=2))[2:]
                edit = tuple(line for line in hunks if line[0] in "+-")
                edits.setdefault(edit, (hunks, []))[1].append(key)
    for hunks, keys in edits.values():
        more = f" and {len(keys) - _SHOWN_KEYS} more" if len(keys) > _SHOWN_KEYS else ""
        lines += ["", f"{', '.join(keys[:_SHOWN_KEYS])}{more}", *hunks]
    return lines


def _tunings(bundle: Bundle) -> dict[str, Tuning]:
    return {name: bundle._tuning(name) for name in bundle._index.get("tuning", {})}


def _kernel(bundle: Bundle, name: str) -> dict[str, Any] | None:
    if name not in bundle._index["kernels"]:
        return None
    return {**bundle._kernel(name), "private": name not in bundle._index["public"]}


def _variant(bundle: Bundle, key: str) -> dict[str, Any]:
    texts = bundle.source(key), bundle.source(key, standard=True)
    return {**bundle._variant(key), "source": texts, "standard_source": None}


def _changed(a: dict[str, Any], b: dict[str, Any]) -> list[str]:
    # By repr, since a default of NaN does not equal itself.
    try:
        return [key for key in a | b if repr(a.get(key)) != repr(b.get(key))]
    except RecursionError:  # Nothing checks what a key that we do not know holds.
        raise BundleError("a record is nested too deeply to compare") from None
