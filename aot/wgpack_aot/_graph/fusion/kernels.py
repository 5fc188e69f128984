"""The kernels of nests. Each is made once, and added to the project."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._read.model import KernelDecl
from ..._read.project import Catalog
from ..._support.keys import FUSED
from ..symbols.sizes import Size
from .elements import element_plans
from .lines import Lines
from .parts import in_parts
from .plans import Plan, declared, kernel_name
from .signature import Signature, interface_of
from .terms import Nest
from .tiles import merged


class Fused(NamedTuple):
    kernel: KernelDecl
    signature: Signature


class Kernels:
    def __init__(self, traced: KernelDecl, catalog: Catalog) -> None:
        assert traced.trace is not None
        self._file, self._node, self._catalog = traced.file, traced.trace.node, catalog
        self._made: dict[Any, Fused] = {}

    def of(
        self,
        nest: Nest,
        numbers: Mapping[str, str],
        words: list[str],
        is_part: bool = False,
    ) -> Fused:
        """`numbers` has their types, and `words` go into the kernel's name."""
        if (key := (nest, *numbers.items(), *words, is_part)) not in self._made:
            self._made[key] = self._make(merged(nest), numbers, words, is_part)
        return self._made[key]

    def _make(
        self, nest: Nest, numbers: Mapping[str, str], words: list[str], is_part: bool
    ) -> Fused:
        signature = Signature(FUSED, interface_of(nest, numbers))

        def steps(parts: Size) -> Plan:
            nests, scratch = in_parts(nest, parts)
            plan = Plan(
                "parts", [], scratch={t.name: signature.expr(t.size) for t in scratch}
            )
            for one in nests:
                kernel, own = self.of(one, numbers, words, is_part=True)
                plan.steps.append((kernel.name, own.passed_by(signature)))
            return plan

        if not is_part:
            signature.bound_indices(nest)
        if nest.line:
            plans = Lines(nest, signature).plans(None if is_part else steps)
        else:
            plans = element_plans(nest, signature)
        name, known = (
            kernel_name(words, (plans, signature.identity())),
            self._catalog.kernels,
        )
        if name not in known:
            known[name] = declared(name, plans, signature, self._file, self._node)
        return Fused(known[name], signature)
