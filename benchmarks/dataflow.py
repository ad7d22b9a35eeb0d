"""Items per second of a two-worker map, beside the loaders that are installed: python -m benchmarks.dataflow

The consumer reads a byte of every page of every item, so that memory which is only mapped does not count as delivered.
OpenCV has one thread everywhere.
"""

import functools
import itertools
import multiprocessing
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from benchmarks.report import chosen, make_parser, show
from benchmarks.turns import Contender, Turns, race

WORKERS = 2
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
LOADERS = {"towerpack": towerpack, "no workers": no_workers, "2 processes, nothing delivered": no_delivery, **PEERS}


def load(turns: Turns, loader: str, work: str) -> None:
    def take_one() -> None:
        item = next(items)
        if item.nbytes > 4096:
            item.reshape(-1)[::4096].max()

    WORK[work](0)
    items = iter(LOADERS[loader](WORK[work]))
    turns.repeat(take_one)


def main() -> None:
    args = make_parser(__doc__, rounds=9, seconds=0.4).parse_args()
    for work, function in WORK.items():
        field = [Contender(loader, load, {"loader": loader, "work": work}) for loader in LOADERS]
        seconds = args.seconds * (2.5 if function is jpeg else 1)  # slow items arrive in bursts
        show(f"{work}, {WORKERS} workers", "items/s", race(chosen(field, args.only), args.rounds, seconds))


if __name__ == "__main__":
    main()
