"""Capabilities: how the format grows, and which of them this runtime has.

A bundle requires just what its records use. An older runtime therefore opens every
bundle that it can run, and refuses the others by name. An expression form names its
capability in `forms`. Any other addition to the records needs a name here, and a test
of whether a bundle uses it in the builder's `_pack.capabilities`.
"""

from .forms import ATTRIBUTES, FORMS
from .records import CORE

IN_RECORDS = (
    CORE,
    "in-place",
    "element-types",
    "composite-types",
    "log",
    "faults",
    "unfolded-grids",
    "wgsl-names",
    "textures",
    "each",
    "loops",
    "optional-defaults",
    "words",
    "variadic",
    "arrays",
    "limits",
    "iterations",
    "tuning",
    "reads",
)


def supported() -> list[str]:
    """Return the capabilities that this runtime has."""
    forms = [*FORMS.values(), *ATTRIBUTES.values()]
    return sorted({*IN_RECORDS, *(form.capability for form in forms)})
