"""Items per second of a two-worker map, beside the loaders that are installed: python -m benchmarks.dataflow

Each loader has an interpreter of its own; they take turns, and the figures are medians over the rounds. The consumer
reads a byte of every page of every item, so that memory which is only mapped does not count as delivered.
OpenCV has one thread everywhere.
"""

import argparse
import functools
import importlib.util
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy as np
from tabulate import tabulate

WORKERS = 2
WARMUP_ROUNDS = 1
RATE = "items per second: "
ITEMS = 10**7  # more than any loader gets through
Work = Callable[[int], np.ndarray]


@functools.cache
def _batch() -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (64, 224, 224, 3), np.uint8)


@functools.cache
def _jpeg() -> np.ndarray:
    import cv2

    cv2.setNumThreads(0)
    coarse = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
    return cv2.imencode(".jpg", cv2.resize(coarse, (1024, 768), interpolation=cv2.INTER_CUBIC))[1]


def large(index: int) -> np.ndarray:
    return _batch() + np.uint8(index % 256)


def small(index: int) -> np.ndarray:
    return np.full(32, index, np.float32)


def jpeg(index: int) -> np.ndarray:
    import cv2

    return cv2.resize(cv2.imdecode(_jpeg(), cv2.IMREAD_COLOR), (224, 224))


def no_workers(work: Work) -> Iterable[Any]:
    return map(work, range(ITEMS))


def no_delivery(work: Work) -> Iterable[Any]:
    """What the machine allows: the workers drop their results, and the consumer only learns how many there were."""
    context = multiprocessing.get_context("fork")
    counts = context.RawArray("q", WORKERS)

    def run(worker: int) -> None:
        for index in range(ITEMS):
            work(index)
            counts[worker] += 1

    for worker in range(WORKERS):
        context.Process(target=run, args=(worker,), daemon=True).start()
    seen, nothing = 0, np.empty(0)
    while True:
        time.sleep(0.02)
        before, seen = seen, sum(counts)
        yield from itertools.repeat(nothing, seen - before)


def towerpack(work: Work) -> Iterable[Any]:
    from towerpack.dataflow import DataFromList, MultiProcessMapDataZMQ

    with MultiProcessMapDataZMQ(DataFromList(range(ITEMS), shuffle=False), WORKERS, work) as flow:
        yield from flow


def tensorpack(work: Work) -> Iterable[Any]:
    from tensorpack.dataflow import DataFromList, MultiProcessMapDataZMQ

    source = DataFromList(range(ITEMS), shuffle=False)
    flow = MultiProcessMapDataZMQ(source, WORKERS, work, buffer_size=16 if work is large else 200, strict=True)
    flow.reset_state()
    yield from flow


class _Items:
    def __init__(self, work: Work) -> None:
        self._work = work

    def __len__(self) -> int:
        return ITEMS

    def __getitem__(self, index: int) -> np.ndarray:
        return self._work(index)


def torch(work: Work) -> Iterable[Any]:
    from torch.utils.data import DataLoader

    return (tensor.numpy() for tensor in DataLoader(_Items(work), batch_size=None, num_workers=WORKERS))


def grain(work: Work) -> Iterable[Any]:
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    items = grain.MapDataset.range(ITEMS).map(work).to_iter_dataset(grain.ReadOptions(0, 0))
    return items.mp_prefetch(grain.MultiprocessingOptions(WORKERS, per_worker_buffer_size=8))


def tensorflow(work: Work) -> Iterable[Any]:
    import tensorflow as tf

    def share(first: Any) -> Any:
        spec = tf.TensorSpec.from_tensor(tf.constant(sample))
        return tf.data.Dataset.from_generator(generate, args=[first], output_signature=spec)

    def generate(first: int) -> Iterable[np.ndarray]:
        return map(work, range(first, ITEMS, WORKERS))

    sample = work(0)
    items = tf.data.Dataset.range(WORKERS).interleave(share, WORKERS, num_parallel_calls=WORKERS, deterministic=True)
    return items.prefetch(2).as_numpy_iterator()


WORK = {"9.6 MB batches": large, "128-byte items": small, "JPEG decode and resize": jpeg}
PEERS = {"Tensorpack": tensorpack, "PyTorch DataLoader": torch, "Grain": grain, "tf.data from_generator": tensorflow}
LOADERS = {"no workers": no_workers, "towerpack": towerpack, "2 processes, nothing delivered": no_delivery, **PEERS}


def serve(items: Iterable[Any]) -> None:
    """For each line of input, which holds a number of seconds, print the rate over that time."""
    iterator = iter(items)
    next(iterator)
    for line in sys.stdin:
        start, count, seconds = time.perf_counter(), 0, float(line)
        while (elapsed := time.perf_counter() - start) < seconds:
            item = next(iterator)
            if item.nbytes > 4096:
                item.reshape(-1)[::4096].max()
            count += 1
        print(f"{RATE}{count / elapsed}", flush=True)


class Contestant:
    """A loader in a process group of its own, which is frozen except during its turns."""

    def __init__(self, loader: str, work: str) -> None:
        self.name = loader
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        command = [sys.executable, "-m", "benchmarks.dataflow", "--serve", loader, work]
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors, text=True, process_group=0
        )

    def take_turn(self, seconds: float) -> float:
        os.killpg(self._process.pid, signal.SIGCONT)
        print(seconds, file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith(RATE):
                os.killpg(self._process.pid, signal.SIGSTOP)
                return float(line.removeprefix(RATE))
        self._errors.seek(0)
        raise RuntimeError(f"{self.name} failed:\n{self._errors.read()}")

    def close(self) -> None:
        # Peers remove their socket files and shared memory only if they end in good order.
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(self._process.pid, signal.SIGCONT)
            self._process.communicate(timeout=3)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._errors.close()


def race(loaders: list[str], work: str, rounds: int) -> np.ndarray:
    """Items per second, (loaders, rounds). Short turns let a change in the machine's speed hit all loaders alike."""
    seconds = 1.0 if WORK[work] is jpeg else 0.4  # slow items arrive in bursts
    with ExitStack() as cleanup:
        contestants = [cleanup.enter_context(closing(Contestant(loader, work))) for loader in loaders]
        rates = [[each.take_turn(seconds) for each in contestants] for _ in range(WARMUP_ROUNDS + rounds)]
    return np.transpose(rates[WARMUP_ROUNDS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        loader, work = LOADERS[arguments.serve[0]], WORK[arguments.serve[1]]
        work(0)
        return serve(loader(work))
    peers = [name for name, loader in PEERS.items() if importlib.util.find_spec(loader.__name__)]
    loaders = [name for name in LOADERS if name not in PEERS or name in peers]
    rates = np.stack([race(loaders, work, arguments.rounds) for work in WORK], axis=1)
    rows = [[name, *(f"{rate:,.0f}" for rate in row)] for name, row in zip(loaders, np.median(rates, -1), strict=True)]
    for name, others in (("no workers", rates[:1]), ("best peer", rates[3:])):
        if len(others):
            ratios = np.median(rates[1] / others, axis=-1).min(axis=0)
            rows.append([f"towerpack / {name}", *(f"{ratio:.2f}" for ratio in ratios)])
    print(tabulate(rows, ["items/s", *WORK], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
