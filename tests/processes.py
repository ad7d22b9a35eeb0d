"""Running functions in fresh processes, which fork from one that has imported TensorFlow but not started it."""

import json
import multiprocessing
import multiprocessing.forkserver
import os
import traceback
from contextlib import contextmanager
from unittest import mock

from tests.gpu import null_cuda
from towerpack.cli.launch import free_ports

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["tests.preloaded"])


def with_null_cuda():
    """The variable that makes a new process load tests/gpu's CUDA, which has no GPU until NULL_GPUS is set."""
    folders = [null_cuda.folder(), os.environ.get("LD_LIBRARY_PATH")]
    return {"LD_LIBRARY_PATH": os.pathsep.join(str(folder) for folder in folders if folder)}


def _main(pipe, environment, function, arguments, options):
    os.setsid()
    os.environ.update(environment)
    try:
        pipe.send(function(*arguments, **options))
    except BaseException as error:
        traceback.print_exc()
        pipe.send(f"{type(error).__name__}: {error}")


class Child:
    """`result()` is what the function returned, or its exception as text, or its exit status if it died."""

    def __init__(self, function, *arguments, environment=(), **options):
        with mock.patch.dict(os.environ, with_null_cuda()):  # TensorFlow looks for CUDA when it is imported
            multiprocessing.forkserver.ensure_running()
        self._pipe, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=_main, args=(sender, environment, function, arguments, options))
        self.process.start()
        sender.close()

    def result(self, timeout=150):
        assert self._pipe.poll(timeout), "the process hangs"
        try:
            return self._pipe.recv()
        except EOFError:
            self.process.join(timeout)
            return self.process.exitcode

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.join()


@contextmanager
def ranks(count, function, *arguments, started=None, environment=(), **options):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(count)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in range(count)]
    environments = [dict(environment, TF_CONFIG=config) for config in configs[:started]]
    children = [Child(function, *arguments, environment=one, **options) for one in environments]
    try:
        yield children
    finally:
        for child in children:
            child.__exit__()


def on_ranks(count, function, *arguments, **options):
    with ranks(count, function, *arguments, **options) as children:
        return [child.result() for child in children]
