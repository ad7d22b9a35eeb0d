"""Kills a run again and again with SIGKILL, and checks that it loses nothing and ends like an unbroken run.

python -m benchmarks.kills [--kills 50] [--jit on]
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import towerpack as tp
import tensorflow as tf


class Model(tp.ModelDesc):
    def inputs(self) -> list[tf.TensorSpec]:
        return [tf.TensorSpec([None, 8], tf.float32, "x")]

    def build_graph(self, x: tf.Tensor) -> tf.Tensor:
        hidden = tp.Dropout(tp.BatchNorm("bn", tp.FullyConnected("fc0", x, 256)), rate=0.2)
        loss = tf.reduce_mean(tf.square(tp.FullyConnected("fc1", hidden, 8) - x), name="loss")
        tp.add_moving_summary(loss)
        return loss

    def optimizer(self) -> Any:
        return tf.compat.v1.train.AdamOptimizer()


def train(folder: Path, epochs: int, jit: str, started: Any) -> None:
    """Saves at every step, so that most kills land in a save."""
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    tp.logger.set_logger_dir(folder)
    items = tp.DataFromList([[row] for row in np.random.default_rng(0).random((100, 8))])
    noisy = tp.MultiProcessMapDataZMQ(items, 1, lambda item: [item[0] + tp.item_rng().rand()])
    announce = type("Announce", (tp.Callback,), {"_trigger_step": lambda self: started.send(None)})()
    config = tp.AutoResumeTrainConfig(
        model=Model(),
        dataflow=tp.BatchData(noisy, 8),
        callbacks=[announce, tp.PeriodicTrigger(tp.ModelSaver(max_to_keep=2), every_k_steps=1)],
        max_epoch=epochs,
        seed=0,
        jit=jit,
    )
    tp.launch_train_with_config(config, tp.SimpleTrainer())


def launch(folder: Path, epochs: int, jit: str, kill_after: float | None = None) -> None:
    # Forked, since this process has imported TensorFlow but not started it.
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=train, args=(folder, epochs, jit, sender))
    process.start()
    sender.close()
    try:
        receiver.recv()
        while kill_after is None:
            receiver.recv()
        time.sleep(kill_after)
        process.kill()
    except EOFError:
        pass
    process.join()
    if process.exitcode != (0 if kill_after is None else -9):
        sys.exit(f"a launch exited with {process.exitcode}; its log ends:\n{(folder / 'log.log').read_text()[-2000:]}")


def check_log(log: str) -> None:
    """Each launch must resume at or after the last checkpoint that an earlier one announced."""
    committed = 0
    for verb, step in re.findall(r"(Saved|Resuming from|No checkpoint in) .*?(?:model-(\d+)|yet)", log):
        if int(step or 0) < committed:
            sys.exit(f"lost a checkpoint: {verb} step {step or 0}, after step {committed} was saved")
        committed = int(step or 0)
    if "damaged" in log:
        sys.exit("a checkpoint was damaged")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--jit", choices=["on", "off"], default="off")
    args = parser.parse_args()
    kills, rng, in_a_save = args.kills, random.Random(0), 0
    with tempfile.TemporaryDirectory() as scratch:
        killed, whole = Path(scratch, "killed"), Path(scratch, "whole")
        for _ in range(kills):
            launch(killed, 9999, args.jit, kill_after=rng.uniform(0, 0.15))
            in_a_save += any(killed.glob(".writing-*")) or any(killed.glob(".committed-*"))
            epochs = len(json.loads((killed / "stat.json").read_text())) + 2
        launch(killed, epochs, args.jit)
        launch(whole, epochs, args.jit)
        check_log((killed / "log.log").read_text())
        ours, expected = tp.load_checkpoint_vars(killed), tp.load_checkpoint_vars(whole)
        if any(ours[name].tobytes() != value.tobytes() for name, value in expected.items()):
            sys.exit("the variables differ from the unbroken run's")
        if (killed / "stat.json").read_bytes() != (whole / "stat.json").read_bytes():
            sys.exit("stat.json differs from the unbroken run's")
    print(f"{kills} kills, {in_a_save} of them in a save: nothing lost; exact at step {ours['global_step']}.")


if __name__ == "__main__":
    main()
