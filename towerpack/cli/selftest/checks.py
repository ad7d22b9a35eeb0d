"""The self-test's checks, and their verdicts."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from towerpack.cli.selftest import runs
from towerpack.cli.selftest.worker import Worker
from towerpack.train.reduction import MODES
from towerpack.train.trainers import SyncMultiGPUTrainerParameterServer, SyncMultiGPUTrainerReplicated

PASSED, FAILED, SKIPPED, MEASURED = "passed", "FAILED", "skipped", "measured"
Outcome = tuple[str, str]  # a verdict, and what was found

# Relative to a variable's largest change. Losing one tower's gradient out of 64 gives eight times this error.
_TOLERANCE = 2e-3
_REDUCTIONS: dict[str, tuple[type, dict[str, str]]] = {
    **{f"replicated, {mode}": (SyncMultiGPUTrainerReplicated, {"mode": mode}) for mode in MODES},
    **{
        f"parameter server, {kind}": (SyncMultiGPUTrainerParameterServer, {"ps_device": kind})
        for kind in ("gpu", "cpu")
    },
}


class Row(NamedTuple):
    check: str
    verdict: str
    finding: str


def check_all(worker: Worker, towers: int, seconds: float) -> Iterator[Row]:
    """A check that fails does not stop the others."""
    try:
        machine = worker.call(runs.describe_machine, towers)
    except Exception as error:
        yield Row("devices", *_failure(error))
        return
    yield Row("devices", FAILED if machine.problem else PASSED, machine.problem or machine.description)
    expected = functools.cache(lambda: worker.call(runs.changes_on_the_cpu, towers))

    def check_reduction(*how: Any) -> Outcome:
        return compare_changes(expected(), worker.call(runs.changes_on_towers, towers, *how))

    for name, (trainer, options) in _REDUCTIONS.items():
        if options.get("mode") == "nccl" and not (machine.has_gpus and towers > 1):
            yield Row(name, SKIPPED, "NCCL needs two GPUs or more")
        else:
            yield _row(name, check_reduction, trainer, options)
    yield _row("resume", check_resume, worker, towers)
    yield _row("scaling", measure_scaling, worker, towers, seconds)


def compare_changes(expected: runs.Weights, found: runs.Weights) -> Outcome:
    gaps = {name: np.abs(found[name] - change).max() / np.abs(change).max() for name, change in expected.items()}
    worst = max(gaps, key=lambda name: np.nan_to_num(gaps[name], nan=np.inf))
    finding = f"updates differ from one large batch's on the CPU by {gaps[worst]:.1e} (limit {_TOLERANCE:.0e})"
    return (PASSED, finding) if gaps[worst] <= _TOLERANCE else (FAILED, f"{finding}, in {worst}")


def check_resume(worker: Worker, towers: int) -> Outcome:
    worker.close()  # a process keeps the cuDNN algorithms that it chose without determinism
    with tempfile.TemporaryDirectory() as unbroken, tempfile.TemporaryDirectory() as broken:
        _, expected = worker.call(runs.train_in, unbroken, towers, 6)
        worker.call(runs.train_in, broken, towers, 3)
        worker.close()
        is_resumed, found = worker.call(runs.train_in, broken, towers, 6)
    if not is_resumed:
        return FAILED, "the run did not find its checkpoint"
    if differing := [name for name in expected if not np.array_equal(expected[name], found[name])]:
        return (
            FAILED,
            f"{len(differing)} of {len(expected)} variables differ from an unbroken run's, such as {differing[0]}",
        )
    return PASSED, "bit for bit in a new process, with deterministic=True"


def measure_scaling(worker: Worker, towers: int, seconds: float) -> Outcome:
    one = worker.call(runs.samples_per_second, 1, seconds)
    if towers == 1:
        return MEASURED, f"{one:,.0f} samples/s on 1 tower"
    every = worker.call(runs.samples_per_second, towers, seconds)
    return MEASURED, f"{one:,.0f} samples/s on 1 tower, {every:,.0f} on {towers}: {every / one:.2f} times as many"


def _row(name: str, check: Callable[..., Outcome], *args: Any) -> Row:
    try:
        return Row(name, *check(*args))
    except Exception as error:
        return Row(name, *_failure(error))


def _failure(error: Exception) -> Outcome:
    """On one line, which cannot break the table."""
    return FAILED, " ".join(f"{type(error).__name__}: {error}".replace("|", "/").split())[:300]
