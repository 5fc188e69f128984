"""Usage files that were recorded with another release's stock library.

A release may change the stock kernels' programs, axes and order of choice. An old key
may then be gone, or be there though the call that chose it now takes another. So a
stock key is taken at its word only if its line has the present *stamp*, a digest of all
that decides the choice. Any other says only that a kernel which ran that key was
called, and each such kernel is kept whole, with all that its steps reach. A line with
no stamp, as people write them, is trusted unless those kernels have retired a key.

released_keys.txt has every key that a release has had, and the public kernels that
could run it. That tells a retired key from a misspelt one, and whose it was.
"""

import functools
from collections.abc import Iterable
from importlib import resources

from wgpack._spec.keys import STOCK_PREFIX, split_key
from wgpack._spec.records import LibraryRecord

from .._expand.jobs import Variant, limits
from .._read.project import Project
from .._read.steps import reached
from .._support.cache import fingerprint
from .usage import Usage

RELEASED_KEYS = "released_keys.txt"


@functools.cache
def released_keys() -> dict[str, list[str]]:
    text = resources.files(__package__).joinpath(RELEASED_KEYS).read_text("utf-8")
    rows = (line.split() for line in text.splitlines() if not line.startswith("#"))
    return {key: callers for key, *callers in rows}


class StockLibrary:
    """The stock kernels in one build, under the names that they have there."""

    def __init__(self, project: Project, variants: list[Variant]) -> None:
        self._prefix = prefix = "" if project.is_stock else STOCK_PREFIX
        self._kernels = {
            n: k for n, k in project.kernels.items() if n.startswith(prefix)
        }
        self._reach = {name: reached([name], self._kernels) for name in self._kernels}
        self._variants: dict[str, list[Variant]] = {name: [] for name in self._kernels}
        for variant in variants:
            self._variants.get(split_key(variant.key)[0], []).append(variant)
        baked = {variant.key for variant in variants}
        self.retired = [
            key
            for key in (prefix + key for key in released_keys() if self._kernels)
            if key not in baked and self._past_callers(key)
        ]
        own = {name: self._digest(name) for name in self._kernels}
        self._stamps = {
            name: fingerprint(" ".join(map(own.__getitem__, self._family(name))))[:12]
            for name in self._kernels
        }

    def record(self) -> LibraryRecord | None:
        if not self._kernels:
            return None
        return {"stamps": self._stamps, "retired": self.retired}

    def widen(self, usage: Usage) -> tuple[list[str], list[str]]:
        """Return the keys to keep for a usage, and the kernels that are kept whole."""
        callers: set[str] = set()
        reworked = {name for key in self.retired for name in self._past_callers(key)}
        for key, use in usage.items():
            name = split_key(key)[0]
            if use.stamps == ("",):
                is_stale = not reworked.isdisjoint(self._callers(name))
            else:
                is_stale = use.stamps != (self._stamps.get(name),)
            if is_stale or key in self.retired:
                callers.update(self._callers(name), self._past_callers(key))
        whole = reached(sorted(callers), self._kernels)
        keys = [key for key in usage if key not in self.retired]
        keys += [variant.key for name in whole for variant in self._variants[name]]
        steps = {n for name in whole for n in self._reach[name] if n != name}
        public = [n for n in whole if self._kernels[n].public or n not in steps]
        return keys, sorted(public)

    def _callers(self, name: str) -> list[str]:
        """Return the kernels that can run this one's shaders, which includes itself."""
        return [caller for caller, reach in self._reach.items() if name in reach]

    def _past_callers(self, key: str) -> list[str]:
        if not key.startswith(self._prefix):
            return []
        names = released_keys().get(key.removeprefix(self._prefix), ())
        return [self._prefix + n for n in names if self._prefix + n in self._kernels]

    def _family(self, name: str) -> Iterable[str]:
        return sorted({n for c in self._callers(name) for n in self._reach[c]})

    def _digest(self, name: str) -> str:
        """Identify all that selection reads of a kernel. Its shaders' text is not."""
        record = {**self._kernels[name].record(), "doc": "", "file": ""}
        shaders = [
            (v.key, v.rendered["features"], limits(v.rendered), v.rendered["bindings"])
            for v in self._variants[name]
        ]
        return fingerprint(ascii((record, shaders)))
