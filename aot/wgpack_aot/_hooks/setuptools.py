"""The setuptools plug-in that bakes a `[tool.wgpack]` project into its wheel.

setuptools loads this module for every project that it builds in an environment
with wgpack, so it imports nothing of the builder, which runs in a subprocess.
"""

import os
from pathlib import Path
from typing import Any, ClassVar

from setuptools import Command, Distribution
from setuptools.command.build import build
from setuptools.errors import ExecError, SetupError

from .settings import Settings, read_table

COMMAND = "build_wgpack"


def finalize(distribution: Distribution) -> None:
    """Add the baking to `build`, if the project asks for it."""
    if read_table() is None:
        return
    # A sub-command, because an editable install only warns when `build_py` fails.
    for command in (build, distribution.cmdclass.get("build", build)):
        if (COMMAND, _wanted) not in command.sub_commands:
            command.sub_commands = [*command.sub_commands, (COMMAND, _wanted)]


def _wanted(command: Command) -> bool:
    return read_table() is not None


class BuildKernels(Command):
    """Bake a bundle and its stub into a package: in place, if editable."""

    description = "bake WebGPU kernels into a bundle"
    user_options: ClassVar[list[Any]] = []

    def initialize_options(self) -> None:
        self.build_lib: str | None = None
        self.editable_mode = False

    def finalize_options(self) -> None:
        self.set_undefined_options("build_py", ("build_lib", "build_lib"))
        self.settings = self.read_settings()

    def read_settings(self) -> Settings:
        try:
            return Settings.parse(read_table(), self.distribution.packages or [])
        except ValueError as error:
            raise SetupError(f"pyproject.toml: {error}") from None

    def builder_environment(self) -> dict[str, str]:
        return dict(os.environ)

    def run(self) -> None:
        try:
            self.settings.bake(self._baked(), self.builder_environment())
        except ValueError as error:
            raise ExecError(str(error)) from None

    def get_source_files(self) -> list[str]:
        try:
            return [path.as_posix() for path in self.settings.source_files()]
        except ValueError as error:
            raise SetupError(str(error)) from None

    def get_outputs(self) -> list[str]:
        names = self.settings.products(self._baked())
        return [str(self._built() / name) for name in names]

    def get_output_mapping(self) -> dict[str, str]:
        names = self.settings.products(self._baked()) if self.editable_mode else []
        return {str(self._built() / n): str(self._in_place() / n) for n in names}

    def _baked(self) -> Path:
        return self._in_place() if self.editable_mode else self._built()

    def _built(self) -> Path:
        return Path(str(self.build_lib), *self.settings.package.split("."))

    def _in_place(self) -> Path:
        build_py = self.get_finalized_command("build_py")
        return Path(build_py.get_package_dir(self.settings.package))
