"""The processes that train together, as the loop and callbacks see them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Team:
    """A process that trains alone. DistributedTrainer's team does each of these with the other ranks."""

    rank = 0
    size = 1

    def runs(self, callback: Any) -> bool:
        """Whether this process runs the callback."""
        return True

    def from_chief(self, value: Any) -> Any:
        """The chief's `value`. For use before the loop."""
        return value

    def before_step(self) -> None:
        """Take over what the chief's callbacks changed. Raises StopTraining or Interrupted if another rank has left."""

    def before_validation(self) -> None:
        """Like `before_step`, and also take over the chief's moving statistics."""

    def exchange(self, value: Any) -> list[Any]:
        """Each rank's `value`, during validation."""
        return [value]

    def followers_states(self) -> list[Any]:
        """On the chief: what the other ranks need in a checkpoint."""
        return []

    def leave(self) -> None:
        """Tell the others that this rank's loop has ended, and wait for theirs."""

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Tell the others of a failure in the block, and name the rank to blame for one that they caused."""
        yield
