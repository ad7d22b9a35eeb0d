"""The MLP with a callback that acts at every step, beside Tensorpack 0.11.

python -m benchmarks.every_step [schedule] [fetch]
"""

from benchmarks.libraries import fields_of, train_graph
from benchmarks.models import WORK
from benchmarks.report import add_choices, chosen, make_parser, show
from benchmarks.turns import Contender, race

CALLBACKS = {"schedule": "a learning rate that falls at every step", "fetch": "the loss fetched at every step"}


def main() -> None:
    parser = make_parser(__doc__, seconds=0.5)
    add_choices(parser, "callbacks", CALLBACKS)
    args = parser.parse_args()
    for name in args.callbacks:
        ours = {"package": "towerpack", "work": fields_of("mlp"), "every_step": name}
        field = [
            Contender("towerpack", train_graph, ours),
            Contender("towerpack, jit off", train_graph, ours | {"jit": "off"}),
            Contender("Tensorpack, FeedInput", train_graph, ours | {"package": "tensorpack", "source": "FeedInput"}),
            Contender("Tensorpack, QueueInput", train_graph, ours | {"package": "tensorpack", "source": "QueueInput"}),
        ]
        results = race(chosen(field, args.only), args.rounds, args.seconds)
        show(f"{WORK['mlp'].title}, with {CALLBACKS[name]}", "samples/s", results)


if __name__ == "__main__":
    main()
