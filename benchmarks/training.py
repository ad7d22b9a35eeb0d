"""Training steps per second with default callbacks, beside Tensorpack 0.11 (if installed) and Keras.

python -m benchmarks.training [mlp] [convnet]

Each library has a process of its own, and they run one epoch each in turn. Only the inside of an epoch is timed.
"""

import argparse
import importlib
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from tabulate import tabulate

# For every library alike, unless the environment says otherwise.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

CONTENDERS = ("towerpack", "Tensorpack FeedInput", "Tensorpack QueueInput", "Keras fit", "Keras 32 steps a call, XLA")


class Turns:
    """In a contender's process: waits for its turn, and reports the epoch's seconds."""

    def __init__(self) -> None:
        self._report = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

    def begin(self, *_: Any) -> None:
        print("ready", file=self._report)
        if not sys.stdin.readline():
            os._exit(0)
        self._began = time.perf_counter()

    def end(self, *_: Any) -> None:
        print(time.perf_counter() - self._began, file=self._report)


def contend(name: str, work_name: str, folder: str) -> None:
    from benchmarks.models import WORK
    import tensorflow as tf

    work, turns = WORK[work_name], Turns()
    if name.startswith("Keras"):
        model = work.keras_model(**({"steps_per_execution": 32, "jit_compile": True} if "XLA" in name else {}))
        timer = tf.keras.callbacks.LambdaCallback(on_epoch_begin=turns.begin, on_epoch_end=turns.end)
        model.fit(*work.arrays(), batch_size=work.batch, epochs=999, shuffle=False, callbacks=[timer])
        return
    package, _, source = name.partition(" ")
    library = importlib.import_module(package.lower())
    library.logger.set_logger_dir(folder, "k")
    flow = library.DataFromList(work.batches(), shuffle=False)
    data = {"data": getattr(library, source)(flow)} if source else {"dataflow": flow}
    timer = type("Timer", (library.Callback,), {"_before_epoch": turns.begin, "_after_epoch": turns.end})()
    config = library.TrainConfig(model=work.model_desc(library), callbacks=[timer], **data)
    library.launch_train_with_config(config, library.SimpleTrainer())


def time_epoch(process: Any) -> float:
    print(file=process.stdin, flush=True)
    seconds = float(process.stdout.readline())
    process.stdout.readline()
    return seconds


def compare(work_name: str, names: list[str], rounds: int) -> list[list[Any]]:
    from benchmarks.models import WORK

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, "text": True}
        command = [sys.executable, "-m", "benchmarks.training", work_name, "--contend"]
        processes = {name: subprocess.Popen([*command, name, f"{folder}/{name}"], **pipes) for name in names}
        try:
            for process in processes.values():
                process.stdout.readline()  # type: ignore[union-attr]
            seconds = [{name: time_epoch(processes[name]) for name in names} for _ in range(rounds + 1)][1:]
        except (ValueError, BrokenPipeError):
            errors.seek(0)
            sys.exit(f"a contender failed:\n{errors.read()[-3000:]}")
        finally:
            for process in processes.values():
                process.kill()
                process.wait()
    rows = []
    for name in names:
        rates = sorted(WORK[work_name].steps / turn[name] for turn in seconds)
        ratio = statistics.median(turn[name] / turn["towerpack"] for turn in seconds)
        rows.append([work_name, name, f"{statistics.median(rates):.4g}", f"{rates[0]:.4g} to {rates[-1]:.4g}", ratio])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=["mlp", "convnet"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default="", help="the peers whose names begin so")
    parser.add_argument("--contend", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.contend:
        contend(args.contend[0], args.work[0], args.contend[1])
        return
    names = [name for name in CONTENDERS if name == "towerpack" or name.startswith(args.only)]
    if not importlib.util.find_spec("tensorpack"):
        print("Tensorpack is not installed, so it is left out: pip install tensorpack==0.11")
        names = [name for name in names if not name.startswith("Tensorpack")]
    rows = [row for work in args.work for row in compare(work, names, args.rounds)]
    print(f"TF_ENABLE_ONEDNN_OPTS={os.environ['TF_ENABLE_ONEDNN_OPTS']}, {os.cpu_count()} cores")
    print(tabulate(rows, ["model", "library", "steps/s", "range", "towerpack's ratio"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
