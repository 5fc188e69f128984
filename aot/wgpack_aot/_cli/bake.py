"""`wgpack build`: one bake, or one after each save."""

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._build import build
from .._read.templates import stock_root
from .._support.errors import BuildError
from .._support.folders import list_files
from .._support.reads import telling
from .._tuning.tables import FOLDER as TUNING_FOLDER
from .pyproject import NAME, Pyproject, read_pyproject

_POLL_SECONDS = 0.2


@dataclass
class Baker:
    """Bakes what a command line asks for."""

    given: dict[str, Any]
    """The arguments of `build` that the command line sets."""
    pyproject: Path | None
    """The file that sets the others."""
    _options: dict[str, Any] = field(default_factory=dict)
    # What traced functions read in the last bake, each as it was then.
    _read: dict[Path, tuple[int, ...] | None] = field(default_factory=dict)

    def bake(self) -> None:
        package = self._read_options()
        terminal = sys.stderr.isatty()
        try:
            report = build(**self._options, progress=_progress if terminal else None)
        finally:
            if terminal:
                _status("")
        print(report, flush=True)
        if package and (warning := package.warning()):
            print(f"warning: {warning}", flush=True)

    def watch(self) -> None:
        """Bake now and after each save, until interrupted."""
        while True:
            with contextlib.suppress(BuildError):  # The bake reports it.
                self._read_options()
            # Taken first, so that a save during the bake is not missed.
            self._read.clear()
            baked = self._stamps()
            try:
                with telling(self._note_read):
                    self.bake()
            except BuildError as error:
                print(f"error: {error}", file=sys.stderr, flush=True)
            baked = {file: s for file, s in self._read.items() if s} | baked
            print("watching for changes; Ctrl-C stops", flush=True)
            # An editor may save in several steps, so two looks must agree.
            for earlier, later in itertools.pairwise(self._looks()):
                if baked != earlier == later:
                    break

    def _read_options(self) -> Pyproject | None:
        if self.pyproject is None:
            self._options = self.given
            return self._package_around()
        package = read_pyproject(self.pyproject)
        options = package.options()
        for key, value in self.given.items():
            options[key] = options[key] + value if isinstance(value, list) else value
        if "output" not in options:
            options["output"] = package.output()
        self._options = options
        return package

    def _package_around(self) -> Pyproject | None:
        """Return the package that DIR is the root of, for its warning alone."""
        with contextlib.suppress(BuildError):
            package = read_pyproject(Path(self.given["project"] or "", NAME))
            if package.get("tool", "wgpack") is not None:
                return package
        return None

    def _looks(self) -> Iterator[dict[Path, tuple[int, ...]]]:
        while True:
            time.sleep(_POLL_SECONDS)
            yield self._stamps()

    def _stamps(self) -> dict[Path, tuple[int, ...]]:
        return {file: stamp for file in self._inputs() if (stamp := _stamp(file))}

    def _note_read(self, file: Path) -> None:
        # A device's or a pipe's times change without a save.
        if file.is_file() or not file.exists():
            self._read.setdefault(file, _stamp(file))

    def _inputs(self) -> Iterator[Path]:
        yield from self._read
        if self.pyproject:
            yield self.pyproject
        for value in self._options.values():
            yield from map(Path, value if isinstance(value, list) else [])
        if "project" not in self._options:
            return
        root = Path(self._options["project"] or stock_root())
        yield from [root] if root.is_file() else []
        for name in ("manifests", "templates", TUNING_FOLDER):
            files = (root / name / file for file in list_files(root / name).files)
            # Editors keep their unsaved work in hidden files.
            yield from (file for file in files if not file.name.startswith("."))


def _stamp(file: Path) -> tuple[int, ...] | None:
    try:
        found = os.stat(file)
    except OSError:
        return None
    return found.st_mtime_ns, found.st_ctime_ns, found.st_size


def _progress(stage: str, done: int, total: int) -> None:
    _status(f"{stage:8} [{'#' * (20 * done // total):20}] {done:,} of {total:,}")


def _status(text: str) -> None:
    print(f"\r{text:56}\r", end="", file=sys.stderr, flush=True)
