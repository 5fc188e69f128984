"""From a project that is read to a bundle's bytes: render, prune, validate, pack."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

from wgpack import Bundle
from wgpack._spec.limits import DeviceFacts

from ._coverage import usage
from ._coverage.gaps import find_gaps
from ._coverage.library import StockLibrary
from ._coverage.likely import likely_shaders
from ._coverage.prune import prune
from ._expand.expand import MAX_VARIANTS, check_product
from ._expand.jobs import Fault, Variant
from ._pack.pack import pack
from ._pack.weights import Weights, arrays_of, weights_of
from ._read.project import Project
from ._render.driver import bake
from ._support.cache import Cache
from ._support.errors import BuildError, plural
from ._tuning.lower import lower_tables
from ._tuning.tables import Table
from ._validate.validate import validate


@dataclass(frozen=True)
class BuildOptions:
    """The options that can change a build's result."""

    strict: bool = False
    debug: bool = False
    used: usage.Usage = field(default_factory=dict)
    kept: usage.Usage = field(default_factory=dict)
    devices: dict[str, DeviceFacts] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    max_variants: int = MAX_VARIANTS
    # Each tuning table's path and text.
    tables: list[tuple[str, str]] = field(default_factory=list)
    holds_arrays: bool = False  # Whether even large ones go inside the bundle.

    def __str__(self) -> str:
        # A set's order changes from one process to the next.
        devices = {n: (sorted(d.features), d.limits) for n, d in self.devices.items()}
        return ascii(vars(self) | {"devices": devices})


def render(
    source: Project,
    max_variants: int,
    store: Cache,
    executor: Executor | None,
    jobs: int,
    progress: Callable[[str, int, int], None],
    debug: bool = False,
) -> tuple[list[Variant], int]:
    """Return all variants, and how many the cache did not have."""
    for kernel in source.kernels.values():
        for program in kernel.programs:
            check_product(program, max_variants)
    variants, faults, rendered = bake(source, store, executor, jobs, progress, debug)
    _raise_faults(faults, variants, source)
    return variants, rendered


def run_stages(
    source: Project,
    options: BuildOptions,
    tables: list[Table],
    store: Cache,
    executor: Executor | None,
    jobs: int,
    progress: Callable[[str, int, int], None],
) -> tuple[bytes, Weights | None, dict[str, Any], bool]:
    """Return the bundle, its weights, its report's fields, and whether to cache it."""
    variants, rendered = render(
        source, options.max_variants, store, executor, jobs, progress, options.debug
    )
    # First, since a table may add params to a kernel, and must not change its stamp.
    library = StockLibrary(source, variants)
    tuning = lower_tables(tables, source.kernels, variants)

    usage.require(options.used, variants, library.outdated(options.used))
    warnings, baked = source.warnings + tuning.warnings, variants
    notes = [k.trace.note for k in source.kernels.values() if k.trace and k.trace.note]
    if options.kept:
        keys, widened = library.widen(options.kept)
        variants = prune(keys, source.kernels, variants, tuning.swaps)
        notes.append(
            f"usage: kept {len(variants):,} of {plural(len(baked), 'variant')} for "
            f"{plural(len(options.kept), 'key')}"
        )
        notes += widened
    if options.debug:
        notes.append("debug: indices are checked, which is slow; do not ship this")
    for name, device in options.devices.items():
        gaps = find_gaps(device, source.kernels, variants)
        verdict = "calls at risk" if gaps else "no call loses its program"
        notes.append("\n  ".join([f"profile {name}: {verdict}", *gaps]))
        if gaps and name in options.required:
            raise BuildError(notes[-1])

    validation = validate(variants, store, jobs, progress)
    _raise_faults(validation.faults, variants, source)
    if validation.unchecked:
        problem = f"no compiler checked {plural(validation.unchecked, 'variant')}"
        if options.strict:
            raise BuildError("\n  ".join([problem, *validation.summary()]))
        warnings.append(problem)

    kept = {variant.key for variant in variants}
    left_out = [v for v in baked if v.job and v.key not in kept]
    tunings = tuning.without({variant.key for variant in left_out})
    for adapter in sorted({adapter for table in tables for adapter in table.adapters}):
        entries = (e for group in tunings.get(adapter, {}).values() for e in group)
        changed = plural(sum(e["program"] is not None for e in entries), "choice")
        notes.append(f"tuning: {changed} changed on {adapter}")
    if weights := None if options.holds_arrays else weights_of(source):
        arrays = plural(len(weights.arrays), "array")
        notes.append(f"weights: {arrays} in {weights.size:,} bytes beside the bundle")
    if models := {n: k.model for n, k in source.kernels.items() if k.model}:
        apart = Weights(arrays_of(source))  # Selection reads no array.
        draft, _ = pack(source, variants, [], tunings, Cache(None), None, apart)
        for name, model in models.items():
            model["shaders"] = likely_shaders(Bundle.open(draft), name)
    data, digest = pack(
        source, variants, left_out, tunings, store, library.record(), weights
    )
    facts = {
        "digest": digest,
        "kernels": len(source.kernels),
        "variants": len(variants),
        "text_size": sum(len(v.rendered["source"].encode()) for v in variants),
        "rendered": rendered,
        "compiled": validation.compiled,
        "validated": validation.passed,
        "notes": [*validation.summary(), *notes],
        "warnings": warnings,
    }
    # A function may read anything at all, so only running it tells what it gives.
    is_traced = any(kernel.trace for kernel in source.kernels.values())
    return data, weights, facts, validation.final and not is_traced


def _raise_faults(
    faults: dict[str, tuple[str, Fault]], variants: list[Variant], source: Project
) -> None:
    if faults:
        from ._render.diagnose import explain  # It loads jinja2.

        raise explain(faults, variants, source)
