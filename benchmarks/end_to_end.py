"""The convnet fed by two workers that decode 256x256 JPEGs and shrink them, beside Tensorpack 0.11.

python -m benchmarks.end_to_end
"""

import importlib
import math
import multiprocessing
from typing import Any

import numpy as np

from benchmarks.libraries import fields_of, launch, timer
from benchmarks.models import CLASSES, Work
from benchmarks.report import chosen, make_parser, show
from benchmarks.turns import Contender, Turns, race

WORKERS = 2
_SIDE, _PICTURES, _SAMPLES = 256, 64, 60_000


class _SteadyTurns:
    """Times no epoch while the buffers that filled during start-up still drain, since those hide the workers' cost."""

    def __init__(self, turns: Turns, samples_per_epoch: int) -> None:
        self.decoded = multiprocessing.Value("q", 0)
        self._turns, self._samples = turns, samples_per_epoch
        self._decoded_before, self._is_steady = -math.inf, False

    def begin(self) -> None:
        if self._is_steady:
            self._turns.begin()

    def end(self) -> None:
        if self._is_steady:
            self._turns.end(self._samples)
        else:
            self._is_steady = math.inf > self.decoded.value - self._decoded_before >= 0.97 * self._samples
            self._decoded_before = self.decoded.value


def train(turns: Turns, package: str, work: dict[str, Any], copies_flow: bool = False, **options: Any) -> None:
    import cv2

    def load(index: int) -> list[Any]:
        with steady.decoded.get_lock():
            steady.decoded.value += 1
        image = cv2.imdecode(jpegs[index % _PICTURES], cv2.IMREAD_COLOR)
        grey = cv2.cvtColor(cv2.resize(image, model.shape[:2]), cv2.COLOR_BGR2GRAY)
        return [grey[..., None] / np.float32(255), np.int32(index % CLASSES)]

    library, model = importlib.import_module(package), Work(**work)
    cv2.setNumThreads(0)
    coarse = np.random.default_rng(0).integers(0, 256, (_PICTURES, 32, 32, 3), np.uint8)
    jpegs = [cv2.imencode(".jpg", cv2.resize(one, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC))[1] for one in coarse]
    steady = _SteadyTurns(turns, model.batch * model.steps)
    flow = library.DataFromList(list(range(_SAMPLES)))
    if copies_flow:
        flow = library.MultiProcessRunnerZMQ(library.BatchData(library.MapData(flow, load), model.batch), WORKERS)
    else:
        flow = library.BatchData(library.MultiProcessMapDataZMQ(flow, WORKERS, load), model.batch)
    launch(library, model, flow, timer(library, steady.begin, steady.end), **options)


def main() -> None:
    args = make_parser(__doc__, rounds=9, seconds=1.0).parse_args()
    ours = {"package": "towerpack", "work": fields_of("convnet")}
    theirs = ours | {"package": "tensorpack", "source": "QueueInput"}
    field = [
        Contender("towerpack", train, ours),
        Contender("Tensorpack, map", train, theirs),
        Contender("Tensorpack, runner", train, theirs | {"copies_flow": True}),
        Contender("Tensorpack, runner, all threads", train, theirs | {"copies_flow": True, "all_threads": True}),
    ]
    results = race(chosen(field, args.only), args.rounds, args.seconds)
    targets = {"Tensorpack, (map|runner)$": 1.2, "all threads": 1.2}  # its default threads, and its best
    show(f"The convnet, fed by {WORKERS} JPEG workers", "samples/s", results, targets)


if __name__ == "__main__":
    main()
