"""`wgpack init`: a small package with one kernel and its test."""

import keyword
import os
import re
import shlex
import sys
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from string import Template

from wgpack import Error, __version__

# Where each file of scaffold/ goes.
_FILES = {
    "pyproject.toml.in": "pyproject.toml",
    "README.md.in": "README.md",
    "gitignore.in": ".gitignore",
    "manifest.toml.in": "manifests/leaky_relu.toml",
    "template.wgsl.j2.in": "templates/leaky_relu.wgsl.j2",
    "init.py.in": "src/$package/__init__.py",
    "py.typed.in": "src/$package/py.typed",
    "test.py.in": "tests/test_leaky_relu.py",
}
_NEEDED = {"jinja2", "msgpack", "numpy", "pytest", "wgpack", "wgpack_aot", "wgpu"}

_NEXT = """\
Wrote the package {package} in {folder}.

wgpack is not on PyPI, so pip must take it from a folder of wheels. Make that once,
from your checkout of wgpack, then install and test:

  pip wheel -w wheels "/path/to/wgpack[aot]" setuptools pytest
  pip install --no-index --find-links wheels "wgpack[aot]" pytest -e {folder}
  pytest {folder}"""


def init(directory: Path) -> str:
    """Write the package, named after its folder, and return what to do next."""
    package = _package_name(os.path.basename(os.path.realpath(directory)))
    values = {"package": package, "version": __version__}
    scaffold = Path(__file__).with_name("scaffold")
    files = {
        directory / Template(target).substitute(values): Template(
            (scaffold / source).read_text("utf-8")
        ).substitute(values)
        for source, target in _FILES.items()
    }
    write_new(files)
    # Without a slash, pip would take the folder's name for a package to look up.
    folder = str(directory) if directory.is_absolute() else f"./{directory}"
    return _NEXT.format(package=package, folder=shlex.quote(folder))


def _package_name(folder: str) -> str:
    plain = unicodedata.normalize("NFKD", folder).encode("ascii", "ignore").decode()
    name = re.sub(r"[^a-z0-9]+", "_", plain.lower()).strip("_")
    if not name.isidentifier():
        problem = "it must start with a letter from a to z"
    elif keyword.iskeyword(name):
        problem = f"{name} is a Python keyword"
    elif name in sys.stdlib_module_names or name in _NEEDED:
        problem = f"it would clash with the module {name}"
    else:
        return name
    raise Error(f"cannot name a package after the folder {folder!r}: {problem}")


def write_new(files: Mapping[Path, str | bytes]) -> None:
    """Write every file or none, so that a second try is not refused."""
    if taken := [str(path) for path in files if os.path.lexists(path)]:
        raise Error(
            f"nothing was written, since init never overwrites: {', '.join(taken)}"
        )
    written = []
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                written.append(path)
                file.write(text.encode() if isinstance(text, str) else text)
    except OSError as error:
        for done in written:
            done.unlink()
        raise Error(f"cannot write {path}: {error.strerror}") from None
