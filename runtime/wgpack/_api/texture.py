"""Textures: images and volumes on the device."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._errors import Error
from .._gpu.blocks import Block
from .._gpu.memory import Lease
from .._replay import blits
from .._replay.engine import Engine
from .._spec.spelling import nearest
from .._spec.textures import FORMATS, TextureType, checked_type, texture_type
from .dtypes import DTYPES
from .host_data import as_array, bytes_of, convert
from .on_device import OnDevice
from .operators import is_data
from .scalar import Scalar
from .tensor import Tensor


class Texture(OnDevice):
    """A 2-D or 3-D texture, with NumPy's shape. A `Runtime` makes these."""

    __module__ = "wgpack"
    __slots__ = ()
    _noun = "texture"

    @property
    def format(self) -> str:
        return self._signature[0]

    @property
    def _type(self) -> TextureType:
        return texture_type(*self._signature)

    def numpy(self) -> NDArray[Any]:
        """Wait for earlier work, and return a copy of the texels."""
        engine, type = self._engine, self._type
        engine.enter_outside_capture("read a texture")
        array = np.empty(self.shape, self._dtype)
        rows = array.reshape(-1).view(np.uint8).reshape(-1, type.row_bytes)
        pieces = engine.calls.transfer(
            blits.prepare_readback, (type,), [self._lease], at_once=True
        )
        for slab, lease in zip(blits.host_slabs(type), pieces, strict=True):
            padded = np.empty((slab.rows, slab.pitch), np.uint8)
            engine.host.read((lease, bytes_of(padded)))
            rows[: slab.rows], rows = padded[:, : type.row_bytes], rows[slab.rows :]
        return array

    def write(self, data: ArrayLike | Tensor) -> None:
        """Replace the texels with an array's, or on the device with a tensor's."""
        if not isinstance(data, Tensor):
            self._engine.enter_outside_capture("write an array to a texture")
        texels = _texels(data, self.format)
        if texture_type(self.format, texels.shape, "the data") != self._type:
            raise Error(
                f"write needs the shape {list(self.shape)}, but got "
                f"{list(texels.shape)}"
            )
        _store(self._engine, texels, self._type, [self._lease])

    def tensor(self, *, out: Tensor | None = None) -> Tensor:
        """Copy the texels on the device, into a new tensor or `out`."""
        signature = FORMATS[self.format].element, self.shape
        if out is None:
            self._engine.facts.check_size("a tensor of it", self._type.nbytes)
            lease = self._blit("tensor", [])[0]
            return Tensor(self._engine, lease, signature, self._dtype)
        if not isinstance(out, Tensor) or out._signature != signature:
            raise Error(
                f"tensor: out must be a tensor of {signature[0]} {list(self.shape)}, "
                f"but got {out!r}"
            )
        if not _is_aligned(out, self._type):
            return self.tensor().copy(out=out)
        self._blit("tensor", [out._lease])
        return out

    def copy(self, *, out: Texture | None = None) -> Texture:
        """Copy the texels on the device, into a new texture or `out`."""
        if out is None:
            lease = self._blit("texture", [])[0]
            return Texture(self._engine, lease, self._signature, self._dtype)
        if not isinstance(out, Texture) or out._type != self._type:
            raise Error(f"copy: out must be like {self!r}, but got {out!r}")
        self._blit("texture", [out._lease])
        return out

    def texture(self) -> Any:
        """Submit earlier work and hand out the `GPUTexture`, which is never reused."""
        self._engine.enter_outside_capture("hand out a texture")
        return self._engine.host.hand_out(self._lease, self._type.nbytes)

    def __eq__(self, other: object) -> bool:
        # A silent False would pass for a mask of zeros.
        if type(other) is not Texture and (is_data(other) or type(other) is Scalar):
            raise Error(
                "== and != do not compare a texture's texels: compare its tensor(), "
                "or read it with numpy()"
            )
        return True if self is other else NotImplemented

    __hash__ = object.__hash__

    def _blit(self, target: str, given: list[Lease]) -> list[Lease]:
        engine, how = self._engine, (self._type, "texture", target, bool(given))
        leases = [self._lease, *given]
        return engine.calls.transfer(blits.prepare_blit, how, leases)


def new_texture(engine: Engine, data: ArrayLike | Tensor, format: str) -> Texture:
    _check_format(format)
    texels = _texels(data, format)
    type = checked_type("the data", None, format, texels.shape, engine.facts.limits)
    lease = _store(engine, texels, type, [])[0]
    return Texture(engine, lease, (format, texels.shape), texels.dtype)


def wrap_texture(engine: Engine, texture: Any) -> Texture:
    demand = "wrap_texture needs a GPUTexture"
    engine.require_own(texture, "create_view", "texture", demand)
    _check_format(format := texture.format)
    width, height, depth = texture.size
    if texture.dimension == "1d" or (texture.dimension == "2d" and depth > 1):
        raise Error("a wrapped texture must be 2d with one layer, or 3d")
    if texture.sample_count > 1:
        raise Error("a wrapped texture cannot be multisampled")
    found = TextureType(format, texture.dimension, (width, height, depth))
    dtype = DTYPES[FORMATS[format].element]
    lease = engine.host.wrap(Block(texture, found))
    return Texture(engine, lease, (format, found.shape), dtype)


def _check_format(format: str) -> None:
    if not isinstance(format, str) or format not in FORMATS:
        near = nearest(str(format), FORMATS)
        hint = f"did you mean {near[0]}?" if near else f"use {', '.join(FORMATS)}"
        raise Error(f"a texture cannot have the format {format!r}; {hint}")


def _texels(data: ArrayLike | Tensor, format: str) -> NDArray[Any] | Tensor:
    """Return the data with the type that the format has in memory."""
    element = FORMATS[format].element
    if isinstance(data, Texture):
        # As an array-like it would pass through the host without a word.
        raise Error("a texture is copied with copy(), or to another format by tensor()")
    if isinstance(data, Tensor):
        if data._signature[0] != element:
            raise Error(
                f"{format} holds {element}, but got {data!r}: convert it with ops.cast"
            )
        return data
    array, dtype = as_array(data, DTYPES[element])
    # Floats from 0 to 1 that happen to be whole would pass for nearly black.
    if FORMATS[format].is_normalized and array.dtype.kind not in "iu":
        raise Error(
            f"{format} holds {element}, but got {array.dtype}: scale the values and "
            "convert them to integers"
        )
    return convert(array, dtype)


def _is_aligned(tensor: Tensor, type: TextureType) -> bool:
    return tensor.offset % max(type.texel_bytes, 4) == 0


def _store(
    engine: Engine, texels: NDArray[Any] | Tensor, type: TextureType, given: list[Lease]
) -> list[Lease]:
    """Write to the `given` texture, or to a new one, whose lease is returned."""
    if isinstance(texels, Tensor):
        source = texels if _is_aligned(texels, type) else texels.copy()
        how = type, "tensor", "texture", bool(given)
        leases = [source._lease, *given]
        return engine.calls.transfer(blits.prepare_blit, how, leases)
    rows = texels.reshape(-1).view(np.uint8).reshape(-1, type.row_bytes)
    leases = []
    for slab in blits.host_slabs(type):
        piece, rows = rows[: slab.rows], rows[slab.rows :]
        padding = slab.pitch - type.row_bytes
        padded = np.pad(piece, [(0, 0), (0, padding)]) if padding else piece
        leases.append(engine.host.upload(bytes_of(padded)))
    # Like a tensor's, this upload happens once even inside a capture.
    upload = type, bool(given)
    return engine.calls.transfer(
        blits.prepare_upload, upload, [*leases, *given], at_once=True
    )
