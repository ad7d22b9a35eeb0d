import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from examples.rcnn.data.classes import with_classes
from examples.rcnn.data.load import load_dataset
from examples.rcnn.data.masks import encode
from examples.rcnn.data.records import Detections
from examples.rcnn.data.scores import score
from examples.rcnn.errors import UsageError
from tests.examples.rcnn.data.files import CONTENTS, coco, contents, own_objects, shared, write_coco

NOTHING = Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))
#: In the order in which the official evaluator prints them.
OFFICIAL_KEYS = "ap ap50 ap75 ap_small ap_medium ap_large ar1 ar10 ar ar_small ar_medium ar_large"


@pytest.fixture
def dataset(tmp_path):
    document = coco()
    for annotation in document["annotations"]:
        x, y, width, height = annotation["bbox"]
        annotation["segmentation"] = [[x, y, x + width, y, x, y + height]]
    return load_dataset(write_coco(tmp_path, document, images=None), labels_only=True)


@pytest.mark.parametrize("kind, official_name, ap", [("box", "bbox", 0.5046), ("mask", "segm", 0.3195)])
def test_the_official_answers(kind, official_name, ap):
    folder = Path(shared("coco-eval"))
    labels = folder / "instances_val2014_100.json"
    dataset = load_dataset(str(labels), labels_only=True)
    names = {category["id"]: category["name"] for category in json.loads(labels.read_text())["categories"]}
    results = json.loads((folder / f"instances_val2014_fake{official_name}100_results.json").read_text())
    detections = []
    for image in dataset.images:
        own = [result for result in results if result["image_id"] == image.id]
        boxes = np.reshape([result.get("bbox", [0.0] * 4) for result in own], (-1, 4))
        boxes[:, 2:] += boxes[:, :2]
        found = np.array([dataset.class_names.index(names[result["category_id"]]) for result in own])
        scores = np.array([result["score"] for result in own])
        detections.append(Detections(boxes, scores, found, [result.get("segmentation") for result in own]))
    figures = score(dataset, detections, masks=kind == "mask")
    assert round(figures[f"{kind}_ap"], 4) == ap
    printed = (folder / "val2014_fake_eval_res.txt").read_text().split(f"type={official_name}")[1]
    answers = [float(line.split()[-1]) for line in printed.splitlines() if "maxDets" in line][:12]
    assert [round(figures[f"{kind}_{key}"], 3) for key in OFFICIAL_KEYS.split()] == answers


@pytest.mark.parametrize(
    "name", ["cvat-boxes", "voc2coco-big-ids", "roboflow-chess", "label-studio", "panopticapi-rle", "labelme2coco-nuts"]
)
def test_an_exports_own_boxes_are_perfect(name):
    dataset = load_dataset(shared(f"coco-exports/{name}.json"), labels_only=True)
    assert score(dataset, own_objects(dataset))["box_ap"] == 1


def test_two_exports_of_the_same_labels_match_by_name():
    one, other = (
        load_dataset(shared(f"coco-exports/{name}.json"), labels_only=True)
        for name in ("cvat-boxes", "voc2coco-big-ids")
    )
    assert one.class_names != other.class_names
    labels = {image.path: sorted(image.labels) for image in with_classes(other, one.class_names).images}
    assert labels == {image.path: sorted(image.labels) for image in one.images}


def test_keys_and_silence(dataset, capsys):
    figures = score(with_classes(dataset, ["cat", "dog", "bird"]), own_objects(dataset, masks=True), masks=True)
    keys = [
        "ap",
        "ap50",
        "ap75",
        "ap_small",
        "ar",
        "ar1",
        "ar10",
        "ar_small",
        "ap/cat",
        "ap50/cat",
        "ap/dog",
        "ap50/dog",
    ]
    assert figures == {f"{kind}_{key}": 1 for kind in ("box", "mask") for key in keys}
    assert capsys.readouterr().out == ""


def test_no_detections_score_zero(dataset):
    figures = score(dataset, [NOTHING] * 2, masks=True)
    assert set(figures.values()) == {0} and "mask_ap" in figures


def test_boxes_and_masks_are_scored_apart(dataset):
    found = own_objects(dataset, masks=True)
    found[0].masks[0] = encode(np.zeros((30, 40)))
    found[0].boxes[0, 3] -= 5.5  # An IoU of 0.725 passes five of the ten thresholds.
    figures = score(dataset, found, masks=True)
    assert [figures[key] for key in ("box_ap/cat", "box_ap50/cat", "box_ap", "mask_ap")] == [0.5, 1, 0.75, 0.5]


def test_max_detections(dataset):
    boxes = np.array([[30, 20, 39, 29]] * 100 + [[2, 3, 12, 23]])
    found = [Detections(boxes, np.linspace(1, 0.1, 101), np.zeros(101, int)), NOTHING]
    assert score(dataset, found)["box_ap/cat"] == 0
    assert score(dataset, found, max_detections=300)["box_ap/cat"] == pytest.approx(1 / 101)


@pytest.mark.parametrize(
    "is_difficult, box, expected", [(False, [22, 6, 25, 9], 1), (True, [22, 6, 25, 9], 0.5), (True, [20, 5, 35, 15], 1)]
)
def test_a_crowd_excuses_what_is_inside_and_a_difficult_object_only_itself(dataset, is_difficult, box, expected):
    first = replace(dataset.images[0], is_crowd=np.array([False, True]), is_difficult=np.array([False, is_difficult]))
    found = [Detections(np.array([box]), np.array([2.0]), np.array([1])), own_objects(dataset)[1]]
    assert score(replace(dataset, images=(first, dataset.images[1])), found)["box_ap/dog"] == expected


@pytest.mark.parametrize(
    "change, words",
    [
        ({"boxes": np.full((1, 4), np.nan)}, "not finite"),
        ({"labels": np.array([2])}, "labels outside"),
        ({"scores": np.ones(2)}, "differ in their numbers"),
        ({"masks": None}, "one mask each"),
        ({"masks": [encode(np.ones((4, 4)))]}, "one mask each"),
    ],
)
def test_detections_that_would_be_misjudged_are_refused(dataset, change, words):
    first, second = own_objects(dataset, masks=True)
    with pytest.raises(ValueError, match=words):
        score(dataset, [first, replace(second, **change)], masks=True)


def test_classes_are_matched_by_name(dataset):
    renumbered = with_classes(dataset, ["bird", "dog", "cat"])
    assert (renumbered.class_names, contents(renumbered)) == (("bird", "dog", "cat"), CONTENTS)
    assert with_classes(renumbered, ["Dog", "CAT"]).class_names == ("Dog", "CAT")
    with pytest.raises(UsageError, match="matched by name"):
        with_classes(dataset, ["RBC"])


def test_a_class_that_the_detector_does_not_know_scores_zero(dataset):
    renumbered = with_classes(dataset, ["dog"])
    assert (renumbered.class_names, contents(renumbered)) == (("dog", "cat"), CONTENTS)
    dogs = [Detections(image.boxes[-1:], np.ones(1), np.zeros(1, int)) for image in dataset.images]
    figures = score(renumbered, dogs)
    assert (figures["box_ap/dog"], figures["box_ap/cat"], figures["box_ap"]) == (1, 0, 0.5)
