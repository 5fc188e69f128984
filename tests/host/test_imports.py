"""The import rule of docs/architecture.md, held against the source of both packages."""

import ast
import collections
import graphlib
import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# A part imports only itself and the layers before its own. "" is the __init__.py.
LAYERS = {
    "wgpack": [
        *(["_errors"], ["_cache"], ["_spec"], ["_ops", "_bundle"], ["_select", "_gpu"]),
        *(["_replay"], ["_api"], [""], ["_testing"], ["testing"]),
    ],
    "wgpack_aot": [
        *(
            ["_support"],
            ["_wgsl", "_quantize"],
            ["_read"],
            ["_expand"],
            ["_render"],
            ["_graph"],
            ["_array"],
            ["_numpy", "_onnx"],
            ["_validate"],
        ),
        *(
            ["_coverage"],
            ["_tuning"],
            ["_pack"],
            ["_report", "_stages"],
            ["_build"],
            [""],
            ["_hooks"],
        ),
        *(["_cli"], ["_checkout"], ["__main__"]),
    ],
}
PURE = ("_errors", "_cache", "_spec", "_ops", "_bundle", "_select")
SHARED_WITH_THE_BUILDER = ("_errors", "_spec", "_bundle")
# What `from wgpack import ...` takes from those parts.
SHARED_NAMES = ("Bundle", "BundleError", "Error", "MissingVariantError", "__version__")
PUBLIC_API_USERS = (
    "wgpack_aot._cli.doctor",
    "wgpack_aot._checkout.smoke",
    *(f"wgpack_aot._cli.{name}" for name in ("bench", "feeds", "tune", "verify")),
    "wgpack_aot._tuning.trials",
)
# A trace takes and checks arrays, types and numbers just as an eager call does.
HOST_VALUES = (
    *(f"wgpack._api.{name}" for name in ("dtypes", "host_data", "operators", "scalar")),
    "wgpack._select.arguments",
)
# It finds the shaders that a model will need as the runtime will.
SELECTS_AHEAD = "wgpack_aot._coverage.likely"
# Written by the build, and only for type checkers.
STUB = "wgpack.kernels_wgpack"


@pytest.fixture(scope="module")
def sources():
    """Map each file, such as wgpack/_spec/keys.py, to its syntax tree."""
    return {
        path.relative_to(folder.parent).as_posix(): ast.parse(path.read_bytes())
        for folder in (ROOT / "runtime" / "wgpack", ROOT / "aot" / "wgpack_aot")
        for path in folder.rglob("*.py")
    }


def module_name(file):
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def part_of(module):
    package, part, *_ = [*module.split("."), ""]
    return package, part


def layer_of(package, part):
    return next((i for i, layer in enumerate(LAYERS[package]) if part in layer), None)


def imports(file, tree, modules):
    """Yield each imported module, wherever in the file, and the name taken from it."""
    package = file.rpartition("/")[0].replace("/", ".")
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            written = "." * node.level + (node.module or "")
            base = importlib.util.resolve_name(written, package)
            for alias in node.names:
                inner = f"{base}.{alias.name}"
                yield (inner, None) if inner in modules else (base, alias.name)


def is_allowed(module, target, name):
    (package, part), (other_package, other) = part_of(module), part_of(target)
    if other_package not in LAYERS:
        is_pure = package == "wgpack" and part in PURE
        return not (is_pure and other_package in ("wgpu", "wgpudawn", "numpy"))
    if other_package == package:
        ours, theirs = layer_of(package, part), layer_of(package, other)
        return other == part or (None not in (ours, theirs) and theirs < ours)
    if package == "wgpack":
        return False
    if target == "wgpack":
        return name in SHARED_NAMES or module in PUBLIC_API_USERS
    if module == SELECTS_AHEAD and other == "_select":
        return True
    if target in HOST_VALUES:
        return part == "_graph"
    return other in SHARED_WITH_THE_BUILDER


def violations(sources):
    modules = {module_name(file) for file in sources}
    found, graph = set(), collections.defaultdict(set)
    for file, tree in sources.items():
        module = module_name(file)
        if layer_of(*part_of(module)) is None:
            found.add(f"{module} is in no layer")
        for target, name in imports(file, tree, modules):
            if target == STUB:
                continue
            graph[module].add(target)
            if not is_allowed(module, target, name):
                found.add(f"{module} imports {target}")
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        found.add(f"a cycle: {', '.join(sorted(set(error.args[1])))}")
    return sorted(found)


def test_both_packages_keep_the_rule(sources):
    assert violations(sources) == []
    listed = {(name, p) for name in LAYERS for layer in LAYERS[name] for p in layer}
    assert {part_of(module_name(file)) for file in sources} == listed


@pytest.mark.parametrize(
    ("file", "text", "target"),
    [
        ("wgpack/_spec/a.py", "from .._bundle.b import c", "wgpack._bundle.b"),
        ("wgpack/_spec/a.py", "def f():\n import wgpack._api.b", "wgpack._api.b"),
        ("wgpack/_gpu/a.py", "if TYPE_CHECKING:\n from .. import Tensor", "wgpack"),
        ("wgpack/_gpu/a/b.py", "from ..._select import c", "wgpack._select"),
        ("wgpack/_select/__init__.py", "from .._gpu import a", "wgpack._gpu"),
        ("wgpack/_select/a.py", "from numpy.typing import a", "numpy.typing"),
        ("wgpack/_bundle/a.py", "import zlib, wgpu", "wgpu"),
        ("wgpack/testing.py", "import wgpack_aot", "wgpack_aot"),
        ("wgpack_aot/_read/a.py", "from .._render import b", "wgpack_aot._render"),
        ("wgpack_aot/_pack/a.py", "from wgpack import Error, Runtime", "wgpack"),
        ("wgpack_aot/_pack/a.py", "import wgpack", "wgpack"),
        ("wgpack_aot/_cli/doctor.py", "from wgpack._gpu import a", "wgpack._gpu"),
    ],
)
def test_the_checker_finds_a_wrong_import(file, text, target):
    expected = f"{module_name(file)} imports {target}"
    assert violations({file: ast.parse(text)}) == [expected]


def test_the_checker_finds_a_cycle_and_a_stray_package():
    texts = {
        "wgpack/_gpu/a.py": "from . import b",
        "wgpack/_gpu/b.py": "def f():\n from .a import c",
        "wgpack/_new/a.py": "",
    }
    assert violations({file: ast.parse(text) for file, text in texts.items()}) == [
        "a cycle: wgpack._gpu.a, wgpack._gpu.b",
        "wgpack._new.a is in no layer",
    ]
