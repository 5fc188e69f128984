"""What a release promises: its public names, and that its bundles keep running.

`python tests/promises.py` adds today's names to tests/host/fixtures/api.txt.
`--reset` also forgets the old ones and bakes format1.wgpack again, which breaks
both promises: it is only for a major release.
"""

import argparse
import dataclasses
import inspect
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import jinja2

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "tests" / "host" / "fixtures"
SNAPSHOT = FIXTURES / "api.txt"
FORMAT_1 = FIXTURES / "format1.wgpack"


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
        if title == "Runtime":  # the only class that users make themselves
            yield from describe(name, inspect.signature(value))
        for member, item in vars(value).items():
            if member[0] == "_" and member not in _PROTOCOLS:
                continue
            if isinstance(item, property) or member in _PROTOCOLS:
                yield f"{name}.{member}"
            elif callable(method := getattr(value, member)):
                yield from describe(f"{name}.{member}", inspect.signature(method))


_PROTOCOLS = (
    *("__array__", "__call__", "__contains__", "__enter__", "__exit__"),
    *("__getitem__", "__iter__"),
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


def _manifest_keys():
    """Note which keys the builder allows in each table, as it reads a project."""
    import wgpack_aot
    from wgpack_aot._read import toml
    from wgpack_aot._validate import validate

    lines, table = set(), toml.Node.table

    def spy(node, keys=None):
        section = f"{node.path[-2]}." if len(node.path) > 1 else ""
        lines.update(f"manifest {section}{key}" for key in keys or ())
        return table(node, keys)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(toml.Node, "table", spy),
        mock.patch.object(validate, "package_stamp", lambda name: None),
    ):
        wgpack_aot.build(FIXTURES / "format1", Path(folder, "out.wgpack"), cache=False)
    return lines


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
    from wgpack._spec import forms
    from wgpack_aot._cli import main as cli
    from wgpack_aot._hooks import settings as settings_module

    lines = {*_module(wgpack), *_module(wgpack.testing), *_module(wgpack_aot)}
    lines |= {
        *_command("command wgpack", cli._parser()),
        *_manifest_keys(),
        *_macros(),
    }
    lines |= {f"expression {name}()" for name in forms.FUNCTIONS}
    lines |= {f"expression .{name}" for name in forms.ATTRIBUTES}
    for field in dataclasses.fields(settings_module.Settings):
        lines.add(f"[tool.wgpack] {field.name.replace('_', '-')}")
    stock = wgpack.Bundle.open()
    for name in stock.kernels():
        for signature in _ways_to_call(signature_of(stock._kernel(name))):
            lines.update(describe(f"kernel {name}", signature))
    return lines


def promised():
    return set(SNAPSHOT.read_text("utf-8").splitlines())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reset", action="store_true")
    reset = parser.parse_args().reset
    sys.path[:0] = [str(ROOT / "runtime"), str(ROOT / "aot")]
    import wgpack_aot

    wgpack_aot.build(ROOT, ROOT / "runtime" / "wgpack" / "kernels.wgpack")
    if reset:
        with tempfile.TemporaryDirectory() as folder:
            baked = Path(folder, FORMAT_1.name)
            print(
                wgpack_aot.build(FIXTURES / "format1", baked, strict=True, cache=False)
            )
            shutil.copyfile(baked, FORMAT_1)
    lines = surface() | (set() if reset else promised())
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(lines)), "utf-8")


if __name__ == "__main__":
    main()
