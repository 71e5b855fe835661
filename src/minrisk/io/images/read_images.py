"""Reads many images into one array, at one size and in one colour mode."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from minrisk.io.images.folders import list_images, with_labels
from minrisk.model import Fitted, Model, as_model
from minrisk.piece import is_number
from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.errors import counted, option
from minrisk.runtime.warning import warn
from minrisk.tables.frames.images import MAX_USUAL_CHANNELS, image_table, with_channels
from minrisk.targets import as_labels

# By default, larger images are shrunk to about this many pixels, which a few cores can train on.
DEFAULT_PIXELS = 64 * 64
MAX_NAMED = 10
CHANNELS = {"L": 1, "RGB": 3}
Size = int | Sequence[int] | None


class Images(tuple[Array, Any]):
    """What `read_images` gives: a pair (X, y), which also has the names of the `files`.

    Attributes
    ----------
    X : ndarray of shape (n, height, width), or (n, height, width, 3) in colour
        From 0 to 255, as uint8. It is float32 if some image has more than 8 bits.
    y : ndarray of shape (n,), or None
        The name of each image's subfolder. They are integers if all spell one.
    files : list of str
        Each image's path within the folder, or as it was given.
    """

    files: list[str]

    def __new__(cls, X: Array, y: Array | None, files: list[str]) -> Self:
        images = super().__new__(cls, (X, y))
        images.files = files
        return images

    def __getnewargs__(self) -> tuple[Any, ...]:
        return *self, self.files

    @property
    def X(self) -> Array:
        return self[0]

    @property
    def y(self) -> Any:
        return self[1]


def read_images(
    source: Any,
    size: Size = None,
    *,
    mode: str | None = None,
    like: Fitted | None = None,
    labels: bool = True,
    label_depth: int | None = None,
    skip_unreadable: bool = False,
) -> Images:
    """Read a folder of images into one array, with the names of its subfolders as labels.

    Each image is turned upright, put on an opaque background, and stretched to one size. Hidden
    files and those that are no images are skipped.

    Parameters
    ----------
    source : str, path or list
        A folder, an image file, or a list of them. Or else Pillow images or arrays, which are to be
        brought to one size. Arrays keep their scale.
    size : int or (height, width), optional
        The default is the images' usual size, shrunk if it has more pixels than 64 by 64.
    mode : "L" or "RGB", optional
        Grey or colour. The default is grey only if all the images are.
    like : Regressor, Classifier or Model, optional
        A model that was fitted to images, whose size and mode they are to have.
    labels : bool, default=True
        False reads all images, in whatever folders they lie, and gives None for `y`.
    label_depth : int, optional
        Which subfolder on an image's path is its label, counted from 1. By default it is the
        topmost, and folders that all hold the same subfolders are refused as ambiguous.
    skip_unreadable : bool, default=False
        Name damaged and oversized images in a warning and leave them out, in place of an error.

    Returns
    -------
    Images
        A pair `(X, y)`, with the names as `files`. `y` is None if there are no subfolders.

    Examples
    --------
    >>> X, y = read_images("digits")  # doctest: +SKIP
    >>> model = Classifier("cnn").fit(X, y)  # doctest: +SKIP
    >>> model.predict(read_images("scans", like=model).X)  # doctest: +SKIP
    """
    model = None if like is None else as_model(like)
    if model and (size is not None or mode is not None):
        raise ValueError("like gives the size and the mode, so give neither beside it.")
    reader = ImageReader.of(source, model, labels, label_depth, skip_unreadable)
    return reader.read(shape_for(model) if model else reader.usual_shape(size, mode))


def shape_for(model: Model) -> Shape:
    if not (shape := model.encoding.inputs.image_shape or model.hypothesis.image_shape):
        raise ValueError("The model was fitted to a table, and not to images.")
    return shape


@dataclass(frozen=True)
class ImageReader:
    """`sources` are paths, Pillow images or arrays."""

    sources: list[Any]
    names: list[str]
    labels: Array | None
    skip_unreadable: bool
    # What is wrong with each that could not be read, by position.
    faults: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        source: Any,
        model: Model | None,
        labels: bool,
        label_depth: int | None,
        skip_unreadable: bool,
    ) -> Self:
        if not (label_depth is None or (is_number(label_depth, whole=True) and label_depth > 0)):
            raise ValueError(f"label_depth must be a whole number from 1 on, not {label_depth!r}.")
        if not (given := _as_items(source)):
            raise ValueError("The list of images is empty.")
        if not all(isinstance(one, Path) for one in given):
            names = [
                str(one) if isinstance(one, Path) else f"image {k}" for k, one in enumerate(given)
            ]
            return cls(given, names, None, skip_unreadable)
        has_classes = model and model.target.is_single_label
        classes = as_labels(model.target).classes.tolist() if model and has_classes else []
        found = list_images(given)
        names_of_classes = set(map(str, classes))
        files, texts = (
            with_labels(found, names_of_classes, label_depth) if labels else (found.files, None)
        )
        is_text = any(isinstance(label, str) for label in classes)
        are_numbers = not is_text and all(
            re.fullmatch("0|-?[1-9][0-9]{0,17}", t) for t in texts or ()
        )
        y = None if texts is None else np.array(list(map(int, texts)) if are_numbers else texts)
        return cls([f.path for f in files], [f.name for f in files], y, skip_unreadable)

    def usual_shape(self, size: Size, mode: str | None) -> Shape:
        """With the size and the mode that are stated. Grey images have no axis for channels."""
        from minrisk.io.images.decoding import shape_of

        sides = [] if size is None else np.ravel(size).tolist()
        is_size = len(sides) in (1, 2) and all(is_number(n, whole=True) and n > 0 for n in sides)
        if size is not None and not is_size:
            raise ValueError(
                f"A size is a number of pixels, or a height and a width, not {size!r}."
            )
        if mode not in (None, *CHANNELS):
            raise ValueError(f"mode must be 'L' for grey or 'RGB' for colour, not {mode!r}.")
        everyone = range(0 if sides and mode else len(self.sources))
        shapes = [shape for _, shape in self._each(shape_of, everyone)]
        if everyone and not shapes:
            self._report_faults()
        channels = CHANNELS[mode] if mode else max(shape[2] for shape in shapes)
        height, width = (sides * 2)[:2] or _usual_size([shape[:2] for shape in shapes])
        return (height, width) if channels == 1 else (height, width, channels)

    def read(self, shape: Shape) -> Images:
        (images,) = self.batches(shape, len(self.sources))
        return images

    def batches(self, shape: Shape, count: int) -> Iterator[Images]:
        """So many at a time. After a fault the rest are still tried, so one error names all."""
        from minrisk.io.images.decoding import read_pixels

        for start in range(0, len(self.sources), count):
            places, kept = range(len(self.sources))[start : start + count], list[int]()
            X: Array = np.empty((len(places), *shape), np.uint8)
            for k, pixels in self._each(lambda one: read_pixels(one, with_channels(shape)), places):
                if pixels.size != X[0].size:
                    raise ValueError(
                        f"Files give grey or colour, and not the model's {shape[-1]} channels."
                    )
                X = X if pixels.dtype == np.uint8 else X.astype(np.float32, copy=False)
                X[len(kept)] = pixels.reshape(shape)
                kept.append(k)
            if kept and (self.skip_unreadable or not self.faults):
                y = None if self.labels is None else self.labels[kept]
                yield Images(X[: len(kept)], y, [self.names[k] for k in kept])
        self._report_faults()

    def _each(self, read: Callable[[Any], Any], places: range) -> Iterator[tuple[int, Any]]:
        from minrisk.io.images.decoding import UnreadableError

        for k in places:
            try:
                yield k, read(self.sources[k])
            except UnreadableError as error:
                self.faults[k] = str(error)

    def _report_faults(self) -> None:
        if not (faults := [f"{self.names[k]!r} {text}" for k, text in sorted(self.faults.items())]):
            return
        rest = [f"and {len(faults) - MAX_NAMED:,} more"] * (len(faults) > MAX_NAMED)
        named, images = "; ".join(faults[:MAX_NAMED] + rest), counted(len(faults), "image")
        has_others = len(faults) < len(self.sources)
        if not (self.skip_unreadable and has_others):
            remedy = f", or leave them out with {option('skip_unreadable', True)}" * has_others
            raise ValueError(
                f"Cannot read {images}: {named}. Save them anew as PNG or JPEG{remedy}."
            )
        warn(f"Skipped {images}: {named}.")


def _as_items(source: Any) -> list[Any]:
    if isinstance(source, str | os.PathLike) or hasattr(source, "getbands"):
        source = [source]
    elif getattr(source, "ndim", 0) > 1:
        array = np.asarray(source)
        is_single = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= MAX_USUAL_CHANNELS)
        source = array[None] if is_single else array
    return list(map(_as_item, source))


def _as_item(one: Any) -> Any:
    if isinstance(one, str | os.PathLike):
        return Path(one)
    if hasattr(one, "getbands"):
        return one
    if not (table := image_table(np.asarray(one)[None])):
        raise ValueError(f"An image is a file, a Pillow image or an array of pixels, not {one!r}.")
    return table.native[0]


def _usual_size(sizes: list[Shape]) -> Shape:
    """That of most images, or else the median of each side."""
    size, count = Counter(sizes).most_common(1)[0]
    height, width = size if 2 * count > len(sizes) else np.median(sizes, axis=0).tolist()
    factor = min(1, math.sqrt(DEFAULT_PIXELS / (height * width)))
    return max(1, round(factor * height)), max(1, round(factor * width))
