"""Counters for averages and ratios."""

from typing import Any

import numpy as np

__all__ = ["Accuracy", "BinaryStatistics", "RatioCounter", "StatCounter"]


class StatCounter:
    """Keeps the values that it is fed, and gives their statistics."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._values: list[Any] = []

    def feed(self, v: Any) -> None:
        self._values.append(v)

    def samples(self) -> list[Any]:
        return self._values

    def _fed(self) -> list[Any]:
        if not self._values:
            raise ValueError("this StatCounter has no values yet; check its count first")
        return self._values

    @property
    def count(self) -> int:
        return len(self._values)

    @property
    def average(self) -> Any:
        return np.mean(self._fed())

    @property
    def sum(self) -> Any:
        return np.sum(self._values)

    @property
    def max(self) -> Any:
        return max(self._fed())

    @property
    def min(self) -> Any:
        return min(self._fed())


class RatioCounter:
    """The share of events among trials; 0 before any trial."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.count: float = 0
        self.total: float = 0

    def feed(self, count: float, total: float = 1) -> None:
        # Python numbers, so that a narrow NumPy type cannot overflow.
        self.count += np.asarray(count).item()
        self.total += np.asarray(total).item()

    @property
    def ratio(self) -> float:
        return self.count / self.total if self.total else 0.0


class Accuracy(RatioCounter):
    """A RatioCounter of right answers."""

    @property
    def accuracy(self) -> float:
        return self.ratio


class BinaryStatistics:
    """Precision and recall of 0/1 predictions."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._precision = RatioCounter()
        self._recall = RatioCounter()

    def feed(self, pred: Any, label: Any) -> None:
        predicted, actual = np.asarray(pred) == 1, np.asarray(label) == 1
        if predicted.shape != actual.shape:
            raise ValueError(f"predictions have shape {predicted.shape} but labels {actual.shape}; they must match")
        hits = int((predicted & actual).sum())
        self._precision.feed(hits, int(predicted.sum()))
        self._recall.feed(hits, int(actual.sum()))

    @property
    def precision(self) -> float:
        return self._precision.ratio

    @property
    def recall(self) -> float:
        return self._recall.ratio

    @property
    def false_positive(self) -> float:
        """The share of the predicted positives that are wrong."""
        return 1 - self.precision if self._precision.total else 0.0

    @property
    def false_negative(self) -> float:
        """The share of the actual positives that were missed."""
        return 1 - self.recall if self._recall.total else 0.0
