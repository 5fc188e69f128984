"""Validate: compile every distinct source with each compiler that can run here.

Only passes are cached, so a failure is always found again. The other sources go to
child processes in batches. If a child crashes, its batch is retried one shader at a
time, to find the one at fault.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, as_completed
from dataclasses import dataclass, field

from .._expand.jobs import Fault, Rendered, Variant, limits
from .._support.cache import Cache, code_stamp, fingerprint, package_stamp
from .._support.workers import WorkerDied, Workers
from .compilers import PACKAGES, Unchecked, Verdict, compile_all, is_experimental, probe

_BATCH = 50
# A child takes about as long to start as to compile this many shaders.
_WORTH_A_CHILD = 500
_ENVIRONMENTS = {"naga": {}, "Tint": {"WGPU_BACKEND_TYPE": "Null"}}
_NOT_INSTALLED = {
    "naga": Unchecked("wgpu is not installed", lasting=True),
    "Tint": Unchecked("wgpack[tint] is not installed", lasting=True),
}
_TINT_ONLY = Unchecked("for Tint only", lasting=True)


@dataclass
class Validation:
    """For each compiler, how many variants passed, and why others were not tried."""

    passed: dict[str, int] = field(default_factory=dict)
    skipped: dict[str, Counter[Unchecked]] = field(default_factory=dict)
    faults: dict[str, tuple[str, Fault]] = field(default_factory=dict)
    unchecked: int = 0
    compiled: int = 0

    @property
    def final(self) -> bool:
        """Whether another adapter would have nothing more to check."""
        return all(why.lasting for whys in self.skipped.values() for why in whys)

    def summary(self) -> Iterator[str]:
        for compiler, passed in self.passed.items():
            skipped = {why.reason: n for why, n in self.skipped[compiler].items()}
            if skipped and not passed:
                yield f"{compiler}: did not run ({'; '.join(skipped)})"
            else:
                rest = (f", {n:,} not checked ({why})" for why, n in skipped.items())
                yield f"{compiler}: {passed:,} passed{''.join(rest)}"


def compiler_stamps() -> dict[str, str | None]:
    return {name: package_stamp(package) for name, package in PACKAGES.items()}


def obstacle(compiler: str) -> str | None:
    """Say why a compiler cannot run here, or return None if it can."""
    if package_stamp(PACKAGES[compiler]) is None:
        return _NOT_INSTALLED[compiler].reason
    with Workers(1, _ENVIRONMENTS[compiler]) as pool:
        return _probed(pool.submit(probe, compiler, False))


def _probed(future: Future[str | None]) -> str | None:
    try:
        return future.result()
    except WorkerDied as error:
        return f"it crashed on starting: {error}"


def validate(
    variants: list[Variant],
    cache: Cache,
    jobs: int,
    progress: Callable[[str, int, int], None],
) -> Validation:
    shaders: dict[str, Rendered] = {}
    digests = []
    for variant in variants:
        shader = variant.rendered
        facts = shader["features"], shader["uniforms"]["size"], limits(shader)
        digest = fingerprint(f"{facts}{shader['source']}")
        shaders.setdefault(digest, shader)
        digests.append(digest)

    verdicts: dict[str, dict[str, Verdict]] = {}
    stamps = compiler_stamps()
    for compiler, stamp in stamps.items():
        if stamp is None:
            verdicts[compiler] = dict.fromkeys(shaders, _NOT_INSTALLED[compiler])
            continue
        stamps[compiler] = stamp = stamp + code_stamp()
        known = cache.load(f"{compiler} passed").get(stamp, ())
        verdicts[compiler] = {digest: None for digest in known if digest in shaders}
    for digest, shader in shaders.items():
        if is_experimental(shader):
            verdicts["naga"].setdefault(digest, _TINT_ONLY)
    before = {compiler: len(known) for compiler, known in verdicts.items()}
    result = Validation(compiled=_compile_rest(shaders, verdicts, jobs, progress))

    # Tint's messages are the clearer, so they are preferred where both refuse.
    for compiler, known in verdicts.items():
        if len(known) > before[compiler]:
            passed = [digest for digest, verdict in known.items() if verdict is None]
            cache.save(f"{compiler} passed", {str(stamps[compiler]): passed})
        result.passed[compiler], result.skipped[compiler] = 0, Counter()
        for variant, digest in zip(variants, digests, strict=True):
            verdict = known[digest]
            if verdict is None:
                result.passed[compiler] += 1
            elif isinstance(verdict, Unchecked):
                result.skipped[compiler][verdict] += 1
            else:
                result.faults[variant.key] = (compiler, verdict)
    result.unchecked = sum(
        all(isinstance(known[digest], Unchecked) for known in verdicts.values())
        for digest in digests
    )
    return result


def _compile_rest(
    shaders: dict[str, Rendered],
    verdicts: dict[str, dict[str, Verdict]],
    jobs: int,
    progress: Callable[[str, int, int], None],
) -> int:
    """Fill in the missing verdicts, and return how many compilations that took."""
    # Experimental extensions need a switch that would let other shaders off lightly.
    groups: dict[tuple[str, bool], list[str]] = {}
    for compiler, known in verdicts.items():
        for digest, shader in shaders.items():
            if digest not in known:
                groups.setdefault((compiler, is_experimental(shader)), []).append(
                    digest
                )
    pending: dict[Future[list[Verdict]], tuple[str, Workers, list[str]]] = {}

    def submit(compiler: str, pool: Workers, batch: list[str]) -> None:
        future = pool.submit(compile_all, compiler, [shaders[d] for d in batch])
        pending[future] = (compiler, pool, batch)

    with contextlib.ExitStack() as stack:
        probes: dict[Future[str | None], tuple[str, Workers, list[str]]] = {}
        for (compiler, experimental), digests in groups.items():
            count = min(jobs, 1 + len(digests) // _WORTH_A_CHILD)
            pool = stack.enter_context(Workers(count, _ENVIRONMENTS[compiler]))
            probes[pool.submit(probe, compiler, experimental)] = compiler, pool, digests
        for started in as_completed(probes):
            compiler, pool, digests = probes[started]
            if reason := _probed(started):
                verdicts[compiler] |= dict.fromkeys(digests, Unchecked(reason))
                continue
            for start in range(0, len(digests), _BATCH):
                submit(compiler, pool, digests[start : start + _BATCH])
        done, total = 0, sum(len(batch) for _, _, batch in pending.values())
        while pending:
            for future in as_completed(list(pending)):
                compiler, pool, batch = pending.pop(future)
                try:
                    results = future.result()
                except WorkerDied as error:
                    if len(batch) > 1:
                        for digest in batch:
                            submit(compiler, pool, [digest])
                        continue
                    results = [Fault(f"the compiler crashed: {error}")]
                verdicts[compiler] |= dict(zip(batch, results, strict=True))
                done += len(batch)
                progress("validate", done, total)
    return total
