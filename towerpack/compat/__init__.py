"""Runs programs written for Tensorpack and TensorFlow 1. Importing it changes nothing; `install()` does."""

from towerpack.compat.installer import install
from towerpack.compat.unsupported import UnsupportedError

__all__ = ["UnsupportedError", "install"]
