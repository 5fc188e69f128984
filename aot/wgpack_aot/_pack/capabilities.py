"""Finding the capabilities that a bundle's records use, which its `requires` lists."""

import keyword
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args, get_origin, is_typeddict

from wgpack._spec.layout import CORE_TYPES, element_types
from wgpack._spec.records import CORE, Expr, KernelRecord, Tuning, VariantRecord

from .._read.tree import form_of, walk

# The limits that a bundle needs a capability to name.
_LATER_LIMITS = (
    "max-compute-workgroup-size-y",
    "max-compute-workgroup-size-z",
    "max-sampled-textures-per-shader-stage",
    "max-samplers-per-shader-stage",
    "max-storage-textures-per-shader-stage",
    "max-texture-dimension-2d",
    "max-texture-dimension-3d",
)


@dataclass(frozen=True)
class Contents:
    """All the records of a bundle."""

    kernels: Sequence[KernelRecord]
    variants: Sequence[VariantRecord]
    tunings: Sequence[Tuning] = ()


# Each of the runtime's `IN_RECORDS`, and the test of whether a bundle uses it.
USES: dict[str, Callable[[Contents], bool]] = {
    CORE: lambda contents: True,
    "in-place": lambda contents: any("in_place" in v for v in contents.variants),
    "element-types": lambda contents: any(map(_has_later_type, contents.kernels)),
    "composite-types": lambda contents: _has_composite(contents),
    "log": lambda contents: any("log" in v for v in contents.variants),
    "faults": lambda contents: any("faults" in v for v in contents.variants),
    "unfolded-grids": lambda contents: any("unfolded" in v for v in contents.variants),
    "wgsl-names": lambda contents: any(map(_has_wgsl_name, contents.kernels)),
    "textures": lambda contents: _has_texture(contents),
    "each": lambda contents: any(
        "each" in uniform for k in contents.kernels for uniform in k["uniforms"]
    ),
    "loops": lambda contents: any(map(_loops, contents.kernels)),
    "optional-defaults": lambda contents: any(
        "takes_none" in p or (p["type"] == "ints" and type(p["default"]) is int)
        for k in contents.kernels
        for p in k["params"]
    ),
    "words": lambda contents: any(
        p["type"] == "word" for k in contents.kernels for p in k["params"]
    ),
    "variadic": lambda contents: any(
        "variadic" in entry for k in contents.kernels for entry in k["inputs"]
    ),
    "arrays": lambda contents: any(
        "array" in s
        for k in contents.kernels
        for p in k["programs"]
        for s in p["scratch"]
    ),
    "limits": lambda contents: any(map(_reads_later_limit, contents.kernels)),
    "iterations": lambda contents: any(
        "iterations" in p for k in contents.kernels for p in k["programs"]
    ),
    "tuning": lambda contents: bool(contents.tunings),
    "reads": lambda contents: any("reads" in k for k in contents.kernels),
}


def required(contents: Contents) -> list[str]:
    """Return the capabilities that a reader of these records must have."""
    names = {name for name, is_used in USES.items() if is_used(contents)}
    for kernel in contents.kernels:
        for expr in _expressions(kernel, KernelRecord):
            forms = (form_of(part) for part, _ in walk(expr))
            names.update(form.capability for form in forms if form)
    return sorted(names)


def _reads_later_limit(kernel: KernelRecord) -> bool:
    parts = (part for e in _expressions(kernel, KernelRecord) for part, _ in walk(e))
    return any(["limit", name] == part for part in parts for name in _LATER_LIMITS)


def _loops(kernel: KernelRecord) -> list[Any]:
    steps = (step for p in kernel["programs"] for step in p["steps"] or ())
    return [step for step in steps if "repeat" in step]


def _has_later_type(kernel: KernelRecord) -> bool:
    """Say whether a tensor can have a type that the first release lacked."""
    later = element_types(kernel).difference(CORE_TYPES)
    for program in kernel["programs"]:
        axes = {axis["name"]: axis["values"] for axis in program["axes"]}
        tensors: list[Any] = [
            *kernel["inputs"],
            *kernel["outputs"],
            *program["scratch"],
        ]
        if any(later.intersection(axes.get(t["type"], [t["type"]])) for t in tensors):
            return True
    return False


def _has_wgsl_name(kernel: KernelRecord) -> bool:
    """Say whether an argument or a field has a name that no manifest could give it."""
    entries: list[Any] = [*kernel["inputs"], *kernel["outputs"], *kernel["uniforms"]]
    entries += [f for struct in kernel["structs"].values() for f in struct["fields"]]
    names = (entry["name"] for entry in entries)
    return any(not n.isascii() or n[0] == "_" or keyword.iskeyword(n) for n in names)


def _has_texture(contents: Contents) -> bool:
    entries: list[Any] = [b for v in contents.variants for b in v["bindings"]]
    for kernel in contents.kernels:
        entries += [*kernel["inputs"], *kernel["outputs"]]
        entries += [entry for p in kernel["programs"] for entry in p["scratch"]]
    return any("texture" in entry or "sampler" in entry for entry in entries)


def _has_composite(contents: Contents) -> bool:
    """Say whether any value has a shape, or any uniforms are bound as storage."""
    layouts = [variant["uniforms"] for variant in contents.variants]
    layouts += [s for kernel in contents.kernels for s in kernel["structs"].values()]
    bindings = (b for variant in contents.variants for b in variant["bindings"])
    return (
        any("shape" in field for layout in layouts for field in layout["fields"])
        or any("shape" in u for kernel in contents.kernels for u in kernel["uniforms"])
        or any((b["kind"], b["stride"]) == ("read", 0) for b in bindings)
    )


def _expressions(value: Any, kind: Any) -> Iterator[Expr]:
    """Find a record's expressions by its type, so that no new key can be missed."""
    if value is None:
        return
    if kind == Expr:
        yield value
    elif is_typeddict(kind):
        if not value.keys() >= kind.__required_keys__:
            return  # It is another member of a union.
        for key, inner in kind.__annotations__.items():
            yield from _expressions(value.get(key), inner)
    elif get_origin(kind) in (list, dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _expressions(item, get_args(kind)[-1])
    else:
        for option in get_args(kind):
            yield from _expressions(value, option)
