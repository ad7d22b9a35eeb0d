"""Every public callback in one run, which must end alike whether it is left alone or stopped and resumed."""

import signal
from types import SimpleNamespace

import numpy as np
import pytest

import towerpack as tp
from tests.callbacks.tiny import metric, v1
from tests.training import assert_same, batches, hooks, read_points, read_rows, train, values
from towerpack import callbacks as package
from towerpack.tfutils.varmanip import load_checkpoint_vars
from towerpack.train.callback_set import keyed
from towerpack.utils.concurrency import StoppableThread

STEPS, LAST_STEP = 2, 8
STOPS = (2, 3, 7)  # at an epoch's end, and inside two
HOLD_TIMINGS = (tp.TFEventWriter, tp.JSONWriter, tp.Monitors, tp.ThroughputTracker)
MEASUREMENTS = ("Throughput", "HostFreeMemory", "GPUUtil", "PeakMemory")
PUBLIC = {
    name: kind
    for name in package.__all__
    if isinstance(kind := getattr(package, name), type) and issubclass(kind, tp.Callback)
}


def put(name, value=lambda self: self.global_step):
    return hooks(trigger=lambda self: self.trainer.monitors.put_scalar(name, value(self)))


def count_in_variable():
    return v1.get_variable("count", initializer=0, trainable=False).assign_add(1)


class Doubler(tp.HyperParamSetter):
    def _get_value_to_set(self):
        return 2 * self.get_current_value()


class Monitor(tp.MonitorBase):
    pass


class Batches(tp.Inferencer):
    def _get_fetches(self):
        return ["loss"]

    def _on_fetches(self, results):
        self.last = results[0]

    def _after_inference(self):
        return {"last_loss": self.last}


def make_cases(trace):
    """(callbacks, monitors). `trace` gets what the steps see outside the graph."""
    options = SimpleNamespace(doubled=1, cosine=0.0, warm=0.0, by_metric=8.0, by_hand=0.0, by_function=1.0)
    stopper, average = tp.EarlyStopping("stalled", 3), tp.AveragedWeights(0.5)
    inferencers = [tp.ScalarStats("loss"), tp.ClassificationError(), Batches()]
    binary = tp.BinaryClassificationStats("incorrect_vector", "incorrect_vector")
    callbacks = [
        tp.ModelSaver(),
        tp.MinSaver("validation_loss"),
        tp.MaxSaver("validation_loss"),
        average,
        average.applied_to(tp.InferenceRunner(batches(count=8, shuffle=True), inferencers)),
        tp.DataParallelInferenceRunner(batches(count=4), binary, 1, tower_name="parallel"),
        tp.MovingAverageSummary(),
        tp.MergeAllSummaries(3),
        tp.RunUpdateOps(),
        tp.ProgressBar(),
        tp.CallbackFactory(trigger=lambda self: self.trainer.monitors.put_scalar("factory", self.epoch_num)),
        tp.ProxyCallback(tp.Callbacks([put("proxied"), put("grouped")])),
        tp.PeriodicTrigger(put("triggered"), every_k_steps=3, before_train=True),
        tp.PeriodicCallback(put("periodic"), every_k_epochs=2),
        tp.EnableCallbackIf(put("enabled"), lambda self: self.epoch_num > 2),
        tp.Callbacks([stopper, metric([1] * 9, "stalled")]),
        tp.ScheduledHyperParamSetter("learning_rate", [(1, 0.03), (3, 0.01)], "linear"),
        tp.StatMonitorParamSetter("learning_rate", "stalled", lambda rate: rate / 3, 0, 3),
        Doubler(tp.ObjAttrParam(options, "doubled")),
        tp.CosineHyperParamSetter(tp.ObjAttrParam(options, "cosine"), 1, 7, warmup_steps=2),
        tp.WarmupHyperParamSetter(tp.ObjAttrParam(options, "warm"), 1, 3),
        tp.StatMonitorParamSetter(tp.ObjAttrParam(options, "by_metric"), "stalled", lambda old: old / 2, 0, 2),
        tp.HumanHyperParamSetter(tp.ObjAttrParam(options, "by_hand")),
        tp.HyperParamSetterWithFunc(tp.ObjAttrParam(options, "by_function"), lambda epoch, old: 3 * old + epoch),
        tp.RunOp(count_in_variable, run_step=True),
        tp.ProcessTensors(["loss"], lambda loss: trace.append({"loss": loss, **vars(options)})),
        tp.TensorPrinter(["loss"]),
        tp.DumpTensors(["loss"]),
        tp.SimpleMovingAverage(["loss"], 3),
        tp.HookToCallback(v1.train.SessionRunHook()),
        tp.SessionRunTimeout(600_000),
        tp.StartProcOrThread(StoppableThread()),
        tp.StopOnNonFiniteCost(),
        tp.CheckNumerics(),
        tp.GraphProfiler(steps=[3]),
        tp.EstimatedTimeLeft(),
        tp.ThroughputTracker(),
        tp.HostMemoryTracker(),
        tp.GPUMemoryTracker(),
        tp.GPUUtilizationTracker(),
    ]
    return callbacks, [tp.JSONWriter(), tp.TFEventWriter(), tp.ScalarPrinter(), Monitor()]


def launch(folder, trace, stop_at=()):
    (folder / "hyper.txt").write_text("by_hand: 5")
    callbacks, monitors = make_cases(trace)
    stop = hooks(after_run=lambda self, *_: self.global_step in stop_at and signal.raise_signal(signal.SIGTERM))
    options = {"callbacks": [*callbacks, stop], "extra_callbacks": [], "monitors": monitors}
    trainer = train(folder=folder, resume=True, steps_per_epoch=STEPS, max_epoch=9, **options)
    return SimpleNamespace(trainer=trainer, folder=folder, trace=trace, callbacks=trainer._callback_set.callbacks)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    unbroken = launch(tmp_path_factory.mktemp("unbroken"), [])
    folder, trace = tmp_path_factory.mktemp("broken"), []
    for _ in STOPS:
        with pytest.raises(SystemExit):
            launch(folder, trace, stop_at=STOPS)
    return unbroken, launch(folder, trace)


@pytest.mark.parametrize("name", PUBLIC)
def test_each_callback_has_a_case_and_ends_in_the_same_state(runs, name):
    kind = PUBLIC[name]
    is_base = kind in (tp.Callback, tp.HyperParamSetter, tp.Inferencer, tp.MonitorBase)
    unbroken, broken = (
        {
            key: callback
            for key, callback in keyed([*run.callbacks, *run.trainer._callbacks]).items()
            if type(callback) is kind or (is_base and kind in type(callback).__bases__)
        }
        for run in runs
    )
    assert unbroken, f"add a case for {name} to make_cases"
    assert kind.__doc__ and unbroken.keys() == broken.keys()
    for key, callback in unbroken.items():
        if not isinstance(callback, HOLD_TIMINGS):  # the records are compared below
            np.testing.assert_equal(broken[key]._save_state(), callback._save_state(), err_msg=key)


def test_the_steps_and_variables_are_the_same(runs):
    unbroken, broken = runs
    assert unbroken.trainer.global_step == LAST_STEP and unbroken.trace == broken.trace
    assert_same(values(unbroken.trainer), values(broken.trainer))


def test_the_records_and_files_are_the_same(runs):
    def records(run):
        rows = [{key: key.startswith(MEASUREMENTS) or row[key] for key in row} for row in read_rows(run.folder)]
        points = [(tag, step, tag.startswith(MEASUREMENTS) or value) for tag, step, value in read_points(run.folder)]
        files = sorted(path.name for path in run.folder.iterdir() if not path.name.startswith(("events", "model-")))
        return rows, points, files

    assert records(runs[0]) == records(runs[1])
    for name in ("averaged", "min-validation_loss", "max-validation_loss"):
        assert_same(*(load_checkpoint_vars(run.folder / name) for run in runs))
