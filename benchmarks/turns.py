"""Runs contenders in turns, so that a change in the machine's speed hits all alike.

Each has its own processes, which start together, warm up, and are then frozen except during their turns.
"""

import importlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_PATIENCE = 900  # seconds for a turn, or for starting
# For every library alike, unless the environment says otherwise. Frozen contenders keep their GPU memory.
SHARED_ENV = {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_FORCE_GPU_ALLOW_GROWTH": "true", "TF_CPP_MIN_LOG_LEVEL": "2"}
ONEDNN_OFF = {"TF_ENABLE_ONEDNN_OPTS": "0"}


class Turns:
    """In a contender's process. A turn is as many stretches from `begin` to `end` as fill its seconds, one at least."""

    def __init__(self, report_descriptor: int) -> None:
        self._report = os.fdopen(report_descriptor, "w", buffering=1)
        self._seconds = self._elapsed = self._began = 0.0
        self._count = 0

    def begin(self) -> None:
        if not self._count:
            self._seconds = float(sys.stdin.readline() or sys.exit())
        self._began = time.perf_counter()

    def end(self, count: int) -> None:
        """`count` things were finished since `begin`."""
        self._elapsed += time.perf_counter() - self._began
        self._count += count
        if self._elapsed >= self._seconds:
            print(self._count / self._elapsed, file=self._report)
            self._elapsed, self._count = 0.0, 0

    def repeat(self, call: Callable[[], Any], count: int = 1) -> None:
        """Spend all turns on `call`, which finishes `count` things."""
        while True:
            self.begin()
            calls, deadline = 0, self._began + self._seconds
            while not calls or time.perf_counter() < deadline:
                call()
                calls += 1
            self.end(calls * count)


@dataclass(frozen=True)
class Contender:
    """`function(turns, **options)` runs in one process for each of `envs`. Their rates add up."""

    name: str
    function: Callable[..., None]
    options: dict[str, Any] = field(default_factory=dict)
    envs: Sequence[dict[str, str]] = ({},)


class Failure(Exception):
    """A contender has died or hangs. The message is the end of its output."""


class _Process:
    def __init__(self, contender: Contender, env: dict[str, str]) -> None:
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._log = Path(self._folder.name, "output")
        reading, writing = os.pipe()
        self._reports = os.fdopen(reading)
        module: Any = sys.modules[contender.function.__module__].__spec__
        call = [module.name, contender.function.__name__, json.dumps(contender.options), str(writing)]
        with self._log.open("w") as log:
            self._child: Any = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.turns", *call],
                env={**SHARED_ENV, **os.environ, "TMPDIR": self._folder.name, **env},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[writing],
                process_group=0,
            )
        os.close(writing)

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, number)

    def ask(self, seconds: float) -> None:
        self.signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # `answer` says why
            os.write(self._child.stdin.fileno(), f"{seconds}\n".encode())

    def answer(self) -> float:
        deadline = time.monotonic() + _PATIENCE
        # Workers inherit the pipe, so it need not close when the contender dies.
        while not (ready := select.select([self._reports], [], [], 1)[0]) and self._child.poll() is None:
            if time.monotonic() > deadline:
                raise Failure(f"no answer in {_PATIENCE} s")
        if ready and (line := self._reports.readline()):
            return float(line)
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(5)
        raise Failure(self._log.read_text(errors="replace").strip()[-3000:] or f"exit status {self._child.returncode}")

    def close(self) -> None:
        self.signal(signal.SIGCONT)
        self._child.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # peers free their shared memory only if they end in good order
            self._child.wait(0.3)
        self.signal(signal.SIGKILL)
        self._child.wait()
        self._reports.close()
        self._folder.cleanup()


class Entry:
    """A contender's running processes."""

    def __init__(self, processes: list[_Process]) -> None:
        self._processes = processes

    def ask(self, seconds: float) -> None:
        for process in self._processes:
            process.ask(seconds)

    def answer(self) -> float:
        """Things per second in the turn that was asked for."""
        rate = sum(process.answer() for process in self._processes)
        for process in self._processes:
            process.signal(signal.SIGSTOP)
        return rate


@contextmanager
def started(contender: Contender) -> Iterator[Entry]:
    with ExitStack() as cleanup:
        yield Entry([cleanup.enter_context(closing(_Process(contender, env))) for env in contender.envs])


@dataclass
class Results:
    """Each contender's figure in each round, and why the others have none."""

    figures: dict[str, list[float]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def skipping_on_failure(self, name: str) -> Iterator[None]:
        """A peer's failure is reported, and towerpack's ends the benchmark."""
        try:
            yield
        except Failure as failure:
            if name.startswith("towerpack"):
                sys.exit(f"{name} failed:\n{failure}")
            lines = str(failure).splitlines()
            self.figures.pop(name, None)
            self.skipped[name] = next((line for line in reversed(lines) if "Error" in line), lines[-1])[:200]


def race(contenders: Sequence[Contender], rounds: int, seconds: float) -> Results:
    """Things per second, in `rounds` turns of at least `seconds` each."""
    results = Results({contender.name: [] for contender in contenders})
    with ExitStack() as cleanup:
        entries = {contender.name: cleanup.enter_context(started(contender)) for contender in contenders}
        for warm_up_seconds in (0, seconds):
            for name in results.figures:
                entries[name].ask(warm_up_seconds)
            for name in list(results.figures):
                with results.skipping_on_failure(name):
                    entries[name].answer()
        for index in range(rounds):
            for name in list(results.figures)[:: -1 if index % 2 else 1]:
                with results.skipping_on_failure(name):
                    entries[name].ask(seconds)
                    results.figures[name].append(entries[name].answer())
    return results


def _contend(module: str, function: str, options: str, report_descriptor: str) -> None:
    getattr(importlib.import_module(module), function)(Turns(int(report_descriptor)), **json.loads(options))


if __name__ == "__main__":
    _contend(*sys.argv[1:])
