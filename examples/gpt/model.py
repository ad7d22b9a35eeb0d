"""The network: tokens [batch, length] to the next token's logits at each position, [batch, length, vocabulary]."""

import functools
from dataclasses import dataclass
from typing import Any

import towerpack as tp
import keras
import tensorflow as tf

BYTES = 256  # the size of the vocabulary when training from scratch, where a token is a byte
_SMALL = tf.random_normal_initializer(stddev=0.02)


@dataclass(frozen=True)
class Shape:
    """The options that decide the weights' shapes. A preset brings its own blocks, width and heads."""

    preset: str = ""
    length: int = 128
    blocks: int = 4
    width: int = 128
    heads: int = 4


def attention(x: tf.Tensor, heads: int) -> tf.Tensor:
    """Each position attends to itself and to those before it."""
    batch, length, width = tf.shape(x)[0], tf.shape(x)[1], x.shape[2]
    depth = width // heads
    query, key, value = (
        tf.transpose(tf.reshape(tp.FullyConnected(name, x, width), [batch, length, heads, depth]), [0, 2, 1, 3])
        for name in ("query", "key", "value")
    )
    is_future = tf.range(length) > tf.range(length)[:, None]
    scores = tf.matmul(query * depth**-0.5, key, transpose_b=True) - 1e9 * tf.cast(is_future, tf.float32)
    mixed = tf.transpose(tf.nn.softmax(scores) @ value, [0, 2, 1, 3])
    return tp.FullyConnected("merge", tf.reshape(mixed, [batch, length, width]), width)


def block(x: tf.Tensor, heads: int, dropout: float) -> tf.Tensor:
    x += tp.Dropout(attention(tp.LayerNorm("norm0", x), heads), rate=dropout)
    wide = tp.FullyConnected("widen", tp.LayerNorm("norm1", x), 4 * x.shape[2], activation=tf.nn.gelu)
    return x + tp.Dropout(tp.FullyConnected("narrow", wide, x.shape[2]), rate=dropout)


class GPT(tp.ModelDesc):
    def __init__(self, shape: Shape, dropout: float = 0, recompute: bool = False, accumulate: int = 1):
        self.shape, self.dropout, self.accumulate = shape, dropout, accumulate
        self.wrap = tp.recompute if recompute else lambda function: function

    def inputs(self) -> list[tf.TensorSpec]:
        return [tf.TensorSpec([None, None], tf.int32, "tokens"), tf.TensorSpec([None, None], tf.int32, "following")]

    def build_graph(self, tokens: tf.Tensor, following: tf.Tensor) -> tf.Tensor:
        logits = self.from_preset(tokens) if self.shape.preset else self.from_scratch(tokens)
        tf.identity(logits[:, -1], name="last_logits")
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(following, logits), name="loss")
        tp.add_moving_summary(loss)
        return loss

    def from_scratch(self, tokens: tf.Tensor) -> tf.Tensor:
        shape, variable = self.shape, functools.partial(tf.compat.v1.get_variable, initializer=_SMALL)
        x = tf.nn.embedding_lookup(variable("tokens/W", [BYTES, shape.width]), tokens)
        x += variable("positions/W", [shape.length, shape.width])[: tf.shape(tokens)[1]]
        with (
            tp.argscope([tp.FullyConnected, tp.LayerNorm], per_position=True),
            tp.argscope(tp.FullyConnected, kernel_initializer=_SMALL),
        ):
            for index in range(shape.blocks):
                with tf.compat.v1.variable_scope(f"block{index}"):
                    x = self.wrap(block)(x, shape.heads, self.dropout)
            return tp.FullyConnected("logits", tp.LayerNorm("norm", x), BYTES)

    @functools.cached_property
    def backbone(self) -> Any:
        import keras_hub

        backbone = keras_hub.models.GPT2Backbone.from_preset(self.shape.preset, dropout=self.dropout)
        if self.shape.length > backbone.max_sequence_length:
            raise ValueError(f"--length is {self.shape.length}, but the preset has {backbone.max_sequence_length}")
        for layer in backbone.transformer_layers:
            layer.call = self.wrap(layer.call)
        return backbone

    def from_preset(self, tokens: tf.Tensor) -> tf.Tensor:
        hidden = self.backbone({"token_ids": tokens, "padding_mask": tf.ones_like(tokens)})
        return self.backbone.token_embedding(hidden, reverse=True)

    def optimizer(self) -> Any:
        adam = keras.optimizers.AdamW(beta_2=0.99, weight_decay=0.1, global_clipnorm=1.0)
        no_decay = tp.VariableGroup(".*/(b|bias|beta|gamma)", weight_decay=0)
        grouped = tp.apply_variable_groups(adam, [no_decay])
        return tp.AccumGradOptimizer(grouped, self.accumulate) if self.accumulate > 1 else grouped
