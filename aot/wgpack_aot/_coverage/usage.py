"""Usage files: the shader keys that an application was seen to need."""

from collections.abc import Iterable
from pathlib import Path

from wgpack._spec.keys import is_key, split_key, typed_key
from wgpack._spec.spelling import nearest

from .._expand.jobs import Variant
from .._support.errors import BuildError, plural
from .._support.files import read_text

_SHOWN = 20


def read_usage(files: Iterable[Path]) -> dict[str, str]:
    """Return each key in the files, and where it first stands."""
    keys: dict[str, str] = {}
    for file in files:
        lines = [line.partition("#")[0] for line in read_text(file).split("\n")]
        if not any(map(str.strip, lines)):
            raise BuildError(f"{file}: lists no shader keys")
        for number, line in enumerate(lines, 1):
            key = typed_key(line)
            if key and not is_key(key):
                raise BuildError(
                    f"{file}:{number}: {line.strip()[:80]!r} is not a shader key; a "
                    "usage file has one a line, such as scale[T=f32]"
                )
            if key:
                keys.setdefault(key, f"{file}:{number}")
    return keys


def require(usage: dict[str, str], variants: list[Variant]) -> None:
    baked = {variant.key for variant in variants}
    missing = [key for key in usage if key not in baked]
    lines = [f"the build lacks {plural(len(missing), 'key')} in use:"]
    for key in missing[:_SHOWN]:
        kin = [k for k in baked if split_key(k)[0] == split_key(key)[0]]
        near = nearest(key, kin or baked)
        hint = f"; the nearest is {near[0]}" if near else ""
        lines.append(f"  {usage[key]}: {key}{hint}")
    if len(missing) > _SHOWN:
        lines.append(f"  and {len(missing) - _SHOWN:,} more")
    if missing:
        raise BuildError("\n".join(lines))
