import json
import threading

import numpy as np
import pytest

import towerpack as tp
from tests.callbacks.tiny import Line, flow, history, run, v1
from tests.training import hooks, read_events, values
import tensorflow as tf


def with_penalties(cost, x):
    penalties = [tf.reduce_sum(x, name="sound"), tf.reduce_sum(tf.math.log(x), name="entropy")]
    return cost + 0.5 * tf.add_n(penalties, name="penalties")


def test_a_non_finite_cost_names_the_step_tower_and_term(tmp_path):
    with pytest.raises(FloatingPointError) as caught:
        run(
            [tp.StopOnNonFiniteCost(), tp.ModelSaver()],
            tmp_path,
            model=Line(with_penalties),
            trainer=tp.SyncMultiGPUTrainerReplicated(2),
            dataflow=flow([1, 1, 1, 1, 1, -1]),
        )
    assert "tower 1 is nan at step 3 (epoch 2): the term 'entropy' in 'penalties' is nan." in str(caught.value)
    assert [path.name for path in tmp_path.glob("model-*.index")] == ["model-2.index"]


def test_a_sum_that_overflows_blames_no_term():
    model = Line(lambda cost, x: cost + tf.reduce_sum(x) + tf.reduce_max(x))
    with pytest.raises(FloatingPointError, match="the cost is inf at step 1.*each term is finite"):
        run([tp.StopOnNonFiniteCost()], model=model, dataflow=flow([3e38]))


def test_check_numerics_names_the_variable():
    with pytest.raises(FloatingPointError, match="'w' at step 2"):
        run([tp.CheckNumerics(run_step=True)], dataflow=flow([1, np.nan]), steps_per_epoch=4)


def test_the_profiler_traces_the_chosen_steps(tmp_path):
    run([tp.GraphProfiler(True, True, True, steps=[2])], tmp_path, epochs=2, monitors=[tp.TFEventWriter()])
    assert sorted(path.name for path in tmp_path.glob("*-[0-9].*")) == ["chrome-trace-2.json", "runmetadata-2.pb"]
    events = json.loads((tmp_path / "chrome-trace-2.json").read_text())["traceEvents"]
    assert any(event["ph"] == "X" and "GradientDescent" in event["name"] for event in events)
    (tagged,) = [event.tagged_run_metadata for event in read_events(tmp_path) if event.HasField("tagged_run_metadata")]
    assert tagged.tag == "trace-2" and v1.RunMetadata.FromString(tagged.run_metadata).step_stats.dev_stats


def test_tensors_are_printed_dumped_and_averaged(tmp_path, log):
    callbacks = [tp.TensorPrinter("weight"), tp.DumpTensors(["weight", "x"]), tp.SimpleMovingAverage(["weight:0"], 3)]
    trainer = run([*callbacks, tp.EarlyStopping("weight/SMA", 5)], tmp_path, epochs=3)
    assert "Step 2, weight: 64.0" in log.text
    with np.load(tmp_path / "DumpTensor-3.npz") as dump:
        assert dump["weight"] == 128 and dump["x"] == [1]
    assert history(trainer, "weight/SMA") == [(3, 64), (6, 256)]


@pytest.mark.parametrize(("moments", "count"), [((), 3), ((False, False, True), 4)])
def test_run_op(moments, count):
    counter = tp.RunOp(lambda: v1.get_variable("count", initializer=0, trainable=False).assign_add(1), *moments)
    assert values(run([counter], epochs=2))["count"] == count


def test_a_tensorflow_hook_can_stop_the_run():
    assert run([tp.HookToCallback(v1.train.StopAtStepHook(last_step=3))], steps_per_epoch=9).global_step in (3, 4)


def test_a_stuck_step_times_out():
    model = Line(lambda cost, x: cost + tf.queue.FIFOQueue(1, tf.float32, shapes=[()]).dequeue())
    with pytest.raises(tf.errors.DeadlineExceededError):
        run([tp.SessionRunTimeout(50)], model=model)


def test_a_stuck_dataflow_times_out():
    release = threading.Event()

    def stuck():
        yield [np.float32([1])]
        release.wait()
        yield from flow()

    callbacks = [tp.SessionRunTimeout(1000), hooks(after_train=lambda self: release.set())]
    with pytest.raises(tf.errors.DeadlineExceededError, match="no data came for 1000 ms after step 1"):
        run(callbacks, dataflow=tp.DataFromGenerator(stuck))
