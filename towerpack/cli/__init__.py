"""The `towerpack` command.

Each subcommand is a module with `add_arguments(parser)` and `run(args)`; the first line of its docstring is its help.
A module imports TensorFlow only inside `run`, so that `--help` answers at once.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from types import ModuleType

import towerpack
from towerpack.cli import check, convert, env, inspect, launch, run, stats
from towerpack.cli.errors import CommandError

__all__ = ["main"]

_COMMANDS: dict[str, ModuleType] = {
    "stats": stats,
    "inspect": inspect,
    "convert": convert,
    "env": env,
    "launch": launch,
    "run": run,
    "check": check,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    args = _parser().parse_args(argv)
    try:
        status = _COMMANDS[args.subcommand].run(args)
        sys.stdout.flush()
    except CommandError as error:
        print(f"towerpack {args.subcommand}: error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        if args.subcommand == "run":  # any pipe of the program's may be meant
            raise
        # The reader, such as `head`, has left; without this Python complains when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status or 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("towerpack", description="Tools for towerpack's runs and weights.")
    parser.add_argument("--version", action="version", version=f"towerpack {towerpack.__version__}")
    subparsers = parser.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.add_arguments(subparsers.add_parser(name, help=summary, description=summary))
    return parser
