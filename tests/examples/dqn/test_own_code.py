"""Users' own networks, backbones and environments, through the Python API."""

import sys

import gymnasium as gym
import numpy as np
import pytest

import towerpack as tp
from examples.dqn import api, run_folder
from examples.dqn.errors import UsageError
from tests.examples.dqn.toy_envs import Corridor, Echo
from tests.examples.test_finetune import save_tiny_preset
import keras

SHORT = {"steps": 60, "warmup": 20, "envs": 2, "hidden": 8, "batch_size": 8, "eval_episodes": 2, "capacity": 200}
SHARED = keras.layers.Dense(4)


def noisy(state, training):
    x = keras.layers.Dense(8, kernel_regularizer="l2")(state)
    x = keras.layers.BatchNormalization()(x, training=training)
    return tp.FullyConnected("mine", keras.layers.Dropout(0.1)(x, training=training), 8)


def shared(state, training):
    return SHARED(state)


def uncalled(state, training):
    return keras.layers.Dense(4)


def camera():
    return Echo(gym.spaces.Box(0, 255, (2, 16, 16), np.uint8), gym.spaces.MultiDiscrete([2, 3], start=[0, 5]))


def CartPole():
    return gym.wrappers.TimeLimit(Corridor(), 5000)


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])


def test_a_keras_network_has_a_target_of_its_own_and_resumes_unnamed(tmp_path, capsys):
    api.train(tmp_path, env=CartPole, network=noisy, **SHORT, target_period=1, episode_limit=5)
    before = tp.load_checkpoint_vars(tmp_path)
    agent = api.train(tmp_path, steps=80)
    after = tp.load_checkpoint_vars(tmp_path)
    for name in ("dense/kernel", "batch_normalization/moving_mean", "mine/W"):
        assert not np.array_equal(before[f"online/{name}"], after[f"online/{name}"])
        np.testing.assert_array_equal(after[f"target/{name}"], after[f"online/{name}"])
    assert (agent.act(0, [0, 1, 0]), agent.act(0, [1, 0, 0]), agent.evaluate(3)["episodes"]) == (1, 0, 3)
    assert "regularization losses" not in capsys.readouterr().out and tp.logger.get_logger_dir() is None
    with pytest.raises(UsageError, match="it must take render_mode"):
        agent.film(str(tmp_path / "film.gif"), 1, 5)


def test_a_backbone_starts_from_its_preset_and_learns(tmp_path):
    save_tiny_preset(tmp_path / "preset")
    agent = api.train(tmp_path / "run", env=camera, backbone=str(tmp_path / "preset"), **SHORT, learning_rate=1e-5)
    trained = tp.load_checkpoint_vars(tmp_path / "run")["online/backbone/conv1_conv/kernel"]
    first = sys.modules["keras_hub"].models.Backbone.from_preset(str(tmp_path / "preset")).get_weights()[0]
    assert 0 < np.abs(trained - first).max() < 1e-3
    assert agent.act(camera().reset()[0], ([0, 1], [0, 0, 1])).tolist() == [1, 7]


def test_a_function_wins_over_a_built_in_id_and_keeps_its_time_limit(tmp_path):
    settings, task = run_folder.settle(tmp_path, {"env": f"{__name__}:CartPole"})
    assert (task.frame.shape, settings.episode_limit) == ((3,), 5000)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": shared}, "shares online/dense/kernel"),
        ({"network": uncalled}, "return features of that state"),
        ({"network": camera}, r"take \(state, training\)"),
        ({"network": lambda state, training: state}, "top level of a file"),
        ({"backbone": "any"}, "needs pictures"),
        ({"env": f"{__name__}:absent"}, "neither defines nor registers"),
        ({"env": "numpy:eye", "env_kwargs": {"N": 1}}, "return one gymnasium.Env"),
        ({"channels": "first"}, "more axes"),
        ({"step": 3}, "no setting step"),
    ],
)
def test_mistakes(tmp_path, settings, message):
    with pytest.raises((UsageError, ValueError), match=message):
        api.train(tmp_path, **SHORT | settings)
