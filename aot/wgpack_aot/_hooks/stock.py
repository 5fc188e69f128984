"""The setuptools commands of wgpack's own wheel, which pyproject.toml names."""

import os
import shutil
import sys
from pathlib import Path

from setuptools.command.build import build

# setuptools loads this file by its path, before wgpack is installed.
_ROOT = Path(__file__).resolve().parents[3]
_SOURCES = [str(_ROOT / "runtime"), str(_ROOT / "aot")]
sys.path[:0] = _SOURCES

from .settings import Settings  # noqa: E402
from .setuptools import BuildKernels  # noqa: E402


class Build(build):
    sub_commands = [*build.sub_commands, ("build_stock", None)]  # noqa: RUF012


class BuildStock(BuildKernels):
    """Bake the stock bundle, and ship its sources for users' steps and macros."""

    def read_settings(self) -> Settings:
        return Settings(package="wgpack")

    def builder_environment(self) -> dict[str, str]:
        paths = [*_SOURCES, os.environ.get("PYTHONPATH")]
        return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            # An earlier build may have left files that the checkout no longer has.
            shutil.rmtree(self._stock(), ignore_errors=True)
        for source, copy in self._copies().items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)

    def get_outputs(self) -> list[str]:
        return [*super().get_outputs(), *map(str, self._copies().values())]

    def _stock(self) -> Path:
        return Path(str(self.build_lib), "wgpack_aot", "stock")

    def _copies(self) -> dict[Path, Path]:
        # An editable builder reads the checkout's own manifests and templates.
        sources = [] if self.editable_mode else self.settings.source_files()
        return {source: self._stock() / source for source in sources}
