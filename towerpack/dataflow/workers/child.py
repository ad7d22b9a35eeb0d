"""The life of a worker process. All of it runs in the worker."""

import ctypes
import faulthandler
import gc
import mmap
import os
import pickle
import select
import shutil
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import threadpoolctl
import zmq

from towerpack.dataflow.randomness import take_over_globals
from towerpack.dataflow.stage import running
from towerpack.dataflow.workers.channel import Channel, Link, Parcel
from towerpack.dataflow.workers.errors import Failure
from towerpack.dataflow.workers.private_api import forget_gpus, repair_multiprocessing, vary_tensorflows_seed
from towerpack.dataflow.workers.start_method import gpus_for_workers

# Terminals and schedulers send these to every process of a job. The parent decides when its workers stop.
IGNORED_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OPENCV_FOR_THREADS_NUM"],
    "1",
)

# glibc's M_MMAP_THRESHOLD and M_TRIM_THRESHOLD, set to the highest values that its own tuning can reach.
_MALLOC_THRESHOLDS = {-3: 32 << 20, -1: 64 << 20}

# Answers a request: takes its values, and adds the results to a parcel.
Job = Callable[[list[Any], Any], None]
STOP = -1  # in the place of a request's number


def run(link: Link, lifeline: int, work: Any) -> NoReturn:
    """The worker's main function. `work` is the job after a fork, and else the descriptor of a file with its pickle."""
    status = 1
    try:
        _die_with_parent(lifeline, link)
        _ignore_signals()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        if not faulthandler.is_enabled():
            faulthandler.enable(2)
        channel = Channel(link, zmq.Context(), in_worker=True)
        if sys.platform == "linux":
            channel.socket.setsockopt(zmq.IPC_FILTER_UID, os.geteuid())  # an abstract socket has no permissions
        channel.socket.bind(link.address)
        job = _inherited(work) if link.forked else _unpickled(work)
        _cap_threads()
        _keep_freed_memory()
        take_over_globals()
        if link.worker:
            vary_tensorflows_seed(link.worker)
        _serve(channel, job)
        status = 0
    except SystemExit as exit:
        status = exit.code if isinstance(exit.code, int) else int(exit.code is not None)
        traceback.print_exc()
    except BaseException:
        traceback.print_exc()
    finally:
        flush_output()
        os._exit(status)


def _inherited(job: Job) -> Job:
    gc.freeze()  # collecting the parent's objects would copy their pages and run their finalizers
    running.state = None
    repair_multiprocessing()
    os.environ["CUDA_VISIBLE_DEVICES"] = gpus_for_workers()
    forget_gpus()
    return job


def _unpickled(descriptor: int) -> Job | Exception:
    """The job, or the error from unpickling it, which is then the reply to every request."""
    try:
        with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as job:  # not read(): the workers share one offset
            return pickle.loads(job)[1]
    except Exception as error:
        return error


def _serve(channel: Channel, job: Job | Exception) -> None:
    requests: deque[tuple[int, Any]] = deque()
    cancelled: set[int] = set()
    while True:
        # Read all that has come before starting on any of it: a stop or a cancellation overtakes the queue.
        while not requests or channel.socket.poll(0):
            (number, cancellations), values = channel.receive()
            if number == STOP:
                if hasattr(job, "close"):
                    job.close()
                return
            requests.append((number, values))
            cancelled.update(cancellations)
            del values
        _answer(channel, job, *requests.popleft(), cancelled)
        if not requests:
            cancelled.clear()


def _answer(channel: Channel, job: Job | Exception, number: int, values: Any, cancelled: set[int]) -> None:
    parcel, start, failed = Parcel(channel), time.perf_counter(), False
    try:
        if isinstance(job, Exception):
            raise job
        if isinstance(values, Exception):
            raise values
        if number not in cancelled:
            job(values, parcel)
    except Exception as error:
        failed = True
        parcel.add(Failure(error))
    cancelled.discard(number)
    channel.send([number, failed, time.perf_counter() - start, parcel.size], parcel)


def _die_with_parent(lifeline: int, link: Link) -> None:
    """Arrange to end when the parent's end of the pipe closes, however the parent went."""
    if sys.platform == "linux":
        import fcntl

        # The kernel sends the signal, so this works while native code holds the GIL. PR_SET_PDEATHSIG would also fire
        # when only the thread that started the worker ends.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        watcher = select.poll()
        watcher.register(lifeline)
        if watcher.poll(0):
            os._exit(1)
        return

    def watch() -> None:
        os.read(lifeline, 1)
        shutil.rmtree(os.path.dirname(link.address.removeprefix("ipc://")), ignore_errors=True)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _ignore_signals() -> None:
    signal.set_wakeup_fd(-1)
    for number in IGNORED_SIGNALS:
        # Not SIG_IGN, which the programs that a map function runs would inherit.
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, IGNORED_SIGNALS)


def _cap_threads() -> None:
    """The workers are the parallelism; a thread pool in each would only fight the others for the cores."""
    os.environ.update(ONE_THREAD)
    threadpoolctl.threadpool_limits(1)
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(0)  # 1 would join the pool's threads, which a fork leaves behind, and hang
    if hasattr(sys.modules.get("torch"), "set_num_threads"):
        sys.modules["torch"].set_num_threads(1)


def _keep_freed_memory() -> None:
    """glibc would return each decoded image's pages to the system, and fault them in again for the next."""
    is_tuned = any(name.startswith("MALLOC_") and name.endswith("THRESHOLD_") for name in os.environ)
    if sys.platform == "linux" and not is_tuned and "glibc.malloc" not in os.environ.get("GLIBC_TUNABLES", ""):
        with suppress(AttributeError, OSError):  # another C library
            for option, size in _MALLOC_THRESHOLDS.items():
                ctypes.CDLL(None).mallopt(option, size)


def flush_output() -> None:
    for output in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            output.flush()
