"""Trains examples.dqn, scores each run's best checkpoint on 100 fresh episodes, and draws the curves.

python -m benchmarks.dqn_learning cartpole variants control minatar --curves curves.png

Runs stay in --folder. A finished one is only scored again, and an interrupted one resumes.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from tabulate import tabulate

import towerpack as tp
from examples.dqn.run_folder import find_checkpoint, settle
from examples.dqn.train import train
from examples.dqn.trained import TrainedAgent

SHORT = {"steps": 50_000, "steps_per_update": 8.0}
# The preset has Double and 5-step returns on; the first three take them away.
VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {**SHORT, "double": False, "n_step": 1},
    "double-only": {**SHORT, "n_step": 1},
    "n-step-only": {**SHORT, "double": False},
    "dueling": {**SHORT, "dueling": True},
    "prioritized": {**SHORT, "prioritized": True},
    "categorical": {**SHORT, "categorical": True},
    "bootstrapped": {**SHORT, "heads": 4},
    "all": {**SHORT, "dueling": True, "prioritized": True, "categorical": True, "heads": 2},
}
GROUPS: dict[str, dict[str, dict[str, Any]]] = {
    "cartpole": {f"seed-{seed}": {"seed": seed} for seed in range(5)},
    "variants": {name: {"seed": 1, **chosen} for name, chosen in VARIANTS.items()},
    "control": {name: {"env": name} for name in ("Acrobot-v1", "MountainCar-v0")},
    "minatar": {"Breakout": {"env": "MinAtar/Breakout-v1"}},
}
TITLES = {"cartpole": "CartPole-v1", "variants": "Variants on CartPole-v1", "control": "Control", "minatar": "MinAtar"}


def curve_of(folder: Path) -> list[list[float]]:
    rows = json.loads((folder / "stat.json").read_text())
    return [[row["env_steps"] / 1000 for row in rows], [row["eval/mean_return"] for row in rows]]


def measure(folder: Path, chosen: dict[str, Any]) -> list[Any]:
    settings, task = settle(folder, chosen)
    train(settings, task, folder)
    best = TrainedAgent(find_checkpoint(folder)).evaluate(100)
    return [settings.steps, best["mean_return"], best["min_return"], curve_of(folder)[1][-1]]


def draw(folder: Path, groups: list[str], picture: Path) -> None:
    from matplotlib.figure import Figure

    rows, columns = (len(groups) + 1) // 2, min(len(groups), 2)
    figure = Figure(figsize=(5 * columns, 3.2 * rows), layout="constrained")
    for place, group in enumerate(groups, 1):
        axes = figure.add_subplot(rows, columns, place)
        for name in GROUPS[group]:
            axes.plot(*curve_of(folder / group / name), label=name)
        axes.set(title=TITLES[group], xlabel="thousand steps", ylabel="mean return in evaluation")
        axes.legend(fontsize="small", frameon=False, ncols=1 + len(GROUPS[group]) // 6)
    figure.savefig(picture, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="+", choices=GROUPS)
    parser.add_argument("--folder", type=Path, default=Path("train_log/dqn-learning"))
    parser.add_argument("--curves", type=Path, help="a picture to write")
    args = parser.parse_args()
    tp.logger.setLevel("ERROR")
    rows = [
        [group, name, *measure(args.folder / group / name, chosen)]
        for group in args.groups
        for name, chosen in GROUPS[group].items()
    ]
    print(tabulate(rows, ["group", "run", "steps", "best: mean", "best: worst", "last evaluation"], floatfmt=".1f"))
    if args.curves:
        draw(args.folder, args.groups, args.curves)


if __name__ == "__main__":
    main()
