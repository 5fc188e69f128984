"""Add the stock library's new keys to released_keys.txt: python tests/stock_keys.py

No line is ever removed, since a usage file of any age must still build.
"""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
if __name__ == "__main__":
    sys.path[:0] = [str(ROOT / "runtime"), str(ROOT / "aot")]

import wgpack  # noqa: E402
import wgpack_aot  # noqa: E402
from wgpack._spec.keys import split_key  # noqa: E402
from wgpack_aot._coverage import library  # noqa: E402

FILE = Path(library.__file__).with_name(library.RELEASED_KEYS)
HEAD = "# Each key that the stock library has had, and the kernels that could run it.\n"


def reach(bundle, name):
    programs = bundle._kernel(name)["programs"]
    steps = [step for program in programs for step in program["steps"] or ()]
    calls = {step["call"] for step in steps if "call" in step}
    for until in filter(None, (step.get("until") for step in steps)):
        calls |= {until["gate"], until["move"]}
    return {name}.union(*(reach(bundle, call) for call in calls))


def keys_of(bundle):
    """Map each key to the public kernels that can run it."""
    reached = {name: reach(bundle, name) for name in bundle.kernels()}
    return {
        key: {name for name, names in reached.items() if split_key(key)[0] in names}
        for key in bundle.keys()  # noqa: SIM118
    }


if __name__ == "__main__":
    baked = wgpack_aot.build(ROOT, ROOT / "runtime" / "wgpack" / "kernels.wgpack")
    rows = keys_of(wgpack.Bundle.open(baked.output))
    for key, callers in library.released_keys().items():
        rows.setdefault(key, set()).update(callers)
    lines = (" ".join([key, *sorted(rows[key])]) + "\n" for key in sorted(rows))
    FILE.write_text(HEAD + "".join(lines), "utf-8", newline="\n")
