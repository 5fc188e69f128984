"""Finding template files, a project's own and the stock library's."""

import os
import posixpath
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from .._support.errors import suggest

STOCK = "stock/"


def stock_root() -> Path:
    """Return the folder of the stock manifests/ and templates/."""
    package = Path(__file__).resolve().parents[1]
    installed = package / "stock"
    return installed if (installed / "manifests").is_dir() else package.parent.parent


def relative_name(text: str) -> str | None:
    """Return a path in its plain form, or None if it would leave its folder."""
    name = posixpath.normpath(text.replace("\\", "/"))
    outside = name.split("/")[0] in ("", "..") or ":" in name or "\0" in name
    return None if outside else name


@dataclass(frozen=True)
class Templates:
    own: Path
    stock: Path

    def find(self, name: str) -> Path | None:
        folder = self.stock if name.startswith(STOCK) else self.own
        relative = relative_name(name.removeprefix(STOCK))
        if relative is None:
            return None
        # An accent may be one code point in the manifest and two on the disk.
        for spelling in (
            relative,
            unicodedata.normalize("NFC", relative),
            unicodedata.normalize("NFD", relative),
        ):
            if os.path.isfile(folder / spelling):
                return folder / spelling
        return None

    def missing(self, name: str) -> str:
        known = [
            prefix + path.relative_to(folder).as_posix()
            for prefix, folder in (("", self.own), (STOCK, self.stock))
            for path in folder.rglob("*")
            if path.is_file() and (not prefix or name.startswith(STOCK))
        ]
        place = "in the stock library" if name.startswith(STOCK) else f"in {self.own}"
        return f"there is no template {name!r} {place}{suggest(name, known)}"
