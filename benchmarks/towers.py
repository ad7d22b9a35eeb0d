"""Samples per second of two towers, against one tower with twice the batch.

python -m benchmarks.towers [convnet] [mlp]

The towers are GPUs if there are two, and otherwise logical CPU devices.
"""

from benchmarks.libraries import fields_of, train_graph
from benchmarks.models import WORK
from benchmarks.report import add_choices, chosen, gpus, make_parser, show
from benchmarks.turns import Contender, race


def main() -> None:
    parser = make_parser(__doc__, rounds=9, seconds=0.7)
    add_choices(parser, "models", ["convnet", "mlp"])
    parser.add_argument("--batch", type=int, help="of each tower; by default, the model's usual one")
    args = parser.parse_args()
    envs = [{"CUDA_VISIBLE_DEVICES": ""} if len(gpus()) == 1 else {}]
    for name in args.models:
        batch = args.batch or WORK[name].batch
        two = {"package": "towerpack", "work": fields_of(name, batch=batch), "towers": 2}
        one = {"package": "towerpack", "work": fields_of(name, batch=2 * batch)}
        field = [
            Contender(f"towerpack, 2 towers of {batch}", train_graph, two, envs),
            Contender(f"towerpack, 1 tower of {2 * batch}", train_graph, one, envs),
        ]
        title = WORK[name].title + ", on the CPU for want of a second GPU" * (len(gpus()) == 1)
        show(title, "samples/s", race(chosen(field, args.only), args.rounds, args.seconds), {"1 tower": 0.9})


if __name__ == "__main__":
    main()
