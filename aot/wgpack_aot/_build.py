"""A build from the outside: its options, its last result, and writing its files."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from wgpack import Bundle
from wgpack._bundle.container import MAGIC

from ._coverage import usage
from ._coverage.profiles import read_profile
from ._expand.expand import MAX_VARIANTS
from ._expand.jobs import Variant
from ._onnx import is_model, model_keys, read_lone_model, read_model
from ._pack.pack import pack
from ._pack.stubs import write_stub
from ._pack.weights import Weights, remove_unused
from ._read.given import given_kernel
from ._read.project import Catalog, Project, source_folders
from ._read.templates import stock_root
from ._report import Report
from ._stages import BuildOptions, render, run_stages
from ._support.cache import Cache, code_stamp, fingerprint, folders_stamp, package_stamp
from ._support.errors import BuildError
from ._support.files import read_text, sweep, write_atomically
from ._support.workers import cpu_count
from ._tuning.tables import find_tables, read_table
from ._validate.validate import compiler_stamps

CACHE_FOLDER = ".wgpack-cache"

StrPath = str | os.PathLike[str]
StrPaths = StrPath | Iterable[StrPath]


def build(
    project: StrPath | None,
    output: StrPath,
    *,
    strict: bool = False,
    debug: bool = False,
    require_usage: StrPaths = (),
    keep_usage: StrPaths = (),
    profiles: StrPaths = (),
    require_profiles: StrPaths = (),
    tuning: StrPaths = (),
    sizes: Mapping[str, int] | None = None,
    shapes: Mapping[str, Iterable[int | str]] | None = None,
    constants: Mapping[str, Any] | None = None,
    results: str | Iterable[str] = (),
    last_only: str | Iterable[str] = (),
    state: Mapping[str, str] | None = None,
    weights: str | None = None,
    f16: bool = False,
    keep_f32: str | Iterable[str] = (),
    max_variants: int = MAX_VARIANTS,
    cache: StrPath | bool = True,
    jobs: int | None = None,
    executor: Executor | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Report:
    """Bake the manifests/ and templates/ in `project` into the bundle `output`.

    None stands for the stock library, and `project` may also be an ONNX model, which
    alone takes `sizes` to `keep_f32`. The options are those of `wgpack build`.
    `executor` renders the variants, and `progress` is called with a stage's name, the
    count done and the total. Any failure raises `BuildError`, and leaves the previous
    bundle as it was.
    """
    start = time.perf_counter()
    root, target = stock_root() if project is None else Path(project), Path(output)
    _check_can_build(jobs=jobs, max_variants=max_variants)
    _check_target(target)
    model = model_keys(root, locals())
    kept = usage.read_usage(map(Path, _several(keep_usage)))
    required = _several(require_profiles)
    files = list(dict.fromkeys([*find_tables(root), *map(Path, _several(tuning))]))
    texts = [(str(file), read_text(file)) for file in files]
    options = BuildOptions(
        strict=strict,
        debug=debug,
        used=usage.read_usage(map(Path, _several(require_usage))) | kept,
        kept=kept,
        devices={str(p): read_profile(p) for p in _several(profiles) + required},
        required=list(map(str, required)),
        max_variants=max_variants,
        tables=texts,
    )
    folder = cache_folder(cache, project, target)
    store = Cache(folder)

    def inputs() -> str | None:
        """Identify all that the result depends on, if that can be done."""
        stamp = folders_stamp(source_folders(root)) if folder and not model else None
        if stamp is None:
            return None
        # Warnings spell paths as the caller did, so `root` counts as well.
        return fingerprint(f"{code_stamp()}{compiler_stamps()}{options}{root}{stamp}")

    before, arrays = inputs(), None
    if before and (last := store.load("last build").get(before)):
        data, facts = last[0], last[1] | {"rendered": 0, "compiled": 0}
    else:
        workers = executor, jobs or cpu_count(), progress or _ignore
        tables = [read_table(file) for file in files]
        data, arrays, facts, final = run_stages(
            read_project(root, model), options, tables, store, *workers
        )
        # A file saved during the build may or may not be in the result.
        same_tables = texts == [(str(file), read_text(file)) for file in files]
        if final and before and same_tables and inputs() == before:
            store.save("last build", {before: [data, facts]})
    _write(target, data, arrays)
    facts["notes"] = tuple(facts["notes"])
    facts["warnings"] = (*facts["warnings"], *filter(None, [store.problem]))
    seconds = time.perf_counter() - start
    return Report(output=target, size=len(data), seconds=seconds, **facts)


def bake(function: Callable[..., Any], /, **keys: Any) -> Bundle:
    """Bake a function that is written for NumPy, with no files, and return the bundle.

    `keys` are those of a manifest, such as `inputs`, and the kernel has the function's
    name. Any failure raises `BuildError`.
    """
    _check_can_build()
    kernel = given_kernel(function, keys)
    source = _traced(Catalog(Path(kernel.file), lone=kernel))
    options, store = BuildOptions(holds_arrays=True), Cache(None)
    data, *_ = run_stages(source, options, [], store, None, cpu_count(), _ignore)
    return Bundle.open(data)


def _ignore(stage: str, done: int, total: int) -> None:
    pass


def read_project(root: Path, model: Mapping[str, Any] | None = None) -> Project:
    """`model` has the `model_keys` of a root that is an ONNX model."""
    lone = read_lone_model(root, model) if model else None
    return _traced(Catalog(root, read_model, lone))


def _traced(catalog: Catalog) -> Project:
    if any(kernel.trace for kernel in catalog.kernels.values()):
        from ._graph.lowering.reach import narrow
        from ._graph.project import trace_project  # It loads NumPy.
        from ._numpy import run_numpy

        trace_project(catalog, run_numpy)
        return narrow(catalog.project())
    return catalog.project()


def cache_folder(
    cache: StrPath | bool, project: StrPath | None, output: Path
) -> Path | None:
    # An installed library's folder is not ours to write in, nor is a model's.
    has_folder = project is not None and not is_model(Path(project))
    home = Path(project or "") if has_folder else output.parent
    return home / CACHE_FOLDER if cache is True else Path(cache) if cache else None


def bake_for_tuning(
    source: Project, max_variants: int, store: Cache
) -> tuple[bytes, list[Variant]]:
    """Return a bundle with no tuning, and its variants, which no compiler has seen."""
    _check_can_build(max_variants=max_variants)
    variants, _ = render(source, max_variants, store, None, cpu_count(), _ignore)
    return pack(source, variants, [], {}, Cache(None))[0], variants


def _check_can_build(**counts: int | None) -> None:
    if package_stamp("jinja2") is None:
        raise BuildError("building needs jinja2: install wgpack[aot]")
    for name, number in counts.items():
        if number is not None and number < 1:
            raise BuildError(f"{name} must be 1 or more, but is {number}")


def _several(paths: StrPaths) -> list[StrPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def _check_target(target: Path) -> None:
    """Refuse to replace what is plainly not a bundle, such as a mistyped source."""
    try:
        if target.exists() and not target.is_file():
            raise BuildError(f"cannot write {target}: it is not a regular file")
        if target.exists() and target.suffix != ".wgpack":
            with target.open("rb") as file:
                head = file.read(64)
            if head and b"magic\xa6" + MAGIC.encode() not in head:
                raise BuildError(f"will not replace {target}: it is not a bundle")
    except OSError as error:
        raise BuildError(f"cannot write {target}: {error.strerror}") from None


def _write(target: Path, data: bytes, weights: Weights | None) -> None:
    """New weights have a new name, so replacing the bundle switches to both at once."""
    real = Path(os.path.realpath(target))
    try:
        if weights:
            weights.write(real)
        if not target.exists() or target.read_bytes() != data:
            write_atomically(real, data)
        if weights and not weights.path(real).exists():  # Another build removed it.
            weights.write(real)
        write_stub(target)
    except OSError as error:
        raise BuildError(f"cannot write {target}: {error.strerror}") from None
    finally:
        remove_unused(real)
    sweep(target.parent, target.name)
