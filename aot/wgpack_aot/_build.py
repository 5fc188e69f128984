"""The whole build: expand, render, validate, pack."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from pathlib import Path

from ._bake import bake
from ._cache import Cache, package_stamp
from ._errors import BuildError, plural
from ._expand import MAX_VARIANTS, check_product
from ._files import sweep, write_atomically
from ._pack import pack
from ._project import read_project
from ._report import Report
from ._stubs import write_stub
from ._validate import Validation, validate
from ._workers import cpu_count

CACHE_FOLDER = ".wgpack-cache"

StrPath = str | os.PathLike[str]


def build(
    project: StrPath,
    output: StrPath,
    *,
    strict: bool = False,
    executor: Executor | None = None,
    jobs: int | None = None,
    cache: StrPath | bool = True,
    max_variants: int = MAX_VARIANTS,
    progress: Callable[[str, int, int], None] | None = None,
) -> Report:
    """Bake `project`'s manifests/ and templates/ into the bundle `output`."""
    start = time.perf_counter()
    root, target = Path(project), Path(output)
    if package_stamp("jinja2") is None:
        raise BuildError("building needs jinja2: install wgpack[aot]")
    jobs, progress = jobs or cpu_count(), progress or (lambda *_: None)
    source = read_project(root)
    for kernel in source.kernels.values():
        for program in kernel.programs:
            check_product(program, max_variants)
    folder = root / CACHE_FOLDER if cache is True else Path(cache) if cache else None
    store = Cache(folder, source.templates)

    variants, faults, rendered = bake(source, store, executor, jobs, progress)
    if not faults:
        validation = validate(variants, store, jobs, progress)
        faults = validation.faults
    if faults:
        from ._diagnose import explain

        raise explain(faults, variants, source.templates)
    notes, warnings = list(_validation_notes(validation)), []
    if validation.unchecked:
        problem = f"no compiler checked {plural(len(validation.unchecked), 'variant')}"
        if strict:
            raise BuildError("\n".join([problem, *notes]))
        warnings.append(problem)

    data, digest = pack(source.kernels, variants, store)
    _write(target, data)
    write_stub(target)
    return Report(
        output=target,
        digest=digest,
        kernels=len(source.kernels),
        variants=len(variants),
        size=len(data),
        text_size=sum(len(v.rendered["source"].encode()) for v in variants),
        rendered=rendered,
        validated=validation.passed,
        notes=tuple(notes),
        warnings=tuple(warnings + ([store.problem] if store.problem else [])),
        seconds=time.perf_counter() - start,
    )


def _validation_notes(validation: Validation) -> Iterable[str]:
    for compiler, passed in validation.passed.items():
        skipped = validation.skipped[compiler]
        if skipped and not passed:
            yield f"{compiler}: did not run ({'; '.join(skipped)})"
        else:
            rest = (f", {n:,} not checked ({why})" for why, n in skipped.items())
            yield f"{compiler}: {passed:,} passed{''.join(rest)}"


def _write(target: Path, data: bytes) -> None:
    with contextlib.suppress(OSError):
        if target.stat().st_size == len(data) and target.read_bytes() == data:
            return
    try:
        write_atomically(target, data)
    except OSError as error:
        raise BuildError(f"cannot write {target}: {error.strerror}") from None
    sweep(target.parent, target.name)
