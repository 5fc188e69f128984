"""Usage files: the shader keys that an application was seen to need."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from wgpack._spec.keys import STAMP_MARK, is_key, split_key
from wgpack._spec.spelling import nearest

from .._expand.jobs import Variant
from .._support.errors import BuildError, plural
from .._support.files import read_text
from .._support.keys import typed_key

_SHOWN = 20


class Mention(NamedTuple):
    """Where a key first stands, and the distinct stamps of its lines: "" for none."""

    place: str
    stamps: tuple[str, ...]


Usage = dict[str, Mention]


def read_usage(files: Iterable[Path]) -> Usage:
    keys: Usage = {}
    for file in files:
        whole = read_text(file).split("\n")
        lines = [line.partition("#")[0] for line in whole]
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
                place, stamps = keys.get(key, (f"{file}:{number}", ()))
                stamp = "".join(whole[number - 1].partition(STAMP_MARK)[2].split()[:1])
                keys[key] = Mention(place, tuple(sorted({*stamps, stamp})))
    return keys


def require(usage: Usage, variants: list[Variant], outdated: list[str]) -> None:
    baked = {variant.key for variant in variants}
    missing = [key for key in usage if key not in baked and key not in outdated]
    lines = [f"the build lacks {plural(len(missing), 'key')} in use:"]
    for key in missing[:_SHOWN]:
        kin = [k for k in baked if split_key(k)[0] == split_key(key)[0]]
        near = nearest(key, kin or baked)
        hint = f"; the nearest is {near[0]}" if near else ""
        lines.append(f"  {usage[key].place}: {key}{hint}")
    if len(missing) > _SHOWN:
        lines.append(f"  and {len(missing) - _SHOWN:,} more")
    if missing:
        raise BuildError("\n".join(lines))
