"""Compiling baked shaders: the only place where WGSL reaches the device."""

import concurrent.futures
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .._bundle.reader import Bundle
from .._lru import Lru
from .adapter import device_error, is_thread_safe
from .memory import COMPUTE_STAGE

_BUFFER_TYPES = {
    "read": "read-only-storage",
    "read_write": "storage",
    "uniform": "uniform",
}

# A shader's text and the kind of each binding: all that a pipeline is made from.
_Recipe = tuple[str, tuple[str, ...]]


@dataclass(frozen=True, eq=False, slots=True)
class Pipeline:
    handle: Any
    layout: Any


class Pipelines:
    def __init__(self, device: Any) -> None:
        self._device = device
        # wgpu calls the feature "subgroup", and refuses the directive that others need.
        self._standard = "subgroups" in device.features
        self._by_key: Lru[tuple[bytes, str], Pipeline] = Lru(4096)
        self._by_recipe: Lru[_Recipe, Pipeline] = Lru(2048)
        self._layouts: Lru[tuple[str, ...], tuple[Any, Any]] = Lru(256)

    def get(self, bundle: Bundle, key: str) -> Pipeline:
        pipeline = self._by_key.get((bundle._digest, key))
        if pipeline is None:
            pipeline = self._compile(self._recipe(bundle, key), key)
            self._by_key.put((bundle._digest, key), pipeline)
        return pipeline

    def warm(self, shaders: Iterable[tuple[Bundle, str]], threads: int) -> None:
        recipes = {
            self._recipe(bundle, key): key
            for bundle, key in dict.fromkeys(shaders)
            if self._by_key.get((bundle._digest, key)) is None
        }
        if min(threads, len(recipes)) > 1 and is_thread_safe(self._device):
            # Longest first, so that no slow shader is left to compile alone at the end.
            order = sorted(recipes, key=lambda recipe: -len(recipe[0]))
            # Once the main thread has ended, Python refuses even to import the pool.
            with (
                contextlib.suppress(RuntimeError),
                concurrent.futures.ThreadPoolExecutor(threads, "wgpack-warm") as pool,
            ):
                list(pool.map(self._compile, order, [recipes[r] for r in order]))
                return
        for recipe, key in recipes.items():
            self._compile(recipe, key)

    def clear(self) -> None:
        for cache in (self._by_key, self._by_recipe, self._layouts):
            cache.clear()

    def _recipe(self, bundle: Bundle, key: str) -> _Recipe:
        kinds = tuple(b["kind"] for b in bundle._variant(key)["bindings"])
        return bundle.source(key, standard=self._standard), kinds

    def _compile(self, recipe: _Recipe, key: str) -> Pipeline:
        if pipeline := self._by_recipe.get(recipe):
            return pipeline
        source, kinds = recipe
        try:
            group, layout = self._layouts.get(kinds) or self._make_layouts(kinds)
            module = self._device.create_shader_module(label=key, code=source)
            handle = self._device.create_compute_pipeline(
                label=key,
                layout=layout,
                compute={"module": module, "entry_point": "main"},
            )
        except Exception as error:
            raise device_error(f"compiling {key}", error) from error
        return self._by_recipe.put(recipe, Pipeline(handle, group))

    def _make_layouts(self, kinds: tuple[str, ...]) -> tuple[Any, Any]:
        entries = [
            {
                "binding": i,
                "visibility": COMPUTE_STAGE,
                "buffer": {"type": _BUFFER_TYPES[kind]},
            }
            for i, kind in enumerate(kinds)
        ]
        group = self._device.create_bind_group_layout(entries=entries)
        layout = self._device.create_pipeline_layout(bind_group_layouts=[group])
        return self._layouts.put(kinds, (group, layout))
