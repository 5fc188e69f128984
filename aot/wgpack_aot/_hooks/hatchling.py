"""The hatchling plug-in that bakes a `[tool.wgpack]` project into its wheel."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilder
from hatchling.plugin import hookimpl

from .settings import Settings, read_table


# The class's type parameters differ between hatchling's releases.
class BakeHook(BuildHookInterface):  # type: ignore[type-arg]
    """Bake a bundle and its stub into a package: in place, if editable."""

    PLUGIN_NAME = "wgpack"
    _scratch: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        try:
            with contextlib.chdir(self.root):
                build_data["force_include"].update(self._files_to_add(version))
        except ValueError as error:
            # A traceback through hatchling would bury the cause.
            raise SystemExit(f"error: {error}") from None

    def finalize(
        self, version: str, build_data: dict[str, Any], artifact_path: str
    ) -> None:
        if self._scratch:
            self._scratch.cleanup()

    def _files_to_add(self, version: str) -> dict[str, str]:
        """Map files to their places in the product, whatever git ignores."""
        packages = self._packages()
        settings = self._settings(list(packages))
        if self.target_name == "sdist":
            return {str(file): str(file) for file in settings.source_files()}
        if version == "editable":
            settings.bake(packages[settings.package])
            return {}
        # The source folder may hold a bundle that is stale, or baked for debugging.
        self._scratch = tempfile.TemporaryDirectory(prefix="wgpack-")
        baked, place = Path(self._scratch.name), Path(*settings.package.split("."))
        settings.bake(baked)
        return {
            str(baked / name): str(place / name) for name in settings.products(baked)
        }

    def _settings(self, packages: list[str]) -> Settings:
        # Hatchling's own keys start with these words.
        own = ("dependencies", "enable-", "require-runtime-")
        if stray := [key for key in self.config if not key.startswith(own)]:
            raise ValueError(
                f"pyproject.toml: {stray[0]} belongs in [tool.wgpack], not in the "
                "table of hatchling's hook"
            )
        table = read_table()
        try:
            return Settings.parse({} if table is None else table, packages)
        except ValueError as error:
            raise ValueError(f"pyproject.toml: {error}") from None

    def _packages(self) -> dict[str, Path]:
        """Map each package that the wheel will have to its source folder."""
        wheel: Any = WheelBuilder(self.root, metadata=self.metadata)
        packages: dict[str, Path] = {}
        for file in wheel.recurse_included_files():
            place = Path(file.distribution_path).parent
            if place.parts:
                packages.setdefault(".".join(place.parts), Path(file.path).parent)
        return packages


@hookimpl
def hatch_register_build_hook() -> type[BakeHook]:
    return BakeHook
