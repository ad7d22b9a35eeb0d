"""The lines of the user's program that made an op."""

import contextlib
import linecache
import os
import re
from typing import Any

import tensorflow as tf

_TOWERPACK, _TENSORFLOW = os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(tf.__file__) + os.sep
_LIBRARIES = (_TOWERPACK, _TENSORFLOW, contextlib.__file__)
# TensorBoard holds the code of `tf.summary`.
_COMPANIONS = re.compile(r".*[/\\]((keras|tf_keras|keras_hub)[/\\]src|tensorboard[/\\](plugins|util))[/\\]")
_TOWER_FUNCTION = os.path.join(_TOWERPACK, "tfutils", "tower.py")


def source_lines(op: tf.Operation) -> str:
    """The user's lines that made `op`, formatted as in a traceback, each after a line break.

    For an op in a tower these are the calls from `build_graph` on; for any other op, only the innermost call.
    """
    frames = list(op.traceback or ())
    start = next((at for at, frame in enumerate(frames) if frame.filename == _TOWER_FUNCTION), None)
    own = [frame for frame in frames[start:] if _is_users(frame)]
    return "".join(
        f'\n  File "{one.filename}", line {one.lineno}, in {one.name}'
        + f"\n    {linecache.getline(one.filename, one.lineno).strip()}".rstrip()
        for one in (own[-1:] if start is None else own)
    )


def _is_users(frame: Any) -> bool:
    return not (frame.filename.startswith(_LIBRARIES) or _COMPANIONS.match(frame.filename))


def is_users_call(op: tf.Operation) -> bool:
    """Whether the user's code made `op` by calling TensorFlow directly, and not through a layer."""
    outside = [frame for frame in op.traceback or () if not frame.filename.startswith(_TENSORFLOW)]
    return bool(outside) and _is_users(outside[-1])


def describe_origin(op: tf.Operation, forward: tf.Operation | None = None) -> str:
    """Such as "'fc/MatMul' (MatMul), made at:" and the source lines. A gradient op gets its `forward` op's lines."""
    words = f"{op.name!r} ({op.type})"
    if forward is not None:
        return f"{words}, in the gradient of {describe_origin(forward)}"
    lines = source_lines(op)
    return f"{words}, made at:{lines}" if lines else words
