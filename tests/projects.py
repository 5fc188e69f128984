"""Small projects for the builder's tests."""

import contextlib
import os
import textwrap
from pathlib import Path

import pytest

import wgpack
import wgpack_aot
from platforms import WINDOWS

SCALE = """\
template = "k.j2"
threads = "y.size"
axes.T = ["f32", "f16"]
inputs.x = { type = "T" }
outputs.y = { type = "T", shape = "x.shape" }
"""
COPY = "{% call main() %}\n  y[global_idx] = x[global_idx];\n{% endcall %}\n"
# A kernel whose array is too large for its bundle to hold.
LOOK_UP = {
    "manifests/look_up.toml": 'trace = "table.py:look_up"\ninputs.at.type = "i32"\n',
    "templates/table.py": "import numpy as np\n"
    "def look_up(ops, at):\n"
    "    return ops.gather(3 * np.arange(2_300_000), at)\n",
}


class Project:
    """Starts as the kernel `k`: SCALE's five lines, and the template COPY."""

    def __init__(self, root):
        self.root = Path(root)
        self.output = self.root / "out.wgpack"
        self.manifest(SCALE)
        self.template(COPY)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n").encode()
        path.write_bytes(content)
        return path

    def manifest(self, text, name="k"):
        return self.write(f"manifests/{name}.toml", text)

    def more(self, text):
        """Make the manifest SCALE, then `text` from line 6."""
        self.manifest(SCALE + textwrap.dedent(text).lstrip("\n"))

    def template(self, text, name="k.j2"):
        return self.write(f"templates/{name}", text)

    def body(self, text, before=""):
        """Make the template a main() of `text`, after one line of `before`."""
        self.template(
            f"{before}\n{{% call main() %}}\n{text}\n{{% endcall %}}\n".encode()
        )

    def build(self, **options):
        return wgpack_aot.build(self.root, self.output, **options)

    def bundle(self, **options):
        self.build(**options)
        return wgpack.Bundle.open(self.output)

    def error(self, **options):
        """Return the build's error, with paths as if the project were the folder."""
        with pytest.raises(wgpack_aot.BuildError) as caught:
            self.build(**options)
        return self.relative(str(caught.value))

    def relative(self, text):
        return text.replace(f"{self.root}{os.sep}", "").replace(os.sep, "/")


def link(path, target):
    with contextlib.suppress(OSError):
        path.symlink_to(target)
    if WINDOWS and not path.is_symlink():
        pytest.skip("Windows makes links only with a privilege, and Wine makes none")
    assert path.is_symlink()


def crash_on_f16(compiler, shaders):
    """A compiler for a child process to run."""
    if any(shader["features"] for shader in shaders):
        os._exit(3)
    return [None] * len(shaders)


def use_compilers(monkeypatch, *names):
    """Hide all other compilers from the builder: each takes a second to start."""
    from wgpack_aot._support import cache
    from wgpack_aot._validate import compilers, validate

    packages = [compilers.PACKAGES[name] for name in names]
    monkeypatch.setattr(
        validate,
        "package_stamp",
        lambda name: cache.package_stamp(name) if name in packages else None,
    )
