"""What `wgpack build` takes from a package's pyproject.toml, whatever its backend."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._coverage.profiles import PROFILES
from .._hooks.settings import Settings
from .._support.errors import BuildError
from .._support.files import read_text

NAME = "pyproject.toml"
# These hold copies of a package, or namesakes.
_NOT_SOURCES = {"build", "dist", "docs", "examples", "test", "tests"}


@dataclass(frozen=True)
class Pyproject:
    file: Path
    content: dict[str, Any]

    def get(self, *keys: str) -> Any:
        value: Any = self.content
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def settings(self) -> Settings:
        table = self.get("tool", "wgpack")
        if table is None:
            raise BuildError(
                f"{self.file} has no [tool.wgpack] table: add one, or give a folder "
                "and an output, as in `wgpack build DIR -o FILE`"
            )
        try:
            return Settings.parse(table, None, self.file.parent)
        except ValueError as error:
            raise BuildError(f"{self.file}: {error}") from None

    def options(self) -> dict[str, Any]:
        """Return the arguments of `build` that the table stands for, bar the output."""
        settings, root = self.settings(), self.file.parent
        options: dict[str, Any] = {
            "project": None if settings.stock else root / settings.source,
            "strict": settings.strict,
        }
        for key, names in settings.lists().items():
            built_in = PROFILES if key.endswith("profiles") else ()
            paths = [name if name in built_in else root / name for name in names]
            options[key.replace("-", "_")] = paths
        if settings.max_variants:
            options["max_variants"] = settings.max_variants
        if settings.stock:
            options["cache"] = root / ".wgpack-cache"
        return options

    def output(self) -> Path:
        """Return the bundle's place among the package's sources."""
        settings = self.settings()
        found = self._package_folders(settings.package)
        if len(found) == 1:
            return found[0] / settings.bundle
        which = " or ".join(map(str, found))
        problem = f"may be {which}" if found else "is in no folder of the project"
        raise BuildError(
            f"{self.file}: the package {settings.package} {problem}; name the bundle "
            "to write with -o"
        )

    def warning(self) -> str | None:
        """Say so if this package's wheel would be built without its kernels."""
        backend = str(self.get("build-system", "build-backend"))
        build = ("tool", "hatch", "build")
        places = (*build, "hooks"), (*build, "targets", "wheel", "hooks")
        hooked = any(self.get(*place, "wgpack") is not None for place in places)
        if backend.startswith("hatchling") and not hooked:
            return (
                "hatchling will not bake these kernels into the wheel: add the line "
                f"[tool.hatch.build.hooks.wgpack] to {self.file}"
            )
        if backend.startswith(("flit_core", "pdm.", "poetry.", "uv_build")):
            return (
                f"{backend} will not bake these kernels into the wheel: bake before "
                "each build and have it include the bundle, or use setuptools or "
                "hatchling"
            )
        return None

    def _package_folders(self, package: str) -> list[Path]:
        """Return the folder that setuptools is told, or the nearest of that name."""
        root, parts = self.file.parent, package.split(".")
        for count in range(len(parts), -1, -1):
            told = self.get(
                "tool", "setuptools", "package-dir", ".".join(parts[:count])
            )
            if isinstance(told, str):
                return [root.joinpath(told, *parts[count:])]
        levels = [
            [
                folder
                for folder in sorted(root.glob("/".join(["*"] * depth + parts)))
                if folder.is_dir() and _may_be_source(folder.relative_to(root), depth)
            ]
            for depth in range(3)
        ]
        regular = [[f for f in fs if (f / "__init__.py").exists()] for fs in levels]
        return next(filter(None, regular + levels), [])


def _may_be_source(folder: Path, depth: int) -> bool:
    above = folder.parts[:depth]
    return not any(part.startswith(".") or part in _NOT_SOURCES for part in above)


def find_pyproject(start: str | None) -> Path:
    """Return the file that was named, a folder's own, or else the nearest above."""
    if start is not None:
        return Path(start) if Path(start).name == NAME else Path(start, NAME)
    for folder in (Path.cwd(), *Path.cwd().parents):
        if os.path.lexists(folder / NAME):
            return Path(os.path.relpath(folder / NAME))
    raise BuildError(
        f"there is no {NAME} here or above: give a folder and an output, as in "
        "`wgpack build DIR -o FILE`"
    )


def read_pyproject(file: Path) -> Pyproject:
    try:
        return Pyproject(file, tomllib.loads(read_text(file)))
    except (ValueError, RecursionError) as error:
        raise BuildError(f"{file}: is not valid TOML: {error}") from None
