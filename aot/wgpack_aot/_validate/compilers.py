"""Calling naga and Tint. This runs in child processes, where a crash does no harm."""

import functools
import importlib
import re
from dataclasses import dataclass
from typing import Any

from wgpack._spec.limits import has_room_for_log
from wgpack._spec.records import GRID_BLOCK, LOG_KINDS
from wgpack._spec.textures import kind_of, layout_of

from .._expand.jobs import Fault, Rendered, limits, standard_source
from .._wgsl.tokens import spellings

PACKAGES = {"naga": "wgpu", "Tint": "wgpudawn"}
# The runtime derives these from the adapter; no compiler knows them.
_PSEUDO_FEATURE = re.compile(r"subgroup-(size-\d+|matrix-.*)")


@dataclass(frozen=True)
class Unchecked:
    """Why a compiler passed over a shader. It is `lasting` if no adapter would help."""

    reason: str
    lasting: bool = False


# None if a shader compiles, and a fault if it does not.
Verdict = Fault | Unchecked | None


def is_experimental(rendered: Rendered) -> bool:
    return any(name.startswith("chromium-") for name in rendered["features"])


def probe(compiler: str, experimental: bool) -> str | None:
    """Say why a compiler cannot run here, or return None if it can."""
    try:
        _device(compiler, experimental, frozenset())
    except ImportError as error:
        return f"{PACKAGES[compiler]} cannot be imported ({error})"
    except Exception:  # wgpu raises several kinds, and none says more than this
        return "there is no adapter"
    return None


def compile_all(compiler: str, shaders: list[Rendered]) -> list[Verdict]:
    return [_compile(compiler, shader) for shader in shaders]


@functools.cache
def _instance(compiler: str, experimental: bool) -> Any:
    module = importlib.import_module(PACKAGES[compiler])
    if experimental:
        extras = importlib.import_module("wgpudawn.backends.dawn.extras")
        extras.set_instance_extras(enable_toggles=["allow_unsafe_apis"])
    return module.gpu


@functools.cache
def _features(compiler: str, experimental: bool) -> frozenset[str]:
    return frozenset(_instance(compiler, experimental).request_adapter_sync().features)


@functools.cache
def _device(compiler: str, experimental: bool, features: frozenset[str]) -> Any:
    # Dawn's adapters give one device each.
    adapter = _instance(compiler, experimental).request_adapter_sync()
    return adapter.request_device_sync(required_features=sorted(features))


def _compile(compiler: str, shader: Rendered) -> Verdict:
    experimental, tint = is_experimental(shader), compiler == "Tint"
    wanted = {
        "subgroup" if name == "subgroups" and not tint else name: name
        for name in shader["features"]
        if not _PSEUDO_FEATURE.fullmatch(name)
    }
    offered = frozenset(wanted.keys() & _features(compiler, experimental))
    lacking = ", ".join(name for key, name in wanted.items() if key not in offered)
    try:
        device = _device(compiler, experimental, offered)
    except Exception:
        return Unchecked(f"the adapter refuses {', '.join(wanted.values())}")
    source = standard_source(shader) if tint else shader["source"]
    try:
        module = device.create_shader_module(code=source)
        fits = all(device.limits[name] >= n for name, n in limits(shader).items())
        if "log" in shader and "faults" not in shader:
            fits = fits and has_room_for_log(limits(shader), device.limits)
        if fits and not experimental and (tint or _has_own_override(shader)):
            _create_pipeline(device, module, shader)
    except Exception as error:
        if lacking:
            return Unchecked(f"the adapter lacks {lacking}")
        message, line, column = (parse_tint if tint else parse_naga)(str(error))
        return Fault(message, line=line, column=column, source=source)
    return None


def _has_own_override(shader: Rendered) -> bool:
    """Say whether naga has more to check once it makes a pipeline.

    It works overrides out only then. Other shaders are spared, since a pipeline
    also runs the driver's compiler, which can take seconds.
    """
    return spellings(shader["source"]).count("override") > shader["poison"]


def _create_pipeline(device: Any, module: Any, shader: Rendered) -> None:
    """Make a pipeline with the layouts that the bundle will record."""
    blocks = {"uniforms": shader["uniforms"], GRID_BLOCK: shader["grid_block"]}
    entries = []
    for number, binding in enumerate(shader["bindings"]):
        layout = layout_of(kind_of(binding))
        if binding["kind"] == "uniform" and (block := blocks[binding["name"]]):
            layout["buffer"]["min_binding_size"] = block["size"]
        entries.append({"binding": number, "visibility": 4, **layout})
    for kind in LOG_KINDS if "log" in shader else ():
        entries.append({"binding": len(entries), "visibility": 4, **layout_of(kind)})
    group = device.create_bind_group_layout(entries=entries)
    device.create_compute_pipeline(
        layout=device.create_pipeline_layout(bind_group_layouts=[group]),
        compute={"module": module, "entry_point": "main"},
    )


def parse_tint(text: str) -> tuple[str, int, int]:
    """Return the message, line and column in one of Tint's errors."""
    found = re.search(r":(\d+):(\d+) error: (.*)", text)
    if found is None:
        return " ".join(text.split("\n - While")[0].split()), 0, 0
    notes = re.findall(r"^:\d+:\d+ note: (.*)", text, re.MULTILINE)
    return "; ".join([found[3], *notes]), int(found[1]), int(found[2])


def parse_naga(text: str) -> tuple[str, int, int]:
    """Return the message, line and column in one of naga's errors."""
    head = re.search(r"(?:parsing|validation|Pipeline constant) error: (.*)", text)
    place = re.search(r"┌─ \w*:(\d+):(\d+)", text)
    line, column = (int(place[1]), int(place[2])) if place else (0, 0)
    causes = re.findall(r"^ *= (?!note: )(.*)", text, re.MULTILINE)
    if "validation error" in text:
        # The place given is the whole function's; carets mark the expression.
        carets = r"^ *(\d+) │ ([│╭] |  (?=.*\n *│ [ ╭│]))?.*\n *│ ([ │]*)\^"
        if inner := re.search(carets, text, re.MULTILINE):
            line, column = int(inner[1]), len(inner[3]) + 1 - 2 * ("╭" in text)
    message = causes[-1] if causes else head[1] if head else " ".join(text.split())
    # Handles such as [12] differ between variants, and mean nothing to an author.
    return re.sub(r" ?(?<!\w)\[\d+\]", "", message), line, column
