"""What each rewrite for speed gains on a CPU, on work that it was made for.

python -m benchmarks.rewrites [NAME ...]

A rewrite that does not apply to this CPU has a ratio near 1. Those for GPUs are counted by benchmarks.gpu_counts.
"""

import dataclasses
from typing import Any

from benchmarks.libraries import train_graph
from benchmarks.models import WORK, Work, language_work
from benchmarks.predictor import predict
from benchmarks.report import add_choices, make_parser, show
from benchmarks.turns import Contender, race

_LEAST_GAIN = 1.05


def _training(work: Work, **options: Any) -> Contender:
    title = ", ".join([work.title, f"batch {work.batch}", *options.values()])
    return Contender(title, train_graph, {"package": "towerpack", "work": vars(work), **options})


CASES = {
    "pooled_gradients": _training(WORK["convnet"]),
    "conv_gradients": _training(WORK["resnet"]),
    "fused_batch_norm": _training(WORK["resnet"], layers="Keras"),
    "fusion": _training(WORK["language"], layers="Keras", precision="bfloat16"),
    "dense_embeddings": _training(dataclasses.replace(language_work(1), batch=1, steps=64)),
    "half_gradients": _training(dataclasses.replace(WORK["convnet"], batch=16, steps=2), precision="float16"),
    "single_sample": Contender(
        "Predicting with two convolutions", predict, {"package": "towerpack", "name": "convnet"}
    ),
}


def main() -> None:
    parser = make_parser(__doc__, rounds=15, seconds=0.5, has_peers=False)
    add_choices(parser, "rewrites", CASES)
    args = parser.parse_args()
    for name in args.rewrites:
        case = CASES[name]
        on = dataclasses.replace(case, name="towerpack")
        off = dataclasses.replace(case, name=f"towerpack without {name}", envs=[{"TOWERPACK_REWRITES_OFF": name}])
        show(case.name, "samples/s", race([on, off], args.rounds, args.seconds), {"without": _LEAST_GAIN})


if __name__ == "__main__":
    main()
