"""Stateless random ops that give the same numbers under XLA as outside it."""

from collections.abc import Sequence

from towerpack.train.compiled.constants import depends_on_values
import tensorflow as tf

_PHILOX, _AUTOMATIC = 1, 3  # TensorFlow's own kernels take Philox for both; XLA may not
_BITS, _UNIFORM = "StatelessRandomUniformFullIntV2", "StatelessRandomUniformV2"
_SCRAMBLING_KEY = 0x02461E293EC8F720


def is_redrawn(op: tf.Operation) -> bool:
    """Whether `op` is a draw that `redraw` can repeat exactly."""
    is_uniform = op.type in (_BITS, _UNIFORM) and op.outputs[0].dtype in (tf.uint32, tf.float32)
    is_philox = is_uniform and tf.get_static_value(op.inputs[3]) in (_PHILOX, _AUTOMATIC)
    return is_philox and not depends_on_values(op.inputs[:1])


def draw_inputs(op: tf.Operation) -> list[tf.Tensor]:
    """The shape, and the seed if known, else the key and counter. XLA derives those two wrongly from most seeds."""
    shape, key, counter, _ = op.inputs
    is_seeded = key.op.type == "StatelessRandomGetKeyCounter" and counter.op is key.op
    return [shape, key.op.inputs[0]] if is_seeded else [shape, key, counter]


def redraw(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
    """Repeat the draw of `op` under XLA, from the copies of its `draw_inputs`.

    Floats are made from the bits here, since XLA would use a draw's high bits and TensorFlow uses its low ones.
    """
    shape, *state = inputs
    bits = _bits(shape, *(_key_and_counter(*state) if len(state) == 1 else state))
    return bits if op.type == _BITS else tf.bitcast(bits & 0x7FFFFF | 0x3F800000, tf.float32) - 1


def _key_and_counter(seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    counter = tf.bitcast(tf.cast(seed, tf.int64), tf.uint64)
    halves = _bits(tf.constant([2, 2]), tf.constant([_SCRAMBLING_KEY], tf.uint64), counter)
    words = tf.bitcast(halves, tf.uint64)
    return words[:1], words * tf.constant([0, 1], tf.uint64)


def _bits(shape: tf.Tensor, key: tf.Tensor, counter: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=shape, key=key, counter=counter, alg=_PHILOX, dtype=tf.uint32
    )
