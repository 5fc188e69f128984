"""A model's options. Each is a key of its manifest, a keyword of `build` and a flag.

To add one, give it a row here and a keyword in `build`. `manifest` then finds its key.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple


class Option(NamedTuple):
    flag: str
    # The flag's value, as help shows it. A flag with none is a switch.
    metavar: str
    help: str
    # What repeats of the flag add up to: a `dict` of NAME=VALUE, a `list`, or nothing.
    gathers: type | None = None
    # Turns a value's text into the value, or raises ValueError.
    parse: Callable[[str], Any] = str
    example: str = ""


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(text)
    return int(text)


def _shape(text: str) -> list[int | str]:
    sizes = [size.strip() for size in text.split(",")] if text else []
    return [int(size) if size.isdecimal() else size for size in sizes]


OPTIONS = {
    "sizes": Option(
        "--size", "NAME=N", "fix a free dimension", dict, _count, "batch=1"
    ),
    "shapes": Option(
        "--shape", "NAME=A,B", "replace an input's shape", dict, _shape, "mask=b,t,4"
    ),
    "constants": Option(
        "--constant", "NAME=VALUE", "fix an input's value", dict, json.loads, "sr=16000"
    ),
    "results": Option("--result", "NAME", "return this tensor of the graph", list),
    "last_only": Option(
        "--last-only", "NAME", "work out only this output's last position", list
    ),
    "state": Option(
        "--state",
        "IN=OUT",
        "keep this output on the GPU, as that input of the next call; both may hold *",
        dict,
        example="past_*=present_*",
    ),
    "weights": Option("--weights", "FORM", "store large weights as f16, int8 or int4"),
    "f16": Option("--f16", "", "store weights and activations in f16"),
    "keep_f32": Option(
        "--keep-f32", "NODE", "with --f16, keep this node in f32; it may hold *", list
    ),
}


def given_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are set among some keywords, as TOML would hold them."""
    plain = {key: _plain(keywords.get(key)) for key in OPTIONS}
    return {key: value for key, value in plain.items() if value}


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return [_plain(item) for item in value] if is_list else value
