import sys
from types import SimpleNamespace

import psutil
import pytest

import towerpack as tp
from tests.callbacks.tiny import history, run
from tests.training import hooks
from towerpack.callbacks import resources, timing
import tensorflow as tf


def test_throughput_leaves_out_validation_and_time_left_counts_it(monkeypatch, log):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(monotonic=lambda: clock.now, perf_counter=lambda: clock.now))
    work = hooks(
        after_run=lambda *_: setattr(clock, "now", clock.now + 2),
        trigger=lambda _: setattr(clock, "now", clock.now + 6),
    )
    by_step = tp.PeriodicTrigger(tp.ThroughputTracker(10), every_k_steps=3)
    trainer = run([work, tp.ThroughputTracker(), by_step, tp.EstimatedTimeLeft()], epochs=3)
    assert history(trainer, "Throughput (steps/sec)") == [(2, 0.5), (4, 0.5), (6, 0.5)]
    assert history(trainer, "Throughput (samples/sec)") == [(3, 5), (6, 5)]
    estimates = [line.partition("left: ")[2] for line in log.text.splitlines() if "time left" in line]
    assert estimates == [timing.humanize_time_delta(20), timing.humanize_time_delta(10)]


def test_without_a_gpu_only_the_host_is_tracked(monkeypatch, log):
    monkeypatch.setattr(resources, "count_gpus", lambda: 0)
    monkeypatch.setattr(resources, "visible_gpus", list)
    trainer = run([tp.GPUUtilizationTracker(), tp.PeakMemoryTracker(), tp.HostMemoryTracker()], epochs=1)
    assert list(trainer.monitors._history) == ["HostFreeMemory (GB)"]
    assert 0 < trainer.monitors.get_latest("HostFreeMemory (GB)") <= psutil.virtual_memory().total / 2**30
    assert log.text.count("There is no GPU") == 2


@pytest.mark.parametrize("driver_fails", [False, True])
def test_with_simulated_gpus(monkeypatch, log, driver_fails):
    def utilization(handle):
        if driver_fails:
            raise OSError("GPU is lost")
        return SimpleNamespace(gpu=handle)

    nvml = SimpleNamespace(
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetHandleByIndex=lambda index: 10 * index,
        nvmlDeviceGetHandleByUUID=lambda uuid: 99,
        nvmlDeviceGetUtilizationRates=utilization,
        NVMLError=OSError,
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setattr(resources, "visible_gpus", lambda: ["3", "GPU-a"])
    monkeypatch.setattr(resources, "count_gpus", lambda: 2)
    monkeypatch.setattr(tf.config.experimental, "get_memory_info", {"GPU:1": {"peak": 5e6}}.get)
    monkeypatch.setattr(tf.config.experimental, "reset_memory_stats", lambda device: None)
    trainer = run([tp.GPUUtilizationTracker(), tp.GPUMemoryTracker([1])], epochs=2)
    recorded = {name: trainer.monitors.get_latest(name) for name in trainer.monitors._history}
    assert recorded == {"PeakMemory(MB)/gpu:1": 5} | ({} if driver_fails else {"GPUUtil/3": 30, "GPUUtil/GPU-a": 99})
    assert log.text.count("GPU is lost") == driver_fails
