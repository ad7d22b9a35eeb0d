"""What TensorFlow 1.0 renamed or reordered. The oldest programs built on Tensorpack were written before it."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

from towerpack.compat import tf1_mode
from towerpack.graph.walk import VARIABLE_OPS
from towerpack.utils.argtools import aliases, log_once
import tensorflow as tf

_v1 = tf.compat.v1
_Function = Callable[..., Any]
_PASS_NO_GRADIENT = frozenset({"OnesLike", "ZerosLike", "StopGradient"})


def _taking(function: _Function, **keywords: str) -> _Function:
    """`function`, which also takes the old `keywords`."""
    return aliases(**keywords)(lambda *args, **kwargs: function(*args, **kwargs))


def _is_axis(value: Any) -> bool:
    return isinstance(value, numbers.Integral)


def _concat(*args: Any, **kwargs: Any) -> Any:
    """`tf.concat`, also in the old order (axis, values)."""
    if args and _is_axis(args[0]):
        return tf.concat(args[1] if args[1:] else kwargs.pop("values"), args[0], *args[2:], **kwargs)
    return _taking(tf.concat, concat_dim="axis")(*args, **kwargs)


def _split(*args: Any, **kwargs: Any) -> Any:
    """`tf.split`, also in the old order (axis, number, tensor)."""
    if args and _is_axis(args[0]):
        args, kwargs = (), dict(zip(("axis", "num_split", "value", "name"), args, strict=False)) | kwargs
    return _taking(tf.split, split_dim="axis", num_split="num_or_size_splits")(*args, **kwargs)


@aliases(dims="axis")
def _reverse(tensor: Any, axis: Any, name: str | None = None) -> Any:
    """`tf.reverse`, also with the old list of one bool for each axis."""
    if isinstance(axis, list | tuple) and axis and all(isinstance(one, bool) for one in axis):
        axis = [at for at, is_reversed in enumerate(axis) if is_reversed]
    return tf.reverse(tensor, axis, name)


def _is_learned(value: Any) -> bool:
    """Whether a gradient would reach a variable through `value`."""
    pending, seen = [value.op] if tf.is_symbolic_tensor(value) else [], set()
    while pending:
        if (op := pending.pop()) not in seen and op.type not in _PASS_NO_GRADIENT:
            seen.add(op)
            pending += [one.op for one in op.inputs if one.dtype.is_floating or one.dtype == tf.resource]
    return isinstance(value, tf.Variable) or any(op.type in VARIABLE_OPS for op in seen)


def _cross_entropy(function: _Function) -> _Function:
    """`function`, also with the logits as its first positional argument, as before TensorFlow 1.0.

    TensorFlow 1 took only keywords, and TensorFlow 2 takes the labels first. So the arguments are swapped only after
    `install()`, and only if the first is surely the logits.
    """

    @aliases(targets="labels")
    @functools.wraps(function)
    def cross_entropy(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and "labels" in kwargs:
            return function(logits=args[0], **kwargs)
        if len(args) < 2 or not tf1_mode.wanted:
            return function(*args, **kwargs)
        first, second, *rest = args
        are_logits = [tf.convert_to_tensor(one).dtype.is_floating for one in (first, second)]
        if all(are_logits):
            are_logits = [_is_learned(first), _is_learned(second)]
        if are_logits == [True, False]:
            return function(second, first, *rest, **kwargs)
        if are_logits != [False, True]:
            message = "takes its first argument for the labels, unlike before TensorFlow 1.0; write labels= and logits="
            log_once(f"tf.nn.{function.__name__} {message}.", "warning")
        return function(*args, **kwargs)

    return cross_entropy


_BATCHED = """cholesky cholesky_solve fft fft2d fft3d ifft ifft2d ifft3d matrix_band_part matrix_determinant matrix_diag
    matrix_diag_part matrix_inverse matrix_set_diag matrix_solve matrix_solve_ls matrix_transpose
    matrix_triangular_solve self_adjoint_eig self_adjoint_eigvals svd"""
_CROSS_ENTROPIES = [f"{kind}_cross_entropy_with_logits" for kind in ("sigmoid", "softmax", "sparse_softmax")]

#: Names that are gone. `dir(tf)` leaves them out, since programs look there to tell the versions apart.
REMOVED = {
    "audio_summary": _taking(_v1.summary.audio, tag="name"),
    "batch_matmul": _taking(_v1.matmul, x="a", y="b", adj_x="adjoint_a", adj_y="adjoint_b"),
    "complex_abs": _v1.abs,
    "concat_v2": _v1.concat,
    "histogram_summary": _v1.summary.histogram,
    "image_summary": _taking(_v1.summary.image, max_images="max_outputs"),
    "inv": _v1.reciprocal,
    "list_diff": _v1.setdiff1d,
    "listdiff": _v1.setdiff1d,
    "merge_all_summaries": _v1.summary.merge_all,
    "merge_summary": _v1.summary.merge,
    "mul": _v1.multiply,
    "neg": _v1.negative,
    "pack": _v1.stack,
    "scalar_summary": _taking(_v1.summary.scalar, tags="name", values="tensor"),
    "select": _taking(_v1.where, t="x", e="y"),
    "sub": _v1.subtract,
    "unpack": _v1.unstack,
    **{f"batch_{name}": getattr(_v1, name) for name in _BATCHED.split()},
}
#: Functions that also take their arguments in the old order.
REORDERED = {"concat": _concat, "reverse": _reverse, "split": _split}
IMAGE = {"per_image_whitening": _v1.image.per_image_standardization}
NN = {
    "bidirectional_rnn": _v1.nn.static_bidirectional_rnn,
    "rnn": _v1.nn.static_rnn,
    "state_saving_rnn": _v1.nn.static_state_saving_rnn,
    **{name: _cross_entropy(getattr(_v1.nn, name)) for name in _CROSS_ENTROPIES},
}
TRAIN = {"SummaryWriter": _v1.summary.FileWriter}
