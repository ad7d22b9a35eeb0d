"""The models in Keras's own layers."""

from typing import Any

from benchmarks.models import CLASSES, CONVNET_FILTERS, HEADS, HIDDEN, RESNET_FILTERS, WIDTH, Work
import keras
from keras import layers


def mlp(x: Any) -> Any:
    return layers.Dense(HIDDEN, "relu")(layers.Dense(HIDDEN, "relu")(x))


def convnet(x: Any) -> Any:
    for filters in CONVNET_FILTERS:
        x = layers.MaxPool2D()(layers.Conv2D(filters, 3, padding="same", activation="relu")(x))
    return layers.Dense(HIDDEN, "relu")(layers.Flatten()(x))


def resnet(x: Any) -> Any:
    def conv(x: Any, filters: int, side: int = 3, stride: int = 1) -> Any:
        return layers.BatchNormalization(momentum=0.9)(layers.Conv2D(filters, side, stride, "same", use_bias=False)(x))

    x = layers.ReLU()(conv(x, RESNET_FILTERS[0]))
    for filters in RESNET_FILTERS:
        stride = filters // x.shape[3]
        y = conv(layers.ReLU()(conv(x, filters, stride=stride)), filters)
        x = layers.ReLU()(y + (x if stride == 1 else conv(x, filters, 1, stride)))
    return layers.GlobalAveragePooling2D()(x)


def transformer(x: Any) -> Any:
    normal = layers.LayerNormalization(epsilon=1e-5)(x)
    x += layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(normal, normal)
    x += layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "relu")(layers.LayerNormalization(epsilon=1e-5)(x)))
    return layers.GlobalAveragePooling1D()(x)


_BODIES = {body.__name__: body for body in (mlp, convnet, resnet, transformer)}


def compiled_model(work: Work, **options: Any) -> keras.Model:
    x = keras.Input(work.shape)
    model = keras.Model(x, layers.Dense(CLASSES)(_BODIES[work.name](x)))
    work.check_size(sum(variable.shape.num_elements() for variable in model.trainable_variables))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), **options)
    return model
