"""A dispatch's data: its uniform blocks and numbers, packed by one operation."""

import functools
import struct
from collections.abc import Callable, Iterable
from typing import Any

from .._ops import Launch
from .._spec.fold import Grid, round_up
from .._spec.layout import CODES, field_size, pack_field, pack_number, pack_values
from .._spec.records import Layout
from .._spec.tape import Tape, call

# The name and type of a number, or None for bytes that are packed already.
_Label = tuple[str, str] | None


class Data:
    """Each piece starts at a multiple of `alignment`, so that it can be bound."""

    def __init__(self, alignment: int) -> None:
        self._alignment, self._end = alignment, 0
        self._codes = ["<"]
        self._labels: list[_Label] = []
        self._values: list[Any] = []

    def add_block(self, layout: Layout, values: Iterable[Any]) -> int:
        """Add a value for each field, and return where the block starts."""
        start = self._end
        for field, value in zip(layout["fields"], values, strict=True):
            name, kind, length = field["name"], field["type"], field["length"]
            self._skip_to(start + field["offset"])
            self._end += field_size(field)
            if "shape" in field:
                data = call(pack_field, name, field, value)
                self._add(f"{field_size(field)}s", None, [data])
                continue
            numbers = value if type(value) is tuple else (value,)
            if len(numbers) != length:
                pack_values(name, kind, length, value)  # It words the error.
            self._add(f"{length}{CODES[kind]}", (name, kind), numbers)
        self._skip_to(round_up(start + layout["size"], self._alignment))
        return start

    def add_bytes(self, data: Any, size: int) -> int:
        start, self._end = self._end, self._end + round_up(size, self._alignment)
        self._add(f"{self._end - start}s", None, [data])
        return start

    def launch(self, tape: Tape, grid: Grid, pinned: Any, views: Any) -> int:
        """Return the register of a launch with this data."""
        maker = _maker("".join(self._codes), tuple(self._labels))
        return tape.make(maker, (grid, pinned, views, *self._values))

    def _add(self, code: str, label: _Label, values: Any) -> None:
        self._codes.append(code)
        self._labels += [label] * len(values)
        self._values += values

    def _skip_to(self, offset: int) -> None:
        self._codes.append(f"{offset - self._end}x")
        self._end = offset


@functools.lru_cache(1024)
def _maker(codes: str, labels: tuple[_Label, ...]) -> Callable[[Any], Launch]:
    return functools.partial(_launch, struct.Struct(codes), labels)


def _launch(form: struct.Struct, labels: tuple[_Label, ...], parts: Any) -> Launch:
    try:
        data = form.pack(*parts[3:])
    except (OverflowError, struct.error):
        # Some value needs converting, or an error that names it.
        data = form.pack(*map(_converted, labels, parts[3:]))
    return Launch(parts[0], data, parts[1], parts[2])


def _converted(label: _Label, value: Any) -> Any:
    if label is None:
        return value
    return struct.unpack(f"<{CODES[label[1]]}", pack_number(*label, value))[0]
