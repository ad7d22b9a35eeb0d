"""Signals to real processes."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.processes import Child
from tests.train import signal_programs as programs
from tests.training import train
from towerpack.utils.folder_lock import FolderInUseError
import tensorflow as tf


def wait_for(path):
    deadline = time.monotonic() + 120
    while not path.exists():
        assert time.monotonic() < deadline, f"{path.name} never came"
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGTERM, "SystemExit: 143"), (signal.SIGINT, "KeyboardInterrupt: ")]
)
def test_a_signal_to_the_whole_group_saves(tmp_path, number, ending):
    with Child(programs.train_for_ever, tmp_path) as child:
        wait_for(tmp_path / "started")
        with pytest.raises(FolderInUseError, match=f"process {child.process.pid}"):
            train(folder=tmp_path)
        os.killpg(child.process.pid, number)
        assert child.result() == ending
    last_step = int((tmp_path / "last step").read_text())
    assert last_step == tf.train.load_variable(str(tmp_path), "global_step")


def test_a_second_ctrl_c_ends_a_step_that_hangs(tmp_path):
    with Child(programs.hang_in_a_step, tmp_path) as child:
        wait_for(tmp_path / "started")
        for _ in range(60):
            if child.process.is_alive():
                os.kill(child.process.pid, signal.SIGINT)
                time.sleep(0.3)
        assert child.result() == 130


def test_a_few_kills_lose_nothing():
    result = subprocess.run([sys.executable, "-m", "benchmarks.kills", "--kills", "3"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert "nothing lost" in result.stdout
