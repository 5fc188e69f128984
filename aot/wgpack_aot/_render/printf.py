"""`printf`: how a template prints values from a thread, in a debug bake.

It leaves a call to a function whose name spells the format, so that the text alone
carries it through includes and macros. `debug` turns that into an entry of the log.
"""

import re

from wgpack._spec.records import LOG_VALUES, Message

from .._support.errors import plural

PREFIX = "wp_print_"
_FIELD = re.compile(r"%(?:v([234]))?(.?)", re.DOTALL)
_SCALARS = {"f": "f32", "d": "i32", "u": "u32", "x": "u32"}


def printf(debug: bool, format: str, /, *values: object) -> str:
    """Return a statement, or nothing in a normal bake, which still checks the call."""
    text = statement("printf", PREFIX, LOG_VALUES, format, values)
    return text if debug else ""


def statement(
    title: str, prefix: str, most: int, format: str, values: tuple[object, ...]
) -> str:
    """Return a call that takes `most` words, of a function named after the format."""
    fields = [field for field in _fields(str(format), title) if field[1] != "%"]
    if len(fields) != len(values):
        raise ValueError(
            f"{title}'s format takes {plural(len(fields), 'value')}, but got "
            f"{len(values)}"
        )
    lets, words = [], []
    for i, ((width, code), value) in enumerate(zip(fields, values, strict=True)):
        type = f"vec{width}<{_SCALARS[code]}>" if width else _SCALARS[code]
        lets.append(f"let wp_value{i} = {type}({value});")
        parts = [f".{part}" for part in "xyzw"[:width]] or [""]
        words += [f"bitcast<u32>(wp_value{i}{part})" for part in parts]
    if len(words) > most:
        raise ValueError(f"{title} takes up to {most} numbers, but got {len(words)}")
    words += ["0u"] * (most - len(words))
    name = prefix + str(format).encode().hex()
    return f"{{ {' '.join(lets)} {name}(array({', '.join(words)})); }}"


def message_of(spelled: str, start: str) -> Message:
    """Return the message whose format a function's name spells, after some text."""
    format = bytes.fromhex(spelled).decode()
    first, *texts = _FIELD.split(format)[::3]
    parts, types = [start + first], ""
    for (width, code), text in zip(_fields(format), texts, strict=True):
        if code == "%":
            parts[-1] += f"%{text}"
        elif width:
            parts[-1] += "("
            parts += [*[", "] * (width - 1), f"){text}"]
            types += code * width
        else:
            parts.append(text)
            types += code
    return {"parts": parts, "types": types}


def _fields(format: str, title: str = "") -> list[tuple[int, str]]:
    """Return each field's width, which is 0 for a scalar, and its letter."""
    for field in _FIELD.finditer(format):
        if field[0] != "%%" and field[2] not in _SCALARS:
            raise ValueError(
                f"{title} has no {field[0]!r}; it has %f, %d, %u, %x, vectors of "
                "those such as %v3f, and %%"
            )
    return [(int(width or 0), code) for width, code in _FIELD.findall(format)]
