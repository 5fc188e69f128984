"""The shader keys that only the builder makes: a planner's, and one that was typed."""

from wgpack._spec.keys import is_key, program_label
from wgpack._spec.records import PLANNER_SUFFIX

# Every name that fusion adds starts with this.
FUSED = "fused_"


def planner_key(kernel: str, program: str) -> str:
    return f"{program_label(kernel, program)}{PLANNER_SUFFIX}[]"


def belongs_to(key: str, label: str) -> bool:
    """Say whether a key is of the kernel or the program that `label` names."""
    return key.startswith((f"{label}[", f"{label}."))


def typed_key(text: str) -> str:
    """Return a key that a person typed, with no spaces and with its axes sorted.

    Nothing else is mended, so a repeated or an empty axis still matches no shader.
    """
    key = "".join(text.split())
    if not is_key(key):
        return key
    label, _, axes = key[:-1].partition("[")
    pairs = sorted(axes.split(","), key=lambda pair: pair.partition("=")[0])
    return f"{label}[{','.join(pairs)}]"
