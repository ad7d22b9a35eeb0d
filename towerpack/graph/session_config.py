"""The settings of sessions and of their calls."""

from typing import Any

from towerpack.graph.devices import start_cuda
import tensorflow as tf


def get_default_sess_config(mem_fraction: float = 0.99) -> tf.compat.v1.ConfigProto:
    """towerpack's session settings; `mem_fraction` caps the share of each GPU's memory."""
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    config.gpu_options.per_process_gpu_memory_fraction = mem_fraction
    config.gpu_options.allow_growth = True
    # Arithmetic optimisation reorders sums according to what is fetched, so a summary would change the weights.
    rewrites = config.graph_options.rewrite_options
    rewrites.arithmetic_optimization = rewrites.OFF
    return config


def session_config_for(graph: tf.Graph, config: tf.compat.v1.ConfigProto | None = None) -> tf.compat.v1.ConfigProto:
    """A copy of `config`, or the default one, with as many logical CPU devices as `graph` needs."""
    start_cuda()  # as the session would, but quietly
    result = get_default_sess_config()
    if config is not None:
        result.MergeFrom(config)
        if config.HasField("gpu_options"):
            result.gpu_options.CopyFrom(config.gpu_options)
    specs = [tf.DeviceSpec.from_string(device) for device in {op.device for op in graph.get_operations()}]
    last_cpu = max((spec.device_index or 0 for spec in specs if spec.device_type == "CPU"), default=0)
    result.device_count["CPU"] = max(result.device_count.get("CPU", 1), last_cpu + 1)
    return result


def merge_run_options(options: Any, more: Any) -> Any:
    """Either may be None."""
    if more is None or options is None:
        return more if options is None else options
    merged = tf.compat.v1.RunOptions()
    merged.MergeFrom(options)
    merged.MergeFrom(more)
    merged.trace_level = max(options.trace_level, more.trace_level)
    return merged
