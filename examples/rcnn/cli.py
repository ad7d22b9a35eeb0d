"""Check labelled images; train, score, run or export a detector."""

import argparse
import importlib.util
import io
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import towerpack as tp

from .config import FIELDS, Config
from .errors import UsageError
from .overrides import show
from .presets import PRESETS
from .run_folder import local_path

PROGRAM = f"python -m {__package__}"
_DATA = "COCO, VOC, YOLO or LabelMe labels, as FOLDER, FOLDER:SPLIT, FILE.json or data.yaml:SPLIT"
_NEEDED_MODULES = ("cv2", "PIL", "pycocotools", "safetensors", "huggingface_hub", "yaml", "msgspec")


def main(argv: Sequence[str] | None = None, *, program: str = PROGRAM) -> int:
    args = make_parser(program).parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # its encoding may lack letters of a class's name
    try:
        if missing := [name for name in _NEEDED_MODULES if importlib.util.find_spec(name) is None]:
            raise UsageError(f"cannot import {', '.join(missing)}; in towerpack's folder run: pip install '.[rcnn]'")
        args.run(args)
    except (UsageError, OSError, FloatingPointError, tp.FolderInUseError, tp.ResumeError) as error:
        print(f"{program}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


# These import late, so that a mistake is reported without the wait for TensorFlow.
def _check(args: argparse.Namespace) -> None:
    from .data.load import check_dataset

    data = _with_images(args.data, args.images, "--images")
    report = check_dataset(data, labels_only=args.labels_only, need_masks=args.masks, drop_bad=args.drop_bad)
    print(report.table())
    if args.json:
        print(json.dumps(report.summary()))
    report.raise_if_refused()


def _train(args: argparse.Namespace) -> None:
    from .launch import launch

    train = _with_images(args.train, args.train_images, "--train-images")
    val = _with_images(args.val, args.val_images, "--val-images")
    launch(args.logdir, args.preset, train, val, args.load, args.set, drop_bad=args.drop_bad)


def _use(args: argparse.Namespace) -> None:
    from . import trained

    if args.command == "eval":
        data = _with_images(args.data, args.images, "--images")
        with redirect_stdout(sys.stderr if args.json else sys.stdout):  # so that a pipe gets only the JSON
            scores = trained.TrainedDetector(args.load, args.set).evaluate(data, args.top, drop_bad=args.drop_bad)
        print(json.dumps(scores) if args.json else trained.score_table(scores))
    elif args.command == "predict":
        trained.TrainedDetector(args.load, args.set).predict(args.images, args.out, args.draw_from)
    else:
        trained.TrainedDetector(args.load, args.set).export(args.out)


def _with_images(data: str, images: Path | None, option: str) -> str:
    """The images' folder becomes part of DATA, and so is stored with a run."""
    from .data.sources import parse_source

    if images and not data:
        raise UsageError(
            f"{option} names the images of labels that are not given; add {option.removesuffix('-images')}"
        )
    return str(parse_source(data)._replace(images=str(images.absolute()))) if images else data


def make_parser(program: str = PROGRAM) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    check = commands.add_parser("check", help="count a data set's objects, and list its problems")
    check.add_argument("data", metavar="DATA", help=_DATA)
    check.add_argument("--labels-only", action="store_true", help="open no image")
    check.add_argument("--masks", action="store_true", help="also require a mask for every object")
    check.set_defaults(run=_check)

    train = commands.add_parser(
        "train",
        help="train a detector, or resume the run in --logdir",
        epilog=_settings_help(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    train.add_argument("--preset", choices=PRESETS, help="[cpu]")
    train.add_argument("--train", metavar="DATA", help=f"{_DATA} [generated shapes]")
    train.add_argument("--val", metavar="DATA", help="scored after each epoch")
    train.add_argument("--logdir", type=_path, default=Path("train_log", "rcnn"), help="[%(default)s]")
    train.add_argument("--load", type=_path, help="a trained detector's folder, to fine-tune it")
    train.set_defaults(run=_train)

    evaluate = commands.add_parser("eval", help="score a trained detector as COCO does")
    evaluate.add_argument("--data", metavar="DATA", required=True, help=_DATA)
    meaning = "detections of a class that count in an image [100, as in COCO]"
    evaluate.add_argument("--top", metavar="N", type=_between(int, 1, 10_000), default=100, help=meaning)
    predict = commands.add_parser("predict", help="write a picture and a JSON file of each image's detections")
    predict.add_argument("images", metavar="IMAGE", nargs="+", type=_path, help="an image, or a folder of them")
    meaning = "the least to draw [0.5]"
    predict.add_argument("--draw-from", metavar="SCORE", type=_between(float, 0, 1), default=0.5, help=meaning)
    export = commands.add_parser("export", help="write a SavedModel that takes a raw image")
    for command in (evaluate, predict, export):
        command.add_argument("--load", type=_path, required=True, help="a run's folder, or one of its checkpoints")
        command.set_defaults(run=_use)
    for command in (predict, export):
        command.add_argument("--out", metavar="FOLDER", type=_path, required=True)
    for command in (check, evaluate):
        command.add_argument("--json", action="store_true", help="end with the result as one line of JSON")
    for command, prefix in ((check, ""), (evaluate, ""), (train, "train-"), (train, "val-")):
        meaning = "where the images are, if they are not found"
        command.add_argument(f"--{prefix}images", metavar="FOLDER", type=_path, help=meaning)
    for command in (check, train, evaluate):
        command.add_argument("--drop-bad", action="store_true", help="leave out and count a few bad records")
    for command in (train, evaluate, predict, export):
        meaning = "change settings; `train --help` lists them"
        command.add_argument("--set", metavar="KEY=VALUE", nargs="+", action="extend", default=[], help=meaning)
    return parser


def _path(text: str) -> Path:
    try:
        return local_path(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(error) from None


def _between(kind: type, least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not from {least} to {most}")
        return kind(text)

    return number


def _settings_help() -> str:
    lines = ["settings, with their values in the preset coco (cpu fits sizes and anchors to the data):"]
    cpu, coco = (Config().settings() | PRESETS[name] for name in ("cpu", "coco"))
    for key, value in coco.items():
        in_cpu = f"; cpu: {show(cpu[key])}" if cpu[key] != value else ""
        lines.append(f"  {key:24}{FIELDS[key].metadata['meaning']} [{show(value)}{in_cpu}]")
    return "\n".join(lines)
