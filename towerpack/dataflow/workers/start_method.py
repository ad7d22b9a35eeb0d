"""Whether workers are forked or are new interpreters, and making a fork safe beside other threads."""

import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import threadpoolctl

from towerpack.dataflow.workers.private_api import cuda_has_started, has_other_python_threads, tensorflow_has_started
from towerpack.utils.argtools import log_once

_START_VARIABLE = "TOWERPACK_START_METHOD"
_GPUS_VARIABLE = "TOWERPACK_WORKER_GPUS"
_GPU_LIST = re.compile(r"((\d+|(GPU|MIG)-[^,]+)(,|$))*")
_PATIENCE_SECONDS = 5.0
_THREAD_STATUS = re.compile(rb"^State:\s+(\w).*^voluntary_ctxt_switches:\s+(\d+)", re.MULTILINE | re.DOTALL)


def check_start_method(method: str | None) -> str | None:
    if method not in (None, "fork", "spawn"):
        raise ValueError(f"the start method must be 'fork', 'spawn' or None, but is {method!r}")
    return method


def gpus_for_workers() -> str:
    """The workers' CUDA_VISIBLE_DEVICES. It is empty unless the user asks, since each would open a CUDA context."""
    gpus = os.environ.get(_GPUS_VARIABLE, "").replace(" ", "")
    if not _GPU_LIST.fullmatch(gpus):
        raise ValueError(
            f"{_GPUS_VARIABLE} is {gpus!r}, but must list GPUs as CUDA_VISIBLE_DEVICES does, such as '2,3'"
        )
    return gpus


@contextmanager
def starting_workers(requested: str | None) -> Iterator[str]:
    """Yield the start method, which is safe to use within the block.

    It is 'fork' where possible, because users' lambdas, settings and data in memory then come along at no cost.
    """
    method = check_start_method(requested or os.environ.get(_START_VARIABLE) or None)
    obstacle, needs_cuda = None, bool(gpus_for_workers())
    if method is None and sys.platform != "linux":
        obstacle = "only Linux forks safely"
    elif method is None and tensorflow_has_started():
        obstacle = "TensorFlow is running already (call the dataflow's reset_state() before it does)"
    elif method != "spawn" and needs_cuda and cuda_has_started():
        obstacle = f"{_GPUS_VARIABLE} gives them GPUs, and CUDA has started, which a fork cannot use"
    with ExitStack() as afterwards:
        if method != "spawn" and not obstacle and has_other_python_threads():
            # A fork shuts OpenBLAS's threads down, and a call that is using them then hangs. So limit new calls to one
            # thread, and wait until each other thread has slept, which shows that its call has returned. Wait twice,
            # since the first sleep may only have been a wait for OpenBLAS's threads to become free.
            afterwards.enter_context(threadpoolctl.threadpool_limits(1, "blas"))
            if not (_others_have_slept() and _others_have_slept()):
                obstacle = f"another thread has computed for {_PATIENCE_SECONDS:g} s without a pause"
        if obstacle and method == "fork":
            log_once(f"Forking workers as asked, but {obstacle}. If this hangs, use start_method='spawn'.", "warning")
        elif obstacle:
            log_once(
                f"Workers start as new interpreters, because {obstacle}. They get the values in the program's own "
                "modules that can be pickled, but no setting that it has made in an installed package. "
                "start_method='spawn' accepts that without this warning.",
                "warning",
            )
        yield method or ("spawn" if obstacle else "fork")


def _others_have_slept() -> bool:
    """Wait until each other thread, native ones too, has slept at some moment. False if that takes too long."""
    deadline, awake = time.monotonic() + _PATIENCE_SECONDS, _running_threads()
    while awake and time.monotonic() < deadline:
        # Spin to hold the GIL: a thread whose native call returns then has to wait for it, which counts as a sleep.
        busy_until = time.monotonic() + 0.005
        while time.monotonic() < busy_until:
            pass
        awake &= _running_threads()
    return not awake


def _running_threads() -> set[tuple[str, bytes]]:
    """The other threads that are not asleep, each with the number of times that it has slept."""
    running = set()
    for folder in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # it has ended
            status = _THREAD_STATUS.search((folder / "status").read_bytes())
            if status and status[1] in b"RD" and folder.name != str(threading.get_native_id()):
                running.add((folder.name, status[2]))
    return running
