"""Print the versions, hardware and settings that a bug report needs."""

import argparse

from towerpack.utils.env_info import environment_rows, format_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(args: argparse.Namespace) -> None:
    print(format_rows(environment_rows() + _tensorflow_rows()))


def _tensorflow_rows() -> list[tuple[str, str]]:
    try:
        import tensorflow as tf

        build = tf.sysconfig.get_build_info()
        gpus = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.list_physical_devices("GPU")]
    except Exception as error:  # a broken installation is when this command is needed most
        return [("TensorFlow fails", f"{type(error).__name__}: {error}")]
    cuda = f"CUDA {build.get('cuda_version')}, cuDNN {build.get('cudnn_version')}"
    return [
        ("TensorFlow build", f"{tf.__version__}, {cuda if build.get('is_cuda_build') else 'no CUDA'}"),
        ("TensorFlow GPUs", ", ".join(gpu.get("device_name", "unnamed") for gpu in gpus) or "none"),
    ]
