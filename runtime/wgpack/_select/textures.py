"""Checking a call's textures, which are operands whose type is a format."""

import operator
from collections.abc import Collection, Mapping
from typing import Any

from .._errors import Error
from .._spec.expressions import Operand, Scope
from .._spec.records import InputRecord, OutputRecord, TextureBinding
from .._spec.shapes import Shape
from .._spec.tape import call
from .._spec.textures import (
    ANY_DEVICE,
    FORMATS,
    SAMPLE_TYPES,
    TextureType,
    check_limit,
    feature_for,
    texture_type,
)
from .choice import Choice, size_of
from .rejections import Misfit

_USES = {"write": "store to", "filtered": "filter"}


def is_texture(value: Any) -> bool:
    return isinstance(value, Operand) and value.type in FORMATS


def check_input(entry: InputRecord, value: Any) -> bool:
    """Refuse an argument of the wrong kind. Return whether its format is an axis."""
    name, declared = entry["name"], entry["type"]
    if "texture" not in entry:
        raise Error(f"{name} must be a Tensor, but got {value}: copy it with tensor()")
    if value is None:
        raise Error(f"the input {name} is missing")
    if not is_texture(value):
        raise Error(
            f"{name} must be a Texture, but got {value!r}: make one with "
            "gpu.texture(...)"
        )
    if declared in FORMATS and value.type != declared:
        raise Error(f"{name} must be {declared}, but got {value.type}")
    if declared in SAMPLE_TYPES and FORMATS[value.type].sample != declared:
        raise Error(
            f"{name} must have a format that is read as {declared}, but got "
            f"{value.type}"
        )
    return declared not in FORMATS and declared not in SAMPLE_TYPES


def checked_type(
    name: str, dimension: str, format: str, shape: Shape, limits: Mapping[str, int]
) -> TextureType:
    type = texture_type(format, shape, name)
    if type.dimension != dimension:
        raise Error(
            f"{name} must be a {dimension} texture, but the shape {list(shape)} is "
            f"that of a {type.dimension} one"
        )
    check_limit(type, limits, name)
    return type


def make_texture(
    entry: OutputRecord, scope: Scope, choice: Choice, given: Any
) -> Operand:
    """As `Tensors.make`, for an output or scratch texture."""
    name, declared = entry["name"], entry["type"]
    format = declared if declared in FORMATS else scope.evaluate(declared, name)
    shape = scope.shape(entry["shape"], f"the shape of {name}")
    itemsize = FORMATS[format].itemsize
    type = call(checked_type, name, entry["texture"], format, shape, scope.limits)
    if given is None:
        return choice.allocate(format, itemsize, shape, entry["start"])
    if not is_texture(given) or int(call(operator.ne, size_of(given), type)):
        wanted = Operand(0, format, itemsize, shape)
        raise Error(f"{name} must be {wanted}, but got {given!r}")
    return Operand(given.slot, format, itemsize, shape)


def check_use(
    name: str, texture: Operand, binding: TextureBinding, features: Collection[str]
) -> None:
    """A variant suits a texture if the device can bind it that way."""
    use = "filtered" if binding["filtered"] else binding["access"]
    feature = feature_for(texture.type, use)
    if feature != ANY_DEVICE and feature not in features:
        text = f"{name} is {texture.type}, which the device cannot "
        text += _USES.get(use, f"bind as {use} storage")
        raise Misfit(
            text + f" without the feature {feature}" * bool(feature), "", "format"
        )
