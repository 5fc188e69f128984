"""Tuning a kernel that has a prologue or an epilogue, which is a copy of its *host*.

A table speaks of the host, and its entries are baked for every copy. A copy may take
the hooked tensor's shape, as an `ints` param, in place of the tensor. The runtime
measures nearness only for tensors and integers, so such a copy is given the sizes as
four further params, which its callers work out from the shape.
"""

import math
from collections.abc import Iterable

from wgpack._spec.records import Expr, ParamRecord

from .._read.model import KernelDecl
from .._read.names import Formula
from .._read.tree import tuple_of

# The last sizes are compared one by one, and those before them as their product.
_APART = 3


def shapes_only(kernel: KernelDecl) -> list[str]:
    """Return the host's inputs of which a copy takes only the shape."""
    params = {param["name"] for param in kernel.params}
    return [t.name for t in kernel.original.inputs if t.name in params]


def sizes_near(name: str, shape: tuple[int, ...]) -> dict[str, list[int]]:
    """Return what an entry's `near` holds in place of such an input."""
    padded = (1,) * _APART + shape
    sizes = math.prod(padded[:-_APART]), *padded[-_APART:]
    return {param: [size] for param, size in zip(_params(name), sizes, strict=True)}


def pass_sizes(copy: KernelDecl, callers: Iterable[KernelDecl]) -> None:
    """Give a copy the params that `sizes_near` names."""
    steps = [s for k in callers for p in k.programs for s in p.steps]
    for name in shapes_only(copy):
        # A new list, since a copy may share parts with its host.
        copy.params = copy.params + [
            ParamRecord(name=param, type="int", default=1, required=False)
            for param in _params(name)
        ]
        for step in (s for s in steps if s.call == copy.name and name in s.args):
            shape = step.args[name]
            padded = ["+", tuple_of(*[1] * _APART), shape.expr]
            sizes: list[Expr] = [["prod", ["slice", padded, None, -_APART, None]]]
            sizes += [["index", padded, axis] for axis in range(-_APART, 0)]
            for param, size in zip(_params(name), sizes, strict=True):
                step.args[param] = Formula(size, shape.node)


def _params(name: str) -> list[str]:
    return [f"fused_{name}_near_{axis}" for axis in range(_APART + 1)]
