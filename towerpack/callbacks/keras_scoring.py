"""Running Keras metrics on fetched values. Imported only where Keras 3 is in use."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from towerpack.callbacks.value_kinds import Fetched
from towerpack.keras_bridge.weights import make_eager, outside_graph
from towerpack.keras_bridge.wrapping import comparing_values
import keras
from keras import metrics

_SPARSE = (
    metrics.SparseCategoricalAccuracy,
    metrics.SparseCategoricalCrossentropy,
    metrics.SparseTopKCategoricalAccuracy,
)
_ONE_HOT = (
    metrics.CategoricalAccuracy,
    metrics.CategoricalCrossentropy,
    metrics.CategoricalHinge,
    metrics.TopKCategoricalAccuracy,
)
_THRESHOLDED = (
    *(metrics.AUC, metrics.Precision, metrics.Recall, metrics.BinaryAccuracy, metrics.BinaryIoU),
    *(metrics.TruePositives, metrics.TrueNegatives, metrics.FalsePositives, metrics.FalseNegatives),
    *(metrics.PrecisionAtRecall, metrics.RecallAtPrecision),
    *(metrics.SensitivityAtSpecificity, metrics.SpecificityAtSensitivity),
)
_ENTROPIES = (metrics.BinaryCrossentropy, metrics.CategoricalCrossentropy, metrics.SparseCategoricalCrossentropy)


class Scorer:
    """One metric, which runs eagerly, so that no graph holds its state."""

    def __init__(self, metric: Any):
        if not isinstance(metric, keras.Metric):
            raise TypeError(f"KerasMetrics takes objects such as keras.metrics.AUC(), not {metric!r}")
        make_eager(metric.variables)
        self.metric = metric
        # Keras numbers unnamed metrics across the process, so a second run would otherwise get 'auc_1'.
        stem = re.sub(r"_\d+$", "", metric.name)
        self.name = stem if stem.replace("_", "") == type(metric).__name__.lower() else metric.name
        # Only Keras's own classes are known to take these kinds of values.
        is_known = type(metric).__module__.startswith("keras.") and type(metric) is not metrics.MeanMetricWrapper
        self._options = metric.get_config() if is_known else None

    def reset(self) -> None:
        self._has_seen_nan = False
        with outside_graph():
            self.metric.reset_state()

    def update(self, values: Sequence[Fetched], sample_weight: Fetched | None) -> None:
        values = [one._replace(user=f"the metric {self.name!r}") for one in values]
        self._has_seen_nan |= any(np.isnan(one.values).any() for one in values)
        if self._options is not None:
            is_unary = type(self.metric) in (metrics.Mean, metrics.Sum)
            if len(values) != 2 - is_unary:
                raise TypeError(f"the metric {self.name!r} takes {'no' if is_unary else 'a'} y_pred")
            if not is_unary:
                values[0] = _checked_truth(self.metric, self._options, _unpadded(values[0], sample_weight), values[1])
        weights = {} if sample_weight is None else {"sample_weight": sample_weight.values}
        with outside_graph(), comparing_values():
            self.metric.update_state(*(one.values for one in values), **weights)

    def results(self) -> Iterator[tuple[str, float]]:
        """(suffix for the name, value) pairs.

        After a NaN input every value is NaN. The metric's comparisons would otherwise count it as a wrong answer.
        """
        with outside_graph(), comparing_values():
            result = keras.tree.map_structure(np.asarray, self.metric.result())
        parts = {f"/{key}": part for key, part in result.items()} if isinstance(result, Mapping) else {"": result}
        for key, part in parts.items():
            for index, value in np.ndenumerate(part):
                yield key + "".join(f"/{at}" for at in index), np.nan if self._has_seen_nan else float(value)


def _unpadded(truth: Fetched, weights: Fetched | None) -> Fetched:
    """Replace the labels whose weight is 0, so that checks pass over them: they may be padding, such as -100."""
    if weights is None or not truth.has_shape(weights.shape):
        return truth
    return truth._replace(values=np.where(weights.values.reshape(truth.shape) == 0, False, truth.values))


def _checked_truth(metric: keras.Metric, options: dict[str, Any], truth: Fetched, prediction: Fetched) -> Fetched:
    """Refuse inputs that Keras would score wrongly without an error, and return the labels to give the metric.

    Class numbers become one-hot rows for a metric that needs those.
    """
    axis = options.get("axis", -1)
    classes = prediction.shape[axis] if len(prediction.shape) > 1 else 1
    has_numbers = classes > 1 and truth.has_shape(tuple(np.delete(prediction.shape, axis)))
    is_f_score = isinstance(metric, metrics.FBetaScore)
    takes_largest = isinstance(metric, _SPARSE + _ONE_HOT) or (is_f_score and options["threshold"] is None)
    is_thresholded = isinstance(metric, _THRESHOLDED) or (is_f_score and not takes_largest)

    if isinstance(metric, metrics.IoU) and not is_thresholded:
        return _checked_for_iou(metric, truth, prediction)
    if options.get("from_sorted_ids"):
        return truth
    if takes_largest and classes == 1:
        truth.refuse_shapes(prediction, "a score for each class (for two classes, use a binary metric or a threshold)")
    is_by_class = options.get("multi_label") or options.get("top_k") or options.get("class_id") is not None
    if isinstance(metric, _SPARSE):
        if not has_numbers:
            truth.refuse_shapes(prediction, "a class number for each row of scores")
        truth.require_classes(classes, options.get("ignore_class"))
    elif has_numbers and (takes_largest or is_f_score or is_by_class):
        truth.require_classes(classes)
        rows = truth.values.reshape(np.delete(prediction.shape, axis))[..., None] == np.arange(classes)
        truth = truth._replace(values=np.moveaxis(rows, -1, axis).astype(np.float32))
    elif not truth.has_shape(prediction.shape):
        truth.refuse_shapes(prediction, "a true value for each prediction")
    elif takes_largest or is_thresholded or isinstance(metric, metrics.BinaryCrossentropy):
        truth.require_probabilities("give the labels first, as 0 or 1, and the predictions second")

    if isinstance(metric, metrics.Accuracy):
        prediction.require(prediction.values % 1 == 0, "class numbers", "for scores use SparseCategoricalAccuracy")
    threshold: Any = options.get("thresholds", options.get("threshold"))
    takes_logits = options.get("from_logits") or options.get("top_k") or np.array_equal(np.ravel(threshold), [0])
    if (is_thresholded or isinstance(metric, _ENTROPIES)) and not takes_logits:
        other_way = ", or pass from_logits=True" if "from_logits" in options else ""
        prediction.require_probabilities(f"apply a sigmoid or a softmax{other_way}")
    return truth


def _checked_for_iou(metric: Any, truth: Fetched, prediction: Fetched) -> Fetched:
    shapes = []
    for one, side, is_sparse in ((truth, "true", metric.sparse_y_true), (prediction, "pred", metric.sparse_y_pred)):
        if is_sparse:
            one.require_classes(metric.num_classes, metric.ignore_class, f"for scores pass sparse_y_{side}=False")
        shapes.append(one.shape if is_sparse else tuple(np.delete(one.shape, metric.axis)))
    if np.prod(shapes[0]) != np.prod(shapes[1]):
        truth.refuse_shapes(prediction, "as many labels as predictions (see sparse_y_true and sparse_y_pred)")
    return truth
