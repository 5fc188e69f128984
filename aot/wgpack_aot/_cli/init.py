"""`wgpack init`: a small package with one kernel or one model, and its test."""

import json
import keyword
import os
import re
import shlex
import shutil
import sys
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Any

from wgpack import Error, __version__

from .._onnx import read_lone_model

# Where each file of scaffold/ goes.
_COMMON_FILES = {
    "pyproject.toml.in": "pyproject.toml",
    "gitignore.in": ".gitignore",
    "py.typed.in": "src/$package/py.typed",
}
_KERNEL_FILES = {
    "README.md.in": "README.md",
    "manifest.toml.in": "manifests/leaky_relu.toml",
    "template.wgsl.j2.in": "templates/leaky_relu.wgsl.j2",
    "init.py.in": "src/$package/__init__.py",
    "test.py.in": "tests/test_leaky_relu.py",
}
_MODEL_FILES = {
    "model/README.md.in": "README.md",
    "model/manifest.toml.in": "manifests/model.toml",
    "model/init.py.in": "src/$package/__init__.py",
    "model/test.py.in": "tests/test_model.py",
}
_NEEDED = {"jinja2", "msgpack", "numpy", "pytest", "wgpack", "wgpack_aot", "wgpu"}
_NEEDED |= {"onnx", "onnxruntime"}

_NEXT = """\
Wrote the package {package} in {folder}.

wgpack is not on PyPI, so pip must take it from a folder of wheels. Make that once,
from your checkout of wgpack, then install and test:

  pip wheel -w wheels "/path/to/wgpack[{extra}]" setuptools {testing}
  pip install --no-index --find-links wheels "wgpack[{extra}]" {testing} -e {folder}
  pytest {folder}"""


def init(directory: Path) -> str:
    """Write the package, named after its folder, and return what to do next."""
    return _write(directory, _KERNEL_FILES, {}, extra="aot", testing="pytest")


def init_model(directory: Path, model: Path, options: dict[str, Any]) -> str:
    """As `init`, with a copy of a model, and its options in its manifest."""
    read_lone_model(model, {"onnx": model.name, **options})  # For its errors.
    import onnx

    from .._onnx.load import external_files

    proto = onnx.load_model(model, "protobuf", load_external_data=False)
    sources = {name: model.parent / name for name in external_files(proto)}
    sources["model.onnx"] = model
    copies = {directory / "templates" / name: file for name, file in sources.items()}
    lines = "".join(f"{key} = {_toml(value)}\n" for key, value in options.items())
    values = {"extra": "onnx", "testing": "pytest onnxruntime", "options": lines}
    return _write(directory, _MODEL_FILES, copies, **values)


def _toml(value: Any) -> str:
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return f"{{ {', '.join(f'{_toml(k)} = {_toml(v)}' for k, v in value.items())} }}"


def _write(
    directory: Path, own: dict[str, str], copies: Mapping[Path, Path], **values: str
) -> str:
    package = _package_name(os.path.basename(os.path.realpath(directory)))
    values |= {"package": package, "version": __version__}
    scaffold = Path(__file__).with_name("scaffold")
    files = {
        directory / Template(target).substitute(values): Template(
            (scaffold / source).read_text("utf-8")
        ).substitute(values)
        for source, target in (_COMMON_FILES | own).items()
    }
    write_new({**files, **copies})
    # Without a slash, pip would take the folder's name for a package to look up.
    folder = str(directory) if directory.is_absolute() else f"./{directory}"
    return _NEXT.format(folder=shlex.quote(folder), **values)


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


def write_new(files: Mapping[Path, str | bytes | Path]) -> None:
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
                if isinstance(text, Path):
                    with text.open("rb") as source:
                        shutil.copyfileobj(source, file)
                else:
                    file.write(text.encode() if isinstance(text, str) else text)
    except OSError as error:
        for done in written:
            done.unlink()
        raise Error(f"cannot write {path}: {error.strerror}") from None
