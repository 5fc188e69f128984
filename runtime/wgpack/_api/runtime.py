"""The runtime's front door."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from numpy.typing import ArrayLike

from .._bundle.reader import Bundle
from .._errors import Error
from .._gpu.adapter import BackendName, request_device
from .._gpu.blocks import Block
from .._gpu.flags import STORAGE
from .._gpu.forks import check_process
from .._replay.engine import POOL_BYTES, Engine
from .._spec.keys import STAMP_MARK, is_fused, is_key, split_key
from .capture import Capture
from .dtypes import as_dtype
from .host_data import pattern_of
from .library import Library
from .scalar import Scalar, plain_value
from .tensor import Tensor, TypeLike, checked_signature, filled, uploaded
from .texture import Texture, new_texture, wrap_texture

if TYPE_CHECKING:
    from .._bundle.reader import BundleSource
    from ..kernels_wgpack import Kernels

ShapeLike = int | Sequence[int]


def _may_be_outdated(bundle: Bundle, key: str) -> bool:
    return is_key(key) and (bundle._is_stock(key) or is_fused(split_key(key)[0]))


def _operators(engine: Engine) -> Library:
    library = Library(engine, engine.calls.stock)
    library._used = engine.calls.used
    return library


class Runtime:
    """Runs baked kernels on the host's wgpu device, or on one of its own.

    `backend` says what makes a device of its own: "wgpu", the default, or "dawn". On
    Dawn, `robust=False` drops the checks that keep a shader inside its buffers.

    `indirect` says how a count on the GPU sizes a dispatch: "always" by indirect
    dispatch, "never" by launching its bound behind a guard, or "auto" by whichever
    is faster for that bound.

    `pool_bytes` is the most memory of dropped tensors that is kept for reuse. Calls'
    scratch is kept as well, unless it passes a `pool_bytes` below the default.
    """

    __module__ = "wgpack"
    # `testing` turns this on, to catch kernels that rely on memory they did not write.
    _poisons = False

    def __init__(
        self,
        device: Any = None,
        *,
        backend: BackendName | None = None,
        robust: bool = True,
        indirect: Literal["auto", "always", "never"] = "auto",
        pool_bytes: int = POOL_BYTES,
    ) -> None:
        if indirect not in ("auto", "always", "never"):
            raise Error(
                f'indirect is "auto", "always" or "never", but got {indirect!r}'
            )
        pool_bytes = plain_value(pool_bytes)
        if not isinstance(pool_bytes, int) or pool_bytes < 0:
            raise Error(f"pool_bytes is a whole number, but got {pool_bytes!r}")
        robust = plain_value(robust)
        if not isinstance(robust, bool):
            raise Error(f"robust is True or False, but got {robust!r}")
        if device is not None and (backend is not None or not robust):
            raise Error(
                "backend and robust are for a runtime that makes its own device"
            )
        check_process()
        if device is None:
            device = request_device(backend, robust=robust)
        self._engine = engine = Engine(device, indirect, pool_bytes, self._poisons)
        engine.load_operators = _operators

    @property
    def device(self) -> Any:
        """The wgpu device."""
        return self._engine.device

    @overload
    def load(self, source: None = None) -> Kernels: ...

    @overload
    def load(self, source: BundleSource | Bundle) -> Library: ...

    def load(self, source: BundleSource | Bundle | None = None) -> Library:
        """Load a path, bytes, a package resource or a Bundle; by default the stock."""
        self._engine.enter()
        bundle = source if isinstance(source, Bundle) else Bundle.open(source)
        return Library(self._engine, bundle)

    def tensor(self, data: ArrayLike, dtype: TypeLike | None = None) -> Tensor:
        """Upload an array-like. Inside a capture this happens once, not per replay."""
        return uploaded(self._engine, data, dtype)

    def empty(self, shape: ShapeLike, dtype: TypeLike = "f32") -> Tensor:
        """Return a tensor to write into. It never shows another tensor's data."""
        return self.zeros(shape, dtype)

    def zeros(self, shape: ShapeLike, dtype: TypeLike = "f32") -> Tensor:
        """Return zeros. Inside a capture they are zeros again on every replay."""
        self._engine.enter()
        return filled(self._engine, b"\0", shape, as_dtype(dtype))

    def full(
        self, shape: ShapeLike, value: Any, dtype: TypeLike | None = None
    ) -> Tensor:
        """Return `value` everywhere, by default in the type that `tensor` gives it.

        Inside a capture it is filled again on every replay.
        """
        self._engine.enter()
        pattern, element = pattern_of(value, None if dtype is None else as_dtype(dtype))
        return filled(self._engine, pattern, shape, element)

    def texture(self, data: ArrayLike | Tensor, format: str) -> Texture:
        """Upload an array-like as a texture, or copy a tensor on the device.

        Its shape is [height, width, channels], with a depth in front for 3-D.
        """
        self._engine.enter()
        return new_texture(self._engine, data, format)

    def wrap_texture(self, texture: Any) -> Texture:
        """Use the host's `GPUTexture` as a texture, with no copy."""
        self._engine.enter()
        return wrap_texture(self._engine, texture)

    def wrap(
        self, buffer: Any, shape: ShapeLike, dtype: TypeLike, *, offset: int = 0
    ) -> Tensor:
        """Use part of the host's `GPUBuffer` as a tensor, with no copy."""
        engine = self._engine
        engine.enter()
        element = as_dtype(dtype)
        signature = checked_signature(engine, shape, element)
        nbytes = math.prod(signature[1]) * element.itemsize
        offset = plain_value(offset)
        self._check_range(buffer, offset, nbytes)
        lease = engine.host.wrap(Block(buffer, nbytes, offset))
        return Tensor(engine, lease, signature, element)

    def scalar(self, value: float | Sequence[float]) -> Scalar:
        """Return a stand-in for a number, which `set` changes between replays."""
        return Scalar(value)

    def capture(self) -> Capture:
        """Return a context manager that records the calls made in its block."""
        self._engine.enter()
        return Capture(self._engine)

    def flush(self) -> None:
        """Submit the calls and writes that are batched."""
        self._engine.host.flush()

    def wait(self) -> None:
        """Submit what is batched, and wait until the GPU has done it all."""
        self._engine.host.wait()

    def warm(
        self, library: Any, keys: Iterable[str] | None = None, *, threads: int = 8
    ) -> None:
        """Compile pipelines in parallel: those of `keys`, or all of a library's.

        `keys` may be the lines of a usage file. Variants that this device cannot run
        are skipped, and so are stock and fused keys that the library lacks, since
        those change from one release to the next.
        """
        engine = self._engine
        engine.enter()
        rules = self._own(library)._rules
        bundle = rules.bundle
        keys = bundle.keys() if keys is None else keys
        if isinstance(keys, str) or not isinstance(keys, Iterable):
            raise Error(f"warm needs a list of keys, but got {keys!r}")
        threads = plain_value(threads)
        if not isinstance(threads, int) or threads < 1:
            raise Error(f"warm needs at least one thread, but got {threads!r}")
        lines = (str(line).partition("#")[0].strip() for line in keys)
        usable = [
            recipe
            for key in filter(None, lines)
            if key in bundle or not _may_be_outdated(bundle, key)
            if engine.facts.lacks(bundle._variant(key)) is None
            for recipe in rules.every_form(key)
        ]
        engine.core.pipelines.warm(usable, threads)

    def used_keys(self, library: Any, *, stamped: bool = False) -> list[str]:
        """Return the shader keys that calls have chosen: what a usage file lists.

        The stock library's include those of operators, fills and views.

        With `stamped`, a comment after each stock key says which stock library chose
        it, so that a build with the same one can keep just those variants.
        """
        own = self._own(library)
        stamps = own._bundle._library()["stamps"] if stamped else {}
        used, calls = set(own._used), self._engine.calls
        if calls.used and calls.stock.digest == own._bundle.digest:
            used |= calls.used
        return [
            f"{key}  {STAMP_MARK}{stamp}"
            if (stamp := stamps.get(split_key(key)[0]))
            else key
            for key in sorted(used)
        ]

    def close(self) -> None:
        """Finish all work, drop the caches, and raise any fault that was not read.

        The device is left as it is.
        """
        self._engine.close()

    def __enter__(self) -> Runtime:
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        # A fault must not take the place of the error that ends the block.
        self._engine.close(reports=kind is None)

    def _own(self, library: Any) -> Library:
        if not isinstance(library, Library) or library._engine is not self._engine:
            raise Error(
                f"expected what this runtime's load() returned, but got {library!r}"
            )
        return library

    def _check_range(self, buffer: Any, offset: int, nbytes: int) -> None:
        demand = "wrap needs a GPUBuffer"
        self._engine.require_own(buffer, "map_state", "buffer", demand)
        if not buffer.usage & STORAGE:
            raise Error("a wrapped buffer needs the usage STORAGE")
        alignment = self._engine.facts.limits["min-storage-buffer-offset-alignment"]
        if not isinstance(offset, int) or offset < 0 or offset % alignment:
            raise Error(
                f"offset must be a multiple of {alignment} (the device's "
                f"min-storage-buffer-offset-alignment), but got {offset!r}"
            )
        if nbytes % 4:
            raise Error(
                f"a wrapped tensor fills whole 4-byte words, but has {nbytes} bytes"
            )
        if buffer.size < 4:
            raise Error(f"a wrapped buffer needs 4 bytes, but has {buffer.size}")
        if offset + nbytes > buffer.size:
            raise Error(
                f"{nbytes} bytes at offset {offset} do not fit a buffer "
                f"of {buffer.size} bytes"
            )
