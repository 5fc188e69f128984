"""Listing the files under a folder, without taking an unreadable one for empty."""

import os
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Listing:
    """Names are relative to `folder`, with forward slashes."""

    folder: Path
    files: list[str] = field(default_factory=list)
    """All but the folders, so a link that leads nowhere is among them."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """Each folder that cannot be listed, and why. `folder` itself is "."."""

    def obstacle(self, name: str) -> str | None:
        """Say which unreadable folder may be hiding `name`, if any is."""
        for parent in Path(name).parents:
            if reason := self.unreadable.get(parent.as_posix()):
                return f"cannot read {self.folder / parent}: {reason}"
        return None


def list_files(folder: Path) -> Listing:
    """List all that is under a folder, through links. A missing folder is empty."""
    listing = Listing(folder)
    # With each folder go the real paths of those above it: links may lead in a circle.
    waiting: list[tuple[Path, frozenset[str]]] = [(Path(), frozenset())]
    while waiting:
        inner, above = waiting.pop()
        try:
            real = os.path.realpath(folder / inner)
            names = [] if real in above else os.listdir(folder / inner)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            listing.unreadable[inner.as_posix()] = str(error.strerror)
            continue
        for name in names:
            if os.path.isdir(folder / inner / name):
                waiting.append((inner / name, above | {real}))
            else:
                listing.files.append((inner / name).as_posix())
    listing.files.sort()
    return listing


def is_missing(path: Path) -> bool:
    """Say whether nothing is there for sure. If in doubt, using it gives the cause."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def why_no_file(path: Path) -> str:
    """Explain a name that was listed, though no regular file is found there."""
    try:
        os.stat(path)
    except FileNotFoundError:
        return f"cannot read {path}: it is a link that leads nowhere"
    except OSError as error:
        return f"cannot read {path}: {error.strerror}"
    return f"cannot read {path}: it is not a regular file"
