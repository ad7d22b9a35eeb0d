"""The checkpoints in a folder: every write to them, and every deletion, goes through here."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from towerpack.checkpoint import stored
from towerpack.checkpoint.history import HistoryFile
from towerpack.checkpoint.retention import Keeper, Retention
from towerpack.checkpoint.state import RunState
from towerpack.checkpoint.writer import VariableWriter, writer_of_all
from towerpack.utils import logger
from towerpack.utils.checkpoint_paths import LIST_FILE, Listing
from towerpack.utils.file_commit import SetAside, committing
from towerpack.utils.state_file import write_state
import tensorflow as tf


class CheckpointFolder:
    """One run's view of a folder. It deletes only that run's checkpoints, and sets aside any others in its way."""

    _retention: Retention

    def __init__(self, path: Path, set_aside: SetAside):
        self.path = path
        self._set_aside = set_aside
        #: The steps that this launch has saved.
        self.saved_steps: set[int] = set()
        self._history = HistoryFile(path)
        self._writers: dict[str, object] = {}

    def claim(self, stem: str, writer: object, suffix: str = "") -> str:
        """The name for `writer`'s files here. If other callbacks asked for it first, the stem gets `_2` and so on."""
        names = (f"{stem}_{number}{suffix}" if number > 1 else stem + suffix for number in itertools.count(1))
        name = next(name for name in names if self._writers.get(name, writer) is writer)
        if name not in self._writers and name != stem + suffix:
            first, second = type(self._writers[stem + suffix]).__name__, type(writer).__name__
            logger.warning(f"A {first} writes {stem}{suffix} in {self.path} already, so this {second} writes {name}.")
        self._writers[name] = writer
        return name

    def to_resume(self) -> stored.Checkpoint | None:
        """The checkpoint to continue from, still without its history."""
        return stored.to_resume(self.path)

    def with_history(self, checkpoint: stored.Checkpoint) -> tuple[stored.Checkpoint, str | None]:
        """Add its history to the checkpoint that the run continues. Also returns why the history is lost, or None."""
        if checkpoint.state is None:
            return checkpoint, None
        state, problem = self._history.restore(checkpoint.state)
        return replace(checkpoint, state=state), problem

    def add_keeper(self, keeper: Keeper, first_step: int, is_resumed: bool) -> None:
        """Register a saver's rule for which checkpoints to keep.

        If this launch continues the checkpoints that the folder lists, it may delete those up to `first_step` too.
        """
        if not hasattr(self, "_retention"):
            listing = stored.listed_in(self.path)
            continues = is_resumed or f"model-{first_step}" in listing.saved_at
            own = {name for name in listing.saved_at if continues and (stored.step_of(name) or 0) <= first_step}
            self._retention = Retention(listing, own)
        self._retention.add(keeper)

    def save(self, keeper: Keeper, state: RunState) -> None:
        """Commit `model-STEP` and the list that names it, and only then delete what nobody keeps any longer."""
        step, retention = state["position"]["global_step"], self._retention
        name = f"model-{step}"
        if name not in retention:
            self.set_aside(name, "they are not from this run, or were damaged")
        # Savers that save at the same step share one checkpoint, which holds the variables of them all.
        variables = writer_of_all([one.variables for one in (keeper, *retention.keepers(name))])
        least_omitted = min(one.variables.omitted for one in retention.keepers())
        with self._saving(name), retention.undone_on_error():
            state = {**self._history.store(state), "omitted": variables.omitted, "least_omitted": least_omitted}
            outdated = retention.note_save(keeper, name)
            self._commit(name, variables, state, retention.listing(name))
        self.saved_steps.add(step)
        logger.info(f"Saved {self.path / name}")
        for one in outdated:
            self._delete(one)

    def _delete(self, name: str) -> None:
        for path in stored.files_of(self.path / name):
            path.unlink()

    def save_as(self, name: str, variables: VariableWriter, record: Mapping[str, Any] | None = None) -> None:
        """Commit variables that no run resumes from, such as the best ones, with a `record` of what they are."""
        with self._saving(name):
            self._commit(name, variables, record, None)

    def record_of(self, name: str) -> dict[str, Any] | None:
        """What `save_as` was given, and the files' `checksums`. Raises ValueError if they are missing or damaged."""
        if not stored.files_of(self.path / name):
            raise ValueError("it is missing")
        return stored.read_checked(self.path / name)

    def set_aside(self, name: str, reason: str) -> None:
        self._set_aside(stored.files_of(self.path / name), reason)

    def _commit(
        self, name: str, variables: VariableWriter, state: Mapping[str, Any] | None, listing: Listing | None
    ) -> None:
        with committing(self.path) as staging:
            variables.write(staging / name)
            if state is not None:
                sums = {path.name.removeprefix(name): stored.checksum(path) for path in staging.iterdir()}
                content = {"format": stored.FORMAT_VERSION, "checksums": sums, **state}
                write_state(staging / f"{name}{stored.STATE_SUFFIX}", content)
            if listing is not None:
                (staging / LIST_FILE).write_text(listing.as_text(), encoding="utf-8")

    @contextmanager
    def _saving(self, name: str) -> Iterator[None]:
        try:
            yield
        except (tf.errors.OpError, OSError) as error:
            cause = error.message.splitlines()[0] if isinstance(error, tf.errors.OpError) else error
            raise OSError(f"could not save {self.path / name}: {cause}. Earlier checkpoints stand.") from error
