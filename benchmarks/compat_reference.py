"""Records what the old-style test programs give on real Tensorpack and TensorFlow 1.15, for tests/compat to compare.

    python3.7 -m venv tf1 && tf1/bin/pip install tensorflow-cpu==1.15.0 'protobuf<3.21' 'numpy<1.19' tensorpack==0.11
    tf1/bin/pip install --no-deps --target older tensorpack==0.8.9
    python -m benchmarks.compat_reference tf1/bin/python older

The DQN has habits that 0.11 dropped, so it runs on 0.8.9. TensorFlow 1.15 has no CPU kernels for the ResNet's NCHW
and half precision, so it is recorded with NHWC and float32.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

_TESTS = Path(__file__).parent.parent / "tests"
_ARGUMENTS = {
    "convnet": ["--dropout", "0"],
    "dqn": [],
    "agents": [],
    "speech": [],
    "resnet": ["--format", "NHWC", "--dtype", "float32"],
    "quantized": [],
    "contrib_calls": [],
}

# Tensorpack has three races, which are removed: towers take the queue's batches in turn, no weight is updated before
# all costs and gradients are known, and the global step advances last. It is told that there are GPUs. Two of the DQN's
# habits are missing from these releases, and are spelled out: a tensor's `assign`, and `Trainer(config).train()`.
_LAUNCHER = """
import os, runpy, sys, types
import tensorflow as tf
import tensorpack
from tensorpack import QueueInput, SyncMultiGPUTrainer, launch_train_with_config
from tensorpack.callbacks.steps import MaintainStepCounter

def in_turn(self, dequeue=QueueInput._get_input_tensors):
    with tf.control_dependencies(vars(self).get("earlier", [])):
        self.earlier = dequeue(self)
    return self.earlier

def compute(self, cost, *args, plain=tf.train.Optimizer.compute_gradients, **kwargs):
    pairs = plain(self, cost, *args, **kwargs)
    for tensor in [cost] + [gradient for gradient, _ in pairs if gradient is not None]:
        tf.add_to_collection("before the update", tensor)
    return pairs

def apply(self, *args, plain=tf.train.Optimizer.apply_gradients, **kwargs):
    with tf.control_dependencies(tf.get_collection("before the update")):
        return plain(self, *args, **kwargs)

def count_last(self, plain=MaintainStepCounter._setup_graph):
    with tf.control_dependencies([self.trainer.train_op]):
        plain(self)

MaintainStepCounter._setup_graph = count_last
QueueInput._get_input_tensors = in_turn
tf.train.Optimizer.compute_gradients, tf.train.Optimizer.apply_gradients = compute, apply
tf.test.is_gpu_available = tf.test.is_built_with_cuda = lambda: True
tf.Tensor.assign = lambda tensor, value: tf.assign(tensor, value)
tensorpack.SyncMultiGPUTrainer = lambda config: types.SimpleNamespace(
    train=lambda: launch_train_with_config(config, SyncMultiGPUTrainer(config.nr_tower))
)
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def record(name: str, python: str, packages: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        script = _TESTS / "compat" / "programs" / f"{name}.py"
        command = [python, "-B", "-c", _LAUNCHER, str(script), "--logdir", folder, *_ARGUMENTS[name]]
        subprocess.run(command, check=True, env={**os.environ, "PYTHONPATH": packages})
        return json.loads(Path(folder, "result.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", help="an interpreter with Tensorpack 0.11 and TensorFlow 1.15")
    parser.add_argument("older", help="a folder with Tensorpack 0.8.9")
    parser.add_argument("--only", nargs="+", choices=_ARGUMENTS, default=list(_ARGUMENTS))
    args = parser.parse_args()
    folder = _TESTS / "data" / "tensorpack" / "programs"
    folder.mkdir(exist_ok=True)
    for name in args.only:
        result = record(name, args.python, os.path.abspath(args.older) if name == "dqn" else "")
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in result.items())
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
