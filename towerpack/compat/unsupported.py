"""What is not supported, and what to use instead."""

from typing import Any, NoReturn

# Tensorpack's names have no dots. TensorFlow's and Horovod's do, and their advice also covers every name below them.
_ADVICE = {
    "IAAugmentor": "the imgaug library needs NumPy 1, so use imgaug.Albumentations or the built-in augmentors",
    "CaffeLMDB": "Caffe is gone, so use LMDBDataDecoder, with a decoder for its Datum that protoc has made",
    "get_caffe_pb load_caffe": "convert the weights to npz once where Caffe still runs, and load that with SmartInit",
    "TFLocalCLIDebugHook": "TensorFlow's old debugger needs its own session, so use InjectShell or ProcessTensors",
    "FeedfreeTrainerBase MultiGPUTrainerBase": "subclass TowerTrainer, build the graph in __init__ and set train_op",
    "DistributedParameterServerBuilder DistributedReplicatedBuilder": "use DistributedTrainerReplicated",
    "tf.estimator tf.contrib.learn tf.contrib.estimator tf.contrib.tpu": "write a ModelDesc and use a trainer",
    "tf.examples": "use tensorpack.dataflow.dataset",
    "tf.contrib.cudnn_rnn": "use tf.nn.rnn_cell with tf.nn.dynamic_rnn",
    "tf.contrib.nccl": "use SyncMultiGPUTrainerReplicated(mode='nccl')",
    "tf.contrib.data": "use tf.data or tf.data.experimental",
    "tf.contrib.distributions": "use tf.distributions",
    "tf.contrib.image": "use tf.image, or imgaug in the dataflow",
    "tf.contrib.lookup": "use tf.lookup",
    "tf.contrib.losses tf.contrib.slim.losses": "use tf.losses",
    "tf.contrib.memory_stats": "use the GPUMemoryTracker callback",
    "tf.contrib.metrics tf.contrib.slim.metrics": "use tf.metrics",
    "tf.contrib.opt": "use an optimizer from tf.train, with apply_grad_processors for weight decay",
    "tf.contrib.summary": "use tf.summary",
    "tf.contrib.slim.nets": "copy the network's source into the program",
    "tf.contrib.rnn": "use tf.nn.rnn_cell, tf.nn.dynamic_rnn or tf.nn.bidirectional_dynamic_rnn",
    "tf.contrib.layers tf.contrib.slim": "use tf.layers, tf.nn or Tensorpack's layers",
    "tf.contrib": "look for it in tf.compat.v1, or copy its source into the program",
    "hvd.DistributedOptimizer": "HorovodTrainer averages the gradients itself, so give it the plain optimizer",
}
ADVICE = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


class UnsupportedError(NotImplementedError):
    """An old program used a name that towerpack does not have. The message says what to use instead."""


def explanation(name: str) -> str | None:
    """What to tell somebody who uses `name`, if there is advice for it or for something above it."""
    listed = name
    while listed and listed not in ADVICE:
        listed = listed.rpartition(".")[0]
    return f"{name} is not supported by towerpack; {ADVICE[listed]}" if listed else None


class StandIn(type):
    """The type of a name that can be imported, subclassed and given to `isinstance`, but fails in any other use."""

    _explanation: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(cls._explanation)

    def __getattr__(cls, name: str) -> NoReturn:
        if name.startswith("_"):  # Python and debuggers probe for these
            raise AttributeError(name)
        raise UnsupportedError(cls._explanation)


def stand_in(name: str) -> StandIn:
    return StandIn(name.rpartition(".")[2], (), {"_explanation": explanation(name), "__all__": ()})
