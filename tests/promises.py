"""What a release promises: its public names, and that its bundles keep running.

`python tests/promises.py` adds today's names to tests/host/fixtures/api.txt. A new name
fails no test; to withdraw one, delete its line and give the upgrade step in
CHANGELOG.md.

A release that adds a capability keeps a project that uses it in tests/host/fixtures/.
`--bake NAME` bakes that project's bundles, and does nothing else. It never replaces a
bundle, since those stand for the files that users have stored.
"""

import argparse
import dataclasses
import functools
import inspect
import operator
import sys
import tomllib
from pathlib import Path
from unittest import mock

import jinja2

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "tests" / "host" / "fixtures"
SNAPSHOT = FIXTURES / "api.txt"
FORMAT_1 = FIXTURES / "format1.wgpack"
RELEASE_2 = FIXTURES / "release2.wgpack"
RELEASE_2_DEBUG = FIXTURES / "release2_debug.wgpack"


def describe(name, signature):
    """Yield a line for each thing that a caller may rely on."""
    parameters = [p for p in signature.parameters.values() if p.name != "self"]
    required = [p.name for p in parameters if p.default is p.empty]
    yield f"{name}({', '.join(required)})"
    for position, p in enumerate(parameters):
        how = f"at {position}" if p.kind <= p.POSITIONAL_OR_KEYWORD else "by name"
        default = "" if p.default is p.empty else f", default {p.default!r}"
        yield f"{name}: {p.name} {how}{default}"


def _module(module):
    for title in module.__all__:
        value, name = getattr(module, title), f"{module.__name__}.{title}"
        if not isinstance(value, type):
            yield from describe(name, inspect.signature(value))
            continue
        yield name
        if issubclass(value, Exception):
            yield f"{name} is a {value.__base__.__name__}"
            continue
        if dataclasses.is_dataclass(value):
            fields = (field.name for field in dataclasses.fields(value))
            yield from (f"{name}.{field}" for field in fields if field[0] != "_")
        if title in ("Runtime", "Session"):  # the classes that users make themselves
            yield from describe(name, inspect.signature(value))
        bases = (base for base in value.__mro__[::-1] if "wgpack" in base.__module__)
        members = {name: item for base in bases for name, item in vars(base).items()}
        for member, item in members.items():
            if item is None or (member[0] == "_" and member not in _PROTOCOLS):
                continue
            if isinstance(item, property) or member in _PROTOCOLS:
                yield f"{name}.{member}"
            elif callable(method := getattr(value, member)):
                yield from describe(f"{name}.{member}", inspect.signature(method))


_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow", "matmul")
_PROTOCOLS = (
    *("__array__", "__call__", "__contains__", "__enter__", "__exit__"),
    *("__getitem__", "__iter__", "__len__", "__setitem__"),
    *("__neg__", "__lt__", "__le__", "__gt__", "__ge__"),
    *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")),
)


def _command(name, parser):
    yield name
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, sub in action.choices.items():
                yield from _command(f"{name} {word}", sub)
        else:
            words = action.option_strings or [action.metavar]
            yield from (f"{name} {word}" for word in words)
            yield from (f"{name} {words[-1]} {word}" for word in action.choices or ())


def _place(node, path):
    """Name a key by its file's kind and its table, as in "manifest inputs.type"."""
    kind = "tuning table" if node.file.name.endswith(".tuning.toml") else "manifest"
    *tables, key = path
    return f"{kind} {''.join(f'{table}.' for table in tables[-2:][:1])}{key}"


def _is_written(node, keys):
    """Tell a kept project's own tables from stock ones, and those the builder makes."""
    if node.file.suffix != ".toml" or FIXTURES not in node.file.parents:
        return False
    if not node.path:
        return "doc" in keys or "adapter" in keys
    value = functools.reduce(operator.getitem, node.path, tomllib.loads(node.document))
    return isinstance(value, dict)


def _manifest_keys():
    """Note the keys and words that the builder allows, as it reads the kept projects.

    So a table is seen only if one of those projects has it.
    """
    from wgpack_aot._onnx import read_model
    from wgpack_aot._read.project import Catalog
    from wgpack_aot._read.toml import Node
    from wgpack_aot._tuning.tables import find_tables, read_table

    lines, allowed = set(), set()
    table, get, choice = Node.table, Node.get, Node.choice

    def spy_table(node, keys=None):
        if keys and _is_written(node, keys):
            allowed.update((node.file, (*node.path, key)) for key in keys)
            lines.update(_place(node, (*node.path, key)) for key in keys)
        return table(node, keys)

    def spy_get(node, key, default):
        """Give a default the place of its key, so that its choices are noted there."""
        found = get(node, key, default)
        is_word = isinstance(default, str) and key not in table(node)
        return dataclasses.replace(found, path=(*node.path, key)) if is_word else found

    def spy_choice(node, options, what):
        if (node.file, node.path) in allowed and node.path[-1] != "default":
            lines.update(f"{_place(node, node.path)} = {word}" for word in options)
        return choice(node, options, what)

    with mock.patch.multiple(Node, table=spy_table, get=spy_get, choice=spy_choice):
        for project in filter(Path.is_dir, (p.with_suffix("") for p in kept_bundles())):
            kernels = Catalog(project, read_model, None).kernels.values()
            # A trace takes its inputs' shapes out before their keys are checked.
            if any(kernel.trace and kernel.trace.shapes for kernel in kernels):
                lines.add("manifest inputs.shape")
            for file in find_tables(project):
                read_table(file)
    return lines


def _words():
    """Yield the names that expressions, templates and strings may hold."""
    from wgpack._spec import forms, layout, limits, textures
    from wgpack_aot._coverage.profiles import PROFILES
    from wgpack_aot._read.expressions import _COUNT_QUERIES
    from wgpack_aot._read.fusion import REDUCTIONS
    from wgpack_aot._render.prelude import UniformHelper, ViewHelper

    yield from (f"expression {name}()" for name in (*forms.FUNCTIONS, *_COUNT_QUERIES))
    yield from (f"expression {name}" for name in forms.FORMS if not name[0].isalpha())
    yield from (f"expression .{name}" for name in forms.ATTRIBUTES)
    yield from (
        f"expression limits.{n.replace('-', '_')}" for n in limits.BASELINE_LIMITS
    )
    yield from (f"manifest fusion.reduction = {name}" for name in REDUCTIONS)
    yield from (f"element type {name}" for name in layout.ITEMSIZE)
    yield from (f"texture format {name}" for name in textures.FORMATS)
    yield from (f"profile {name}" for name in PROFILES)
    for title, helper in ("tensor", ViewHelper), ("uniform", UniformHelper):
        methods = (name for name in vars(helper) if name[0] != "_")
        yield from (f"template {title}.{name}()" for name in methods)


def _extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for_checkouts = {"bench", "llm", "test"}
    return {
        f"extra {n}" for n in project["optional-dependencies"].keys() - for_checkouts
    }


def _macros():
    environment = jinja2.Environment(
        extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"]
    )
    for path in sorted((ROOT / "templates" / "macros").iterdir()):
        for macro in environment.parse(path.read_text("utf-8")).body:
            if isinstance(macro, jinja2.nodes.Macro) and macro.name[0] != "_":
                defaults = [node.as_const() for node in macro.defaults]
                padding = [inspect.Parameter.empty] * (len(macro.args) - len(defaults))
                kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
                signature = inspect.Signature(
                    inspect.Parameter(arg.name, kind, default=default)
                    for arg, default in zip(macro.args, padding + defaults, strict=True)
                )
                yield from describe(f"macro {path.name} {macro.name}", signature)


def _ways_to_call(signature):
    """A kernel of any number of inputs can also be called as one of just two."""
    yield signature
    first, *rest = signature.parameters.values()
    if len(rest) > 1 and rest[1].kind is rest[1].VAR_POSITIONAL:
        second = rest[0].replace(default=inspect.Parameter.empty)
        yield signature.replace(parameters=[first, second, *rest[2:]])


def surface():
    """Return the public API as a set of lines."""
    import wgpack
    import wgpack.testing
    import wgpack_aot
    from wgpack._api.naming import signature_of
    from wgpack_aot._cli import main as cli
    from wgpack_aot._hooks import settings as settings_module

    lines = {*_module(wgpack), *_module(wgpack.testing), *_module(wgpack_aot)}
    lines |= {
        *_command("command wgpack", cli._parser()),
        *_manifest_keys(),
        *_macros(),
        *_words(),
        *_extras(),
    }
    for field in dataclasses.fields(settings_module.Settings):
        lines.add(f"[tool.wgpack] {field.name.replace('_', '-')}")
    stock = wgpack.Bundle.open()
    for name in stock.kernels():
        for signature in _ways_to_call(signature_of(stock._kernel(name))):
            lines.update(describe(f"kernel {name}", signature))
        for param in stock._kernel(name)["params"]:
            words = param.get("values", ())
            lines.update(f"kernel {name}: {param['name']} = {word}" for word in words)
    return lines


def promised():
    return set(SNAPSHOT.read_text("utf-8").splitlines())


def kept_bundles():
    return sorted(FIXTURES.glob("*.wgpack"))


def bake(name):
    """Bake a kept project twice, since no one bundle can be both ways.

    NAME.wgpack has its arrays in a weights file. NAME_debug.wgpack holds them itself,
    and is a debug bake.
    """
    import wgpack_aot
    from wgpack_aot._pack import stubs, weights

    usual, debug = FIXTURES / f"{name}.wgpack", FIXTURES / f"{name}_debug.wgpack"
    if usual.exists() or debug.exists():
        raise SystemExit(f"{name} is baked already, and must stay as it is")
    for bundle, most_inside in (usual, 0), (debug, weights.MOST_INSIDE):
        options = {"strict": True, "cache": False, "debug": bundle == debug}
        with mock.patch.object(weights, "MOST_INSIDE", most_inside):
            print(wgpack_aot.build(FIXTURES / name, bundle, **options))
        stubs.stub_path(bundle).unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bake", metavar="NAME")
    args = parser.parse_args()
    sys.path[:0] = [str(ROOT / "runtime"), str(ROOT / "aot")]
    if args.bake:
        bake(args.bake)
        return
    import wgpack_aot

    wgpack_aot.build(ROOT, ROOT / "runtime" / "wgpack" / "kernels.wgpack")
    lines = surface() | promised()
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(lines)), "utf-8")


if __name__ == "__main__":
    main()
