"""A variant's textures and samplers: their declarations, bindings and features.

WebGPU wants to know which textures meet a linear sampler, since not every format can be
filtered. A texture counts as filtered unless each mention of it plainly is not.
"""

from collections.abc import Mapping, Sequence

from wgpack._spec.records import Binding, SamplerBinding
from wgpack._spec.textures import FORMATS, feature_for

from .._expand.jobs import TextureSpec

_UNFILTERED = ("textureLoad", "textureDimensions", "textureNumLevels")


class TextureHelper:
    """What a template sees of a texture."""

    def __init__(self, spec: TextureSpec) -> None:
        self._name = spec["wgsl_name"]
        self.scalar = sample_type(spec)
        self.element = f"vec4<{self.scalar}>"
        if spec["type"] in FORMATS:
            self.format = spec["type"]
            self.channels = FORMATS[self.format].channels

    def __str__(self) -> str:
        return self._name


def sample_type(spec: TextureSpec) -> str:
    return FORMATS[spec["type"]].sample if spec["type"] in FORMATS else spec["type"]


def declarations(
    textures: Sequence[TextureSpec], samplers: Mapping[str, SamplerBinding]
) -> list[str]:
    """Return the name and type of each binding that `bind` returns."""
    types = [
        f"texture_{t['dimension']}<{sample_type(t)}>"
        if t["access"] == "sampled"
        else f"texture_storage_{t['dimension']}<{t['type']}, {t['access']}>"
        for t in textures
    ]
    return [
        *(f"{t['wgsl_name']}: {type}" for t, type in zip(textures, types, strict=True)),
        *(f"{name}: sampler" for name in samplers),
    ]


def bind(
    textures: Sequence[TextureSpec],
    samplers: Mapping[str, SamplerBinding],
    spelled: Sequence[str],
) -> tuple[list[Binding], set[str]]:
    """Return the bindings and the features that they need, given a shader's words."""
    bindings: list[Binding] = []
    features: set[str] = set()
    for t in textures:
        is_sampled, sample = t["access"] == "sampled", sample_type(t)
        filtered = (is_sampled and sample == "f32") and _may_be_filtered(
            t["wgsl_name"], samplers, spelled
        )
        binding = Binding(name=t["name"], kind="texture", stride=0)
        binding["texture"] = {
            "dimension": t["dimension"],
            "access": t["access"],
            "type": sample if is_sampled else t["type"],
            "filtered": filtered,
        }
        bindings.append(binding)
        use = "filtered" if filtered else t["access"]
        if t["type"] in FORMATS and (feature := feature_for(t["type"], use)):
            features.add(feature)
    for name, sampler in samplers.items():
        bindings.append(Binding(name=name, kind="sampler", stride=0, sampler=sampler))
    return bindings, features


def _may_be_filtered(
    name: str, samplers: Mapping[str, SamplerBinding], spelled: Sequence[str]
) -> bool:
    nearest = {n for n, sampler in samplers.items() if sampler["filter"] == "nearest"}
    if len(nearest) == len(samplers):
        return False
    words = ["", "", *spelled, "", ""]
    for i, word in enumerate(words):
        if word != name or words[i - 1] == "." or words[i + 1] == ":":
            continue
        is_loaded = words[i - 1] == "(" and words[i - 2] in _UNFILTERED
        if not is_loaded and not (words[i + 1] == "," and words[i + 2] in nearest):
            return True
    return False
