"""Counting and hiding GPUs without starting CUDA, so that workers can still be forked."""

import os
import subprocess
from collections.abc import Callable, Collection

from towerpack.utils.argtools import log_once

__all__ = ["get_nr_gpu", "get_num_gpu"]

_VISIBLE = "CUDA_VISIBLE_DEVICES"

# Once `show_only` has hidden GPUs: all that were visible before, and the numbers among those that CUDA still shows.
_before_hiding: list[str] = []
_shown: list[int] = []


def installed_gpus() -> list[str]:
    """The UUID of each NVIDIA GPU. Empty without nvidia-smi."""
    try:
        listing = subprocess.run(
            ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):  # it is missing, or hangs
        return []
    return listing.stdout.split() if listing.returncode == 0 else []


def visible_gpus() -> list[str]:
    """The index or UUID of each GPU that CUDA would show to this process."""
    installed = installed_gpus()
    chosen = os.environ.get(_VISIBLE)
    if chosen is None or not installed:
        return [str(index) for index in range(len(installed))]
    visible = []
    for entry in (part.strip() for part in chosen.split(",")):
        # Like CUDA, take the start of a UUID for the whole, and stop at the first entry that names no GPU.
        uuids = [uuid for uuid in installed if entry.startswith("GPU-") and uuid.upper().startswith(entry.upper())]
        if entry.startswith("MIG-") or (entry.isdigit() and int(entry) < len(installed)):
            visible.append(entry)
        elif uuids:
            visible.append(uuids[0])
        else:
            break
    return visible


def get_num_gpu() -> int:
    """The number of NVIDIA GPUs that this process may use; 0 without any."""
    return len(visible_gpus())


get_nr_gpu = get_num_gpu


def numbered_gpus() -> list[str]:
    """`visible_gpus` as it was before `show_only`. A program's GPU numbers count in this list."""
    return _before_hiding or visible_gpus()


def show_only(numbers: Collection[int], count_gpus: Callable[[], int]) -> bool:
    """Hide all GPUs but `numbers` for the rest of the process, and start CUDA by calling `count_gpus`.

    Returns False if that had no effect, because CUDA had started already.
    """
    gpus, own = numbered_gpus(), sorted(set(numbers))
    if _shown or own[-1] >= len(gpus) or len(own) == len(gpus):
        return True
    # A GPU keeps its number wherever it can, so that no number means one GPU to the program and another to CUDA.
    moved = (number for number in own if number >= len(own))
    order = [index if index in own else next(moved) for index in range(len(own))]
    earlier, os.environ[_VISIBLE] = os.environ.get(_VISIBLE), ",".join(gpus[number] for number in order)
    if count_gpus() == len(own):
        _before_hiding[:], _shown[:] = gpus, order
    elif earlier is None:
        del os.environ[_VISIBLE]
    else:
        os.environ[_VISIBLE] = earlier
    return bool(_shown)


def has_hidden_gpus() -> bool:
    return bool(_shown)


def gpu_index(number: int) -> int:
    """TensorFlow's index for the GPU that the program calls `number`. A hidden GPU is mapped to a visible one."""
    if number in _shown:
        return _shown.index(number)
    if not len(_shown) <= number < len(_before_hiding):
        return number
    index = number % len(_shown)
    log_once(
        f"GPU {number} is not this rank's, so its work goes to GPU {_shown[index]}. "
        "To let a rank use other GPUs, set TOWERPACK_REWRITES_OFF=own_gpus.",
        "warning",
    )
    return index


def gpu_uuids(numbers: Collection[int]) -> list[str]:
    """The UUIDs of these GPUs, which identify them even across containers. Empty without nvidia-smi."""
    installed, visible = installed_gpus(), visible_gpus()
    entries = [visible[index] for index in map(gpu_index, numbers) if index < len(visible)]
    return [installed[int(entry)] if entry.isdigit() else entry for entry in entries]
