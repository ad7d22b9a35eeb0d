from pathlib import Path

import numpy as np
import pytest

import towerpack as tp
from benchmarks.rcnn_source_logits import probe_image
from examples.rcnn.config import Backbone, Config
from examples.rcnn.errors import UsageError
from examples.rcnn.model.backbone import resnet
from examples.rcnn.weights import convert, detector_weights, imagenet_weights, read_weights, trained_weights
from towerpack.tfutils.varmanip import save_checkpoint_vars
import tensorflow as tf


@pytest.mark.parametrize(
    ("depth", "name", "classifier"), [(18, "timm/resnet18.a1_in1k", "fc"), (50, "microsoft/resnet-50", "classifier.1")]
)
def test_the_imported_backbone_gives_its_sources_logits(depth, name, classifier):
    try:
        stored = read_weights(name)
    except UsageError as error:
        pytest.skip(f"needs the network: {error}")
    config = Backbone(depth=depth, weights=name)
    predict_config = tp.PredictConfig(
        tower_func=lambda image: tf.reduce_mean(resnet(image, config)[-1], [1, 2], name="pooled"),
        input_signature=[tf.TensorSpec([1, None, None, 3], tf.float32, "image")],
        session_init=convert(stored, config),
        output_names=["pooled"],
        require_weights=True,
    )
    with tp.OfflinePredictor(predict_config) as predictor:
        logits = predictor(probe_image())[0] @ stored[f"{classifier}.weight"].T + stored[f"{classifier}.bias"]
    with np.load(Path(__file__).with_name("source-logits.npz")) as recorded:
        np.testing.assert_allclose(logits, recorded[f"resnet{depth}"], rtol=0, atol=1e-3)


def torchvision_like(blocks, convs, prefix=""):
    """The names of such a ResNet, with tiny values."""
    layers = [("conv1", "bn1")]
    for stage, count in enumerate(blocks, 1):
        for block in range(count):
            layers += [(f"layer{stage}.{block}.conv{i}", f"layer{stage}.{block}.bn{i}") for i in range(1, convs + 1)]
        layers += [(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1")] * (stage > 1 or convs == 3)
    stored = {f"{prefix}{conv}.weight": np.zeros((4, 3, 2, 1), np.float16) for conv, _ in layers}
    stored[f"{prefix}conv1.weight"] = np.zeros((64, 3, 1, 1), np.float16)
    stored[f"{prefix}layer1.0.conv1.weight"] = np.zeros((64, 64, 1, 1), np.float16)
    parts = ("weight", "bias", "running_mean", "running_var")
    return stored | {f"{prefix}{norm}.{part}": np.ones(4) for _, norm in layers for part in parts}


@pytest.mark.parametrize(("ending", "norm"), [("npz", "frozen"), ("safetensors", "group")])
def test_a_file_fills_resnet_101(tmp_path, ending, norm):
    path = tmp_path / f"weights.{ending}"
    save_checkpoint_vars(torchvision_like((3, 4, 23, 3), 3, "module."), path)
    weights = imagenet_weights(Backbone(depth=101, norm=norm, weights=str(path)))
    assert weights["backbone/stage3/block22/conv2/W"].shape == (2, 1, 3, 4)
    assert len(weights) == 104 * (5 if norm == "frozen" else 1)


@pytest.mark.parametrize(
    ("blocks", "convs", "depth"), [((3, 4, 23, 3), 3, 50), ((3, 4, 6, 3), 2, 18), ((2,) * 4, 2, 50)]
)
def test_another_resnet_is_refused(blocks, convs, depth):
    with pytest.raises(UsageError, match=f"is no ResNet-{depth}"):
        convert(torchvision_like(blocks, convs), Backbone(depth=depth))


def test_a_wide_resnet_is_refused():
    wide = torchvision_like((3, 4, 6, 3), 3) | {"layer1.0.conv1.weight": np.zeros((128, 64, 1, 1))}
    with pytest.raises(UsageError, match="is no plain ResNet-50"):
        convert(wide, Backbone())


def test_a_damaged_or_foreign_checkpoint_is_refused(tmp_path):
    save_checkpoint_vars({"cascade/stage0/class/b": np.ones(3)}, tmp_path / "model-1")
    config = Config(("a",)).with_settings({"heads.stages": 1})
    with pytest.raises(UsageError, match="other classes or stages"):
        trained_weights(tmp_path / "model-1", config)
    for file in (*tmp_path.glob("model-1.data*"), tmp_path / "model-1.index"):
        file.write_bytes(file.read_bytes()[:9])
        with pytest.raises(UsageError, match="an earlier checkpoint"):
            trained_weights(tmp_path / "model-1", config)


@pytest.mark.parametrize("name", ["models/absent.safetensors", "resnet.pth", "resnet18"])
def test_a_wrong_file_is_not_taken_for_a_hub_name(name):
    with pytest.raises(UsageError, match="is no .safetensors or .npz file"):
        read_weights(name)


@pytest.mark.parametrize(
    ("classes", "stages", "replaced"),
    [
        (("a", "b"), (3, 3), []),
        (("b", "a"), (3, 3), ["cascade/stage0/class/W", "mask/class/b"]),
        (("c",), (1, 1), ["cascade/stage0/class/W", "cascade/stage0/box/W", "mask/class/b"]),
        (("a", "b"), (1, 3), ["cascade/stage0/box/W"]),
    ],
)
def test_fine_tuning_replaces_only_what_depends_on_the_classes(tmp_path, classes, stages, replaced):
    names = ["backbone/stage0/conv0/bn/mean/EMA", "rpn/box/W", "mask/conv0/W", "mask/class/b"]
    names += [f"cascade/stage0/{layer}/W" for layer in ("fc0", "class", "box")]
    state = ["global_step", "learning_rate", "rpn/box/W/Adam", "rpn/box/W/Momentum", "beta1_power"]
    biases = [f"cascade/stage{stage}/class/b" for stage in range(stages[0])]
    save_checkpoint_vars(dict.fromkeys(names + biases + state, np.zeros(3)), tmp_path / "old.npz")
    trained, config = (
        Config(c).with_settings({"heads.stages": s}) for c, s in zip((("a", "b"), classes), stages, strict=True)
    )
    assert set(detector_weights(tmp_path / "old.npz", trained, config)) - set(biases) == set(names) - set(replaced)
