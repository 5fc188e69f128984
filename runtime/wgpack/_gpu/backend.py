"""All that differs between implementations of WebGPU, behind one object.

`Backend` uses only the public API, so it serves any device. Its subclasses know one
implementation's insides, for speed, and its faults. `adapter.backend_for` chooses.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

from .._errors import Error
from .._ops import Dispatch
from .._spec.limits import facts_of
from .._spec.textures import Kind, SamplerKind, TextureKind, layout_of
from . import forks
from .failures import host_resource_error
from .flags import COMPUTE_STAGE, MAP_READ

# What a bind group may hold: a buffer with an offset and a size, a texture with the way
# in which it is bound, or a sampler.
Resource = tuple[Any, int, int] | tuple[Any, TextureKind] | SamplerKind
# The kinds of error that an action may meet, by their names in webgpu.h.
Fault = Literal["Validation", "OutOfMemory"]
T = TypeVar("T")


@dataclasses.dataclass(eq=False)
class Read:
    """Submitted copies to `size` bytes of `staging`, whose data the host wants."""

    staging: Any
    size: int
    # Where each range starts, and the host's memory that it fills.
    into: list[tuple[int, memoryview]]
    mapping: Any = None  # What the backend knows of it.
    is_done: bool = False


class Backend:
    name = "wgpu"
    is_thread_safe = True

    def __init__(self, device: Any) -> None:
        self.device = device
        self.info = getattr(getattr(device, "adapter", None), "info", {})
        self.is_software = self.info.get("adapter_type") == "CPU"
        self.is_lavapipe = "llvmpipe" in self.info.get("device", "")
        # Up to this many workgroups, launching a count's bound and letting the guard
        # turn the surplus away beats an indirect dispatch (docs/measurements.md).
        self.direct_bound = 64 if self.is_software else 8192
        # Whether an indirect dispatch may see num_workgroups as zeros.
        self.hides_indirect_grids = self.info.get("backend_type") == "D3D12"
        # wgpu calls the feature "subgroup", and refuses the directive that others need.
        is_standard = "subgroups" in device.features
        facts = facts_of({*device.features, *self._more_features()}, device.limits)
        self.facts = dataclasses.replace(facts, takes_standard_text=is_standard)
        mesa = re.search(r"Mesa (\d+)\.(\d+)", self.info.get("description", ""))
        if self.is_software and mesa and (int(mesa[1]), int(mesa[2])) < (26, 1):
            # It ends a thread's loops after 65,535 iterations in all. Manifests count
            # only those that grow with a call, so some are kept for the others.
            self.facts = dataclasses.replace(self.facts, most_iterations=60_000)
        self._probe_layout: Any = None
        self._samplers: dict[SamplerKind, Any] = {}

    def _more_features(self) -> set[str]:
        """Name what the device can do but does not list, for a manifest's `needs`."""
        return set()

    def adapter_name(self) -> str:
        """Return what tuning tables know this device by."""
        device, api = (self.info.get(key, "") for key in ("device", "backend_type"))
        return f"{device} / {api} / {self.name}".strip()

    def check(self) -> None:
        """Raise a failure that the last submit or upload kept quiet about."""

    def attempt(self, fault: Fault, action: Callable[[], T]) -> T:
        """Do what may well fail, and raise its error in this thread."""
        return action()

    def create_buffer(self, size: int, usage: int) -> Any:
        create = self.device.create_buffer
        buffer = self.attempt("OutOfMemory", lambda: create(size=size, usage=usage))
        forks.holders.add(buffer)
        return buffer

    def group_layout(self, kinds: Sequence[Kind]) -> Any:
        entries = [
            {"binding": i, "visibility": COMPUTE_STAGE, **layout_of(kind)}
            for i, kind in enumerate(kinds)
        ]
        return self.device.create_bind_group_layout(entries=entries)

    def bind_group(self, layout: Any, resources: Sequence[Resource]) -> Any:
        """Return a group for `encode_pass`."""
        entries = [
            {"binding": i, "resource": self._resource(resource)}
            for i, resource in enumerate(resources)
        ]
        return self.device.create_bind_group(layout=layout, entries=entries)

    def _resource(self, resource: Resource) -> Any:
        if isinstance(resource, SamplerKind):
            return self._samplers.get(resource) or self._make_sampler(resource)
        if len(resource) == 3:
            return dict(zip(("buffer", "offset", "size"), resource, strict=True))
        texture, kind = resource
        levels = texture.mip_level_count if kind.access == "sampled" else 1
        return texture.create_view(mip_level_count=levels)

    def _make_sampler(self, kind: SamplerKind) -> Any:
        names = "address_mode_u", "address_mode_v", "address_mode_w"
        modes = dict(zip(names, kind.address, strict=True))
        modes |= {f"{use}_filter": kind.filter for use in ("mag", "min", "mipmap")}
        return self._samplers.setdefault(kind, self.device.create_sampler(**modes))

    def new_encoder(self) -> Any:
        return self.device.create_command_encoder()

    def encode_pass(self, compute_pass: Any, run: Sequence[Dispatch]) -> None:
        current = None
        for command in run:
            if command.pipeline is not current:
                current = command.pipeline
                compute_pass.set_pipeline(current)
            compute_pass.set_bind_group(0, command.group, list(command.offsets))
            if command.is_indirect:
                block = command.memory[-1]
                offset = block.offset + command.grid_offset
                compute_pass.dispatch_workgroups_indirect(block.buffer, offset)
            else:
                compute_pass.dispatch_workgroups(*command.value.grid)

    def submission(self, finished: Any) -> Callable[[], None]:
        """Return a function that submits a command buffer."""
        return functools.partial(self.device.queue.submit, [finished])

    def write(self, buffer: Any, offset: int, data: bytes | memoryview) -> None:
        """Upload data, after what has been submitted and before what will be."""
        self.device.queue.write_buffer(buffer, offset, data)

    def wait(self) -> None:
        """Wait for all that has been submitted."""
        self.device.queue.on_submitted_work_done_sync()

    def start_read(self, read: Read) -> None:
        """Ask for the mapping, without waiting. The public API cannot be polled."""

    def finish_read(self, read: Read, waits: bool) -> None:
        """Copy the data out, if it has come or if this `waits` for it."""
        read.staging.map_sync(MAP_READ, 0, read.size)
        mapped = read.staging.read_mapped(0, read.size, copy=False)
        for start, piece in read.into:
            piece[:] = mapped[start : start + len(piece)]
        read.staging.unmap()
        read.is_done = True

    def nanoseconds_per_tick(self) -> float:
        """Return the unit of timestamps, which WebGPU makes a nanosecond."""
        return 1.0

    def probe(self, buffer: Any, what: str = "a texture") -> None:
        """Refuse a host's buffer or texture that would abort the process at a submit.

        `what` names it if it is a texture.
        """
        kind, use = "texture", self._try_texture
        if not hasattr(buffer, "create_view"):
            kind, use, what = "buffer", self._try_binding, "a tensor's buffer"
            if buffer.map_state != "unmapped":
                raise Error(f"{what} is mapped: unmap it first")
        try:
            self.attempt("Validation", lambda: use(buffer))
        except Exception as error:
            raise host_resource_error(error, what, kind) from error

    def _try_texture(self, texture: Any, /) -> Any:
        return texture.create_view()

    def _try_binding(self, buffer: Any, /) -> Any:
        self._probe_layout = self._probe_layout or self.group_layout(["read"])
        return self.bind_group(self._probe_layout, [(buffer, 0, 4)])
