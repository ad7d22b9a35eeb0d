"""Start the ranks of a DistributedTrainer on this machine."""

import argparse
import os
import sys

from towerpack.cli.errors import CommandError
from towerpack.cli.local_ranks import run_ranks

_MOST_RANKS = 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "towerpack launch [-h] -n RANKS [--restarts TIMES] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument("-n", "--ranks", type=int, required=True, help="how many processes to start")
    parser.add_argument(
        "--restarts",
        type=int,
        default=0,
        metavar="TIMES",
        help="how often to start all again after a failure; with AutoResumeTrainConfig they resume",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT", help="all that follows goes to it")


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not 1 <= args.ranks <= _MOST_RANKS:
        raise CommandError(f"-n is {args.ranks}, but must be from 1 to {_MOST_RANKS}")
    if args.restarts < 0:
        raise CommandError(f"--restarts is {args.restarts}, but must be 0 or more")
    if not command:
        raise CommandError("name the program, as in: towerpack launch -n 2 train.py --its-own flags")
    if not args.is_module and not os.path.exists(command[0]):
        raise CommandError(f"there is no file {command[0]!r}; give the path of a Python script, or -m and a module")
    return run_ranks([sys.executable, *["-m"] * args.is_module, *command], args.ranks, args.restarts)
