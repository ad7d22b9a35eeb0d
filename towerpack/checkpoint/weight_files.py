"""Reads and writes named arrays as TensorFlow checkpoints, npz and safetensors."""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from towerpack.utils.checkpoint_paths import get_checkpoint_path
from towerpack.utils.extras import require
from towerpack.utils.fs import StrPath, as_url, atomic_path, mkdir_p, refuse_url
from towerpack.utils.store import Store, downloaded
import tensorflow as tf

_ARRAY_SUFFIXES = (".npz", ".safetensors")
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


class Weights(Mapping[str, np.ndarray]):
    """Arrays by variable name (without ':0'), each read when it is asked for."""

    def __init__(self, source: str, keys: Any, read: Callable[[str], Any]) -> None:
        self.source = source
        self._read = read
        self._keys: dict[str, str] = {}
        for key in keys:
            if not isinstance(key, str):
                raise TypeError(f"{source} has the key {key!r}; keys must be variable names such as 'conv0/W'")
            if self._keys.setdefault(variable_name(key), key) != key:
                raise ValueError(f"{source} has both {self._keys[variable_name(key)]!r} and {key!r}; remove one")

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Weights":
        return cls("the dict", values, values.__getitem__)

    def __getitem__(self, name: str) -> np.ndarray:
        key = self._keys[name]
        with _reading(f"{name!r} in {self.source}"):
            value = self._read(key)
            return np.array(value, dtype=object) if type(value) is bytes else np.asarray(value)

    def __contains__(self, name: object) -> bool:
        return name in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def variable_name(name: str) -> str:
    """'conv0/W:0' and 'conv0/W' name the same variable."""
    return name.removesuffix(":0")


def resolve_weights_path(path: StrPath) -> str:
    """Return an existing npz or safetensors file, or a checkpoint's prefix; raise if `path` means neither."""
    url, path = as_url(path), Path(path).expanduser()
    if path.suffix == ".npy":
        raise ValueError(
            f"{path} is an .npy file, which stores a dict as a pickle and so can run code. If you trust it, convert "
            "it: np.savez('weights.npz', **np.load(path, allow_pickle=True, encoding='latin1').item())"
        )
    index = str(path).removesuffix("state.npz") + "index"
    is_sidecar = path.name.endswith(".state.npz") and (url or os.path.exists(index))
    if path.suffix.lower() not in _ARRAY_SUFFIXES or is_sidecar:
        return get_checkpoint_path(url or path)
    if not (Store(url).is_file() if url else path.is_file()):
        raise FileNotFoundError(f"no weights at {url or path}: the file does not exist")
    return url or str(path)


@contextlib.contextmanager
def open_weights(path: StrPath) -> Iterator[Weights]:
    """Open weights of any supported format. Does not start TensorFlow's runtime."""
    path = source = resolve_weights_path(path)
    suffix = Path(path).suffix.lower()
    safetensors = require("safetensors") if suffix == ".safetensors" else None
    with contextlib.ExitStack() as stack:
        if as_url(source):
            path = str(stack.enter_context(downloaded(source, is_checkpoint=suffix not in _ARRAY_SUFFIXES)))
        with _reading(source):
            if safetensors:
                file = stack.enter_context(safetensors.safe_open(path, framework="np"))
                keys, read = file.keys(), file.get_tensor
            elif suffix == ".npz":
                file = np.lib.npyio.NpzFile(stack.enter_context(open(path, "rb")), allow_pickle=False)
                keys, read = file.files, file.__getitem__
            else:
                file = tf.compat.v1.train.NewCheckpointReader(stack.enter_context(readable_prefix(path)))
                keys, read = sorted(set(file.get_variable_to_shape_map()) - {_OBJECT_GRAPH}), file.get_tensor
        yield Weights(source, keys, read)


def write_weights(values: Mapping[str, Any], path: StrPath) -> None:
    """Write npz or safetensors if `path` ends so, else a checkpoint with that prefix."""
    refuse_url(path)
    path = Path(path).expanduser()
    arrays = dict(Weights.from_dict(values))
    if not arrays:
        raise ValueError(f"there are no variables to write to {path}")
    mkdir_p(path.parent)
    suffix = path.suffix.lower()
    if suffix not in _ARRAY_SUFFIXES:
        _write_checkpoint(arrays, path)
        return
    for name, array in arrays.items():
        if array.dtype.kind in "OSU":
            raise ValueError(f"{name!r} holds text or objects, which only a checkpoint can store; leave it out")
    with atomic_path(path) as temporary:
        (_write_npz if suffix == ".npz" else _write_safetensors)(arrays, temporary)


def _write_npz(arrays: dict[str, np.ndarray], path: StrPath) -> None:
    # npy has no bfloat16; float32 holds it exactly.
    widened = {name: array.astype(np.float32) for name, array in arrays.items() if array.dtype.name == "bfloat16"}
    with open(path, "wb") as file:  # to a path, NumPy would add a suffix
        np.savez(file, **{f"{name}:0": array for name, array in (arrays | widened).items()})  # type: ignore[arg-type]


def _write_safetensors(arrays: dict[str, np.ndarray], path: Path) -> None:
    safetensors = require("safetensors")
    save_file = require("safetensors.numpy").save_file
    path.touch()
    usual_mode = path.stat().st_mode
    try:
        # safetensors writes an array's memory as it lies, whatever its strides.
        save_file({name: np.require(array, requirements="C") for name, array in arrays.items()}, str(path))
    except safetensors.SafetensorError as error:
        raise ValueError(f"cannot write these variables as safetensors: {error}") from error
    if path.stat().st_mode != usual_mode:  # safetensors ignores the umask, and lets only the owner read
        path.chmod(usual_mode)


def _write_checkpoint(arrays: dict[str, np.ndarray], prefix: Path) -> None:
    if prefix.is_dir():
        raise IsADirectoryError(f"{prefix} is a folder; give a prefix such as {prefix / 'model'}")
    with tf.Graph().as_default(), tf.device("/cpu:0"):
        inputs = [tf.compat.v1.placeholder(tf.as_dtype(array.dtype)) for array in arrays.values()]
        save = tf.raw_ops.SaveV2(
            prefix=str(prefix), tensor_names=list(arrays), shape_and_slices=[""] * len(arrays), tensors=inputs
        )
        with tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"GPU": 0})) as session:
            session.run(save, dict(zip(inputs, arrays.values(), strict=True)))


def looks_like_pattern(path: StrPath) -> bool:
    return bool(re.search(r"[*?\[\\]", Path(path).as_posix()))  # Windows's separator does not count


@contextlib.contextmanager
def readable_prefix(prefix: str) -> Iterator[str]:
    """A prefix that TensorFlow can read: through links if it would take it for a glob, like `lr[0.1]/model-5`."""
    if not looks_like_pattern(prefix):
        yield prefix
        return
    folder, name = os.path.split(os.path.abspath(prefix))
    with tempfile.TemporaryDirectory() as links:
        for file in os.listdir(folder):
            if file == name or file.startswith(f"{name}."):
                os.symlink(os.path.join(folder, file), os.path.join(links, "model" + file.removeprefix(name)))
        yield os.path.join(links, "model")


@contextlib.contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise
    except Exception as error:  # each format's library has its own family of errors for a damaged file
        cause = getattr(error, "message", None) or error
        raise ValueError(f"cannot read {what}, which is damaged or of another format: {cause}") from error
