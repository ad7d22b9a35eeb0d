"""Each split here has its own `1.png` and its own class, so a mix-up shows."""

import json

import pytest

from examples.rcnn.cli import main
from examples.rcnn.data.load import check_dataset, load_dataset
from tests.examples.rcnn.data.files import contents, labelme_json, refusal, voc_xml, write_files, yolo_text

BOX = [2, 3, 12, 23]
NAMES = ["train", "valid"]


def labels(kind, name, stem="1"):
    """A file's suffix and text, with one object."""
    document = {
        "images": [{"id": 1, "file_name": f"{stem}.png"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [2, 3, 10, 20]}],
        "categories": [{"id": 1, "name": name}],
    }
    return {
        "voc": (".xml", voc_xml(stem, [(name, BOX)])),
        "yolo": (".txt", yolo_text([(name, BOX)], NAMES)),
        "labelme": (".json", labelme_json(f"{stem}.png", [(name, BOX)])),
        "coco": (".json", json.dumps(document)),
    }[kind]


def write_splits(folder, kind, label_path, image_folder, stem="1", **others):
    files = {"classes.txt": "train\nvalid", "README.txt": "1 data set", "notes.json": '{"categories": []}', **others}
    for split in NAMES:
        suffix, text = labels(kind, split, stem.format(split))
        files |= {
            label_path.format(split, split) + suffix: text,
            f"{image_folder}/{stem}.png".format(split, split): None,
        }
    return write_files(folder, files)


def assert_reads(source, split, image):
    dataset = load_dataset(str(source))
    assert (contents(dataset), dataset.images[0].path) == ([[(split, BOX)]], image)


@pytest.fixture
def top(tmp_path):
    return tmp_path / "pets"


@pytest.mark.parametrize(
    "kind, label_path, image_folder",
    [
        *(
            (kind, *layout)
            for kind in ("voc", "yolo", "labelme")
            for layout in [
                ("{}/1", "{}"),
                ("{}/labels/1", "{}/images"),
                ("labels/{}/1", "images/{}"),
                ("{}_annotations/1", "{}_images"),
                ("{}2017/annots/1", "{}2017/JPEGImages"),
                ("Annotations/{}/1", "scans/{}"),
            ]
        ),
        ("yolo", "obj_{}_data/1", "obj_{}_data"),
        ("coco", "{}/_annotations.coco", "{}"),
        ("coco", "{}/labels", "{}/data"),
        ("coco", "annotations/instances_{}", "images/{}"),
        ("coco", "annotations/{}/labels", "images/{}"),
        ("coco", "coco/{}_coco", "coco/photos/{}"),
    ],
)
def test_splits_and_their_images_are_found(top, kind, label_path, image_folder):
    write_splits(top, kind, label_path, image_folder)
    for asked, split in (("train", "train"), ("val", "valid"), ("Validation", "valid")):
        assert_reads(f"{top}:{asked}", split, top / image_folder.format(split) / "1.png")
    own = (top / label_path.format("valid")).parent
    if own != (top / label_path.format("train")).parent and "scans" not in image_folder:
        assert_reads(own, "valid", top / image_folder.format("valid") / "1.png")
    assert "its splits are " in (message := refusal(f"{top}:test")) and "alone" not in message
    if kind == "voc" and label_path.count("/") == 2 and label_path[0] != "{":
        assert "read whole" in check_dataset(str(top)).table()
    else:
        assert "several splits; name one of" in refusal(top)
    (top / image_folder.format("valid") / "1.png").unlink()
    assert any(words in refusal(f"{top}:val") for words in ("its image is missing", "could be those in"))


@pytest.mark.parametrize("kind", ["voc", "yolo", "labelme"])
@pytest.mark.parametrize(
    "image_folder, lists",
    [("images/{}", {}), ("images", {"train.txt": "data/images/train-1.png", "splits/val.txt": "valid-1"})],
)
def test_one_folder_of_labels_is_split_by_lists_or_by_the_images(top, kind, image_folder, lists):
    write_splits(top, kind, "labels/{}-1", image_folder, "{}-1", **lists)
    assert_reads(f"{top}:val", "valid", top / image_folder.format("valid") / "valid-1.png")
    assert_reads(f"{top}:train", "train", top / image_folder.format("train") / "train-1.png")
    assert f"{top}:train, " in (check_dataset(str(top)).table() if kind == "voc" else refusal(top))


def test_another_splits_images_are_not_yolos_backgrounds(top):
    write_splits(top, "yolo", "labels/{}/{}-1", "images", "{}-1")
    for source in (f"{top}:train", top / "labels/train"):
        assert_reads(source, "train", top / "images/train-1.png")


@pytest.mark.parametrize(
    "config",
    [
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images",
        "path: ../datasets/pets\ntrain: train/images\nval: [valid/images]\ntest:",
        "train: /content/pets/train/images\nval: C:\\me\\pets\\valid\\images",
        "path: .\ntrain: train\nval: ./valid/",
        "train: a.txt\nval: b.txt",
    ],
)
def test_data_yaml_names_the_splits(top, config):
    others = {
        "data.yaml": f"{config}\nnames: [train, valid]",
        "a.txt": "./train/images/1.png",
        "b.txt": "valid/images/1.png",
    }
    write_splits(top, "yolo", "{}/labels/1", "{}/images", **others)
    for source in (f"{top}:val", f"{top}/data.yaml:val", f"{top}/data.yaml:valid", top / "valid/images"):
        assert_reads(source, "valid", top / "valid/images/1.png")
    assert f"name one of {top}/data.yaml:train, {top}/data.yaml:val" in refusal(top / "data.yaml")
    assert "test" in refusal(f"{top}/data.yaml:test")


def test_data_yaml_needs_no_split_if_all_are_the_same(top):
    write_splits(
        top, "yolo", "{}/labels/1", "{}/images", **{"data.yaml": "train: valid\nval: valid\nnames: [train, valid]"}
    )
    for source in (top / "data.yaml", f"{top}:train"):
        assert_reads(source, "valid", top / "valid/images/1.png")


@pytest.mark.parametrize("kind", ["voc", "yolo", "labelme", "coco"])
def test_images_in_two_places_are_listed_and_can_be_named(top, kind, monkeypatch, capsys):
    suffix, text = labels(kind, "train")
    write_files(
        top,
        {f"labels/1{suffix}": text, "raw/1.png": None, "masks/1.png": None, "cover.png": None, "classes.txt": "train"},
    )
    assert_reads(top, "train", top / "raw/1.png")
    write_files(top, {"sharp/1.png": None})
    assert f"{top}/raw" in (message := refusal(top)) and f"{top}/sharp" in message and "--images" in message
    monkeypatch.chdir(top)
    assert_reads("labels::sharp", "train", top / "sharp/1.png")
    assert main(["check", "labels", "--images", "sharp"]) == 0


def test_versions_of_the_labels_are_never_merged(top):
    files = {f"{folder}/1.xml": labels("voc", "train")[1] for folder in ("labels_v1", "labels_v2")}
    write_files(top, {**files, "images/1.png": None})
    assert f"name one of {top}/labels_v1, {top}/labels_v2" in refusal(top)
    assert_reads(top / "labels_v2", "train", top / "images/1.png")
    write_files(top, {"labels/1.xml": labels("voc", "valid")[1], "labels/1.txt": labels("yolo", "train")[1]})
    assert_reads(top, "valid", top / "images/1.png")
    assert check_dataset(str(top)).summary()["noted"] == {
        "files of Pascal VOC labels, not read": 2,
        "files of YOLO labels, not read": 1,
    }


@pytest.mark.parametrize("kind", ["voc", "yolo", "labelme"])
def test_a_test_folder_among_the_labels_stays_out(top, kind):
    (suffix, text), (_, other) = labels(kind, "train"), labels(kind, "valid")
    files = {f"labels/1{suffix}": text, f"labels/test/1{suffix}": other, "classes.txt": "train\nvalid"}
    write_files(top, {**files, "images/1.png": None, "images/test/1.png": None})
    assert_reads(top, "train", top / "images/1.png")
    assert_reads(f"{top}:test", "valid", top / "images/test/1.png")


def test_a_split_that_could_mean_two_is_refused(top):
    write_files(top, {f"labels/val{year}/1.xml": labels("voc", "valid")[1] for year in (2014, 2017)})
    assert "could mean val2014, val2017" in refusal(f"{top}:val")


@pytest.mark.parametrize(
    "config, text",
    [
        ("pets.yaml", "path: pets\nval: images/valid/day1\ntrain_args: {lr: 1}"),
        ("datasets/pets/config/data.yaml", "path: /home/me/pets\nval: images/valid"),
    ],
)
def test_data_yaml_may_lie_apart_from_the_data(top, config, text):
    write_splits(top / "datasets/pets", "yolo", "labels/{}/day1/1", "images/{}/day1")
    write_files(top, {config: f"{text}\nnames: [train, valid]"})
    assert_reads(f"{top / config}:val", "valid", top / "datasets/pets/images/valid/day1/1.png")


def test_data_yaml_goes_with_images_that_are_elsewhere(top):
    write_splits(top, "yolo", "labels/{}/1", "disk/{}", **{"data.yaml": "val: images/valid\nnames: [train, valid]"})
    assert_reads(f"{top}/data.yaml:val:{top}/disk", "valid", top / "disk/valid/1.png")


def test_an_entry_of_data_yaml_that_leads_nowhere_is_noted(top):
    write_splits(top, "yolo", "labels/{}/1", "images/{}", **{"data.yaml": "val: holdout\nnames: [train, valid]"})
    assert "names 'holdout', which is not in" in check_dataset(f"{top}:val").table()
    assert "names 'holdout', which is not in" in refusal(f"{top}/data.yaml:val")


def test_each_folder_of_yolo_labels_may_number_the_classes_in_its_own_way(top):
    files = {f"day{day}/1{end}": text for day in "123" for end, text in (labels("yolo", "train"), (".png", None))}
    write_files(top, {**files, "day2/classes.txt": "cat\ndog"})
    assert contents(load_dataset(str(top))) == [[("cat", BOX)]] * 3
    write_files(top, {"day3/classes.txt": "dog\ncat"})
    assert f"add a classes.txt to {top}/day1" in refusal(top)
    write_files(top, {"day1/classes.txt": "bird"})
    assert contents(load_dataset(str(top))) == [[(name, BOX)] for name in ("bird", "cat", "dog")]


def test_what_lies_among_yolos_files_is_neither_labels_nor_background(top):
    files = {"labels/1.txt": labels("yolo", "train")[1], "images/1.jpg": None, "images/1.png": None}
    others = {"labels/class_names.txt": "train", "labels/notes.txt": "redo 4", "labels/train_list.txt": "1.jpg"}
    write_files(top, {**files, **others, "annotations/1.txt": "684,8,273,116,0,0,0,0"})
    for source in (top, f"{top}:train"):
        assert_reads(source, "train", top / "images/1.jpg")


def noted(source):
    return list(check_dataset(str(source)).summary()["noted"].items())


@pytest.mark.parametrize("kind", ["voc", "yolo", "labelme"])
@pytest.mark.parametrize("part", ["train", "train/day1"])
def test_a_folder_without_labels_is_noted(top, kind, part):
    suffix, text = labels(kind, "train")
    pictures = (f"{part}/1", "train/more/1", "train/more/no_mask/2", "train/masks/1", "val/4")
    images = dict.fromkeys(f"images/{name}.png" for name in pictures)
    write_files(top, {f"labels/{part}/1{suffix}": text, "classes.txt": "train", **images})
    assert_reads(f"{top}:train", "train", top / f"images/{part}/1.png")
    assert noted(f"{top}:train") == [(f"images in a folder without {suffix[1:].upper()} files, not read", 2)]
    assert part == "train" or noted(top / "labels" / part) == []


@pytest.mark.parametrize("beside", ["labels", "images"])
def test_a_folder_of_empty_texts_holds_backgrounds(top, beside):
    write_splits(top, "yolo", "labels/{}/1", "images/{}")
    strays = {"labels/train/old/todo.txt": "", "labels/train/backup/1.txt": "", "images/train/new/2.png": None}
    strays |= {"labels/train/new/2.txt": "", "labels/train/new/3.txt": "a cat"}
    write_files(top, {**strays, "images/train/sky/2.png": None, "images/train/sky/3.png": None})
    assert_reads(f"{top}:train", "train", top / "images/train/1.png")
    write_files(top, {f"{beside}/train/sky/2.txt": ""})
    assert contents(load_dataset(f"{top}:train")) == [[("train", BOX)], [], []]
    assert ("images without a TXT file, which in YOLO have no objects", 1) in noted(f"{top}:train")


def test_labels_are_found_behind_many_backgrounds(top, monkeypatch):
    monkeypatch.setattr("examples.rcnn.data.formats._SAMPLE", 50)
    files = {f"{number:02}{suffix}": text for number in range(60) for suffix, text in ((".png", None), (".txt", ""))}
    write_files(top, {**files, "59.txt": labels("yolo", "train")[1]})
    assert [len(objects) for objects in contents(load_dataset(str(top)))] == [0] * 59 + [1]


def test_labelmes_path_to_the_image_is_followed(top):
    write_files(top, {"outlines/1.json": labelme_json("..\\raw\\1.png", [("train", BOX)])})
    write_files(top, {"raw/1.png": None, "sharp/1.png": None})
    for source in (top, top / "outlines"):
        assert_reads(source, "train", top / "raw/1.png")
    assert_reads(f"{top}/outlines::{top}/sharp", "train", top / "sharp/1.png")


@pytest.mark.parametrize("kind", ["voc", "yolo", "labelme"])
def test_a_split_of_an_unusual_name_is_not_taken_for_the_whole_set(top, kind):
    suffix, text = labels(kind, "train")
    write_files(top, {f"labels/{split}/1{suffix}": text for split in ("train", "dev")})
    assert f"name one of {top}:dev, {top}:train" in refusal(top)
    write_splits(top / "flat", kind, "{}/1", "{}")
    assert len(load_dataset(f"{top}/flat/train").images) == 1


def test_folders_that_are_joined_into_a_split_are_noted(top):
    for fold in ("fold1", "fold2"):
        write_splits(top / fold, "labelme", "{}/1", "{}")
    assert check_dataset(f"{top}:train").summary()["noted"] == {"folders read together as the split train": 2}
