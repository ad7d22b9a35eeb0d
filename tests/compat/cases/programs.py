"""The old-style programs give what they gave on Tensorpack and TensorFlow 1.15."""

import json
import re
import runpy
import sys

import numpy as np
import pytest

from tests.compat.installed import PROGRAMS, ROOT
import tensorflow as tf
from tensorpack.utils import logger

# Each framework keeps its moving summaries under names of its own.
BOOKKEEPING = re.compile("EMA/|EMA_")


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run_program(name, *arguments):
        monkeypatch.syspath_prepend(PROGRAMS)
        monkeypatch.setattr(sys, "argv", [name, "--logdir", str(tmp_path), *arguments])
        with tf.Graph().as_default():
            runpy.run_path(str(PROGRAMS / f"{name}.py"), run_name="__main__")
        return json.loads((tmp_path / "result.json").read_text())

    yield run_program
    logger.set_logger_dir(None)


def recorded(name):
    return json.loads((ROOT / "tests/data/tensorpack/programs" / f"{name}.json").read_text())


def assert_agrees(result, expected, tolerance):
    assert np.shape(result["losses"]) == (10, 2)
    assert result["steps"] == expected["steps"]
    for key in ("losses", "validation", "predictions"):
        np.testing.assert_allclose(result[key], expected[key], rtol=tolerance, atol=tolerance, err_msg=key)
    ours, theirs = ({name for name in one["variables"] if not BOOKKEEPING.match(name)} for one in (result, expected))
    assert ours == theirs


@pytest.mark.parametrize(
    "command", ["convnet --dropout 0", "dqn", "agents", "resnet --dtype float32", "quantized"], ids=str
)
def test_the_losses_agree_step_for_step(run, command):
    assert_agrees(run(*command.split()), recorded(command.split()[0]), 1e-5)


def test_the_speech_model_agrees_and_records_its_inference_only_summary(run, tmp_path):
    assert_agrees(run("speech"), recorded("speech"), 1e-5)
    last = json.loads((tmp_path / "stats.json").read_text())[-1]
    assert last["net2/eval/summ_loss"] == pytest.approx(last["validation_loss"])


def test_half_precision_follows_single_precision(run):
    assert_agrees(run("resnet"), recorded("resnet"), 2e-2)


def test_dropout_acts_in_training_only(run):
    result = run("convnet", "--dropout", "0.5")
    assert result["losses"][0] != pytest.approx(recorded("convnet")["losses"][0], rel=1e-4)
    assert result["predictions"][:3] == pytest.approx(result["predictions"][3:])  # two equal images


def test_contrib_and_layers_make_give_and_update_the_same(run):
    result, expected = run("contrib_calls"), recorded("contrib_calls")
    assert set(result) == set(expected)
    assert [name for name in expected if result[name] != pytest.approx(expected[name], rel=1e-4, abs=1e-4)] == []
