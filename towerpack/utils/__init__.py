"""Logging, seeds, files, counters and timers. Nothing here needs TensorFlow."""

from towerpack.utils import logger
from towerpack.utils.checkpoint_paths import get_all_checkpoints, get_checkpoint_path
from towerpack.utils.folder_lock import FolderInUseError
from towerpack.utils.resume_error import ResumeError
from towerpack.utils.utils import fix_rng_seed, get_rng, get_tqdm, get_tqdm_kwargs, humanize_time_delta

__all__ = [
    "FolderInUseError",
    "ResumeError",
    "fix_rng_seed",
    "get_all_checkpoints",
    "get_checkpoint_path",
    "get_rng",
    "get_tqdm",
    "get_tqdm_kwargs",
    "humanize_time_delta",
    "logger",
]
