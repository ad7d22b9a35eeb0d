"""Image files as RGB arrays. Runs in data workers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import UsageError
from .records import LabelledImage

MAX_PIXELS = 80_000_000
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm", ".jfif")

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "GIF", "PPM", "WEBP")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class ImageFacts:
    """Sizes are height, width."""

    stored_size: tuple[int, int]
    #: EXIF's code: 1 is upright as stored, and 5 to 8 swap the sides.
    orientation: int
    #: A 16-bit image whose values use at most 12 bits, and which so is read as nearly black.
    is_dim: bool = False

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.stored_size[::-1] if self.orientation >= 5 else self.stored_size


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """[height, width, 3] uint8 RGB, turned upright as its EXIF says."""
    with _opened(Path(path)) as picture:
        picture.load()
        return _pixels(picture, _orientation(picture))


def read_labelled(image: LabelledImage) -> np.ndarray:
    """[image.height, image.width, 3] uint8 RGB: upright, unless the labels were made on the stored pixels."""
    size = (image.height, image.width)
    with _opened(image.path) as picture:
        picture.load()
        facts = ImageFacts((picture.height, picture.width), _orientation(picture))
        if size == facts.upright_size and not image.ignores_exif:
            return _pixels(picture, facts.orientation)
        if size == facts.stored_size:
            return _pixels(picture, 1)
    raise UsageError(f"{image.path}: {size_contradiction(size, facts)}")


def inspect_image(path: Path) -> ImageFacts:
    """Decode the whole file, since only that shows whether it is truncated."""
    with _opened(path) as picture:
        size = (picture.height, picture.width)
        if picture.format in ("JPEG", "MPO"):
            picture.draft(None, (1, 1))  # Reads every byte, but makes an eighth of the rows and columns.
            picture.load()
            return ImageFacts(size, _orientation(picture))
        picture.load()
        is_dim = _is_deep(picture) and bool(_to_8_bits(picture).max() <= 16)
        return ImageFacts((picture.height, picture.width), _orientation(picture), is_dim)


def size_contradiction(size: tuple[int, int], facts: ImageFacts) -> str:
    height, width = facts.upright_size
    return (
        f"the labels give a size of {size[1]}x{size[0]}, but the image is {width}x{height}; "
        "use the image that was labelled, or correct the size and the coordinates"
    )


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    if not os.path.isfile(path):
        raise UsageError(f"the image {path} is missing; check the path")
    too_large = f"the image {path} has more than the limit of {MAX_PIXELS:,} pixels; shrink it or cut it into tiles"
    try:
        with Image.open(path, formats=_FORMATS) as picture:
            if picture.height * picture.width > MAX_PIXELS:
                raise UsageError(too_large)
            yield picture
    except UsageError:
        raise
    except Image.DecompressionBombError:
        raise UsageError(too_large) from None
    except PermissionError:
        raise UsageError(f"the image {path} cannot be read; check its permissions") from None
    except UnidentifiedImageError:
        raise UsageError(
            f"the image {path} is truncated or in none of the formats {', '.join(_FORMATS)}; "
            "copy it again or convert it"
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UsageError(f"the image {path} is truncated or damaged ({error}); copy it again or remove it") from None


def _orientation(picture: Image.Image) -> int:
    try:
        orientation = picture.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Pillow raises all sorts on broken EXIF; viewers show such a picture as stored.
        return 1
    return int(orientation) if orientation in _TO_UPRIGHT else 1


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode[0] in "IF"


def _to_8_bits(picture: Image.Image) -> np.ndarray:
    """One scale for all images, so that equal values stay equal across a dataset."""
    values = np.asarray(picture)
    white = 1 if picture.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise UsageError(
            f"the image {getattr(picture, 'filename', '')} has values from {values.min()} to {values.max()}, "
            f"outside 0 to {white}; convert it to 8 or 16 bits"
        )
    return np.rint(values * np.float32(255 / white)).astype(np.uint8)


def _pixels(picture: Image.Image, orientation: int) -> np.ndarray:
    if _is_deep(picture):
        picture = Image.fromarray(_to_8_bits(picture))
    elif picture.mode == "P":
        picture = picture.convert("RGBA")  # Pillow warns when a palette with transparency goes straight to RGB.
    if picture.mode != "RGB":
        picture = picture.convert("RGB")
    if orientation != 1:
        picture = picture.transpose(_TO_UPRIGHT[orientation])
    return np.array(picture)
