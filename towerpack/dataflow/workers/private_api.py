"""The private APIs of TensorFlow, multiprocessing and Python's threads that forking a worker needs."""

import sys
from contextlib import suppress
from pathlib import Path

from towerpack.utils.seeds import derive_seed


def tensorflow_has_started() -> bool:
    """Whether TensorFlow has made its thread pools, for which a forked child would wait for ever."""
    if "tensorflow" not in sys.modules:
        return False
    with suppress(KeyError, AttributeError):
        if sys.modules["tensorflow.python.eager.context"].context_safe()._initialized:
            return True
    with suppress(KeyError, AttributeError):
        if sys.modules["tensorflow.python.client.session"]._python_session_create_counter.get_cell().value():
            return True
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):
            if name.read_bytes().startswith(b"tf_Compute"):
                return True
    return False


def _tensorflow_has_listed_devices() -> bool:
    with suppress(KeyError, AttributeError):
        return sys.modules["tensorflow.python.eager.context"].context_safe()._physical_devices is not None
    return False


def cuda_has_started() -> bool:
    """Whether TensorFlow or PyTorch has started CUDA. For TensorFlow, listing the devices is enough."""
    torch_cuda = sys.modules.get("torch.cuda")
    return _tensorflow_has_listed_devices() or bool(torch_cuda and torch_cuda.is_initialized())


def forget_gpus() -> None:
    """Hide the GPUs from TensorFlow in a forked child, which cannot use those that its parent has found."""
    if _tensorflow_has_listed_devices():
        with suppress(RuntimeError):  # TensorFlow is already running, and the user asked for a fork anyway
            sys.modules["tensorflow"].config.set_visible_devices([], "GPU")


def vary_tensorflows_seed(worker: int) -> None:
    """Keep a worker from repeating the others' draws after `tf.random.set_seed`.

    It is seeded once, not for each item: a new seed rewinds a traced `tf.function`, which would always draw the same.
    """
    with suppress(KeyError, AttributeError):
        context = sys.modules["tensorflow.python.eager.context"]
        if (seed := context.context_safe()._seed) is not None:
            context.set_global_seed(derive_seed(seed, "worker", worker) % 2**31)


def repair_multiprocessing() -> None:
    """Make multiprocessing's queues, locks and proxies usable after a fork. It does so only for its own children."""
    with suppress(KeyError, AttributeError):
        sys.modules["multiprocessing.util"]._run_after_forkers()


def has_other_python_threads() -> bool:
    """Also counts those that `threading` did not start."""
    return len(sys._current_frames()) > 1
