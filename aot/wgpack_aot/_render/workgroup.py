"""Workgroup memory: its size, and the code that gives it its first values.

WGSL promises zeros there, but wgpu leaves whatever the last workgroup wrote. So an
entry point starts by filling it. Each variable is taken apart into *cells*, the
scalars, vectors and matrices inside its arrays and structs. The threads share out each
array's cells in a loop, and then meet at a barrier. No array is assigned whole, which
some compilers take seconds over.

A program that says it overwrites the memory gets the same loops with poison for zeros,
behind an override that only tests turn on. Drivers remove them while it is off.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from wgpack._spec.records import POISON_OVERRIDE

from .._wgsl.syntax import Expression, Module
from .._wgsl.tokens import WgslError, spellings
from .._wgsl.types import ArrayType, PlainType, StructType, Type, Types

# NaN shows in sums and products, and a huge number in max(), which drops NaN. Cells
# take them in turn, and the other way round in the next workgroup.
_POISON_BITS = "select(0x7f7f7f7fu, 0x7fffffffu, (wp_i + wp_group) % 2u == 0u)"


class UnknownSize(WgslError):
    """A variable has a type, but a length in it cannot be worked out."""


@dataclass(frozen=True)
class Filling:
    """Lines for module scope, and a statement that all threads must run first."""

    declarations: list[str]
    statement: str


@dataclass(frozen=True)
class _Cells:
    """The cells at one place in a variable, such as `tiles[{}].rows[{}]`."""

    place: str
    lengths: tuple[str, ...]  # WGSL for the length of each array on the way.
    type: PlainType


class WorkgroupMemory:
    """The workgroup variables of a module, as one entry point sees them."""

    def __init__(self, module: Module, entry: str) -> None:
        for piece in module.unreadable:
            if "workgroup" in spellings(module.text(piece)):
                raise piece.error
        self._module, self._types = module, Types(module)
        self._declared = module.variables("workgroup")
        # Filling a variable that nothing uses would make it take up memory.
        reachable = module.reachable(entry)
        self._used = [v for v in self._declared if v.name in reachable]

    def size(self, stated: int | None) -> int:
        """Return the bytes to record: `stated`, unless more are certainly used."""
        total = 0
        for variable in self._declared if stated is None else self._used:
            type = self._types.of(variable)
            try:
                total += self._types.workgroup_bytes(type)
            except WgslError:
                if stated is None:
                    message = f"cannot work out the size of {variable.name}"
                    raise UnknownSize(message, variable.start) from None
        return max(total, stated or 0)

    def zeroing(self, threads: int, lane: str) -> Filling | None:
        """Return code for `threads` threads, in which `lane` is a thread's index."""
        if not self._used:
            return None
        lines = ["fn wp_zero(wp_lane: u32) {", *self._loops(threads, _zero), "}"]
        return Filling(lines, f"wp_zero({lane});")

    def poisoning(self, threads: int, lane: str, group: str) -> Filling | None:
        """As `zeroing`, and `group` is the workgroup's index."""
        if not self._used:
            return None
        lines = [
            f"override {POISON_OVERRIDE} = false;",
            "fn wp_fill(wp_lane: u32, wp_group: u32) {",
            *self._loops(threads, _poison, f"let wp_bits = {_POISON_BITS};"),
            "}",
        ]
        return Filling(lines, f"if {POISON_OVERRIDE} {{ wp_fill({lane}, {group}); }}")

    def _loops(
        self, threads: int, value: Callable[[PlainType], str], *first: str
    ) -> Iterator[str]:
        """Yield one loop for each shape of array, and then the barrier."""
        stores: dict[tuple[str, ...], list[str]] = {}
        for variable in self._used:
            for cells in self._cells(variable.name, (), self._types.of(variable)):
                store = _store(cells, value(cells.type))
                stores.setdefault(cells.lengths, []).append(store)
        for lengths, body in stores.items():
            count = " * ".join(lengths) or "1u"
            yield f"  for (var wp_i = wp_lane; wp_i < {count}; wp_i += {threads}u) {{"
            yield from (f"    {line}" for line in [*first, *body])
            yield "  }"
        yield "  workgroupBarrier();"

    def _cells(
        self, place: str, lengths: tuple[str, ...], type: Type
    ) -> Iterator[_Cells]:
        if isinstance(type, StructType):
            for member in type.members:
                yield from self._cells(f"{place}.{member.name}", lengths, member.type)
        elif isinstance(type, ArrayType):
            if type.length is not None:  # Compilers refuse the others here.
                inner = (*lengths, self._length(type.length))
                yield from self._cells(place + "[{}]", inner, type.element)
        else:
            yield _Cells(place, lengths, type)

    def _length(self, length: Expression) -> str:
        try:
            return f"{self._types.constants.integer(length)}u"
        except WgslError:
            return f"u32({self._module.text(length)})"  # The compiler works it out.


def _store(cells: _Cells, value: str) -> str:
    """Return a statement that sets the cell whose flat index is `wp_i`."""
    indices = []
    for depth, length in enumerate(cells.lengths):
        index = " / ".join(["wp_i", *cells.lengths[depth + 1 :]])
        indices.append(f"{index} % {length}" if depth else index)
    cell = cells.place.format(*indices)
    if cells.type.atomic:
        return f"atomicStore(&{cell}, {value});"
    return f"{cell} = {value};"


def _zero(type: PlainType) -> str:
    return f"{type.scalar if type.atomic else type}()"


def _poison(type: PlainType) -> str:
    bits = "bitcast<f32>(wp_bits)" if type.is_float else "wp_bits"
    value = f"{type.scalar}({bits})"
    if type.rows > 1:
        value = f"vec{type.rows}({value})"
    if type.columns > 1:
        value = f"{type}({', '.join([value] * type.columns)})"
    return value
