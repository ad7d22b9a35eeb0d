"""Seconds from starting Python to the end of the first training step, beside the peers and a bare import.

python -m benchmarks.start_up
"""

import importlib
import time

from benchmarks.libraries import fields_of, train_graph, train_keras, train_torch
from benchmarks.models import WORK
from benchmarks.report import chosen, make_parser, show
from benchmarks.turns import Contender, Results, Turns, started


def only_import(turns: Turns, module: str) -> None:
    turns.repeat(lambda: importlib.import_module(module))


def seconds_to_first_step(contender: Contender) -> float:
    began = time.perf_counter()
    with started(contender) as entry:
        entry.ask(0)
        entry.answer()
        return time.perf_counter() - began


def main() -> None:
    parser = make_parser(__doc__, rounds=3)
    parser.add_argument("--model", choices=WORK, default="convnet")
    args = parser.parse_args()
    work = {"work": fields_of(args.model, steps=1)}
    field = [
        Contender("towerpack", train_graph, work | {"package": "towerpack"}),
        Contender("Tensorpack", train_graph, work | {"package": "tensorpack"}),
        Contender("Keras", train_keras, work),
        Contender("PyTorch", train_torch, work),
        Contender("only `import tensorflow`", only_import, {"module": "tensorflow"}),
    ]
    results = Results()
    for _ in range(args.rounds):
        for contender in chosen(field, args.only):
            if contender.name not in results.skipped:
                with results.skipping_on_failure(contender.name):
                    results.figures.setdefault(contender.name, []).append(seconds_to_first_step(contender))
    show(f"{WORK[args.model].title}: start-up", "seconds", results)


if __name__ == "__main__":
    main()
