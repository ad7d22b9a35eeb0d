"""The Q-network: a torso that suits the observations, and one or more heads."""

import numpy as np
from gymnasium.spaces import Box

import towerpack as tp
import tensorflow as tf

from .backbone import Backbone
from .environments import Task
from .errors import UsageError
from .own_network import load_network
from .settings import Settings

_WIDEST_RANGE = 1000  # a space with wider bounds usually means that it has none, so they are not used for scaling


class OwnTorso:
    """The user's function or backbone, for one network: the online and the target network each have their own."""

    def __init__(self, settings: Settings, frame: Box):
        self._settings, self._frame = settings, frame
        self._backbone: Backbone | None = None

    def __call__(self, state: tf.Tensor, training: bool) -> tf.Tensor:
        settings, frame = self._settings, self._frame
        if settings.preset == "vector":
            frames = tf.unstack(normalize(state, frame.low, frame.high), axis=1)
            x = tf.concat(frames, -1) if frame.shape else tf.stack(frames, 1)
        else:
            x = as_pictures(state, frame)
        if settings.backbone:
            self._backbone = self._backbone or Backbone(settings.backbone)
            is_centred = 0 < abs(frame.low.min()) <= _WIDEST_RANGE
            features = self._backbone((x + 1) / 2 if is_centred else x)
        else:
            features = load_network(settings)(x, training)
        if not (tf.is_symbolic_tensor(features) and features.shape.rank and features.shape[1:].is_fully_defined()):
            raise UsageError(
                f"{settings.network or settings.backbone} gave {features!r:.100} for a state of shape {x.shape}; "
                "make it return features of that state, as a tensor [batch, ...] of known sizes"
            )
        return tf.reshape(tf.cast(features, tf.float32), [-1, features.shape[1:].num_elements()])


def q_network(state: tf.Tensor, settings: Settings, task: Task, *, features: tf.Tensor | None = None) -> tf.Tensor:
    """From states [N, history, ...] to values [N, heads, actions], or C51's logits [N, heads, actions, atoms].

    `features` take the place of the preset's torso.
    """
    small_weights = tf.compat.v1.variance_scaling_initializer(1 / 3, distribution="uniform")
    with tp.argscope([tp.Conv2D, tp.FullyConnected], kernel_initializer=small_weights):
        features = torso(state, settings, task.frame) if features is None else features
        heads = [head(f"head{index}", features, settings, task.actions) for index in range(settings.heads)]
    return tf.stack(heads, axis=1)


def torso(state: tf.Tensor, settings: Settings, frame: Box) -> tf.Tensor:
    if settings.preset == "vector":
        return tp.FullyConnected("fc0", normalize(state, frame.low, frame.high), settings.hidden, activation=tf.nn.relu)
    x = as_pictures(state, frame)
    with tp.argscope(tp.Conv2D, padding="valid", activation=tf.nn.relu):
        if settings.preset == "grid":  # Young and Tian, 2019
            return tp.Conv2D("conv0", x, 16, 3)
        x = tp.Conv2D("conv0", x, 32, 8, strides=4)  # Mnih et al., 2015
        x = tp.Conv2D("conv1", x, 64, 4, strides=2)
        return tp.Conv2D("conv2", x, 64, 3)


def head(name: str, features: tf.Tensor, settings: Settings, actions: int) -> tf.Tensor:
    atoms = [settings.atoms] if settings.categorical else []

    def outputs(layer: str, count: int) -> tf.Tensor:
        flat = tp.FullyConnected(layer, hidden, count * settings.atoms if atoms else count)
        return tf.reshape(flat, [-1, count, *atoms]) if atoms else flat

    with tf.compat.v1.variable_scope(name):
        hidden = tp.FullyConnected("fc", features, settings.hidden, activation=tf.nn.relu)
        if not settings.dueling:
            return outputs("q", actions)
        advantage = outputs("advantage", actions)
        return outputs("value", 1) + advantage - tf.reduce_mean(advantage, axis=1, keepdims=True)


def as_pictures(state: tf.Tensor, frame: Box) -> tf.Tensor:
    return normalize(history_as_channels(state), frame.low.min(), frame.high.max())


def history_as_channels(state: tf.Tensor) -> tf.Tensor:
    """[N, history, H, W] or [N, history, H, W, C] -> [N, H, W, C * history]."""
    moved = tf.transpose(state, [0, *range(2, state.shape.rank), 1])
    return tf.reshape(moved, [-1, *moved.shape[1:3], moved.shape[3:].num_elements()])


def normalize(x: tf.Tensor, low: np.ndarray, high: np.ndarray) -> tf.Tensor:
    """Floats in [-1, 1] where there are bounds, or in [0, 1] where those start at 0. Unbounded values stay."""
    low, high = (np.clip(bound.astype(np.float64), -1e9, 1e9) for bound in (low, high))
    bounded = (low < high) & (high - low <= _WIDEST_RANGE)
    centre = np.where(bounded & (low != 0), (low + high) / 2, 0)
    scale = 1 / np.where(bounded, high - centre, 1)
    x = tf.cast(x, tf.float32)
    return (x - centre if centre.any() else x) * scale
