import numpy as np
import pytest
from PIL import Image, ImageOps

from examples.rcnn.data import images
from examples.rcnn.data.images import read_image, read_labelled
from examples.rcnn.data.load import check_dataset, load_dataset
from examples.rcnn.errors import UsageError
from tests.examples.rcnn.data.files import coco, refusal, write_coco, write_image

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "mode, colour, suffix, expected",
    [
        ("L", 77, "jpg", (77, 77, 77)),
        ("1", 1, "png", (255, 255, 255)),
        ("LA", (77, 9), "png", (77, 77, 77)),
        ("P", (200, 100, 50), "png", (200, 100, 50)),
        ("RGBA", (200, 100, 50, 0), "png", (200, 100, 50)),
        ("RGB", (200, 100, 50), "bmp", (200, 100, 50)),
        ("RGB", (128, 128, 128), "webp", (128, 128, 128)),
        ("CMYK", (0, 255, 255, 0), "jpg", (255, 0, 0)),
        ("I;16", 77 * 257, "png", (77, 77, 77)),
        ("I;16B", 77 * 257, "tif", (77, 77, 77)),
        ("F", 0.2, "tif", (51, 51, 51)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, mode, colour, suffix, expected):
    file = tmp_path / f"фото 猫.{suffix}"
    Image.new(mode, (5, 3), colour).save(file)
    pixels = read_image(file)
    assert (pixels.shape, pixels.dtype, pixels.flags.writeable) == ((3, 5, 3), np.uint8, True)
    assert (pixels == expected).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_images_are_turned_upright(tmp_path, suffix):
    for orientation in range(1, 10):
        write_image(file := tmp_path / f"a.{suffix}", orientation=orientation)
        with Image.open(file) as picture:
            upright = np.array(ImageOps.exif_transpose(picture))
        np.testing.assert_array_equal(read_image(file), upright)
        assert upright.shape[:2] == images.inspect_image(file).upright_size
        assert upright.shape[:2] == ((40, 30) if 5 <= orientation <= 8 else (30, 40))


@pytest.mark.parametrize(
    "size, bbox, is_upright",
    [
        ((40, 30), [1, 1, 9, 9], True),
        ((0, 0), [1, 1, 9, 9], True),
        ((30, 40), [1, 1, 9, 9], False),
        ((30, 40), [1, 1, 9, 38], True),
        ((0, 0), [1, 1, 38, 9], False),
    ],
)
def test_size_and_boxes_tell_which_way_up_the_labels_are(tmp_path, size, bbox, is_upright):
    document = coco()
    document["images"][1].update(height=size[0], width=size[1])
    document["annotations"][2]["bbox"] = bbox
    file = write_coco(tmp_path, document)
    stored = write_image(tmp_path / "b.png", orientation=6)
    write_image(tmp_path / "a.png", orientation=3)
    half_turned, quarter_turned = load_dataset(file).images
    np.testing.assert_array_equal(read_labelled(quarter_turned), np.rot90(stored, -1) if is_upright else stored)
    np.testing.assert_array_equal(read_labelled(half_turned), np.rot90(stored, 2) if is_upright else stored)
    assert quarter_turned.boxes.tolist() == [[1, 1, 1 + bbox[2], 1 + bbox[3]]]


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.9])
def test_a_truncated_image_is_refused(tmp_path, suffix, kept):
    document = coco()
    document["images"][0]["file_name"] = f"a.{suffix}"
    source = write_coco(tmp_path, document)
    write_image(file := tmp_path / f"a.{suffix}")
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    assert "images[0]" in (message := refusal(source)) and "truncated" in message
    with pytest.raises(UsageError, match="truncated"):
        read_image(file)
    assert len(load_dataset(source, labels_only=True).images) == 2


@pytest.mark.parametrize("size", [(40, 30), (60, 80)])
def test_a_size_that_contradicts_the_image(tmp_path, size):
    file = write_coco(tmp_path, coco())
    image = load_dataset(file).images[1]
    write_image(tmp_path / "b.png", *size)
    assert f"'b.png': the labels give a size of 40x30, but the image is {size[1]}x{size[0]}" in refusal(file)
    with pytest.raises(UsageError, match="size of 40x30"):
        read_labelled(image)


def test_missing_oversized_and_out_of_range_images(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="missing"):
        read_image(tmp_path / "a.png")
    Image.new("F", (2, 2), 300.0).save(tmp_path / "a.tif")
    with pytest.raises(UsageError, match="a.tif has values from 300"):
        read_image(tmp_path / "a.tif")
    write_image(tmp_path / "a.png")
    monkeypatch.setattr(images, "MAX_PIXELS", 1199)
    with pytest.raises(UsageError, match="limit of 1,199 pixels"):
        read_image(tmp_path / "a.png")


def test_twelve_bits_stored_in_sixteen_are_reported(tmp_path):
    file = write_coco(tmp_path, coco())
    Image.new("I;16", (40, 30), 4095).save(tmp_path / "a.png")
    assert "nearly black" in check_dataset(file).table()
