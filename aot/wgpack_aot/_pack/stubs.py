"""Type stubs for a bundle's kernels, written from its kernel records."""

import re
import textwrap
from pathlib import Path

from wgpack import Bundle
from wgpack._spec.records import (
    MORE,
    InputRecord,
    KernelRecord,
    OutputRecord,
    ParamRecord,
    UniformRecord,
    is_variadic,
)

from .._support.files import write_atomically

_HEADER = """\
# Written by wgpack with each build of the bundle beside it. Do not edit.
# ruff: noqa
# fmt: off
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias, overload

import numpy as np
from wgpack import Explanation, Kernel, Library, Scalar, Tensor, Texture

__all__ = ["Kernels"]

_Int: TypeAlias = int | np.integer[Any]
_Float: TypeAlias = float | np.floating[Any] | np.integer[Any]
_Ints: TypeAlias = Sequence[_Int] | np.ndarray[Any, Any]
_Floats: TypeAlias = Sequence[_Float] | np.ndarray[Any, Any]
_Array: TypeAlias = Sequence[Any] | np.ndarray[Any, Any]
_Nested: TypeAlias = _Array | Mapping[str, Any] | np.void | int
_DType: TypeAlias = str | np.dtype[Any] | type[np.generic]
"""

_PARAM_TYPES = {
    "int": "_Int",
    "float": "_Float",
    "bool": "bool",
    "ints": "_Int | _Ints",
    "dtype": "_DType",
}


def stub_path(bundle: Path) -> Path:
    """Name a bundle's stub: `first.wgpack` has `first_wgpack.pyi`.

    The suffix keeps the stub from hiding the types of a module `first.py`.
    """
    stem = re.sub(r"\W|^(?=\d)", "_", bundle.stem)
    return bundle.with_name(f"{stem}_wgpack.pyi")


def write_stub(bundle: Path) -> Path:
    """Write the stub beside a bundle, unless it is there already."""
    path, data = stub_path(bundle), stub_text(Bundle.open(bundle)).encode()
    if not path.is_file() or path.read_bytes() != data:
        write_atomically(path, data)
    return path


def stub_text(bundle: Bundle) -> str:
    names = sorted(bundle.kernels())
    library = [
        "class Kernels(Library):",
        "    # Every kernel is listed, so that any other name is an error.",
        "    __getattr__: ClassVar[None]  # type: ignore",
        *(f"    {name}: _kernel_{name}" for name in names),
    ]
    kernels = [_kernel_class(name, bundle._kernel(name)) for name in names]
    return "\n".join([_HEADER, *kernels, *library, ""])


def _kernel_class(name: str, kernel: KernelRecord) -> str:
    classes = ", ".join(map(_class_of, kernel["outputs"]))
    result = f"tuple[{classes}]" if "," in classes else classes or "None"
    doc = _docstring(kernel["doc"])
    forms = _argument_lists(kernel)
    methods = []
    for method, returns, body in (
        ("__call__", result, doc),
        ("explain", "Explanation", "..."),
    ):
        for arguments in forms:
            methods += ["@overload"] if len(forms) > 1 else []
            methods += [f"def {method}(", *(f"    {item}," for item in arguments)]
            methods += [f") -> {returns}:", textwrap.indent(body, "    ")]
    members = textwrap.indent("\n".join([doc, *methods]), "    ")
    return f"class _kernel_{name}(Kernel):\n{members}\n"


def _argument_lists(kernel: KernelRecord) -> list[list[str]]:
    """List a call's forms: two if an optional input comes before a required one."""
    inputs = kernel["inputs"]
    named = [
        *(_uniform(uniform, kernel) for uniform in kernel["uniforms"]),
        *map(_param, kernel["params"]),
        *(f"{o['name']}: {_class_of(o)} | None = None" for o in kernel["outputs"]),
    ]
    optional = [i for i, item in enumerate(inputs) if item["optional"]]
    required = [i for i, item in enumerate(inputs) if not item["optional"]]
    last = max(required, default=-1)
    forms = [([_input(item, i > last) for i, item in enumerate(inputs)], named)]
    if optional and optional[0] < last:
        spelled = [_input(item, True) for item in inputs]
        forms.append((spelled[: optional[0]], spelled[optional[0] :] + named))
    star = f"*{MORE}: Tensor | _Float" if is_variadic(kernel) else "*"
    return [
        ["self", *positional, *([star, *keywords] if keywords else [])]
        for positional, keywords in forms
    ]


def _class_of(item: InputRecord | OutputRecord) -> str:
    return "Texture" if "texture" in item else "Tensor"


def _input(item: InputRecord, may_default: bool) -> str:
    kind = _class_of(item)
    if kind == "Tensor" and item["access"] == "read":
        kind += " | _Float"
    if item["optional"]:
        kind += " | None = None" if may_default else " | None"
    return f"{item['name']}: {kind}"


def _uniform(uniform: UniformRecord, kernel: KernelRecord) -> str:
    axes = {axis["name"]: axis["values"] for axis in kernel["axes"]}
    types = axes.get(uniform["type"], [uniform["type"]])
    number = "_Int" if set(types) <= {"i32", "u32"} else "_Float"
    length = uniform["length"]
    if "shape" in uniform:
        kind = "_Nested"
    elif isinstance(length, int):
        kind = number if length == 1 else f"{number}s"
    else:
        kind = f"{number} | {number}s"
    kind += " | Scalar | Tensor" if uniform["gpu"] else " | Scalar"
    default = "" if uniform["default"] is None else f" = {_literal(uniform['default'])}"
    return f"{uniform['name']}: {kind}{default}"


def _param(param: ParamRecord) -> str:
    kind = _PARAM_TYPES.get(param["type"]) or f"Literal{param['values']!r}"
    if param["required"]:
        return f"{param['name']}: {kind}"
    if param["default"] is None or "takes_none" in param:
        kind += " | None"
    return f"{param['name']}: {kind} = {_literal(param['default'])}"


def _literal(value: object) -> str:
    text = repr(tuple(value) if isinstance(value, list) else value)
    return "..." if re.search(r"\b(inf|nan)\b", text) else text


def _docstring(doc: str) -> str:
    text = doc.strip().replace("\\", "\\\\").replace('"', '\\"')
    text = re.sub(r"[\x00-\x09\x0b-\x1f]", " ", text)
    return f'"""{text}\n"""' if "\n" in text else f'"""{text}"""'
