"""Which of a folder's checkpoints stay, when each of several savers has its own rule."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from towerpack.checkpoint.writer import VariableWriter
from towerpack.utils.checkpoint_paths import Listing

# How many checkpoints a saver that keeps all of them lists. Older ones stay on disk for good but leave the list, which
# would otherwise slow down each save.
_MOST_LISTED = 1000
# The stored key under which checkpoints that are preserved for good wait while some saver still lists them.
_FOR_GOOD = "the clock"


@dataclass(eq=False)
class Keeper:
    """One saver: it writes `variables`, and keeps the newest `most` of its checkpoints and one in every `seconds`."""

    variables: VariableWriter
    most: float
    seconds: float
    last_preserved: float = 0


class Retention:
    """A run's listed checkpoints in one folder, and which savers keep each. One that no saver keeps is deleted."""

    def __init__(self, listing: Listing, own: Collection[str]):
        """`own` names the checkpoints in `listing` that belong to the run which is being continued."""
        now = time.time()
        self._saved_at = {name: saved_at or now for name, saved_at in listing.saved_at.items() if name in own}
        self._last_preserved = (listing.last_preserved if own else 0) or now
        # Each saver's checkpoints, oldest first. Those from an earlier launch stay even if that saver is gone.
        self._kept = {key: [name for name in names if name in own] for key, names in listing.kept_by.items()}
        claimed = {name for names in self._kept.values() for name in names}
        self._unclaimed = [name for name in self._saved_at if name not in claimed]
        self._keys: dict[Keeper, str] = {}

    def add(self, keeper: Keeper) -> None:
        # A saver is identified by its rule, since its place among the callbacks may change between launches.
        alike = sum((other.most, other.seconds) == (keeper.most, keeper.seconds) for other in self._keys)
        self._keys[keeper] = key = f"saver {alike + 1} of {keeper.most:g} and every {keeper.seconds:g} s"
        self._kept.setdefault(key, list(self._unclaimed))
        keeper.last_preserved = self._last_preserved

    def __contains__(self, name: str) -> bool:
        return name in self._saved_at

    def keepers(self, name: str | None = None) -> list[Keeper]:
        """This launch's savers; with `name`, only those that keep that checkpoint."""
        return [keeper for keeper, key in self._keys.items() if name is None or name in self._kept[key]]

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """For a program that catches a failed save and goes on: what was not written must not count as kept."""
        before = dict(self._saved_at), {key: list(names) for key, names in self._kept.items()}
        try:
            yield
        except BaseException:
            self._saved_at, self._kept = before
            raise

    def note_save(self, keeper: Keeper, name: str) -> list[str]:
        """Note that `keeper` saves the checkpoint `name`. Returns the checkpoints that are then to be deleted."""
        kept, outdated = self._kept[self._keys[keeper]], []
        if self._saved_at.pop(name, None) is not None and name in kept:
            kept.remove(name)
        self._saved_at[name] = time.time()
        kept.append(name)
        keeps_all = keeper.most == math.inf
        while len(kept) > (_MOST_LISTED if keeps_all else keeper.most):
            oldest = kept.pop(0)
            is_preserved = keeps_all or self._saved_at[oldest] - keeper.last_preserved >= keeper.seconds
            if is_preserved and not keeps_all:
                keeper.last_preserved = self._last_preserved = self._saved_at[oldest]
            if self._let_go(oldest, is_preserved):
                outdated.append(oldest)
        return outdated

    def _let_go(self, name: str, is_preserved: bool) -> bool:
        """Whether to delete a checkpoint that one saver no longer lists."""
        holders = {key for key, names in self._kept.items() if name in names}
        if holders - {_FOR_GOOD}:
            if is_preserved and _FOR_GOOD not in holders:
                self._kept.setdefault(_FOR_GOOD, []).append(name)
            return False
        del self._saved_at[name]
        if holders:
            self._kept[_FOR_GOOD].remove(name)
        return not (is_preserved or holders)

    def listing(self, latest: str) -> Listing:
        kept_by = {key: names for key, names in self._kept.items() if names or key in self._keys.values()}
        return Listing(latest, self._saved_at, self._last_preserved, kept_by if len(kept_by) > 1 else {})
