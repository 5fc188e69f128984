"""The `wgpack` command."""

import argparse
import sys
from collections.abc import Sequence

import wgpack


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="wgpack")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    command = commands.add_parser("build", help="bake a project into a bundle")
    command.add_argument("project", metavar="DIR")
    command.add_argument("-o", "--output", metavar="FILE", required=True)
    command.add_argument("--strict", action="store_true")
    args = parser.parse_args(argv)
    from ._build import build

    try:
        print(build(args.project, args.output, strict=args.strict))
    except wgpack.Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0
