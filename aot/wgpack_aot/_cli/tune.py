"""The `tune` command: time calls, and keep what was found in this adapter's table."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wgpack import Error, Runtime

from .._build import bake_for_tuning, cache_folder, read_project
from .._read.project import Project
from .._read.steps import reached
from .._read.templates import stock_root
from .._support.cache import Cache
from .._support.errors import BuildError, choices, plural
from .._support.files import read_text
from .._support.folders import is_missing
from .._tuning import tables
from .._tuning.calls import WrittenCall, parse_call
from .._tuning.lower import shaders_stamp
from .._tuning.search import Search
from .._tuning.tables import Finding, Table
from .._tuning.trials import Trials


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuneOptions:
    project: str | None  # None is the stock library.
    calls: list[str]
    call_files: list[Path]
    output: Path | None
    backend: Any
    robust: bool
    remembered: dict[str, float]  # Those of `tables.REMEMBERED` that were given.
    max_variants: int
    cache: str | bool


def tune(options: TuneOptions) -> int:
    """Return 1 if some call or variant was at fault. The rest is saved all the same."""
    root = stock_root() if options.project is None else Path(options.project)
    source = read_project(root)
    calls = [_checked(place, text, source) for place, text in _given(options)]
    with Runtime(backend=options.backend, robust=options.robust) as gpu:
        adapter = gpu._engine.adapter_name
        file = options.output or _usual_file(options.project, adapter)
        table, faults = _open(file, adapter), 0
        for finding in () if calls else table.findings:
            assert finding.node is not None
            try:
                calls.append(_checked(finding.node.place(), str(finding.call), source))
            except BuildError as error:
                faults += _complain(f"{error}; mend or delete this entry")
        if not calls and not faults:
            raise BuildError(
                f"there is nothing to time: give --call or --calls, since {file} has "
                "no calls to time again"
            )
        names = reached((call.kernel for call in calls), source.kernels)
        kernels = {name: source.kernels[name] for name in sorted(names)}
        store = Cache(cache_folder(options.cache, options.project, file))
        source = dataclasses.replace(source, kernels=kernels)
        bundle, variants = bake_for_tuning(source, options.max_variants, store)
        library = gpu.load(bundle)
        print(f"tuning for {adapter}", flush=True)
        saved = 0
        for call in {str(call): call for call in calls}.values():
            how: dict[str, float] = {}
            for earlier in _earlier(table, call, source):
                how |= earlier.options
            how |= options.remembered
            try:
                trials = Trials(gpu, library, call, **how)
                search = Search(trials, kernels, variants)
                finding = search.run(call)
            except Error as error:
                faults += _complain(f"{call}: {error}")
                continue
            finding.shaders = shaders_stamp(call.kernel, kernels, variants)
            finding.options = how
            # Read again each time, so that a long run loses neither its work nor edits.
            tables.write_table(file, _merged(_open(file, adapter), finding, source))
            saved += 1
            print(*_account(finding), sep="\n", flush=True)
            for key, fault in search.faults.items():
                faults += _complain(f"{call}: {key} was passed over: {fault}")
    if saved:
        print(f"{file}: saved {plural(saved, 'call')}")
    return int(bool(faults))


def _given(options: TuneOptions) -> Iterator[tuple[str, str]]:
    """Yield each call's place and text."""
    for file in options.call_files:
        lines = enumerate(map(str.strip, read_text(file).split("\n")), 1)
        calls = [
            (f"{file}:{n}", line) for n, line in lines if line[:1] not in ("", "#")
        ]
        if not calls:
            raise BuildError(f"{file}: lists no calls")
        yield from calls
    yield from (("--call", text) for text in options.calls)


def _checked(place: str, text: str, source: Project) -> WrittenCall:
    public = [name for name, kernel in source.kernels.items() if kernel.public]
    try:
        call = parse_call(text)
        if call.kernel not in public:
            hint = choices(call.kernel, public)
            raise BuildError(f"there is no public kernel {call.kernel}{hint}")
        return call.bound(source.kernels[call.kernel].record())
    except BuildError as error:
        raise BuildError(f"{place}: {error}") from None


def _usual_file(project: str | None, adapter: str) -> Path:
    if project is None:
        return Path(tables.file_name(adapter))
    # The last is the one that counts in a build.
    for file in reversed(tables.find_tables(Path(project))):
        if adapter in tables.read_table(file).adapters:
            return file
    return Path(project, tables.FOLDER, tables.file_name(adapter))


def _open(file: Path, adapter: str) -> Table:
    table = Table([adapter], []) if is_missing(file) else tables.read_table(file)
    if adapter not in table.adapters:
        raise BuildError(
            f"{file} is the table of {table.adapters[0]}, but this is {adapter}; give "
            "another --output"
        )
    return table


def _earlier(table: Table, call: WrittenCall, source: Project) -> Iterator[Finding]:
    """Yield a table's findings for this call, however they spell it."""
    record = source.kernels[call.kernel].record()
    for old in table.findings:
        with contextlib.suppress(BuildError):
            if old.call.kernel == call.kernel and old.call.bound(record) == call:
                yield old


def _merged(table: Table, new: Finding, source: Project) -> Table:
    """Put a finding in the place of any earlier ones of its call, or else last."""
    replaced = list(_earlier(table, new.call, source))
    new.note = " ".join(old.note for old in replaced if old.note)
    findings = [old for old in table.findings if old not in replaced]
    findings.insert(
        table.findings.index(replaced[0]) if replaced else len(findings), new
    )
    return Table(table.adapters, findings)


def _account(finding: Finding) -> Iterator[str]:
    yield str(finding.call)
    times = finding.microseconds
    for key, time in times.items():
        remark = ""
        if key == finding.default:
            remark = "  the manifest's choice" + (
                ", kept" if key == finding.use else ""
            )
        elif key == finding.use:
            remark = f"  chosen: {times[finding.default] / time:.2f} times as fast"
        yield f"{time:14,.1f} us  {key}{remark}"
    for step in finding.steps:
        yield from (f"    {line}" for line in _account(step))


def _complain(problem: str) -> int:
    print(f"error: {problem}", file=sys.stderr, flush=True)
    return 1
