"""Start the ranks of a DistributedTrainer on this machine."""

import argparse
import ctypes
import io
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any

from towerpack.utils.exit_status import describe_exit
from towerpack.utils.output import dropping_unwritable_output

_MOST_RANKS = 256
_PASSED_ON = (signal.SIGINT, signal.SIGTERM)
_TO_EXPLAIN, _TO_EXIT = 5.0, 5.0  # seconds that the others get after a failure: before SIGTERM, then before SIGKILL
_PR_SET_PDEATHSIG = 1
_output_lock = threading.Lock()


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
        raise ValueError(f"-n is {args.ranks}, but must be from 1 to {_MOST_RANKS}")
    if args.restarts < 0:
        raise ValueError(f"--restarts is {args.restarts}, but must be 0 or more")
    if not command:
        raise ValueError("name the program, as in: towerpack launch -n 2 train.py --its-own flags")
    if not args.is_module and not os.path.exists(command[0]):
        raise ValueError(f"there is no file {command[0]!r}; give the path of a Python script, or -m and a module")
    if not hasattr(os, "killpg"):
        raise ValueError("ranks can be launched only on a POSIX system; on Windows, run under WSL")
    return run_ranks([sys.executable, *["-m"] * args.is_module, *command], args.ranks, args.restarts)


def run_ranks(command: Sequence[str], ranks: int, restarts: int) -> int:
    """The exit status: 0, or that of the first rank to fail in the last attempt."""
    processes: list[subprocess.Popen[bytes]] = []
    signals: list[int] = []

    def pass_on(number: int, frame: Any) -> None:
        signals.append(number)
        for process in processes:
            process.send_signal(number)

    with dropping_unwritable_output(), ExitStack() as handlers:
        for number in _PASSED_ON:
            handlers.callback(signal.signal, number, signal.signal(number, pass_on))
        for attempt in range(restarts + 1):
            if attempt:
                _say(f"starting all ranks again ({attempt} of {restarts})")
            status = _attempt(command, ranks, processes, signals)
            if status == 0 or signals:
                break
    return 128 + signals[0] if signals else status


def _attempt(command: Sequence[str], ranks: int, processes: list[subprocess.Popen[bytes]], signals: list[int]) -> int:
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(ranks)]}
    try:
        for rank in range(ranks):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})
            processes.append(_start(command, {**os.environ, "TF_CONFIG": config, "PYTHONUNBUFFERED": "1"}))
        # A signal came during the start. Ranks started after it would wait for the others, so all are killed; none has
        # trained yet.
        if signals:
            return 0
        relays = [
            threading.Thread(target=_relay, args=(pipe, stream, f"[rank {rank}] "), daemon=True)
            for rank, process in enumerate(processes)
            for pipe, stream in ((process.stdout, sys.stdout), (process.stderr, sys.stderr))
        ]
        for relay in relays:
            relay.start()
        status = _wait(processes, signals)
    finally:
        while processes:
            process = processes.pop()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # its own children too
            process.wait()
    for relay in relays:
        relay.join(2)
    return status


def _wait(processes: Sequence[subprocess.Popen[bytes]], signals: list[int]) -> int:
    status, failed_at, terminated = 0, None, False
    while True:
        codes = [process.poll() for process in processes]
        failures = [(rank, code) for rank, code in enumerate(codes) if code]
        # After a signal each rank ends in its own time, since the chief has to save.
        # Python answers Ctrl-C by killing itself with that signal, not with a status.
        failures = [(rank, code) for rank, code in failures if code - 128 not in signals and -code not in signals]
        if failures and failed_at is None:
            rank, code = failures[0]
            _say(f"rank {rank} {describe_exit(code)}, so all ranks end")
            status, failed_at = 128 - code if code < 0 else code, time.monotonic()
        waited = 0.0 if failed_at is None else time.monotonic() - failed_at
        if None not in codes or waited > _TO_EXPLAIN + _TO_EXIT:
            return status
        if waited > _TO_EXPLAIN and not terminated:
            terminated = True
            for process in processes:
                process.terminate()
        time.sleep(0.05)


def _start(command: Sequence[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    return subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A session of its own, or a Ctrl-C would arrive twice: from the terminal and from here.
        start_new_session=True,
        preexec_fn=prctl and (lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)),
    )


def free_ports(count: int) -> list[int]:
    with ExitStack() as sockets:
        return [sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _relay(pipe: IO[bytes], stream: Any, label: str) -> None:
    """Label each line. A progress bar's carriage returns become lines too."""
    with io.TextIOWrapper(pipe, "latin-1") as lines:  # Latin-1 passes any bytes through
        for line in lines:
            if line.strip():
                with _output_lock, suppress(OSError, ValueError):  # keep draining, or the rank would block
                    stream.buffer.write((label + line.removesuffix("\n") + "\n").encode("latin-1"))
                    stream.flush()


def _say(message: str) -> None:
    with _output_lock, suppress(OSError):
        print(f"towerpack launch: {message}", file=sys.stderr, flush=True)
