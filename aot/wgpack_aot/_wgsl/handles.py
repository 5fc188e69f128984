"""The variables of textures and samplers."""

import re
from dataclasses import dataclass

from wgpack._spec.textures import FORMATS, SAMPLE_TYPES

from .reflect import Shader
from .syntax import Declaration, Expression
from .tokens import WgslError

_TEXTURE = re.compile(r"texture_(storage_)?([23]d)")
_ACCESS = ("read", "write", "read_write")


@dataclass(frozen=True)
class TextureVariable:
    variable: Declaration
    dimension: str
    access: str  # "sampled", or a storage texture's.
    type: str  # A sampled texture's sample type, or else its format.


def is_sampler(shader: Shader, variable: Declaration) -> bool:
    type = _handle_type(shader, variable)
    return type is not None and type.text == "sampler"


def texture_of(shader: Shader, variable: Declaration) -> TextureVariable | None:
    type = _handle_type(shader, variable)
    if type is None or not type.text.startswith("texture_"):
        return None
    name, words = variable.name, [shader.module.unalias(o).text for o in type.operands]
    if not (found := _TEXTURE.fullmatch(type.text)):
        problem = "but only 2-D and 3-D textures of colors are supported"
        raise WgslError(f"{name} is a {type.text}, {problem}", variable.start)
    match found[1], words:
        case None, [sample] if sample in SAMPLE_TYPES:
            return TextureVariable(variable, found[2], "sampled", sample)
        case str(), [format, access] if access in _ACCESS:
            if format not in FORMATS:
                raise WgslError(f"the format {format} is not supported", variable.start)
            return TextureVariable(variable, found[2], access, format)
    raise WgslError(f"{shader.module.text(type)} is not a texture's type", type.start)


def _handle_type(shader: Shader, variable: Declaration) -> Expression | None:
    if variable.qualifiers or variable.type is None:
        return None
    return shader.module.unalias(variable.type)
