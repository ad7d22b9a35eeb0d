import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import towerpack as tp
from examples.rcnn.cli import main
from examples.rcnn.data.images import read_image
from examples.rcnn.data.load import load_dataset
from examples.rcnn.data.shapes import write_shapes
from examples.rcnn.overrides import show
from tests.examples.rcnn.samples import TINY
from towerpack.tfutils.varmanip import load_checkpoint_vars
import tensorflow as tf

COCO = Path(__file__).parents[4] / "shared/data/coco-val2017-50/annotations/instances_val2017.json"
SMALL = [f"{key}={show(value)}" for key, value in TINY.items()] + ["flip=false", "jitter=1,1", "workers=0"]
STEPS = 70


def run(*arguments):
    try:
        return main(list(map(str, arguments)))
    finally:
        tp.logger.set_logger_dir(None)


def last_json(capsys):
    return json.loads(capsys.readouterr().out.splitlines()[-1])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), train=2, val=1, size=64, seed=1)[0]


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    settings = [f"steps={STEPS}", "steps_per_epoch=50", "learning_rate=0.005", "workers=1"]
    assert run("train", "--train", data, "--val", data, "--logdir", folder, "--set", *SMALL, "--set", *settings) == 0
    return folder


def test_check(data, capsys):
    assert run("check", data, "--json") == 0
    assert last_json(capsys)["images"] == 2


def test_a_few_images_are_overfitted_and_eval_agrees_with_the_run(trained, data, capsys):
    rows = json.loads((trained / "stat.json").read_text())
    assert [row["global_step"] for row in rows] == [50, STEPS]
    assert rows[-1]["box_ap50"] > 0.9 and rows[-1]["mask_ap50"] > 0.7 and "loss/stage3_box" in rows[-1]
    capsys.readouterr()
    assert run("eval", "--load", trained, "--data", data, "--json") == 0
    scores = json.loads(capsys.readouterr().out)
    assert any(name.startswith("box_ap/") for name in scores)
    assert scores == pytest.approx({name: rows[-1][name] for name in scores}, abs=1e-6)
    assert "detections/0" in EventAccumulator(str(trained)).Reload().Tags()["images"]


def test_no_detections_score_zero_and_data_without_masks_gets_box_scores(trained, data, tmp_path, capsys):
    labels = json.loads(Path(data).read_text())
    del labels["annotations"][0]["segmentation"]
    (tmp_path / "boxes.json").write_text(json.dumps(labels))
    source = f"{tmp_path / 'boxes.json'}:{Path(data).parent}"
    assert run("eval", "--load", trained, "--data", source, "--json", "--set", "min_score=1") == 0
    scores = last_json(capsys)
    assert set(scores.values()) == {0} and "mask_ap" not in scores


def test_predict_and_the_export_agree_in_the_images_own_pixels(trained, data, tmp_path, capsys):
    image = load_dataset(data).images[0]
    for folder in ("one", "two"):
        (tmp_path / folder).mkdir()
    Image.open(image.path).resize((192, 192), Image.NEAREST).save(tmp_path / "one/a.png")
    Image.new("L", (300, 1)).save(tmp_path / "two/a.png")
    (tmp_path / "two/broken.jpg").write_text("no image")
    assert run("predict", "--load", trained, tmp_path / "one/a.png", tmp_path / "two", "--out", tmp_path / "out") == 2
    assert "1 of 3 images were not read" in capsys.readouterr().err
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        f"{name}-detections.{kind}" for name in ("a-2", "a") for kind in ("json", "png")
    ]
    found = json.loads((tmp_path / "out/a-detections.json").read_text())["detections"]
    assert np.abs(image.boxes * 3 - found[0]["box"]).max(axis=1).min() < 10
    assert found[0]["mask"]["size"] == [192, 192]

    assert run("export", "--load", trained, "--out", tmp_path / "model") == 0
    model = tf.saved_model.load(str(tmp_path / "model"))
    served = model.signatures["serving_default"](image=tf.constant(read_image(tmp_path / "one/a.png")))
    names = json.loads((tmp_path / "model/class_names.json").read_text())
    assert [names[label] for label in served["labels"]] == [one["class"] for one in found]
    np.testing.assert_allclose(served["boxes"], [one["box"] for one in found], atol=1e-2)
    np.testing.assert_allclose(served["scores"], [one["score"] for one in found], atol=1e-4)


def test_fine_tuning_on_other_classes_with_two_towers_and_resuming(trained, data, tmp_path, monkeypatch):
    renamed = Path(shutil.copytree(Path(data).parent, tmp_path / "data")) / Path(data).name
    labels = json.loads(renamed.read_text())
    labels["categories"] = [{"id": 7, "name": "thing"}]
    labels["annotations"] = [{**one, "category_id": 7} for one in labels["annotations"]]
    renamed.write_text(json.dumps(labels))
    settings = ["stages=1", "masks=false", "towers=2", "images_per_tower=1", "short_side=64", "workers=0", "steps=1"]
    folder = tmp_path / "run"
    validated = []

    def press_ctrl_c(image):
        validated.append(image)
        signal.raise_signal(signal.SIGINT)
        return read_image(image.path)

    with monkeypatch.context() as patch:
        patch.setattr("examples.rcnn.finder.read_labelled", press_ctrl_c)
        first = ["--load", trained, "--train", renamed, "--val", renamed]
        assert run("train", *first, "--logdir", folder, "--set", *settings) == 130
    assert len(validated) == 1
    assert run("train", "--logdir", folder, "--set", "steps=2") == 0
    old, new = load_checkpoint_vars(trained), load_checkpoint_vars(folder)
    assert new["global_step"] == 2 and new["cascade/stage0/class/W"].shape == (64, 2)
    for name in ("cascade/stage0/fc0/W", "rpn/conv/W"):
        assert 0 < np.abs(new[name] - old[name]).max() < 2e-3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --logdir RUN --set stages=1", "heads.stages=3, which cannot become 1"),
        ("train --logdir RUN --preset coco", "a run of the preset cpu"),
        ("train --logdir RUN --set learning_rate=1", "has none left"),
        ("eval --load RUN --data OTHER --set flip=true", "only in training"),
        ("train --logdir NEW --val OTHER", "--val needs --train"),
        ("train --logdir NEW --train absent.json", "no file or folder"),
        ("eval --load NEW --data OTHER", "there is no checkpoint"),
        ("predict --load RUN absent.jpg --out NEW", "there is no image"),
        ("export --load RUN --out IMAGES", "exists already"),
    ],
)
def test_mistakes_are_named_and_change_nothing(trained, data, tmp_path, capsys, arguments, message):
    other = shutil.copy(data, tmp_path)
    places = {
        "RUN": trained,
        "NEW": tmp_path / "new",
        "OTHER": other,
        "IMAGES": load_dataset(data).images[0].path.parent,
    }
    before = {path: path.stat().st_mtime_ns for path in trained.iterdir()}
    assert run(*(places.get(word, word) for word in arguments.split())) == 2
    assert message in capsys.readouterr().err
    assert before == {path: path.stat().st_mtime_ns for path in trained.iterdir()} and not places["NEW"].exists()


def test_resuming_from_damaged_checkpoints_gets_one_line(trained, tmp_path, capsys):
    folder = shutil.copytree(trained, tmp_path / "run")
    for path in folder.glob("model-*.data-*"):
        path.write_bytes(b"cut")
    assert run("train", "--logdir", folder) == 2
    assert "error: every checkpoint" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.skipif(not COCO.exists(), reason="needs 50 images of COCO")
def test_the_coco_preset_takes_steps(tmp_path):
    settings = [
        "steps=2",
        "masks=true",
        "weights=none",
        "frozen_stages=4",
        "short_side=96",
        "fpn_channels=16",
        "mask_channels=8",
        "width=64",
        "rois_per_image=16",
        "workers=1",
    ]
    assert run("train", "--preset", "coco", "--train", COCO, "--logdir", tmp_path, "--set", *settings) == 0
    row = json.loads((tmp_path / "stat.json").read_text())[-1]
    assert row["global_step"] == 2 and np.isfinite(row["loss/total"]) and row["loss/stage3_mask"] > 0
