"""Device profiles: descriptions of devices that are not here."""

import json
import os
from pathlib import Path

from wgpack._spec.limits import BASELINE_LIMITS, DeviceFacts, facts_of

from .._support.errors import BuildError, choices, suggest
from .._support.files import read_text
from .._support.folders import is_missing

PROFILES = {"baseline": (), "no-f16": ("subgroups",), "no-subgroups": ("shader-f16",)}


def read_profile(source: str | os.PathLike[str]) -> DeviceFacts:
    if isinstance(source, str) and source in PROFILES:
        return DeviceFacts(frozenset(PROFILES[source]), BASELINE_LIMITS)
    file = Path(source)
    if is_missing(file):
        hint = choices(str(source), PROFILES)
        raise BuildError(f"{str(source)!r} is neither a profile nor a file{hint}")
    try:
        saved = json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise BuildError(f"{file}: is not valid JSON: {error}") from None
    match saved:
        case {"features": list(features), "limits": dict(limits)} if all(
            isinstance(name, str) for name in features
        ):
            pass
        case _:
            raise BuildError(
                f'{file}: a profile is {{"features": [names], "limits": {{name: '
                "number}}, as `wgpack doctor --save-profile` writes it"
            )
    for name, value in limits.items():
        # An adapter has many more limits, but these spellings would be lost silently.
        if name not in BASELINE_LIMITS and (name != name.lower() or "_" in name):
            hint = suggest(name, BASELINE_LIMITS)
            raise BuildError(
                f"{file}: limits are spelled with hyphens, not {name!r}{hint}"
            )
        if name in BASELINE_LIMITS and (type(value) is not int or value < 0):
            raise BuildError(f"{file}: {name} must be a whole number, not {value!r}")
    return facts_of(features, BASELINE_LIMITS | limits)
