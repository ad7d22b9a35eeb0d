import numpy as np

from examples.rcnn.data.images import read_labelled
from examples.rcnn.data.load import load_dataset
from examples.rcnn.data.masks import decode
from examples.rcnn.data.shapes import write_shapes


def test_masks_and_boxes_lie_on_the_shapes(tmp_path):
    train, val = (load_dataset(data, need_masks=True) for data in write_shapes(tmp_path, train=8, val=2, size=64))
    assert (len(train.images), len(val.images), train.class_names) == (8, 2, ("circle", "square", "triangle"))
    assert {label for image in train.images for label in image.labels} == {0, 1, 2}
    for image in train.images:
        masks = np.array([decode(rle) for rle in image.segmentations])
        np.testing.assert_array_equal(masks.sum(axis=0), read_labelled(image).max(axis=2) > 168)
        for mask, box in zip(masks, image.boxes.tolist(), strict=True):
            rows, columns = np.nonzero(mask)
            assert box == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_images_follow_the_seed_and_val_is_not_train(tmp_path):
    for name, seed in (("one", 0), ("same", 0), ("other", 1)):
        write_shapes(tmp_path / name, train=1, val=1, size=32, seed=seed)
    one, same, other, val = (
        (tmp_path / folder / "00001.png").read_bytes()
        for folder in ("one/train", "same/train", "other/train", "one/val")
    )
    assert one == same and len({one, other, val}) == 3
