"""Where each member of a uniform block lies."""

from collections.abc import Iterable

from wgpack._spec.fold import round_up
from wgpack._spec.layout import ITEMSIZE, field_size
from wgpack._spec.records import Field, Layout


def vector_alignment(type: str, length: int) -> int:
    return ITEMSIZE[type] * (4 if length == 3 else length)


def uniform_layout(
    members: Iterable[tuple[str, str, int] | tuple[Field, int]],
) -> Layout:
    """Lay out (name, type, length) members by WGSL's rules for uniform blocks.

    A composite member is a field and its alignment, and is padded to a multiple of 16.
    """
    fields: list[Field] = []
    end, widest = 0, 16
    for member in members:
        if len(member) == 2:
            field, alignment = member
            fields.append({**field, "offset": round_up(end, alignment)})
            end = round_up(fields[-1]["offset"] + field_size(field), 16)
            widest = max(widest, alignment)
            continue
        name, type, length = member
        size = ITEMSIZE[type] * length
        if length > 4:
            offset, size = round_up(end, 16), round_up(size, 16)
        else:
            offset = round_up(end, vector_alignment(type, length))
        fields.append({"name": name, "type": type, "length": length, "offset": offset})
        end = offset + size
    return {"size": round_up(max(end, 1), widest), "fields": fields}
