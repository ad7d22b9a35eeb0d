"""The arithmetic of Q-learning. N is the batch, K the heads, A the actions and Z the atoms."""

import numpy as np

import tensorflow as tf


def best_legal_action(q: tf.Tensor, legal: tf.Tensor) -> tf.Tensor:
    """From values [N, K, A] and a mask [N, A] to each head's choice [N, K]."""
    return tf.argmax(tf.where(legal[:, None], q, -np.inf), axis=2, output_type=tf.int32)


def select(outputs: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """From [N, K, A] or [N, K, A, Z] to [N, K] or [N, K, Z], for actions [N, K] or [N, 1]."""
    chosen = tf.one_hot(action, outputs.shape[2])
    masked = outputs * (chosen if outputs.shape.rank == 3 else chosen[..., None])
    # Without keepdims, the gradient would compute a shape on the CPU, which a GPU would have to wait for.
    return tf.squeeze(tf.reduce_sum(masked, axis=2, keepdims=True), 2)


def huber(error: tf.Tensor, delta: float) -> tf.Tensor:
    """Half the square of an error up to `delta`, and linear beyond; so its slope is the clipped error."""
    slope = tf.stop_gradient(tf.clip_by_value(error, -delta, delta))
    return slope * (error - 0.5 * slope)


def project(probabilities: tf.Tensor, reward: tf.Tensor, discount: tf.Tensor, support: np.ndarray) -> tf.Tensor:
    """The distribution of `reward + discount * return` on the support (Bellemare et al., 2017): [N, K, Z].

    Each atom moves, and then shares its probability between its two neighbours by how close they are.
    """
    moved = tf.clip_by_value(reward[:, None] + discount[:, None] * support, support[0], support[-1])
    position = (moved - support[0]) * ((len(support) - 1) / (support[-1] - support[0]))
    shares = tf.nn.relu(1 - tf.abs(position[:, :, None] - np.arange(len(support), dtype=np.float32)))
    return tf.matmul(probabilities, shares)
