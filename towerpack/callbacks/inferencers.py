"""What an InferenceRunner computes from each batch."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from towerpack.callbacks.arguments import as_names
from towerpack.callbacks.base import Callback
from towerpack.callbacks.value_kinds import Fetched
from towerpack.tfutils.common import get_op_tensor_name
from towerpack.utils.argtools import log_once
from towerpack.utils.stats import BinaryStatistics, RatioCounter


class Inferencer(Callback):
    """Turns the tensors that it names, batch by batch, into scalars. Override the four methods below."""

    #: Samples in the batch that `_on_fetches` is looking at.
    samples_in_batch = 1

    def _get_fetches(self) -> Sequence[str]:
        """Return the names of tensors in the inference tower."""
        raise NotImplementedError(f"{type(self).__name__} must define _get_fetches()")

    def _before_inference(self) -> None:
        """Before each pass over the data."""

    def _on_fetches(self, results: list[Any]) -> None:
        """Take one batch's values of those tensors."""
        raise NotImplementedError(f"{type(self).__name__} must define _on_fetches(results)")

    def _after_inference(self) -> Mapping[str, Any] | None:
        """Return the scalars to record, by name."""
        return None


class ScalarStats(Inferencer):
    """The mean of each named tensor, over all the validation data, recorded as `PREFIX_NAME`.

    A batch counts by its `weighted_mean`'s weight, or else by the number of values that were averaged.
    """

    # The runner sets both, keyed by tensor name: the current batch's weight, and each weighted mean's value over the
    # whole pass.
    batch_weights: Mapping[str, int] = MappingProxyType({})
    pooled: Mapping[str, float] = MappingProxyType({})

    def __init__(self, names: str | Sequence[str], prefix: str = "validation"):
        self.names = as_names(names)
        self.prefix = prefix

    def _get_fetches(self) -> Sequence[str]:
        return self.names

    def _before_inference(self) -> None:
        self._means = [RatioCounter() for _ in self.names]

    def _on_fetches(self, results: list[Any]) -> None:
        for name, mean, result in zip(self.names, self._means, results, strict=True):
            values = Fetched.numbers("ScalarStats", name, result).values
            if weight := self.batch_weights.get(name, self.samples_in_batch):
                mean.feed(float(np.mean(values, dtype=np.float64)) * weight, weight)

    def _after_inference(self) -> Mapping[str, Any]:
        prefix = f"{self.prefix}_" if self.prefix else ""
        means = zip(self.names, self._means, strict=True)
        return {prefix + get_op_tensor_name(name)[0]: self.pooled.get(name, mean.ratio) for name, mean in means}


class ClassificationError(Inferencer):
    """The share of wrong answers over all samples, from a vector that is 1 for each wrong one."""

    def __init__(self, wrong_tensor_name: str = "incorrect_vector", summary_name: str = "validation_error"):
        self.wrong_tensor_name = wrong_tensor_name
        self.summary_name = summary_name

    def _get_fetches(self) -> Sequence[str]:
        return [self.wrong_tensor_name]

    def _before_inference(self) -> None:
        self.err_stat = RatioCounter()

    def _on_fetches(self, results: list[Any]) -> None:
        fetched = Fetched.numbers("ClassificationError", self.wrong_tensor_name, results[0])
        wrong = fetched.values
        if wrong.ndim != 1:
            raise ValueError(
                f"ClassificationError needs one value for each sample, but {self.wrong_tensor_name!r} has shape "
                f"{wrong.shape}; use ScalarStats for a value that is already a mean"
            )
        remedy = "compare the predictions with the labels, or use ScalarStats for a mean of other values"
        # A float may be a sample's rate of errors, which for an edit distance can pass 1.
        is_rate = (wrong >= 0) & ((wrong <= 1) | (wrong.dtype.kind == "f"))
        fetched.require(is_rate, "0 or 1 for each sample", remedy)
        if (wrong[np.isfinite(wrong)] % 1).any() or (wrong > 1).any():
            log_once(
                f"{self.wrong_tensor_name!r} holds values other than 0 and 1, so {self.summary_name} is their mean "
                f"and no share of wrong samples; {remedy}.",
                "warning",
            )
        self.err_stat.feed(float(wrong.sum(dtype=np.float64)), len(wrong))

    def _after_inference(self) -> Mapping[str, Any]:
        return {self.summary_name: self.err_stat.ratio}


class BinaryClassificationStats(Inferencer):
    """Precision and recall over all samples, from 0/1 predictions and labels."""

    def __init__(self, pred_tensor_name: str, label_tensor_name: str, prefix: str = "val"):
        self._names = [pred_tensor_name, label_tensor_name]
        self.prefix = prefix

    def _get_fetches(self) -> Sequence[str]:
        return self._names

    def _before_inference(self) -> None:
        self.stat = BinaryStatistics()

    def _on_fetches(self, results: list[Any]) -> None:
        for name, result in zip(self._names, results, strict=True):
            fetched = Fetched.numbers("BinaryClassificationStats", name, result)
            remedy = "apply a threshold to scores, and for more classes use KerasMetrics"
            fetched.require(np.isin(fetched.values, (1, 0, -1)), "0 or 1", remedy)
        self.stat.feed(*results)

    def _after_inference(self) -> Mapping[str, Any]:
        return {f"{self.prefix}_precision": self.stat.precision, f"{self.prefix}_recall": self.stat.recall}
