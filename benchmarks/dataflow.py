"""Items per second of a two-worker map, beside the loaders that are installed: python -m benchmarks.dataflow

Each loader runs in an interpreter of its own. The consumer reads a byte of every page of every item, so that memory
which is only mapped does not count as delivered. OpenCV has one thread everywhere.
"""

import argparse
import functools
import importlib.util
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from tabulate import tabulate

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
LOADERS = {"no workers": no_workers, "towerpack": towerpack, **PEERS}


def rate(items: Iterable[Any], seconds: float) -> float:
    """The median of three timed stretches, after one that is not timed."""
    iterator = iter(items)
    next(iterator)
    rates = []
    for _ in range(4):
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds / 4:
            item = next(iterator)
            if item.nbytes > 4096:
                item.reshape(-1)[::4096].max()
            count += 1
        rates.append(count / elapsed)
    return statistics.median(rates[1:])


def measure_in_new_interpreter(loader: str, work: str, seconds: float) -> float:
    command = [sys.executable, "-m", "benchmarks.dataflow", "--only", loader, work, "--seconds", str(seconds)]
    done = subprocess.run(command, capture_output=True, text=True)
    for line in done.stdout.splitlines():
        if line.startswith('{"rate"'):
            return json.loads(line)["rate"]
    raise RuntimeError(f"{loader} failed on {work}:\n{done.stderr}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for each measurement")
    parser.add_argument("--only", nargs=2, metavar=("LOADER", "WORK"), help="take one measurement, in this process")
    arguments = parser.parse_args()
    if arguments.only:
        loader, work = LOADERS[arguments.only[0]], WORK[arguments.only[1]]
        work(0)
        print(json.dumps({"rate": rate(loader(work), arguments.seconds)}), flush=True)
        return
    peers = [name for name, loader in PEERS.items() if importlib.util.find_spec(loader.__name__)]
    rates = {name: [] for name in ["no workers", "towerpack", *peers]}  # type: dict[str, list[float]]
    for work_name in WORK:
        for name, row in rates.items():
            row.append(measure_in_new_interpreter(name, work_name, arguments.seconds))
    rows = [[name, *(f"{value:,.0f}" for value in row)] for name, row in rates.items()]
    baselines = {"no workers": np.array(rates["no workers"])}
    if peers:
        baselines["best peer"] = np.max([rates[name] for name in peers], axis=0)
    for name, baseline in baselines.items():
        rows.append([f"towerpack / {name}", *(f"{ratio:.2f}" for ratio in rates["towerpack"] / baseline)])
    print(tabulate(rows, ["items/s", *WORK], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
