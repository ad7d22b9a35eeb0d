"""Training speed of the one-stage detector, beside torchvision's Faster R-CNN.

python -m benchmarks.rcnn_speed

Both have the preset `cpu`'s ResNet-18, pyramid, anchors, heads, region counts and Adam, on two images of 288 x 384.
towerpack runs the example's own training, and reads its images in a worker; torchvision's are ready in memory.
"""

import tempfile
from pathlib import Path

from benchmarks.report import gpus, make_parser, show
from benchmarks.turns import Contender, Turns, race
from examples.rcnn.config import Config
from examples.rcnn.presets import PRESETS

_HEIGHT, _WIDTH = 288, 384
_SETTINGS = {
    **PRESETS["cpu"],
    "heads.stages": 1,
    "image.short_side": _HEIGHT,
    "image.long_side": _WIDTH,
    "image.jitter": (1.0, 1.0),
    "train.steps": 10**6,
    "train.steps_per_epoch": 10**6,
    "train.learning_rate": 1e-5,
}
_CONFIG = Config(("a", "b", "c")).with_settings(_SETTINGS)


def _images(folder: str) -> list:
    """Noise, with as many objects as a blood smear has."""
    import numpy as np
    from PIL import Image

    from examples.rcnn.data.records import LabelledImage

    rng, images, count = np.random.default_rng(0), [], 14
    for index in range(_CONFIG.train.images_per_tower):
        path, corners = Path(folder, f"{index}.jpg"), rng.uniform(0, 220, (count, 2))
        Image.fromarray(rng.integers(256, size=(_HEIGHT, _WIDTH, 3), dtype=np.uint8)).save(path)
        boxes, labels = np.hstack([corners, corners + 60]), rng.integers(3, size=count, dtype=np.int32)
        images.append(LabelledImage(path, _HEIGHT, _WIDTH, boxes, labels, labels < 0, np.ones(count), (None,) * count))
    return images


def train_towerpack(turns: Turns) -> None:
    import towerpack as tp
    from examples.rcnn.data.records import Dataset
    from examples.rcnn.training import train

    class Clock(tp.Callback):
        def _trigger_step(self) -> None:
            if self.global_step > 1:
                turns.end(_CONFIG.train.global_batch)
            turns.begin()

    with tempfile.TemporaryDirectory() as folder:
        tp.logger.set_logger_dir(Path(folder, "run"))
        train(_CONFIG, Dataset("noise", _CONFIG.class_names, tuple(_images(folder))), None, {}, [Clock()])


def train_torchvision(turns: Turns, channels_last: bool) -> None:
    import torch
    from torchvision import io
    from torchvision.models import detection, resnet18
    from torchvision.models.detection import anchor_utils, backbone_utils, faster_rcnn
    from torchvision.ops import FrozenBatchNorm2d

    rpn, heads, channels = _CONFIG.rpn, _CONFIG.heads, _CONFIG.backbone.fpn_channels
    body = resnet18(norm_layer=FrozenBatchNorm2d)
    for name, weight in body.named_parameters():
        weight.requires_grad_(name.startswith(("layer2", "layer3", "layer4")))
    levels = {f"layer{index + 1}": str(index) for index in range(4)}
    model = detection.FasterRCNN(
        backbone_utils.BackboneWithFPN(body, levels, [64, 128, 256, 512], channels),
        min_size=_HEIGHT,
        max_size=_WIDTH,
        rpn_anchor_generator=anchor_utils.AnchorGenerator(
            tuple((rpn.anchor_size * 2**level,) for level in range(5)), (rpn.anchor_ratios,) * 5
        ),
        rpn_pre_nms_top_n_train=rpn.train_top_k,
        rpn_post_nms_top_n_train=rpn.train_proposals,
        rpn_batch_size_per_image=rpn.anchors_per_image,
        box_head=faster_rcnn.TwoMLPHead(channels * 7 * 7, heads.width),
        box_predictor=faster_rcnn.FastRCNNPredictor(heads.width, 1 + len(_CONFIG.class_names)),
        box_batch_size_per_image=heads.rois_per_image,
        box_positive_fraction=heads.positive_share,
    )
    device = "cuda" if gpus() else "cpu"
    model.to(device, memory_format=torch.channels_last if channels_last else torch.contiguous_format).train()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(trained, _CONFIG.train.learning_rate, fused=True)
    with tempfile.TemporaryDirectory() as folder:
        labelled = _images(folder)
        images = [io.decode_image(str(image.path)).to(device) / 255 for image in labelled]
    targets = [
        {
            "boxes": torch.tensor(image.boxes).float().to(device),
            "labels": torch.tensor(image.labels + 1).long().to(device),
        }
        for image in labelled
    ]

    def step() -> None:
        optimizer.zero_grad()
        cost = torch.stack(list(model(images, targets).values())).sum()
        cost.backward()
        optimizer.step()
        if not cost.isfinite():  # also waits for a GPU
            raise FloatingPointError("the cost is not finite")

    turns.repeat(step, len(images))


def main() -> None:
    args = make_parser(__doc__, seconds=3, has_peers=False).parse_args()
    contenders = [
        Contender("towerpack", train_towerpack),
        Contender("torchvision", train_torchvision, {"channels_last": False}),
        Contender("torchvision, channels last", train_torchvision, {"channels_last": True}),
    ]
    show("Faster R-CNN, ResNet-18", "images/s", race(contenders, args.rounds, args.seconds), {"torchvision": 1.0})


if __name__ == "__main__":
    main()
