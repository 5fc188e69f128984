"""Finding template files, a project's own and the stock library's."""

import os
import posixpath
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from .._support.errors import suggest
from .._support.folders import list_files, why_no_file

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
        """Say why `find` found nothing."""
        is_stock, own = name.startswith(STOCK), list_files(self.own)
        listing = list_files(self.stock) if is_stock else own
        relative = relative_name(name.removeprefix(STOCK)) or ""
        if obstacle := listing.obstacle(relative):
            return obstacle
        if relative in listing.files:
            return why_no_file(listing.folder / relative)
        if is_stock and STOCK + relative in own.files:
            return self._not_yours(STOCK + relative)
        known = [f"./{n}" if n.startswith(STOCK) else n for n in own.files]
        known += [STOCK + n for n in listing.files if is_stock]
        place = "in the stock library" if is_stock else f"in {self.own}"
        return f"there is no template {name!r} {place}{suggest(name, known)}"

    def warnings(self) -> list[str]:
        """Point out the project's files that the stock library's would stand in for."""
        names = (STOCK + name for name in list_files(self.own / STOCK).files)
        return [self._not_yours(name) for name in names if self.find(name)]

    def _not_yours(self, name: str) -> str:
        return (
            f"{name!r} does not mean {self.own / name}, since {STOCK} stands for the "
            f"stock library; write './{name}', or rename that folder"
        )
