"""The `[tool.wgpack]` table of pyproject.toml, and the build that it asks for."""

import dataclasses
import os
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

_KINDS = {
    str: "a string",
    bool: "true or false",
    int: "a positive integer",
    tuple: "a list of strings",
}
# The keys that list files, or the names of built-in profiles.
_LIST_FLAGS = {
    "require-usage": "--require-usage",
    "keep-usage": "--keep-usage",
    "profiles": "--profile",
    "require-profiles": "--require-profile",
    "tuning": "--tuning",
}


def read_table() -> Any:
    """Return the table of the project in the current folder, or None."""
    try:
        project = tomllib.loads(Path("pyproject.toml").read_text("utf-8-sig"))
        return project["tool"]["wgpack"]
    except (OSError, ValueError, LookupError, TypeError):
        return None  # setuptools reports a malformed file by itself


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A field for each key, whose default also gives the key's type."""

    package: str = ""
    source: str = "."
    stock: bool = False
    bundle: str = "kernels.wgpack"
    strict: bool = False
    require_usage: tuple[str, ...] = ()
    keep_usage: tuple[str, ...] = ()
    profiles: tuple[str, ...] = ()
    require_profiles: tuple[str, ...] = ()
    tuning: tuple[str, ...] = ()
    max_variants: int = 0

    @classmethod
    def parse(
        cls, table: Any, packages: Sequence[str] | None, root: Path = Path()
    ) -> Self:
        """Check a table, and its package if `packages` are known. Raises ValueError."""
        if not isinstance(table, dict):
            raise ValueError(f"[tool.wgpack] must be a table, but is {table!r}")
        fields = {f.name.replace("_", "-"): f for f in dataclasses.fields(cls)}
        values: dict[str, Any] = {}
        for key, value in table.items():
            if key not in fields:
                hint = _suggest(key, fields)
                raise ValueError(f"[tool.wgpack] has no key {key!r}; {hint}")
            kind = type(fields[key].default)
            if not _is_a(kind, value):
                raise _wrong(key, f"must be {_KINDS[kind]}, but is {value!r}")
            values[fields[key].name] = tuple(value) if kind is tuple else value
        settings = cls(**values)
        if settings.stock and "source" in table:
            raise _wrong("source", "does not go with stock = true")
        settings._check(packages, root)
        return settings

    def arguments(self, folder: Path) -> list[str]:
        """Return the arguments of `wgpack build` that bake into `folder`."""
        # The stock library's cache would lie beside the output, and so in the wheel.
        stock = ["--stock", "--cache=.wgpack-cache"]
        words = stock if self.stock else [os.path.abspath(self.source)]
        words.append(f"--output={folder / self.bundle}")
        if self.strict:
            words.append("--strict")
        if self.max_variants:
            words.append(f"--max-variants={self.max_variants}")
        for key, names in self.lists().items():
            words += [f"{_LIST_FLAGS[key]}={name}" for name in names]
        return words

    def bake(self, folder: Path, environment: Mapping[str, str] | None = None) -> None:
        """Bake into `folder`. Raises ValueError.

        A child process keeps graphics drivers and workers out of the build backend.
        """
        folder.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-P", "-m", "wgpack_aot", "build"]
        command += self.arguments(folder)
        sys.stdout.flush()
        if status := subprocess.run(command, env=environment).returncode:
            raise ValueError(
                f"wgpack could not bake the kernels of {self.package} "
                f"(exit status {status}); the cause is above"
            )

    def source_files(self) -> list[Path]:
        """Return what an sdist must hold for this build to be repeated.

        Raises ValueError.
        """
        from .._read.manifest import is_manifest
        from .._support.errors import BuildError
        from .._support.folders import list_files, why_no_file
        from .._tuning.tables import find_tables

        files = [Path(name) for names in self.lists().values() for name in names]
        try:
            files += [] if self.stock else find_tables(Path(self.source))
        except BuildError as error:
            raise ValueError(str(error)) from None
        for part in () if self.stock else ("manifests", "templates"):
            listing = list_files(Path(self.source, part))
            for name in listing.files:
                file = listing.folder / name
                if file.name.startswith("."):
                    continue
                # Any other loss fails the sdist's build, but a kernel would just go.
                is_kernel = part == "manifests" and "/" not in name
                if is_kernel and is_manifest(name) and not os.path.isfile(file):
                    raise ValueError(why_no_file(file))
                files.append(file)
        return sorted({file for file in files if os.path.isfile(file)})

    def products(self, folder: Path) -> list[str]:
        """Return the names of what a bake into `folder` has written."""
        from .._pack.stubs import stub_path
        from .._pack.weights import weights_beside

        bundle = folder / self.bundle
        return [f.name for f in (bundle, stub_path(bundle), *weights_beside(bundle))]

    def lists(self) -> dict[str, tuple[str, ...]]:
        return {key: getattr(self, key.replace("-", "_")) for key in _LIST_FLAGS}

    def _check(self, packages: Sequence[str] | None, root: Path) -> None:
        if packages is None:
            if not all(map(str.isidentifier, self.package.split("."))):
                problem = f"is {self.package!r}" if self.package else "is missing"
                raise _wrong("package", f"{problem}, but must name a package")
        elif self.package not in packages:
            found = _suggest(self.package, packages) if packages else "there is none"
            problem = f"is {self.package!r}" if self.package else "is missing"
            raise _wrong(
                "package", f"{problem}, but must name one of the packages; {found}"
            )
        name = Path(self.bundle)
        if name.name != self.bundle or name.suffix != ".wgpack":
            raise _wrong(
                "bundle",
                f"must be a name like 'kernels.wgpack', but is {self.bundle!r}",
            )
        for key, names in {"source": (self.source,), **self.lists()}.items():
            for text in names:
                # On Windows, /x and C:x are not absolute, yet leave the project.
                if Path(text).anchor or ".." in Path(text).parts:
                    raise _wrong(
                        key,
                        "must be a path within the project, so that an sdist can "
                        f"hold it, but has {text!r}",
                    )
        if self.stock:
            return
        folder = root / self.source / "manifests"
        try:
            os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            problem = f"is {self.source!r}, which has no manifests folder"
            raise _wrong("source", problem) from None
        except OSError as error:
            raise ValueError(f"cannot read {folder}: {error.strerror}") from None


def _is_a(kind: type, value: Any) -> bool:
    if kind is tuple:
        return type(value) is list and all(type(item) is str for item in value)
    if kind is int:
        return type(value) is int and value > 0
    return type(value) is kind


def _wrong(key: str, problem: str) -> ValueError:
    return ValueError(f"[tool.wgpack] {key} {problem}")


def _suggest(name: str, names: Iterable[str]) -> str:
    # Imported late, since setuptools loads this module for every project.
    from wgpack._spec.spelling import nearest

    near = nearest(name, names)
    return f"did you mean {near[0]!r}?" if near else f"there are: {', '.join(names)}"
