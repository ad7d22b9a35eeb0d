"""Small utilities that only old programs call. No TensorFlow."""

import argparse
import functools
import inspect
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

import numpy as np

from towerpack.dataflow.serialize.codec import loads  # it reads Tensorpack's encodings too
from towerpack.utils import gpu
from towerpack.utils.argtools import log_once
from towerpack.utils.fs import atomic_path, mkdir_p

__all__ = [
    "FloatBox",
    "GLOBAL_STEP_INCR_OP_NAME",
    "HIDE_DOC",
    "IntBox",
    "MOVING_SUMMARY_OPS_KEY",
    "OnlineMoments",
    "Timer",
    "call_only_once",
    "change_env",
    "change_gpu",
    "create_dummy_class",
    "create_dummy_func",
    "deprecated",
    "download",
    "execute_only_once",
    "get_dataset_path",
    "get_num_gpu",
    "globalns",
    "graph_memoized",
    "loads",
    "log_deprecated",
    "map_arg",
    "memoized_ignoreargs",
    "normpath",
    "recursive_walk",
]

_Function = Callable[..., Any]
GLOBAL_STEP_INCR_OP_NAME = "global_step_incr"
MOVING_SUMMARY_OPS_KEY = "MOVING_SUMMARY_OPS"
_lines_passed: set[tuple[str, int]] = set()


def get_num_gpu() -> int:
    """The number of GPUs, but 1 without any: programs divide by it, and ask for that many towers."""
    return max(gpu.get_num_gpu(), 1)


@contextmanager
def change_env(name: str, val: str) -> Iterator[None]:
    earlier = os.environ.get(name)
    os.environ[name] = val
    try:
        yield
    finally:
        os.environ.pop(name, None)
        if earlier is not None:
            os.environ[name] = earlier


def change_gpu(val: Any) -> AbstractContextManager[None]:
    """Set CUDA_VISIBLE_DEVICES for a block; -1 hides all GPUs."""
    return change_env("CUDA_VISIBLE_DEVICES", "" if str(val) == "-1" else str(val))


def get_dataset_path(*args: str) -> str:
    root = os.environ.get("TENSORPACK_DATASET") or "~/tensorpack_data"
    return os.path.join(os.path.expanduser(root), *args)


def normpath(path: str) -> str:
    return path if "://" in path else os.path.normpath(path)


def recursive_walk(rootdir: str) -> Iterator[str]:
    for folder, _, files in os.walk(rootdir):
        yield from (os.path.join(folder, file) for file in files)


def download(url: str, dir: str, filename: str | None = None, expect_size: int | None = None) -> str:
    """Fetch `url` into `dir`, unless a file of the right size is there, and return the file's path."""
    import urllib.request

    path = os.path.join(dir, filename or url.rpartition("/")[2])
    if os.path.isfile(path) and expect_size in (None, os.path.getsize(path)):
        return path
    mkdir_p(dir)
    with (
        atomic_path(path) as temporary,
        open(temporary, "wb") as file,
        urllib.request.urlopen(url, timeout=30) as reply,
    ):
        size = getattr(reply, "length", None) if expect_size is None else expect_size
        shutil.copyfileobj(reply, file)
        if size not in (None, file.tell()):
            raise OSError(f"{url} gave {file.tell():,} bytes instead of {size:,}; try again, or fetch it to {path}")
    return path


def execute_only_once() -> bool:
    """True the first time that the calling line runs."""
    caller = sys._getframe(1)
    line = caller.f_code.co_filename, caller.f_lineno
    is_first = line not in _lines_passed
    _lines_passed.add(line)
    return is_first


def memoized_ignoreargs(func: _Function) -> _Function:
    """Keep the first result, whatever later calls pass."""
    results: list[Any] = []

    @functools.wraps(func)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not results:
            results.append(func(*args, **kwargs))
        return results[0]

    return wrapper


def graph_memoized(func: _Function) -> _Function:
    """Keep results for each default graph and set of arguments."""
    cached = functools.cache(lambda graph, *args, **kwargs: func(*args, **kwargs))

    @functools.wraps(func)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return cached(sys.modules["tensorflow"].compat.v1.get_default_graph(), *args, **kwargs)

    return wrapper


def call_only_once(func: _Function) -> _Function:
    """Make a method raise when it is called a second time on one object."""

    @functools.wraps(func)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        called = vars(self).setdefault("_called_once", set())
        if func.__qualname__ in called:
            raise RuntimeError(f"{func.__qualname__} may be called only once for each object")
        called.add(func.__qualname__)
        return func(self, *args, **kwargs)

    return wrapper


class _Settings(argparse.Namespace):
    def use_argument(self, args: argparse.Namespace) -> None:
        vars(self).update(vars(args))


#: Where a program's files kept the settings that they share.
globalns = _Settings()


def map_arg(**maps: _Function) -> Callable[[_Function], _Function]:
    """Have each named argument that a call gives go through its function first."""

    def decorate(func: _Function) -> _Function:
        @functools.wraps(func)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            call = inspect.signature(func).bind(*args, **kwargs)
            call.arguments.update({name: maps[name](value) for name, value in call.arguments.items() if name in maps})
            return func(*call.args, **call.kwargs)

        return wrapper

    return decorate


def HIDE_DOC(func: _Function) -> _Function:
    """Does nothing. It kept a function out of Tensorpack's documentation."""
    return func


def create_dummy_func(func: str, dependency: Any) -> _Function:
    """Stands in for the function called `func`, whose dependency is missing."""

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise ImportError(f"{func} needs {dependency}, which could not be imported; install it")

    return refuse


def create_dummy_class(klass: str, dependency: Any) -> type:
    return type(klass, (), {"__init__": create_dummy_func(klass, dependency)})


def log_deprecated(name: str = "", text: str = "", eos: str = "", max_num_warnings: int | None = None) -> None:
    log_once(f"{name} is deprecated{eos and f' and ends on {eos}'}. {text}" if name else text, "warning")


def deprecated(text: str = "", eos: str = "", max_num_warnings: int | None = None) -> Callable[[_Function], _Function]:
    def decorate(func: _Function) -> _Function:
        @functools.wraps(func)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            log_deprecated(func.__name__, text, eos)
            return func(*args, **kwargs)

        return wrapper

    return decorate


class OnlineMoments:
    """The mean and the unbiased variance of the numbers or arrays fed so far."""

    def __init__(self) -> None:
        self.mean: Any = 0
        self._squares: Any = 0
        self._count = 0

    def feed(self, x: Any) -> None:
        self._count += 1
        distance = x - self.mean
        self.mean = self.mean + distance / self._count
        self._squares = self._squares + distance * (x - self.mean)

    @property
    def variance(self) -> Any:
        return self._squares / (self._count - 1)

    @property
    def std(self) -> Any:
        return self.variance**0.5


class Timer:
    """A stopwatch that starts when it is made."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._earlier = 0.0
        self._started: float | None = time.perf_counter()

    def pause(self) -> None:
        self._earlier, self._started = self.seconds(), None

    def resume(self) -> None:
        self._earlier, self._started = self.seconds(), time.perf_counter()

    def is_paused(self) -> bool:
        return self._started is None

    def seconds(self) -> float:
        return self._earlier + (0 if self._started is None else time.perf_counter() - self._started)


class _Box:
    _margin = 0  # 1 if (x2, y2) is the last pixel inside the box, so that the width is x2 - x1 + 1

    def __init__(self, x1: Any, y1: Any, x2: Any, y2: Any):
        self.x1, self.y1, self.x2, self.y2 = x1, y1, x2, y2

    def __repr__(self) -> str:
        return f"{type(self).__name__}(x1={self.x1}, y1={self.y1}, x2={self.x2}, y2={self.y2})"

    def copy(self) -> Self:
        return type(self)(self.x1, self.y1, self.x2, self.y2)

    @property
    def w(self) -> Any:
        return self.x2 - self.x1 + self._margin

    @property
    def h(self) -> Any:
        return self.y2 - self.y1 + self._margin

    def area(self) -> Any:
        return self.w * self.h

    def is_box(self) -> bool:
        return self.w > 0 and self.h > 0

    def to_list(self) -> list[Any]:
        return [self.x1, self.y1, self.x2, self.y2]

    def clip_by_shape(self, shape: Sequence[int]) -> None:
        """Move the corners into an image of (height, width)."""
        self.x1, self.x2 = np.clip([self.x1, self.x2], 0, shape[1] - self._margin).tolist()
        self.y1, self.y2 = np.clip([self.y1, self.y2], 0, shape[0] - self._margin).tolist()


class IntBox(_Box):
    """The pixels from (x1, y1) to (x2, y2), both included."""

    _margin = 1

    def is_valid_box(self, shape: Sequence[int]) -> bool:
        return self.is_box() and min(self.x1, self.y1) >= 0 and self.x2 < shape[1] and self.y2 < shape[0]

    def roi(self, img: np.ndarray) -> np.ndarray:
        if not self.is_valid_box(img.shape):
            raise ValueError(f"{self} does not lie in an image of shape {img.shape}; call clip_by_shape first")
        return img[self.y1 : self.y2 + 1, self.x1 : self.x2 + 1]


class FloatBox(_Box):
    """The area between two points."""

    @staticmethod
    def from_intbox(intbox: IntBox) -> "FloatBox":
        return FloatBox(intbox.x1, intbox.y1, intbox.x2 + 1, intbox.y2 + 1)
