"""From tuning tables to the entries that a bundle holds.

An entry that names what the project no longer has is left out, with a warning: a table
only ever changes speed, so it must not stop a build after a manifest was edited.
"""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from wgpack._spec.records import Tuning, TuningEntry

from .._coverage.candidates import Candidate, list_candidates
from .._expand.expand import Axes
from .._expand.jobs import Variant
from .._read.model import KernelDecl
from .._read.steps import reached
from .._read.tree import tuple_of
from .._support.cache import fingerprint
from .._support.errors import BuildError, suggest
from .._support.keys import FUSED
from .calls import TensorSpec, WrittenCall
from .copies import pass_sizes, shapes_only, sizes_near
from .meanings import candidates_meant, kernels_meant
from .tables import Finding, Table

# An int param up to this is taken for an axis or a mode, and a greater one for a size.
_LAST_MODE = 4


@dataclass
class BakedTuning:
    by_adapter: dict[str, Tuning] = field(default_factory=dict)
    swaps: list[tuple[str, str]] = field(default_factory=list)
    """Each default's key, with that of a choice that replaces it somewhere."""
    warnings: list[str] = field(default_factory=list)

    def without(self, keys: set[str]) -> dict[str, Tuning]:
        """Return the entries that can change a call, once these keys are left out."""
        useful = {
            adapter: {
                default: entries
                for default, entries in sorted(tuning.items())
                if default not in keys
                and any(e["program"] is not None for e in entries)
            }
            for adapter, tuning in sorted(self.by_adapter.items())
        }
        return {adapter: tuning for adapter, tuning in useful.items() if tuning}


def lower_tables(
    tables: list[Table], kernels: dict[str, KernelDecl], variants: list[Variant]
) -> BakedTuning:
    baked = BakedTuning()
    if not tables:
        return baked
    candidates = list_candidates(kernels, variants)
    # Of equally near entries the runtime takes the first. That is to be the last that
    # was written, and a call that was timed by itself before one that was a step.
    findings = [(table, f) for table in tables for f in table.findings][::-1]
    steps = [(table, step) for table, f in findings for step in f.steps]
    outdated: dict[str, list[str]] = {}
    stamps: dict[str, str] = {}
    tuned: set[str] = set()
    for table, finding in findings + steps:
        assert finding.node is not None
        try:
            choices = _choices(finding, kernels, candidates)
        except BuildError as error:
            stale = f"this entry is left out, since {error}"
            baked.warnings.append(f"{finding.node.place()}: {stale}")
            continue
        for adapter, (default, use, entry) in product(table.adapters, choices):
            tuning = baked.by_adapter.setdefault(adapter, {})
            entries = tuning.setdefault(default.key, [])
            if all(
                (e["same"], e["near"]) != (entry["same"], entry["near"])
                for e in entries
            ):
                entries.append(entry)
                if use is not default:
                    baked.swaps.append((default.key, use.key))
                    tuned.add(default.program.kernel)
        if finding.shaders and (name := finding.call.kernel) in kernels:
            if name not in stamps:
                stamps[name] = shaders_stamp(name, kernels, variants)
            if finding.shaders != stamps[name]:
                outdated.setdefault(str(finding.node.file), []).append(name)
    for name in tuned:
        pass_sizes(kernels[name], kernels.values())
    baked.warnings.reverse()
    for file, names in outdated.items():
        baked.warnings.append(
            f"{file}: the shaders of {', '.join(sorted(set(names)))} have changed "
            "since they were timed; the entries still apply, and `wgpack tune` times "
            "them again"
        )
    return baked


def shaders_stamp(
    name: str, kernels: dict[str, KernelDecl], variants: list[Variant]
) -> str:
    """Identify all the shaders that a kernel can run."""
    labels = {p.label for k in reached([name], kernels) for p in kernels[k].programs}
    texts = [(v.key, v.rendered["source"]) for v in variants if v.program in labels]
    return fingerprint(ascii(sorted(texts)))[:12]


def free_axes(kernel: KernelDecl, candidate: Candidate) -> Axes:
    """Return the values of those axes of a candidate that no call decides."""
    types = {tensor.type for tensor in kernel.inputs}
    axes = (a.name for a in candidate.program.axes if not a.source)
    return {name: candidate.axes[name] for name in axes if name not in types}


def matched_arguments(kernel: KernelDecl) -> tuple[list[str], list[str]]:
    """Return the params that decide whether an entry applies, and the sizes.

    Uniforms are left aside, so that a scalar that changes between replays cannot change
    a shader. One that shapes an output is a size, and cannot change there anyway.
    """
    shaping = kernel.names.uses(tuple_of(*(output.shape for output in kernel.outputs)))
    same = [p["name"] for p in kernel.params if p["type"] not in ("float", "dtype")]
    near = [tensor.name for tensor in kernel.inputs]
    whole = (u for u in kernel.uniforms if u.type in ("u32", "i32") and not u.derived)
    near += [u.name for u in whole if u.name in shaping and u.length.expr == 1]
    return same, near


def _choices(
    finding: Finding,
    kernels: dict[str, KernelDecl],
    candidates: dict[str, list[Candidate]],
) -> list[tuple[Candidate, Candidate, TuningEntry]]:
    """Return each default that a finding is for, what replaces it, and its entry."""
    name = finding.call.kernel
    if not (heirs := kernels_meant(name, kernels)):
        raise BuildError(f"there is no kernel {name}{suggest(name, kernels)}")
    found, problems = [], []
    for kernel in heirs:
        try:
            pairs = candidates_meant(finding, candidates[kernel.name])
            found += [(*p, _entry(finding.call, kernel, *p)) for p in pairs]
        except BuildError as error:
            problems.append(error)
    if not found:
        raise problems[0]
    return found


def _entry(
    written: WrittenCall, kernel: KernelDecl, default: Candidate, chosen: Candidate
) -> TuningEntry:
    host, named = kernel.original, written.named
    if kernel.host:  # An entry may name the copy itself, with the hook's arguments.
        named = {n: value for n, value in named.items() if not n.startswith(FUSED)}
    call = replace(written, kernel=host.name, named=named).bound(host.record())
    entry: TuningEntry = {
        "call": str(call),
        "same": {},
        "near": {},
        "program": None,
        "axes": {},
    }
    _match(entry, call, host)
    for name in shapes_only(kernel):
        if name in entry["near"]:
            entry["near"] |= sizes_near(name, tuple(entry["near"].pop(name)))
    if chosen is not default:
        entry["program"], entry["axes"] = chosen.program.name, free_axes(kernel, chosen)
    return entry


def _match(entry: TuningEntry, call: WrittenCall, kernel: KernelDecl) -> None:
    """Fill in which calls an entry is for."""
    same, near = matched_arguments(kernel)
    inputs = {tensor.name: tensor for tensor in kernel.inputs}
    values: dict[str, Any] = {u.name: u.default for u in kernel.uniforms}
    values |= {param["name"]: param["default"] for param in kernel.params} | call.named
    for param in (param for param in kernel.params if param["name"] in same):
        value = values[param["name"]]
        items = value if isinstance(value, list) else [value]
        if value is None and not param["required"]:
            entry["same"][param["name"]] = None
        elif param["type"] == "int" and isinstance(value, int) and value > _LAST_MODE:
            entry["near"][param["name"]] = [value]
        elif value in param.get("values", ()) or all(isinstance(i, int) for i in items):
            entry["same"][param["name"]] = items if param["type"] == "ints" else value
        else:
            raise _unsuited(param["name"], value)
    for name in near:
        match values.get(name):
            case TensorSpec(shape=shape) if name in inputs:
                entry["near"][name] = list(shape)
            case int() | float() if name in inputs:
                entry["near"][name] = []
            case int(size):
                entry["near"][name] = [size]
            case None if name in inputs and inputs[name].optional:
                entry["same"][name] = None
            case value:
                raise _unsuited(name, value)


def _unsuited(name: str, value: Any) -> BuildError:
    problem = "is missing" if value is None else f"cannot be {value}"
    return BuildError(f"the argument {name} {problem}")
