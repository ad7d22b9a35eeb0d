"""Runs with compiled steps, which record what each call of XLA did."""

import time
from unittest import mock

import towerpack as tp
from tests.training import Net, batches, train
from towerpack.train.compiled.program import Program
import tensorflow as tf

STEPS = 13  # the last batch is short


def hidden(x):
    tp.add_param_summary(("fc0/W", ["rms", "histogram"]))
    return tp.Dropout(tp.BatchNorm("bn", x), rate=0.3)


def small(*args, **kwargs):
    """Plain gradient descent, which compiles in half the time."""
    return Net(*args, make_optimizer=tf.compat.v1.train.GradientDescentOptimizer, **kwargs)


def run(model, trainer=None, **options):
    """`trainer.calls` lists the number of steps in each call; a 0 is a compilation."""
    calls, original = [], Program.run

    def record(program, count, *arguments):
        calls.append(count)
        time.sleep(0.005)  # lets the reader get ahead, even on a busy machine
        return original(program, count, *arguments)

    if "data" not in options:
        options.setdefault("dataflow", batches(count=50, shuffle=True, remainder=True))
    trainer = trainer or tp.SimpleTrainer()
    trainer.calls = calls
    with mock.patch.object(Program, "run", record):
        return train(model, trainer, **{"jit": "on", "max_epoch": 2, **options})
