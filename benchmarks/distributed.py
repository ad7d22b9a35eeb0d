"""Samples per second of one and two ranks on the convnet, one core each, beside MultiWorkerMirroredStrategy.

python -m benchmarks.distributed

The set-ups run one epoch each in turn. Keras's `fit` is used under the strategy if it works, else a `tf.function` loop.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from typing import Any

from tabulate import tabulate

from benchmarks.training import Turns

SET_UPS = (("towerpack", 1), ("towerpack", 2), ("MultiWorkerMirroredStrategy", 2))
STEPS = 12


def run_towerpack(turns: Turns) -> None:
    import towerpack as tp
    from benchmarks.models import WORK

    work = WORK["convnet"]
    timer = type("Timer", (tp.Callback,), {"_before_epoch": turns.begin, "_after_epoch": turns.end})()
    config = tp.TrainConfig(
        model=work.model_desc(tp),
        dataflow=tp.DataFromList(work.batches()),
        callbacks=[timer.set_chief_only(False)],
        steps_per_epoch=STEPS,
    )
    tp.launch_train_with_config(config, tp.DistributedTrainer())


def run_strategy(turns: Turns, ranks: int) -> None:
    from benchmarks.models import WORK
    import tensorflow as tf

    work, strategy = WORK["convnet"], tf.distribute.MultiWorkerMirroredStrategy()
    data = tf.data.Dataset.from_tensor_slices(work.arrays()).batch(work.batch * ranks).repeat().prefetch(2)
    with strategy.scope():
        model = work.keras_model()
    try:
        timer = tf.keras.callbacks.LambdaCallback(on_epoch_begin=turns.begin, on_epoch_end=turns.end)
        model.fit(data, steps_per_epoch=STEPS, epochs=999, callbacks=[timer])
    except ValueError as error:
        print(f"Keras's fit fails under the strategy, so a loop stands in: {error!s:.60}", file=sys.stderr)

    def step(x: tf.Tensor, label: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(label, model(x))) / ranks
        model.optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    with strategy.scope():
        model.optimizer.built or model.optimizer.build(model.trainable_variables)
    batches = iter(strategy.experimental_distribute_dataset(data))
    run_step = tf.function(lambda: strategy.run(step, next(batches)))
    while True:
        turns.begin()
        for _ in range(STEPS):
            run_step()
        turns.end()


def start(name: str, ranks: int, errors: Any, cleanup: ExitStack) -> list[Any]:
    with ExitStack() as sockets:
        ports = [sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(ranks)]
    processes = []
    for rank in range(ranks):
        config = {"cluster": {"worker": [f"127.0.0.1:{p}" for p in ports]}, "task": {"type": "worker", "index": rank}}
        process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.distributed", "--contend", name],
            env={**os.environ, "TF_CONFIG": json.dumps(config)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
        cleanup.callback(process.kill)
        processes.append(process)
    return processes


def samples_per_second(processes: list[Any]) -> float:
    for process in processes:
        print(file=process.stdin, flush=True)
    seconds = max(float(process.stdout.readline()) for process in processes)
    for process in processes:
        process.stdout.readline()
    return 128 * STEPS * len(processes) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--contend", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.contend:
        config = json.loads(os.environ["TF_CONFIG"])
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[config["task"]["index"]]])
        run_towerpack(Turns()) if args.contend == "towerpack" else run_strategy(
            Turns(), len(config["cluster"]["worker"])
        )
        return
    with ExitStack() as cleanup, tempfile.TemporaryFile("w+") as errors:
        groups = [start(name, ranks, errors, cleanup) for name, ranks in SET_UPS]
        try:
            for process in sum(groups, []):
                process.stdout.readline()
            rounds = [[samples_per_second(group) for group in groups] for _ in range(args.rounds + 1)][1:]
        except (ValueError, BrokenPipeError):
            errors.seek(0)
            sys.exit(f"a contender failed:\n{errors.read()[-3000:]}")
        errors.seek(0)
        print(*{line for line in errors if "stands in" in line})
    rows = [
        [*set_up, statistics.median(r[i] for r in rounds), statistics.median(r[i] / r[0] / set_up[1] for r in rounds)]
        for i, set_up in enumerate(SET_UPS)
    ]
    print(
        tabulate(
            rows, ["library", "ranks", "samples/s", "share of one towerpack rank's, for each rank"], floatfmt=".2f"
        )
    )


if __name__ == "__main__":
    main()
