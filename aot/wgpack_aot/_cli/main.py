"""The `wgpack` command. Each sub-command imports only what it needs."""

import argparse
import contextlib
import io
import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wgpack import Bundle, Error, __version__

from .._onnx import is_model
from .._onnx.options import OPTIONS, Option
from .._support.cache import package_stamp
from .._support.keys import belongs_to, typed_key
from .._support.output import status_of

if TYPE_CHECKING:
    from .feeds import Trial

Arguments = argparse.Namespace


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = Arguments(run=None)

    def run() -> int:
        nonlocal args
        args = _parser().parse_args(argv)
        return int(args.run(args) or 0)

    try:
        return status_of(run)
    except KeyboardInterrupt:
        return 130
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if args.run in (_diff, _verify) else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="wgpack", description="Bake WebGPU kernels into bundles, and look inside."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[Arguments], int | None]) -> Callable[..., object]:
        name, doc = run.__name__.lstrip("_"), run.__doc__
        sub = commands.add_parser(name, help=doc, description=doc, allow_abbrev=False)
        sub.set_defaults(run=run, refuse=sub.error)
        return sub.add_argument

    add = command(_init)
    add("directory", metavar="DIR", type=Path, nargs="?")
    add(
        "--from",
        dest="source",
        metavar="FILE",
        type=Path,
        help="in DIR or the current folder, write a package for a model, FILE.onnx; "
        "or only the manifest of a shader, FILE.wgsl",
    )
    _add_model_options(add)

    add = command(_build)
    _add_project(add, "has manifests/ and templates/; or a model, FILE.onnx")
    add("-o", "--output", metavar="FILE", help="default: as [tool.wgpack] says")
    add("--debug", action="store_true", help="check every index, and let printf print")
    add("--watch", action="store_true", help="bake again after each save")
    add("--strict", action="store_true", help="fail if no compiler checks a variant")
    for flag, what, text in (
        ("--require-usage", "FILE", "fail if a key in this usage file is not baked"),
        ("--keep-usage", "FILE", "keep only these keys and their fallbacks"),
        (
            "--profile",
            "DEVICE",
            "list the calls with no program on baseline, no-f16, no-subgroups, or a "
            "file from `wgpack doctor --save-profile`",
        ),
        ("--require-profile", "DEVICE", "as --profile, but fail if there are any"),
        ("--tuning", "FILE", "bake this tuning table, besides those in DIR/tuning"),
    ):
        add(flag, metavar=what, action="append", default=[], help=text)
    _add_model_options(add)
    add("-j", "--jobs", metavar="N", type=int, help="default: one for each core")

    add = command(_tune)
    _add_project(add, "has manifests/ and templates/")
    many: dict[str, object] = {"action": "append", "default": []}
    add("-c", "--call", help="such as 'matmul(f32[8, 512], f32[512, 512])'", **many)
    add("--calls", metavar="FILE", type=Path, help="calls, one a line", **many)
    add("-o", "--output", metavar="FILE", type=Path, help="default: in DIR/tuning")
    add("--backend", choices=("wgpu", "dawn"), help="default: wgpu")
    add("--no-robust", dest="robust", action="store_false", help="on Dawn")
    add("--tolerance", metavar="X", type=_amount, help="a share of the largest output")
    add("--rotate", metavar="MIB", type=_amount, help="of inputs, in turns")

    add = command(_verify)
    add("model", metavar="MODEL.onnx", type=Path)
    _add_trial(add)
    add("--tolerance", metavar="X", type=_amount, help="a share of the largest value")

    add = command(_bench)
    _add_trial(add)
    add("--runs", metavar="N", type=int, default=9, help="for each median (default: 9)")

    add = command(_inspect)
    add("file", metavar="FILE", type=Path)
    add("--json", action="store_true", help="print JSON, with every key")

    add = command(_show)
    add("file", metavar="FILE", type=Path)
    add("key", metavar="KEY", help="a shader key, such as 'scale[T=f32]'")
    add("--standard", action="store_true", help="the text for browsers and Dawn")

    add = command(_diff)
    add("old", metavar="A", type=Path)
    add("new", metavar="B", type=Path)
    add("--sources", action="store_true", help="also show how the WGSL changed")

    add = command(_doctor)
    add("--backend", choices=("wgpu", "dawn"), default="wgpu", help="default: wgpu")
    add(
        "--save-profile", metavar="FILE", type=Path, help="describe the adapter as JSON"
    )
    return parser


def _add_project(add: Callable[..., object], what: str) -> None:
    """Add the arguments of a command that bakes."""
    add("project", metavar="DIR", nargs="?", help=what)
    add("--stock", action="store_true", help="the stock library, in place of DIR")
    add("--max-variants", metavar="N", type=int, help="for one program (default: 4096)")
    add("--cache", metavar="DIR", default=True, help="default: DIR/.wgpack-cache")
    add("--no-cache", dest="cache", action="store_false", help="use no cache")


def _add_trial(add: Callable[..., object]) -> None:
    """Add the arguments of a command that runs a baked model."""
    add("file", metavar="FILE.wgpack", type=Path)
    size: dict[str, object] = {"type": partial(_option_value, OPTIONS["sizes"])}
    size |= {"action": "append", "default": []}
    add("--size", metavar="NAME=N", help="default: 1 for a batch, or else 32", **size)
    add(
        "--inputs", metavar="FILE.npz", type=Path, help="arrays by name; default: noise"
    )
    add("--kernel", metavar="NAME", help="one of the bundle's several models")
    add("--backend", choices=("wgpu", "dawn"), help="default: as a Session chooses")


def _trial(args: Arguments) -> "Trial":
    from .feeds import Trial

    return Trial(args.file, args.kernel, args.backend, dict(args.size), args.inputs)


def _amount(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a number, 0 or more, but is {text!r}")


def _add_model_options(add: Callable[..., object]) -> None:
    for key, option in OPTIONS.items():
        how: dict[str, object] = {"action": "store_true"}
        if option.metavar:
            how = {"metavar": option.metavar, "type": partial(_option_value, option)}
            how["action"] = "append" if option.gathers else "store"
        repeats = "; it may be repeated" if option.gathers else ""
        add(option.flag, dest=key, help=f"of a model: {option.help}{repeats}", **how)


def _option_value(option: Option, text: str) -> object:
    name, _, value = text.rpartition("=")
    with contextlib.suppress(ValueError):
        if option.gathers is not dict:
            return option.parse(text)
        if name:
            return name, option.parse(value)
    raise argparse.ArgumentTypeError(f"must be like {option.example}, but is {text!r}")


def _model_options(args: Arguments) -> dict[str, Any]:
    """Return the keywords of `build` that the flags of a model stand for."""
    given = {key: value for key in OPTIONS if (value := getattr(args, key))}
    return {k: dict(v) if OPTIONS[k].gathers is dict else v for k, v in given.items()}


def _max_variants(args: Arguments) -> int:
    from .._expand.expand import MAX_VARIANTS

    return MAX_VARIANTS if args.max_variants is None else int(args.max_variants)


def _project(args: Arguments) -> str | None:
    """Return the project's folder, or None for the stock library."""
    folder: str | None = args.project
    if args.stock == (folder is not None):
        args.refuse("give either DIR or --stock")
    return folder


def _init(args: Arguments) -> None:
    """Start a package with one kernel or a model, or adopt a plain shader."""
    from .adopt import adopt
    from .init import init, init_model

    options, directory = _model_options(args), args.directory or Path()
    if args.source and is_model(args.source):
        print(init_model(directory, args.source, options))
    elif options:
        args.refuse(f"{OPTIONS[min(options)].flag} goes only with --from FILE.onnx")
    elif args.source:
        print(adopt(args.source, directory))
    elif args.directory:
        print(init(args.directory))
    else:
        args.refuse("give DIR, --from or both")


def _build(args: Arguments) -> None:
    """Bake a project or an ONNX model: by default, as pyproject.toml says."""
    from .bake import Baker
    from .pyproject import NAME, find_pyproject

    given = {
        "output": args.output,
        "strict": args.strict or None,
        "debug": args.debug,
        "require_usage": args.require_usage,
        "keep_usage": args.keep_usage,
        "profiles": args.profile,
        "require_profiles": args.require_profile,
        "tuning": args.tuning,
        **_model_options(args),
        "max_variants": args.max_variants,
        "cache": None if args.cache is True else args.cache,
        "jobs": args.jobs,
    }
    given = {key: value for key, value in given.items() if value is not None}
    names_folder = args.project is not None and Path(args.project).name != NAME
    if args.stock or (names_folder and args.output is not None):
        given["project"], pyproject = _project(args), None
    else:
        pyproject = find_pyproject(args.project)
    has_no_table = pyproject is None or (names_folder and not pyproject.exists())
    if args.output is None and has_no_table:
        args.refuse("the following arguments are required: -o/--output")
    baker = Baker(given, pyproject)
    if args.watch:
        baker.watch()
    else:
        baker.bake()


def _tune(args: Arguments) -> int:
    """Time a project's variants on this adapter, and write a tuning table."""
    from .._tuning.tables import REMEMBERED
    from .tune import TuneOptions, tune

    options = TuneOptions(
        project=_project(args),
        calls=args.call,
        call_files=args.calls,
        output=args.output,
        backend=args.backend,
        robust=args.robust,
        remembered={n: v for n in REMEMBERED if (v := getattr(args, n)) is not None},
        max_variants=_max_variants(args),
        cache=args.cache,
    )
    return tune(options)


def _verify(args: Arguments) -> int:
    """Compare a baked model with ONNX Runtime. The status is as that of diff."""
    if None in map(package_stamp, ("onnx", "onnxruntime")):
        raise Error(
            "verify needs onnx and onnxruntime: install wgpack[onnx] onnxruntime"
        )
    from .verify import verify

    return verify(args.model, _trial(args), args.tolerance)


def _bench(args: Arguments) -> None:
    """Time a baked model: its first call, a new shape, a seen one, and its nodes."""
    from .bench import bench

    if args.runs < 1:
        args.refuse("--runs must be 1 or more")
    bench(_trial(args), args.runs)


def _inspect(args: Arguments) -> None:
    """List a bundle's sizes and variants by kernel."""
    import json

    from .inspect import describe, table

    facts = describe(args.file)
    print(json.dumps(facts, indent=2) if args.json else table(facts))


def _show(args: Arguments) -> None:
    """Print one shader's WGSL."""
    bundle, key = Bundle.open(args.file), typed_key(args.key)
    keys = bundle.keys()
    own = [k for k in keys if belongs_to(k, key)]
    if len(own) > 1:
        raise Error("\n  ".join([f"{key} has several shaders:", *own]))
    if not own and key in bundle.kernels():
        raise Error(
            f"{key} has no shader of its own: it is made of steps, or a usage file "
            "left it out"
        )
    print(bundle.source(own[0] if own else key, standard=args.standard), end="")


def _diff(args: Arguments) -> int:
    """Compare two bundles. The status is 0 if they agree, 1 if not, 2 on an error."""
    from .inspect import diff

    old, new = Bundle.open(args.old), Bundle.open(args.new)
    lines = diff(old, new, sources=args.sources)
    print("\n".join(lines) or "no differences")
    return int(bool(lines))


def _doctor(args: Arguments) -> int:
    """Check what this machine can build and run."""
    from .doctor import doctor

    return doctor(backend=args.backend, save_profile=args.save_profile)
