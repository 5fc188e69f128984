"""Usage files that were recorded with another release of wgpack.

A release may change the stock kernels' programs, axes and order of choice, so the call
that once chose `matmul.tiled[T=f32,TILE=64,V=4]` may now need another variant, or
another kernel. It may also turn a trace or a model into other steps, and fuse them
otherwise. So the key of a stock or a fused kernel is taken at its word only if its line
has the present *stamp*, a digest of all that decides the choice.

A key that is baked but has no stamp, as people type them, keeps every variant of the
kernels that can run it. Any other such key is *outdated*. It does not say which kernel
was called, since steps come and go, so it keeps every stock kernel, trace and model.
"""

from collections.abc import Iterable

from wgpack._spec.keys import STOCK_PREFIX, is_fused, split_key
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
    """The kernels of one build that a release decides: stock, fused and traced ones."""

    def __init__(self, project: Project, variants: list[Variant]) -> None:
        self._prefix = "" if project.is_stock else STOCK_PREFIX
        self._kernels = kernels = project.kernels
        stamped = list(filter(self._takes_stamp, kernels))
        traced = [name for name, kernel in kernels.items() if kernel.trace]
        self._reach = {name: reached([name], kernels) for name in [*stamped, *traced]}
        self._variants: dict[str, list[Variant]] = {name: [] for name in kernels}
        for variant in variants:
            self._variants[split_key(variant.key)[0]].append(variant)
        self._baked = {variant.key for variant in variants}
        own = {name: self._digest(name) for name in self._reach}
        self._stamps = {
            name: fingerprint(" ".join(map(own.__getitem__, self._family(name))))[:12]
            for name in stamped
        }

    def record(self) -> LibraryRecord | None:
        return {"stamps": self._stamps, "retired": []} if self._stamps else None

    def outdated(self, usage: Usage) -> list[str]:
        """Return the stock and fused keys that another release may have chosen."""
        found = []
        for key, use in usage.items():
            present = self._stamps.get(name := split_key(key)[0])
            trusted = {present, ""} if key in self._baked else {present}
            if self._takes_stamp(name) and not trusted.issuperset(use.stamps):
                found.append(key)
        return found

    def widen(self, usage: Usage) -> tuple[list[str], list[str]]:
        """Return the keys to keep for a usage, and a note if they are more than its."""
        if outdated := self.outdated(usage):
            callers, first = list(self._reach), outdated[0]
            what = (
                f"every stock kernel, trace and model, since {first} "
                f"({usage[first].place}) was recorded with other ones"
            )
        else:
            names = {split_key(key)[0] for key in usage if "" in usage[key].stamps}
            names &= self._stamps.keys()
            callers = sorted({c for name in names for c in self._callers(name)})
            steps = {n for c in callers for n in self._reach[c] if n != c}
            shown = [n for n in callers if self._kernels[n].public or n not in steps]
            what = f"all of {', '.join(shown)}, whose keys have no stamp"
        whole = reached(callers, self._kernels)
        keys = [*usage, *(v.key for name in whole for v in self._variants[name])]
        return keys, [f"usage: kept {what}; {_ADVICE}"] if whole else []

    def _takes_stamp(self, name: str) -> bool:
        return name.startswith(self._prefix) or is_fused(name)

    def _callers(self, name: str) -> list[str]:
        """Return the kernels that can run this one's shaders, which includes itself."""
        return [caller for caller, reach in self._reach.items() if name in reach]

    def _family(self, name: str) -> Iterable[str]:
        kin = {n for c in self._callers(name) for n in self._reach[c]}
        return sorted(kin & self._reach.keys())

    def _digest(self, name: str) -> str:
        """Identify all that selection reads of a kernel. Its shaders' text is not."""
        kernel = self._kernels[name]
        if kernel.trace:  # Only its callees, since its lines and weights often change.
            calls = [[step.call for step in p.steps] for p in kernel.programs]
            return fingerprint(ascii(calls))
        record = {**kernel.record(), "doc": "", "file": ""}
        shaders = [
            (v.key, v.rendered["features"], limits(v.rendered), v.rendered["bindings"])
            for v in self._variants[name]
        ]
        return fingerprint(ascii((record, shaders)))
