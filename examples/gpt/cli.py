"""Trains a language model on a text file, and writes with it."""

import argparse
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import towerpack as tp
from towerpack.utils.fs import read_text

from .model import GPT, Shape
from .reports import Perplexity, Samples
from .text import Tokenizer, generate, read_tokens, windows

PROGRAM = f"python -m {__package__}"
_SHAPE_OPTIONS = [field.name for field in dataclasses.fields(Shape)]


def stored_shape(folder: str) -> Shape | None:
    """The shape in the run's recorded hyper-parameters. None until it has a checkpoint: it may still change then."""
    file = Path(folder, "hparams.json")
    if not file.exists() or not Path(folder, "checkpoint").exists():
        return None
    stored = json.loads(read_text(file, max_bytes=2**20))["hparams"]
    if not stored.keys() >= set(_SHAPE_OPTIONS):
        raise ValueError(f"{folder} holds a run of another program; choose another folder")
    return Shape(**{name: stored[name] for name in _SHAPE_OPTIONS})


def chosen_shape(args: argparse.Namespace) -> Shape:
    given = {name: value for name in _SHAPE_OPTIONS if (value := getattr(args, name)) is not None}
    stored = stored_shape(args.logdir)
    shape = dataclasses.replace(stored or Shape(), **given)
    if stored and shape != stored:
        raise ValueError(f"{args.logdir} holds a run with {stored}; keep that shape, or choose another --logdir")
    if args.preset and given.keys() - {"preset", "length"}:
        raise ValueError("a preset has its own --blocks, --width and --heads; leave those out")
    if shape.width % shape.heads:
        raise ValueError(f"--heads {shape.heads} must divide --width {shape.width}")
    return shape


def train(args: argparse.Namespace) -> None:
    shape = chosen_shape(args)
    tokenizer = Tokenizer(shape.preset)
    seen, held_out = read_tokens(args.text, tokenizer, shape.length)
    peak = args.rate or (1e-4 if shape.preset else 3e-3)
    tp.logger.set_logger_dir(args.logdir)
    config = tp.AutoResumeTrainConfig(
        model=GPT(shape, args.dropout, args.recompute, args.accumulate),
        dataflow=windows(seen, shape.length, args.batch, training=True),
        callbacks=[
            tp.CosineHyperParamSetter("learning_rate", peak, warmup_steps=args.steps // 20, final=peak / 10),
            tp.InferenceRunner(windows(held_out, shape.length, args.batch, training=False), Perplexity()),
            Samples(tokenizer, held_out[:8], shape.length),
            tp.ModelSaver(max_to_keep=2),
        ],
        steps_per_epoch=args.every,
        max_steps=args.steps,
        precision=args.precision,
        seed=args.seed,
        hparams={**vars(shape), "rate": peak, "dropout": args.dropout, "accumulate": args.accumulate},
    )
    tp.launch_train_with_config(config, tp.SyncMultiGPUTrainerReplicated(args.towers, shard_optimizer=args.shard))


def write(args: argparse.Namespace) -> None:
    if (shape := stored_shape(args.logdir)) is None:
        raise ValueError(f"{args.logdir} has no checkpoint; give the --logdir of a run that has trained")
    tokenizer = Tokenizer(shape.preset)
    config = tp.PredictConfig(GPT(shape), input_names="tokens", output_names="last_logits", session_init=args.logdir)
    prompt, predict = tokenizer.encode(args.prompt or "\n"), tp.OfflinePredictor(config)
    print(tokenizer.decode(generate(predict, prompt, shape.length, args.tokens, args.temperature, args.seed)))


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def make_parser(program: str = PROGRAM) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description=__doc__)
    commands = parser.add_subparsers(required=True)

    def command(name: str, run: Any, purpose: str) -> Any:
        own = commands.add_parser(name, help=purpose, description=purpose)
        own.set_defaults(run=run)
        own.add_argument("--logdir", default="train_log/gpt", help="the run's folder [%(default)s]")
        own.add_argument("--seed", type=int)
        return own.add_argument

    add = command("train", train, "Train, or resume the run in the folder.")
    add("text", help="a text file, whose end is held out")
    add("--preset", help="start from a GPT-2 that KerasHub knows, such as hf://distilbert/distilgpt2")
    for name in _SHAPE_OPTIONS[1:]:
        add(f"--{name}", type=count, help=f"[{getattr(Shape, name)}]")
    add("--steps", type=count, default=2000, help="the step at which the run ends [%(default)s]")
    add("--every", type=count, default=250, help="the steps between validations and checkpoints [%(default)s]")
    add("--batch", type=count, default=16, help="sequences for each tower and step [%(default)s]")
    add("--rate", type=float, help="the peak of the learning rate [3e-3; from a preset 1e-4]")
    add("--dropout", type=float, default=0.0)
    add("--towers", type=count, default=tp.get_num_gpu() or 1, help="by default the GPUs, or else 1")
    add("--precision", choices=("float32", "bfloat16", "float16"), default="float32")
    add("--recompute", action="store_true", help="keep only each block's input for the backward pass")
    add("--accumulate", type=count, default=1, metavar="N", help="update the weights once in N steps")
    add("--shard", action="store_true", help="keep each weight's optimizer state on one tower only")

    add = command("generate", write, "Continue a prompt with a run's newest weights.")
    add("prompt", nargs="?", default="")
    add("--tokens", type=count, default=300, help="how many to add [%(default)s]")
    add("--temperature", type=float, default=0.8, help="0 always takes the likeliest token [%(default)s]")
    return parser


def main(arguments: Sequence[str] | None = None, *, program: str = PROGRAM) -> None:
    parser = make_parser(program)
    args = parser.parse_args(arguments)
    try:
        args.run(args)
    except (ValueError, OSError, ImportError) as error:
        parser.exit(1, f"{program}: error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Run the same command again to continue.\n")
