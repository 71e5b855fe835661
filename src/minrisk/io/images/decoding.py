"""Brings one image to a given shape, through Pillow. No image's pixels depend on another's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.warning import ignored
from minrisk.tables.frames.images import with_channels

Source: TypeAlias = Path | Image.Image | Array
# The weights of red, green and blue in grey, of ITU-R BT.601, which Pillow uses too.
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# An image is shrunk by cheap means to no less than this multiple of its final size.
REDUCING_GAP = 3
# A drawing that is this light on average would vanish on white.
LIGHT_INK = 240
# A file of floats that stay below this runs from 0 to 1.
MAX_FRACTION = 2
# The EXIF orientations under which height and width change places.
SIDEWAYS = (5, 6, 7, 8)


class UnreadableError(ValueError):
    """Says what is wrong with an image, without naming it."""


def is_image(path: Path) -> bool:
    """By its content, for a file whose name does not tell."""
    try:
        with _opened(path, ["JPEG", "PNG", "GIF", "WEBP", "TIFF"]):
            return True
    except UnreadableError:
        return False


def shape_of(source: Source) -> Shape:
    """(height, width, channels) when it stands upright, mostly from its header alone."""
    if isinstance(source, np.ndarray):
        return with_channels(source.shape)
    with _opened(source) as image:
        is_grey = Image.getmodebase(image.mode) == "L"
        if image.mode in ("P", "PA"):
            is_grey = not np.ptp(np.asarray(image.convert("RGBA"))[..., :3], axis=2).any()
        # Pillow gives a TIFF's size upright already.
        turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation)
        return (*(image.size if turned in SIDEWAYS else image.size[::-1]), 1 if is_grey else 3)


def read_pixels(source: Source, shape: Shape) -> Array:
    """Of this (height, width, channels). A file gives 0 to 255, and an array keeps its scale."""
    height, width, channels = shape
    if isinstance(source, np.ndarray):
        planes = source.reshape(with_channels(source.shape))
        if planes.dtype != np.uint8 or planes.shape[2] > 4 or channels not in (1, 3):
            return _from_floats(planes, shape)
        source = Image.fromarray(planes[..., 0] if planes.shape[2] == 1 else planes)
    with _opened(source) as image:
        if isinstance(source, Path):
            image.draft(None, (REDUCING_GAP * max(height, width),) * 2)
        image = ImageOps.exif_transpose(image)
        if image.mode == "F" or image.mode.startswith("I"):
            return _from_floats(_deep_values(image)[..., None], shape)
        image = _opaque(image).convert("L" if channels == 1 else "RGB")
        return np.asarray(_resized(image, shape)).reshape(height, width, -1)


@contextmanager
def _opened(source: Path | Image.Image, formats: list[str] | None = None) -> Iterator[Image.Image]:
    """Of an animation or several pages, it is the first."""
    try:
        # Pillow warns of faulty metadata, which changes no pixel, and of sizes refused here.
        with ignored(".*"):
            if not isinstance(source, Path):
                yield source
                return
            if not (source.is_file() and source.stat().st_size):
                raise UnreadableError("is empty" if source.is_file() else "is no file")
            # Given a path, Pillow would map the file, which garbles a TIFF that lies on its side.
            with (
                source.open("rb") as file,
                Image.open(file, formats=formats or _formats()) as image,
            ):
                if image.width * image.height > (Image.MAX_IMAGE_PIXELS or np.inf):
                    raise Image.DecompressionBombError
                yield image
    except Image.DecompressionBombError:
        limit = f"{Image.MAX_IMAGE_PIXELS:,} pixels"
        raise UnreadableError(f"is too large, with over Pillow's limit of {limit}") from None
    except UnidentifiedImageError:
        raise UnreadableError("is damaged, or in a format that Pillow cannot open") from None
    except (UnreadableError, MemoryError):
        raise
    except PermissionError:
        raise UnreadableError("may not be read") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise UnreadableError(f"is damaged ({error})") from None


def _formats() -> list[str]:
    """Whatever a file is called, it must not get Pillow to run Ghostscript."""
    Image.preinit()  # The usual formats are then tried first.
    Image.init()
    return [name for name in Image.ID if name != "EPS"]


def _deep_values(image: Image.Image) -> Array:
    """Pillow's own conversion would clip all values above 255 to white."""
    values = np.asarray(image, np.float32)
    if not np.isfinite(values).all():
        raise UnreadableError("has pixels that are NaN or infinite")
    if image.mode != "F":
        return values / (65535 / 255)
    return values * 255 if np.abs(values).max() < MAX_FRACTION else values


def _opaque(image: Image.Image) -> Image.Image:
    """On white, or on black if it is drawn in white. Transparent pixels hide any colour."""
    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    counts = image.convert("L").histogram(image.getchannel("A"))
    is_light = np.dot(counts, np.arange(256)) > LIGHT_INK * sum(counts)
    return Image.alpha_composite(
        Image.new("RGBA", image.size, "black" if is_light else "white"), image
    )


def _resized(image: Image.Image, shape: Shape) -> Image.Image:
    # Bilinear weights are not negative, so values stay within their range.
    return image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR, reducing_gap=REDUCING_GAP)


def _from_floats(planes: Array, shape: Shape) -> Array:
    own, channels = planes.shape[2], shape[2]
    if own != channels and {own, channels} != {1, 3}:
        raise UnreadableError(f"has {own} channels, which cannot be made {channels}")
    values: Any = planes.astype(np.float32)
    values = (values @ LUMA)[..., None] if channels < own else values
    resized = [_resized(Image.fromarray(plane), shape) for plane in np.moveaxis(values, 2, 0)]
    return np.broadcast_to(np.dstack([np.asarray(plane) for plane in resized]), shape)
