"""Whether a layer is being built for training."""

from typing import Any

from towerpack.models.registry import describe_layer
from towerpack.tfutils.tower import get_current_tower_context


def resolve_training(kind: str, training: Any) -> Any:
    """`training` if it is given, else the tower's mode. Guessing would silently train or evaluate the wrong model."""
    if training is not None:
        return training
    tower = get_current_tower_context()
    if tower is None:
        raise RuntimeError(
            f"{describe_layer(kind)} is outside a tower, so it cannot tell whether it is training; "
            "pass training=, or build it inside `with TowerContext('', is_training=...):`"
        )
    return tower.is_training
