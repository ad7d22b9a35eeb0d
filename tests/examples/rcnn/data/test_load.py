import gc
import subprocess
import sys
from pathlib import Path

import pytest

from examples.rcnn.data.load import check_dataset
from tests.examples.rcnn.data.files import CONTENTS, coco, contents, refusal, shared, write_coco


def test_empty_boxes_are_dropped_and_counted_and_large_ones_clipped(tmp_path):
    document = coco()
    for bbox in ([5, 5, 0, 4], [5, 5, 4, 0], [50, 5, 4, 4], [-5, 20, 10, 30], [30, 0, 10.5, 5]):
        document["annotations"].append({"image_id": 2, "category_id": 1, "bbox": bbox})
    report = check_dataset(write_coco(tmp_path, document))
    assert contents(report.dataset)[1] == [*CONTENTS[1], ("cat", [0, 20, 5, 30]), ("cat", [30, 0, 40, 5])]
    summary = report.summary()
    assert list(summary.items())[:2] == [("images", 2), ("objects", 5)]
    assert summary["classes"] == {"cat": 3, "dog": 2}
    assert summary["dropped"] == {"zero-size boxes": 2, "boxes wholly outside their image": 1}
    assert summary["noted"] == {"boxes clipped to their image": 1}
    rows = [line.split() for line in report.table().splitlines()]
    assert ["cat", "3", "2", "0", "0"] in rows and rows[-1] == ["No", "problems."]
    assert any(row[:3] == ["zero-size", "boxes", "2"] and "annotations[3]" in row for row in rows)
    assert gc.isenabled()


@pytest.mark.parametrize(
    "change, words",
    [
        ({"iscrowd": 1}, "set iscrowd"),
        ({"bbox": [0.5, 0.5, 0.2, 0.3]}, "fractions of the image"),
        ({"bbox": [20, 15, 35, 28]}, "would fit as [left, top, right, bottom]"),
    ],
)
def test_a_fault_of_every_object_is_one_problem(tmp_path, change, words):
    document = coco()
    document["annotations"] = [{**annotation, **change} for annotation in document["annotations"] * 2]
    [problem] = check_dataset(write_coco(tmp_path, document)).problems
    assert "annotations[0]" in problem and words in problem


def test_check_lists_every_problem_and_load_the_first_few(tmp_path):
    document = coco()
    document["annotations"] += [{"image_id": 1, "category_id": 100 + n, "bbox": [1, 1, 2, 2]} for n in range(7)]
    file = write_coco(tmp_path, document)
    (tmp_path / "b.png").unlink()
    report = check_dataset(file)
    assert len(report.problems) == 8 and all(problem in report.table() for problem in report.problems)
    assert report.table(max_problems=2).endswith("and 6 more")
    message = refusal(file)
    assert "8 problems" in message and "category_id 104" in message and "and 3 more" in message
    assert "category_id 105" not in message


def test_names_stay_text_in_the_table(tmp_path):
    document = coco()
    document["categories"] = [{"id": 1, "name": "007"}, {"id": 2, "name": "1e3"}]
    assert "\n007 " in (table := check_dataset(write_coco(tmp_path, document)).table()) and "\n1e3 " in table
    document["categories"][0]["name"] = "a\x1b[2J\nb\u202e"
    table = check_dataset(write_coco(tmp_path, document)).table()
    assert r"a\x1b[2J b\u202e" in table and table.replace("\n", "").isprintable()


def test_checking_needs_no_tensorflow():
    modules = ", ".join(f"examples.rcnn.data.{name}" for name in ("load", "classes", "scores", "shapes"))
    code = f"import sys, {modules}; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[4]).returncode == 0


@pytest.mark.parametrize(
    "name, expected",
    [
        ("bccd", {"images": 364, "objects": 4888 - 2, "classes": 3, "dropped": {"zero-size boxes": 2}}),
        ("bccd:train", {"images": 205}),
        ("bccd:val", {"images": 87}),
        ("bccd:test", {"images": 72}),
        ("nuclei/instances_train.json", {"images": 268, "objects": 9543 - 2084, "masks": 9543 - 2084}),
        ("nuclei/instances_val.json", {"images": 66, "objects": 2084, "masks": 2084, "classes": 1}),
        (
            "coco-val2017-50/annotations/instances_val2017.json",
            {"images": 50, "objects": 382, "crowds": 5, "images_without_objects": 2, "classes": 80},
        ),
        ("coco-exports/cvat-boxes.json", {"images": 100, "objects": 273, "masks": 0}),
        ("coco-exports/voc2coco-big-ids.json", {"images": 100, "objects": 273}),
        ("coco-exports/roboflow-chess.json", {"images": 29, "objects": 376, "classes": 13}),
        ("coco-exports/label-studio.json", {"images": 11, "objects": 11, "classes": 8}),
        ("coco-exports/panopticapi-rle.json", {"images": 2, "objects": 50, "crowds": 3}),
        ("coco-exports/labelme2coco-nuts.json", {"images": 18, "objects": 165}),
    ],
)
def test_public_datasets(name, expected):
    summary = check_dataset(shared(name), labels_only="exports" in name or "train" in name).summary()
    summary["classes"] = len(summary["classes"])
    assert summary["problems"] == []
    assert {key: summary[key] for key in expected} == expected
