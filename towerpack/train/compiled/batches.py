"""Which batch shapes are compiled, and the arrays that carry several batches into one call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from towerpack.input_source.datapoints import aligned_array

Shapes = tuple[tuple[int, ...], ...]

MOST_STEPS = 64
_MOST_BYTES = 4 << 20
_MOST_SHAPES = 4
_STEPS_TO_SETTLE = 16


def shapes_of(arrays: Sequence[np.ndarray]) -> Shapes:
    return tuple([array.shape for array in arrays])


class CompiledShapes:
    """Which batch shapes are compiled: the first, and a few later ones that come many times in a row.

    The others take plain steps. Compiled and plain steps round differently, so checkpoints store this state.
    """

    def __init__(self, state: Any = None):
        state = state or {"compiled": [], "newcomer": (), "streak": 0}
        self._shapes = [_as_shapes(shapes) for shapes in state["compiled"]]
        self._newcomer, self._streak = _as_shapes(state["newcomer"]), int(state["streak"])

    def admit(self, shapes: Shapes) -> bool:
        """Note a step with these shapes, and say whether it is compiled. If it is, asking again changes nothing."""
        self._streak = self._streak + 1 if shapes == self._newcomer else 1
        self._newcomer = shapes
        has_settled = self._streak >= _STEPS_TO_SETTLE and len(self._shapes) < _MOST_SHAPES
        if shapes not in self._shapes and (has_settled or not self._shapes):
            self._shapes.append(shapes)
        if shapes in self._shapes:
            self._streak = 0
        return self._streak == 0

    def state(self) -> dict[str, Any]:
        return {"compiled": list(self._shapes), "newcomer": self._newcomer, "streak": self._streak}


def _as_shapes(lists: Any) -> Shapes:
    return tuple(tuple(shape) for shape in lists)


class Stacks:
    """For each input, room for `capacity` batches like `arrays`. The size is fixed, or XLA would compile again."""

    def __init__(self, arrays: Sequence[np.ndarray], groups_steps: bool):
        size = max(sum(array.nbytes for array in arrays), 1)
        self.capacity = max(min(_MOST_BYTES // size, MOST_STEPS), 1) if groups_steps else 1
        self._stacks = None
        if self.capacity > 1:
            self._stacks = [aligned_array((self.capacity, *array.shape), array.dtype) for array in arrays]

    def filled(self, steps: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
        if self._stacks is None:
            return [array[np.newaxis] for array in steps[0]]
        for row, arrays in enumerate(steps):
            for stack, array in zip(self._stacks, arrays, strict=True):
                stack[row] = array
        return self._stacks
