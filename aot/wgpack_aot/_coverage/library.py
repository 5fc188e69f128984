"""Usage files that were recorded with another release's stock library.

A release may change the stock kernels' programs, axes and order of choice, so the call
that once chose `matmul.tiled[T=f32,TILE=64,V=4]` may now need another variant, or
another kernel. A stock key is therefore taken at its word only if its line has the
present *stamp*, a digest of all that decides the choice.

A key that is baked but has no stamp, as people type them, keeps every variant of the
kernels that can run it. Any other stock key is *outdated*. It does not say which
kernel was called, since steps come and go, so it keeps all stock kernels in the build.
"""

from collections.abc import Iterable

from wgpack._spec.keys import STOCK_PREFIX, split_key
from wgpack._spec.records import LibraryRecord

from .._expand.jobs import Variant, limits
from .._read.project import Project
from .._read.steps import reached
from .._support.cache import fingerprint
from .usage import Usage

_ADVICE = (
    "to keep less, record the file again with gpu.used_keys(kernels, stamped=True)"
)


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
        self._baked = {variant.key for variant in variants}
        own = {name: self._digest(name) for name in self._kernels}
        self._stamps = {
            name: fingerprint(" ".join(map(own.__getitem__, self._family(name))))[:12]
            for name in self._kernels
        }

    def record(self) -> LibraryRecord | None:
        return {"stamps": self._stamps, "retired": []} if self._kernels else None

    def outdated(self, usage: Usage) -> list[str]:
        """Return the stock keys that another stock library may have chosen."""
        found = []
        for key, use in usage.items():
            present = self._stamps.get(split_key(key)[0])
            trusted = {present, ""} if key in self._baked else {present}
            if key.startswith(self._prefix) and not trusted.issuperset(use.stamps):
                found.append(key)
        return found

    def widen(self, usage: Usage) -> tuple[list[str], list[str]]:
        """Return the keys to keep for a usage, and a note if they are more than its."""
        if outdated := self.outdated(usage):
            callers, first = list(self._kernels), outdated[0]
            what = (
                f"every stock kernel, since {first} ({usage[first].place}) is not "
                "from this stock library"
            )
        else:
            names = {split_key(key)[0] for key in usage if "" in usage[key].stamps}
            callers = sorted({c for name in names for c in self._callers(name)})
            steps = {n for c in callers for n in self._reach[c] if n != c}
            shown = [n for n in callers if self._kernels[n].public or n not in steps]
            what = f"all of {', '.join(shown)}, whose keys have no stamp"
        whole = reached(callers, self._kernels)
        keys = [*usage, *(v.key for name in whole for v in self._variants[name])]
        return keys, [f"usage: kept {what}; {_ADVICE}"] if whole else []

    def _callers(self, name: str) -> list[str]:
        """Return the kernels that can run this one's shaders, which includes itself."""
        return [caller for caller, reach in self._reach.items() if name in reach]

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
