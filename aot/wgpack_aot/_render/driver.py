"""Getting every variant's text: from the cache where it can be, else by rendering.

The cache has a table for each program. It maps a job's fingerprint to its result, and
to the fingerprint of each template that the job read or looked for. A result stands
while those are unchanged. The other jobs are rendered in batches, by child processes
if there are enough of them.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from typing import Any, cast

from wgpack._spec.keys import STOCK_PREFIX, shader_key

from .._expand import expand
from .._expand.jobs import Fault, Job, Rendered, Variant
from .._read.project import Project
from .._read.templates import Templates
from .._support.cache import Cache, code_stamp, fingerprint
from .._support.errors import BuildError
from .._support.files import read_text
from .._support.workers import WorkerDied, Workers
from .planner import render_planner

_BATCH = 100
# A child takes about as long to start as to render this many variants.
_WORTH_A_CHILD = 500


def bake(
    project: Project,
    cache: Cache,
    executor: Executor | None,
    jobs: int,
    progress: Callable[[str, int, int], None],
    debug: bool = False,
) -> tuple[list[Variant], dict[str, tuple[str, Fault]], int]:
    """Return all variants, the faults of those that failed, and the count rendered."""
    variants: list[Variant] = []
    batches: list[list[tuple[str, Variant]]] = []
    # For each program that changed: job's fingerprint -> [result, templates used]
    tables: dict[str, dict[str, Any]] = {}
    table_kind = "debug program" if debug else "program"
    now = functools.cache(functools.partial(_template_fingerprint, project.templates))

    def is_current(used: dict[str, str]) -> bool:
        return all(now(name) == then for name, then in used.items())

    for kernel in project.kernels.values():
        for program in kernel.programs:
            if program.shader is None:
                continue
            label = program.label
            known, kept, stale = cache.load(f"{table_kind} {label}"), {}, []
            for axes, job in expand.expand(kernel, program):
                # The stock kernels that a project's steps call are not its to debug.
                if debug and not kernel.name.startswith(STOCK_PREFIX):
                    job["debug"] = True
                key = shader_key(kernel.name, program.name, axes)
                variant = Variant(key, label, axes, job, cast(Rendered, None))
                variants.append(variant)
                digest = fingerprint(f"{code_stamp()}{job}")
                if digest in known and is_current(known[digest][1]):
                    kept[digest] = known[digest]
                    variant.rendered = known[digest][0]
                else:
                    stale.append((digest, variant))
            if not kept and not stale:
                culprits = [*program.exclude, *(a.source for a in program.axes)]
                raise next(filter(None, culprits)).node.error(
                    f"{label} has no variants: 'from' and 'exclude' leave none"
                )
            if stale:
                tables[label] = kept
                batches += [stale[i : i + _BATCH] for i in range(0, len(stale), _BATCH)]
            if sizing := program.shader.sizing:
                planner = render_planner(kernel.counts, program.shader.work, sizing)
                variants.append(Variant(sizing["key"], label, {}, None, planner))

    faults: dict[str, tuple[str, Fault]] = {}
    done, total = 0, sum(map(len, batches))
    work = [[cast(Job, variant.job) for _, variant in batch] for batch in batches]
    children = min(jobs, total // _WORTH_A_CHILD)
    results = _run(project.templates, work, executor, children)
    for number, outcomes in enumerate(results):
        for (digest, variant), (result, used) in zip(
            batches[number], outcomes, strict=True
        ):
            if isinstance(result, Fault):
                faults[variant.key] = ("", result)
            else:
                variant.rendered = result
                tables[variant.program][digest] = [result, used]
        done += len(outcomes)
        progress("render", done, total)
    for label, table in tables.items():
        cache.save(f"{table_kind} {label}", table)
    return variants, faults, total


def _template_fingerprint(templates: Templates, name: str) -> str | None:
    """Return "" for a template that is absent, and None for one that is unreadable."""
    path = templates.find(name)
    try:
        return fingerprint(read_text(path)) if path else ""
    except BuildError:
        return None


def _run(
    templates: Templates,
    work: list[list[Job]],
    executor: Executor | None,
    children: int,
) -> Iterator[list[tuple[Rendered | Fault, dict[str, str]]]]:
    if not work:
        return
    # A build with nothing to do never loads jinja2.
    from .debug import render_with_checks
    from .jinja import render_all

    debug = any(jobs[0].get("debug") for jobs in work)
    render = render_with_checks if debug else render_all
    if executor is None and children < 2:
        yield from (render(templates, jobs) for jobs in work)
        return
    with contextlib.ExitStack() as stack:
        pool: Any = executor or stack.enter_context(Workers(children))
        try:
            futures = [pool.submit(render, templates, jobs) for jobs in work]
            for future in futures:
                stack.callback(future.cancel)
            yield from (future.result() for future in futures)
        except (WorkerDied, BrokenExecutor) as error:
            raise BuildError(f"a worker died while rendering: {error}") from None
