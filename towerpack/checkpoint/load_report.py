"""What a loader did with each variable, and the table that says so."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from contextvars import ContextVar

from tabulate import tabulate

from towerpack.graph.build_context import build_context, setting
from towerpack.utils import logger
from towerpack.utils.names import list_names
import tensorflow as tf

_SLOTS = "Adam|AdamW|Momentum|Adagrad|Adadelta|RMSProp|Ftrl|AccumGrad"
_TRAINING_NAME = re.compile(
    rf"EMA/.*|(.*/)?(global_step|(learning_rate|beta[12]_power)(_\d+)?)|.*/({_SLOTS})(_\d+)?"
    r"|(optimizer|AccumGrad)/.*|.*/AccumGrad(_\d+)?/rows"
)
_MOST_IN_AN_OLD_HEAD = 8  # variables; a larger leftover is more likely a block under other names

_gathered: ContextVar[list["LoadReport"] | None] = ContextVar("gathered_load_reports", default=None)


def is_training_name(name: str) -> bool:
    """Guess from its name whether only training needs a variable: counters, optimizer slots, moving summaries."""
    return _TRAINING_NAME.fullmatch(name.removesuffix(":0")) is not None


def training_state() -> list[str]:
    """The default graph's global variables that belong to training and not to the model, by name."""
    made_for_training = build_context().made_by_trainer - build_context().made_by_towers
    names = (variable.op.name for variable in tf.compat.v1.global_variables() if not variable.trainable)
    return [name for name in names if name in made_for_training or is_training_name(name)]


@dataclasses.dataclass
class LoadReport:
    """`variables` maps each graph variable to (status, detail); `unused` lists the source's leftover entries."""

    source: str
    variables: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    unused: list[str] = dataclasses.field(default_factory=list)

    def names(self, status: str) -> list[str]:
        return [name for name, (found, _) in self.variables.items() if found == status]

    def lacks_only_a_head(self) -> bool:
        """Whether this looks like fine-tuning with a new head.

        The variables that were not loaded must all come after those that were, and the source may have only a few
        unused entries, which would be its old head.
        """
        own = [status for name, (status, _) in self.variables.items() if not is_training_name(name)]
        first_new = next((at for at, status in enumerate(own) if status in ("missing", "mismatched")), len(own))
        left_over = sum(not is_training_name(name) for name in self.unused)
        return "loaded" not in own[first_new:] and left_over <= _MOST_IN_AN_OLD_HEAD

    def table(self) -> str:
        rows = []
        for status in ("loaded", "missing", "mismatched", "ignored", "unused"):
            names = self.unused if status == "unused" else self.names(status)
            detailed = {name: self.variables[name][1] for name in names if status != "unused"}
            detailed = {name: detail for name, detail in detailed.items() if detail}
            plain = [name for name in names if name not in detailed]
            of_model = [name for name in plain if not is_training_name(name)]
            if of_model:
                # Whoever reads this needs every missing name; a sample of the others is enough.
                shown = list_names(of_model, len(of_model)) if status == "missing" else list_names(of_model)
                rows.append([status, len(of_model), shown])
            if of_training := [name for name in plain if is_training_name(name)]:
                rows.append([f"{status} (training state)", len(of_training), list_names(of_training)])
            rows += [[status, 1, f"{name}: {detail}"] for name, detail in detailed.items()]
        return tabulate(rows, ["status", "count", "variables"], maxcolwidths=[None, None, 90], break_long_words=False)


def merge_reports(reports: list[LoadReport]) -> LoadReport:
    """Combine the loaders of a chain: a variable is missing only if all of them lack it."""
    merged = LoadReport(", then ".join(report.source for report in reports))
    rank = ["missing", "ignored", "mismatched", "loaded"].index
    for report in reports:
        merged.unused = sorted({*merged.unused, *report.unused})
        for name, outcome in report.variables.items():
            merged.variables[name] = max(outcome, merged.variables.get(name, outcome), key=lambda o: rank(o[0]))
    return merged


def publish(report: LoadReport) -> None:
    """Log a report, or hand it to the enclosing `gathering_reports`."""
    gathered = _gathered.get()
    if gathered is not None:
        gathered.append(report)
        return
    incomplete = any(not is_training_name(name) for name in report.names("missing") + report.names("mismatched"))
    is_whole = set(report.variables.values()) == {("loaded", "")} and all(map(is_training_name, report.unused))
    is_fine_tune = build_context().driven_by_trainer and report.lacks_only_a_head()
    if is_whole:
        logger.info(f"Loaded all {len(report.variables)} variables from {report.source}.")
    say = logger.detail if is_whole else logger.warning if incomplete and not is_fine_tune else logger.info
    say(f"Weights from {report.source}:\n{report.table()}")


@contextlib.contextmanager
def gathering_reports() -> Iterator[list[LoadReport]]:
    """Collect the reports of the loaders that run inside, and publish them as one."""
    reports: list[LoadReport] = []
    with setting(_gathered, reports):
        yield reports
    if reports:
        publish(merge_reports(reports))
