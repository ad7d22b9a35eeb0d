"""Slices whose bounds vary. XLA moves such a slice into range, and gets some kinds wrong."""

from collections.abc import Sequence

from towerpack.train.compiled.value_flow import varies
import tensorflow as tf

SLICES = frozenset({"Slice", "StridedSlice"})


def is_sliced_alike(op: tf.Operation) -> bool:
    """Whether the bounds are fixed, or of a kind that XLA gets right: a window of fixed size, or `x[:, index]`."""
    if not varies(*op.inputs[1:]):
        return True
    steps_or_sizes = tf.get_static_value(op.inputs[-1])
    if steps_or_sizes is None:
        return False
    if op.type == "Slice":
        return bool((steps_or_sizes >= 0).all())
    whole = op.get_attr("begin_mask") & op.get_attr("end_mask")
    simple = whole | op.get_attr("shrink_axis_mask") | op.get_attr("ellipsis_mask") | op.get_attr("new_axis_mask")
    return simple == 2 ** len(steps_or_sizes) - 1 and bool((steps_or_sizes == 1).all())


def slice_guard(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> tf.Tensor | None:
    """Whether the slice lies in range. None for fixed bounds, which compiling checks."""
    if not varies(op.inputs[1]):
        return None
    begin, shape = inputs[1], tf.shape(inputs[0], inputs[1].dtype)
    if op.type == "Slice":
        return tf.reduce_all((begin >= 0) & (begin <= shape - tf.maximum(inputs[2], 0)))
    return tf.reduce_all([(-shape[axis] <= begin[at]) & (begin[at] < shape[axis]) for at, axis in _indexed_axes(op)])


def _indexed_axes(op: tf.Operation) -> list[tuple[int, int]]:
    """For each single index of a StridedSlice, its place among the bounds and its axis."""
    places = [place for place in range(op.inputs[1].shape[0]) if not _is_set(op, "new_axis_mask", place)]
    dots = next((place for place in places if _is_set(op, "ellipsis_mask", place)), -1)
    return [
        (place, axis - len(places) if 0 <= dots < place else axis)
        for axis, place in enumerate(places)
        if _is_set(op, "shrink_axis_mask", place)
    ]


def _is_set(op: tf.Operation, mask: str, place: int) -> bool:
    return bool(op.get_attr(mask) >> place & 1)
