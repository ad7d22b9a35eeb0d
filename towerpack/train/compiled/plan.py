"""A compiled step that callbacks watch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from towerpack.train.compiled.fetches import SplitFetches

if TYPE_CHECKING:
    from towerpack.train.compiled.engine import Engine


class CompiledPlan:
    """One compiled step with fetches and feeds, in up to three session calls. It is called as a `Plan` is."""

    def __init__(self, engine: "Engine", held: Any, elements: list[Any], split: SplitFetches, options: Any):
        self._engine, self._held, self.elements, self._split, self._options = engine, held, elements, split, options
        runner, step = engine.runner, engine.step
        self._before = self._after = None
        if split.early or engine.supply is None:
            self._before = runner.plan(list(split.early.values()), held[1], options)
        if split.late:
            self._after = runner.plan(list(split.late.values()), [split.early[name] for name in split.carried], options)
        self.supplies = engine.supplies if self._before is None else self._before.supplies
        names = {element.name for element in elements if element is not None}
        self._scalars = [(place, one) for place, one in enumerate(step.scalars) if one.name in names]

    def __call__(self, fed_values: Sequence[Any] = (), run_metadata: Any = None) -> list[Any]:
        engine, split = self._engine, self._split
        results: dict[str, Any] = {}
        if self._before is None:
            inputs = engine.inputs_among(self.supplies[0].take())
        else:
            results.update(zip(split.early, self._before(fed_values), strict=True))
            inputs = [np.asarray(results[f"input {tensor.name}"]) for tensor in engine.step.inputs]
        scalars = engine.run_one(inputs, self._options, run_metadata)
        if self._after is not None:
            results.update(zip(split.late, self._after([results[name] for name in split.carried]), strict=True))
        for place, tensor in self._scalars:
            results[tensor.name] = tensor.dtype.as_numpy_dtype(scalars[place])
        return [None if element is None else results.get(element.name) for element in self.elements]
