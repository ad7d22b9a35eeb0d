"""Starting, watching and ending one worker process. All of it runs in the parent."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from typing import IO, Any

import cloudpickle

from towerpack.dataflow.workers import child
from towerpack.dataflow.workers.channel import Link
from towerpack.dataflow.workers.module_state import ModuleState
from towerpack.dataflow.workers.start_method import gpus_for_workers
from towerpack.utils.exit_status import describe_exit

_BOOTSTRAP = """
import pickle, sys
sys.path[:] = sys.argv[1:]
{preamble}
from towerpack.dataflow.workers.child import run
sys.argv, arguments = pickle.load(sys.stdin.buffer)
run(*arguments)
"""

#: Python code that each worker that is a new interpreter runs before it unpickles its work.
preamble = ""

# A lifeline is a pipe from the parent to a worker, which dies when the write end closes. These are the write ends.
# Forked children close their copies, which would keep the workers alive after the parent had gone.
_lifelines: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()
_lifelines_lock = threading.RLock()


def _drop_lifelines() -> None:
    global _lifelines_lock
    _lifelines_lock = threading.RLock()
    for lifeline in _lifelines:
        lifeline.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_lifelines)


@contextmanager
def pickled(job: Any, stage: str) -> Iterator[IO[bytes]]:
    """An unnamed file with the program's module state and `job`, for new interpreters to read."""
    with tempfile.TemporaryFile() as file:
        try:
            cloudpickle.dump((ModuleState(), job), file)
        except Exception as error:
            raise TypeError(
                f"{stage} cannot send its work to a new interpreter: {error}. Open files, locks and sessions inside "
                "the worker, or call reset_state() before TensorFlow first runs, so that workers can be forked"
            ) from error
        file.flush()
        yield file


class Process:
    """A worker that runs `job` (a callable if forked, else a file from `pickled`) and cannot outlive this process."""

    def __init__(self, link: Link, job: Callable[..., Any] | IO[bytes]) -> None:
        self._ending: str | None = None
        self._lock = threading.RLock()
        self._popen: subprocess.Popen[bytes] | None = None
        # Blocked until the child has its own handlers, so that a Ctrl-C during the start does not kill it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, child.IGNORED_SIGNALS)
        try:
            with _lifelines_lock:
                watched, held = os.pipe()
                self._lifeline = FileIO(held, "w")
                _lifelines.add(self._lifeline)
                with FileIO(watched):
                    self.pid = self._fork(link, watched, job) if callable(job) else self._spawn(link, watched, job)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _fork(self, link: Link, lifeline: int, job: Callable[..., Any]) -> int:
        child.flush_output()
        with warnings.catch_warnings():
            # Python warns of forking while threads run, but the child uses none of their state.
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if pid == 0:
            child.run(link, lifeline, job)
        return pid

    def _spawn(self, link: Link, lifeline: int, job: IO[bytes]) -> int:
        descriptors = [lifeline, job.fileno(), link.to_worker, link.from_worker]
        with tempfile.TemporaryFile() as stdin:  # not the command line, where anyone could read the secret
            pickle.dump((list(map(str, sys.argv)), (link, lifeline, job.fileno())), stdin)
            stdin.seek(0)
            code = _BOOTSTRAP.format(preamble=preamble)
            self._popen = subprocess.Popen(
                [sys.executable, "-P", "-c", code, *map(str, sys.path)],
                stdin=stdin,
                env={**os.environ, **child.ONE_THREAD, "CUDA_VISIBLE_DEVICES": gpus_for_workers()},
                pass_fds=[descriptor for descriptor in descriptors if descriptor is not None],
            )
        return self._popen.pid

    def ending(self) -> str | None:
        """How the process ended, in words, or None while it runs."""
        with self._lock:
            if self._ending is None:
                try:
                    pid, status = os.waitpid(self.pid, os.WNOHANG)
                    self._ending = describe_exit(os.waitstatus_to_exitcode(status)) if pid else None
                except ChildProcessError:  # the program ignores SIGCHLD, or reaps children itself
                    self._ending = "ended"
                if self._ending and self._popen:
                    self._popen.returncode = 0
            return self._ending

    def kill(self) -> None:
        with self._lock:
            if self.ending() is None:
                os.kill(self.pid, signal.SIGKILL)
            self._lifeline.close()
