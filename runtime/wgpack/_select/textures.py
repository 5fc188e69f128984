"""Checking a call's textures, which are operands whose type is a format."""

from collections.abc import Callable, Collection
from typing import Any

from .._errors import Error
from .._spec.expressions import Operand, Scope
from .._spec.limits import DeviceFacts
from .._spec.records import InputRecord, OutputRecord, TextureBinding
from .._spec.terms import Known, Term, Values
from .._spec.textures import (
    ANY_DEVICE,
    FORMATS,
    SAMPLE_TYPES,
    TextureType,
    check_limit,
    feature_for,
    texture_type,
)
from .plan import Plan
from .rejections import Misfit, UnfitFormat


def is_texture(value: Any) -> bool:
    return isinstance(value, Operand) and value.type in FORMATS


def check_size(device: DeviceFacts, what: str, operand: Operand) -> None:
    """Refuse too large a tensor. A texture's limits are on its sides."""
    if not is_texture(operand):
        device.check_size(what, operand.nbytes)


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
    entry: InputRecord | OutputRecord, format: str, shape: tuple[int, ...]
) -> TextureType:
    type = texture_type(format, shape, entry["name"])
    if type.dimension != entry["texture"]:
        raise Error(
            f"{entry['name']} must be a {entry['texture']} texture, but the shape "
            f"{list(shape)} is that of a {type.dimension} one"
        )
    return type


def texture_maker(
    entry: OutputRecord, shape_of: Term, scope: Scope
) -> Callable[[Values, Plan, Any], Operand]:
    """As `Interface.tensor_maker`, for an output or scratch texture."""
    name, declared = entry["name"], entry["type"]
    format_of = Known(declared) if declared in FORMATS else scope.term(declared, name)

    def make(values: Values, plan: Plan, given: Any) -> Operand:
        format, shape = format_of(values), shape_of(values)
        itemsize = FORMATS[format].itemsize
        type = checked_type(entry, format, shape)
        check_limit(type, scope.limits, name)
        if given is None:
            return plan.allocate(format, itemsize, shape, entry["start"])
        if not is_texture(given) or texture_type(given.type, given.shape) != type:
            wanted = Operand(0, format, itemsize, shape)
            raise Error(f"{name} must be {wanted}, but got {given!r}")
        return Operand(given.slot, format, itemsize, shape)

    return make


def texture_fit(
    name: str, binding: TextureBinding, features: Collection[str]
) -> Callable[[Values], tuple[tuple[int, ...], None]]:
    """As a view's fit: a variant suits a texture if the device can bind it that way."""
    use = "filtered" if binding["filtered"] else binding["access"]

    def fit(values: Values) -> tuple[tuple[int, ...], None]:
        texture = values[name]
        feature = feature_for(texture.type, use)
        if feature != ANY_DEVICE and feature not in features:
            raise Misfit(UnfitFormat(name, texture.type, use, feature))
        return texture.shape, None

    return fit
