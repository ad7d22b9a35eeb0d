import numpy as np
import pytest
from gymnasium.spaces import Box

import towerpack as tp
from examples.dqn.environments import Task
from examples.dqn.model import DQN, copy_to_target
from examples.dqn.networks import history_as_channels, normalize
from examples.dqn.settings import Settings
from examples.dqn.targets import huber, project
import tensorflow as tf

BATCH, ACTIONS = 32, 4


def project_by_loops(probabilities, reward, discount, support):
    result = np.zeros(len(support))
    for atom, probability in zip(support, probabilities, strict=True):
        position = (np.clip(reward + discount * atom, support[0], support[-1]) - support[0]) / (support[1] - support[0])
        below = min(int(position), len(support) - 2)
        result[below] += probability * (below + 1 - position)
        result[below + 1] += probability * (position - below)
    return result


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def test_the_projection_matches_loops_also_on_atoms_and_beyond_the_support():
    support = np.linspace(-2, 3, 11, dtype=np.float32)
    reward = np.float32([0, 0.5, 0.3, -9, 9, 1, 0.77])
    discount = np.float32([1, 1, 0.9, 0.9, 0.9, 0, 0])
    probabilities = np.float32(softmax(np.random.default_rng(0).normal(size=(7, 2, 11))))
    found = project(*map(tf.constant, (probabilities, reward, discount)), support).numpy()
    for row, head in np.ndindex(7, 2):
        expected = project_by_loops(probabilities[row, head], reward[row], discount[row], support)
        np.testing.assert_allclose(found[row, head], expected, atol=1e-5)


def test_huber_has_the_right_values_and_slopes():
    error = tf.constant([-5, -1, 0, 0.5, 3])
    with tf.GradientTape() as tape:
        tape.watch(error)
        losses = huber(error, 2.0)
    np.testing.assert_allclose(losses, [8, 0.5, 0, 0.125, 4])
    np.testing.assert_allclose(tape.gradient(losses, error), [-2, -1, 0, 0.5, 2])


def numpy_network(weights, scope, state, settings):
    def dense(name, x):
        return x @ weights[f"{scope}/{name}/W"] + weights[f"{scope}/{name}/b"]

    features = np.maximum(dense("fc0", state.reshape(BATCH, -1)), 0)
    atoms = settings.atoms if settings.categorical else 1
    heads = []
    for head in range(settings.heads):
        hidden = np.maximum(dense(f"head{head}/fc", features), 0)
        outputs = dense(f"head{head}/{'advantage' if settings.dueling else 'q'}", hidden).reshape(BATCH, -1, atoms)
        if settings.dueling:
            outputs = outputs - outputs.mean(axis=1, keepdims=True) + dense(f"head{head}/value", hidden)[:, None]
        heads.append(outputs)
    return np.stack(heads, axis=1)


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"double": True, "history": 3},
        {"dueling": True, "heads": 3, "history": 4, "n_step": 3},
        {"categorical": True},
        {"categorical": True, "double": True, "dueling": True, "heads": 2, "history": 2, "n_step": 5},
    ],
    ids=str,
)
def test_targets_and_loss_match_numpy(variant):
    plain = {"double": False, "dueling": False, "n_step": 1}
    settings = Settings(hidden=8, atoms=7, v_min=-3.0, v_max=3.0, huber_delta=1.0, **{**plain, **variant})
    model, rng = DQN(settings, Task(Box(-np.inf, np.inf, (5,)), ACTIONS)), np.random.default_rng(0)
    history = settings.history
    frames = 3 * rng.normal(size=(BATCH, settings.window, 5))
    shift = rng.integers(1, settings.window - history + 1, BATCH)
    action, reward = rng.integers(ACTIONS, size=BATCH), 2 * rng.normal(size=BATCH)
    discount, weight = rng.choice([0, 0.81, 0.9], BATCH), rng.random((BATCH, settings.heads))
    legal = rng.random((BATCH, ACTIONS)) < 0.6
    legal[0], discount[0] = False, 0  # a finished game may allow nothing

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        inputs = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in model.inputs()]
        with tp.TowerContext("", is_training=True):
            model.build_graph(*inputs)
        assert {variable.op.name.split("/")[0] for variable in tf.compat.v1.trainable_variables()} == {"online"}
        variables = {variable.op.name: variable for variable in tf.compat.v1.global_variables()}
        copy = copy_to_target()
        session.run(tf.compat.v1.global_variables_initializer())
        weights = session.run(variables)
        feeds = dict(zip(inputs, [frames, shift, action, reward, discount, legal, weight], strict=True))
        target, error, loss = session.run(["td_target:0", "error:0", "loss:0"], feeds)
        session.run(copy)
        copied = session.run(variables)
    for name in filter(lambda name: name.startswith("target/"), weights):
        np.testing.assert_array_equal(copied[name], weights[name.replace("target", "online")])

    next_state = np.array([window[start : start + history] for window, start in zip(frames, shift, strict=True)])
    now = numpy_network(weights, "online", frames[:, :history], settings)
    later = numpy_network(weights, "target", next_state, settings)
    judge = numpy_network(weights, "online", next_state, settings) if settings.double else later
    judged = softmax(judge) @ model.support if settings.categorical else judge[..., 0]
    errors, losses = np.zeros_like(weight), np.zeros_like(weight)
    for row, head in np.ndindex(weight.shape):
        best = max(np.flatnonzero(legal[row]), key=judged[row, head].__getitem__, default=0)
        future, prediction = later[row, head, best], now[row, head, action[row]]
        if settings.categorical:
            expected = project_by_loops(softmax(future), reward[row], discount[row], model.support)
            errors[row, head] = losses[row, head] = expected @ np.log(np.maximum(expected, 1e-30) / softmax(prediction))
        else:
            expected = reward[row] + discount[row] * future[0]
            errors[row, head] = gap = abs(prediction[0] - expected)
            losses[row, head] = gap**2 / 2 if gap < 1 else gap - 0.5
        np.testing.assert_allclose(target[row, head], expected, atol=1e-4)
    np.testing.assert_allclose(error, errors.mean(axis=1), atol=1e-4)
    np.testing.assert_allclose(loss, (weight * losses).mean(), atol=1e-4)


def test_an_inference_tower_has_no_target_network_and_frames_keep_their_dtype():
    model = DQN(Settings(preset="atari", history=4, n_step=1), Task(Box(0, 255, (84, 84), np.uint8), ACTIONS))
    assert model.inputs()[0] == tf.TensorSpec([None, 5, 84, 84], tf.uint8, "frames")
    with tf.Graph().as_default(), tp.TowerContext("", is_training=False):
        assert model.build_graph(*[tf.compat.v1.placeholder(one.dtype, one.shape) for one in model.inputs()]) is None
        shapes = {variable.op.name: variable.shape for variable in tf.compat.v1.global_variables()}
    assert all(name.startswith("online/") for name in shapes)
    assert shapes["online/conv0/W"] == [8, 8, 4, 32] and shapes["online/head0/fc/W"][0] == 7 * 7 * 64


def test_only_sensible_bounds_scale_the_inputs():
    low, high = np.float32([-2, 0, -np.inf, -3e38, 4]), np.float32([6, 255, np.inf, 3e38, 4])
    np.testing.assert_allclose(normalize(tf.constant([-2.0, 51, 7, 8, 4]), low, high), [-1, 0.2, 7, 8, 4], rtol=1e-6)


def test_history_becomes_channels():
    state = np.random.default_rng(0).random((2, 3, 4, 5, 2))
    np.testing.assert_array_equal(
        history_as_channels(tf.constant(state)), np.moveaxis(state, 1, -1).reshape(2, 4, 5, 6)
    )
