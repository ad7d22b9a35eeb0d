"""Detects when an unnamed Keras layer would get another layer's weights.

Unnamed layers are numbered in call order: 'dense', 'dense_1' and so on. If a tower skips 'dense', the next layer takes
that name, and with it the wrong weights. Two signs show this. First, another tower has one more layer in the series,
whose weights would fit this tower's last one. Second, tensors of the same name in the two towers are computed from
different layers. Both signs together are an error. One alone is a warning, since a correct model can show it too.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from towerpack.graph.build_context import build_context, without_towers
from towerpack.utils import logger
import tensorflow as tf

Shape = tuple[int, ...]


@dataclass
class Numbering:
    """The names of one tower."""

    is_training: bool
    #: The names that were given by call order, grouped by stem: {'dense': ['dense', 'dense_1']}.
    series: dict[str, list[str]] = field(default_factory=dict)
    #: The names of the tower's layers and variables that have weights, or may get some once built.
    taken: set[str] = field(default_factory=set)
    #: The shape of each weight that the tower read, by name.
    shapes: dict[str, Shape] = field(default_factory=dict)
    #: The name of each trainable weight, by its variable's op.
    weights: dict[tf.Operation, str] = field(default_factory=dict)
    #: The layers that each tensor is computed from, by the tensor's name.
    layers_behind: dict[str, frozenset[str]] = field(default_factory=dict)

    def doubts(self, weights: Collection[str], shape_of: Callable[[str], Shape]) -> Iterator[tuple[str, str]]:
        """Pairs of names (last, later) that may be the same layer.

        `last` is the tower's last layer in a series. `later` has a higher number, is among `weights` but not in the
        tower, and has weights of the same shapes.
        """
        own = _by_holder(self.shapes)
        for later in _by_holder(weights):
            stem, _, number = later.rpartition("_")
            names = self.series.get(stem, [])
            if later in self.taken or not number.isdecimal() or own.keys().isdisjoint(names):
                continue
            last = [name for name in names if name in self.taken][-1]
            if int(number) > int(last.removeprefix(stem).rpartition("_")[2] or -1) and all(
                later + part in weights and shape_of(later + part) == self.shapes[last + part]
                for part in own.get(last, ())
            ):
                yield last, later


def add_tower(tower: Numbering, ops: Sequence[tf.Operation]) -> None:
    """Check that a finished tower, which made `ops`, agrees with the earlier ones on which layer has which name."""
    if not tower.shapes:
        return
    tower.layers_behind = _layers_behind(tower, ops) if tower.series else {}
    for other in _towers():
        _compare(tower, other)
        _compare(other, tower)
    _towers().append(tower)


def check_shape(name: str, shape: Shape) -> None:
    for tower in _towers():
        if tower.shapes.get(name, shape) != shape:
            raise clash(f"{name!r} has shape {shape} in this tower and {tower.shapes[name]} in an earlier one")


def check_weights(graph: tf.Graph, source: str, weights: Collection[str], shape_of: Callable[[str], Shape]) -> None:
    """Raise if an inference-only graph may have skipped a layer that `weights` have, and so misnumbered the rest."""
    towers = _towers(graph)
    if any(tower.is_training for tower in towers):
        return
    for tower in towers:
        for last, later in tower.doubts(weights, shape_of):
            found = f"the weights from {source} have a Keras layer {later!r} that the model lacks"
            left_over = sorted(later + part for part in _by_holder(weights)[later])
            raise ValueError(
                f"{found}, and the model's {last!r} may be that layer. Layers without a name are numbered in order, "
                "so one that inference skips would pass its weights to the next. To use these weights, call the "
                "skipped layer in inference too; or, if it came last, leave it out, as with "
                f"SaverRestore(..., ignore={left_over}). Nothing was loaded"
            )


def clash(evidence: str) -> ValueError:
    return ValueError(
        f"the towers may disagree on which Keras layer is which: {evidence}. Layers without a name are numbered in "
        "order, so one that a tower skips, as under `if self.training:`, would pass its weights to the next. Give "
        "each layer that only some towers use a name of its own, such as name='auxiliary'"
    )


def _towers(graph: tf.Graph | None = None) -> list[Numbering]:
    return build_context(graph).memo(Numbering, list)


def _compare(tower: Numbering, other: Numbering) -> None:
    """Look for a layer of `other` that `tower` has skipped."""
    numbered = {name for names in other.series.values() if len(names) > 1 for name in names}
    # The tensors for which `tower` uses a numbered layer that `other` does not.
    differing = {
        tensor: min(extra)
        for tensor, layers in tower.layers_behind.items()
        if (extra := (layers & numbered) - other.layers_behind.get(tensor, layers))
    }
    signs = []
    for last, later in tower.doubts(other.shapes, other.shapes.__getitem__):
        for tensor, layer in differing.items():
            if later in other.layers_behind[tensor]:
                raise clash(f"{tensor!r} comes from {layer!r} in one tower and from {later!r} in another")
        signs.append(f"one tower has no {later!r}, and its {last!r} may be that layer")
    if other.is_training and not tower.is_training:
        signs += [f"{tensor!r} comes from {layer!r} only in inference" for tensor, layer in differing.items()]
        for tensor, layers in tower.layers_behind.items():
            if lost := (other.layers_behind.get(tensor, layers) & numbered & tower.taken) - layers:
                signs.append(f"{tensor!r} comes from {min(lost)!r} only in training, though inference has that layer")
    if signs:
        build_context().log_once(f"Check the model: {clash(signs[0])}.", logger.warning)


def _layers_behind(tower: Numbering, ops: Sequence[tf.Operation]) -> dict[str, frozenset[str]]:
    """The layers that each tensor depends on, by the tensor's name.

    It covers only names that the user chose and used once. Automatic ones, such as 'Mean_1', shift when a layer is
    skipped, and so cannot be compared between towers.
    """
    union = functools.cache(lambda sets: frozenset().union(*sets))  # most ops then share a set with their neighbours
    behind = {op: frozenset(_by_holder([name])) for op, name in tower.weights.items()}
    by_name = defaultdict(list)
    for op in ops:
        if op not in behind:
            behind[op] = union(frozenset(behind[tensor.op] for tensor in op.inputs if tensor.op in behind))
        name = re.sub(r"_\d+(?=/|$)", "", without_towers(op.name, op.graph))
        is_default = op.type.lower().startswith(name.rpartition("/")[2].lower().replace("_", ""))
        if not is_default and "Summary" not in op.type:
            by_name[name].append(behind[op])
    return {name: found[0] for name, found in by_name.items() if len(found) == 1}


def _by_holder(weights: Collection[str]) -> dict[str, list[str]]:
    """'a/b' is filed as {'a': ['/b'], 'a/b': ['']}."""
    parts: dict[str, list[str]] = {}
    for name in weights:
        for end in re.finditer("/|$", name):
            parts.setdefault(name[: end.start()], []).append(name[end.start() :])
    return parts
