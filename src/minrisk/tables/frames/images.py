"""An array of images as a table, with a row for each image and a column for each pixel value."""

import math
import os
from typing import Any

import numpy as np

from minrisk.runtime.arrays import Array, Shape
from minrisk.tables.frames.table import MatrixTable, Table

LAYOUTS = "(n, height, width) or (n, height, width, channels)"
# Grey or colour, each with or without transparency.
MAX_USUAL_CHANNELS = 4


class ImageTable(MatrixTable):
    """`native` keeps the images' axes, and `matrix` is a flat view of it."""

    def __init__(self, images: Array) -> None:
        images = np.ascontiguousarray(images)
        super().__init__(images.reshape(len(images), math.prod(images.shape[1:])))
        self.native, self.image_shape = images, images.shape[1:]

    def take(self, rows: Array | None) -> Table:
        return self if rows is None else ImageTable(self.native[rows])


def with_channels(shape: Shape) -> Shape:
    """(height, width, channels), since a single channel may go without its axis."""
    return (*shape, 1)[:3]


def describe_images(shape: Shape) -> str:
    """Such as "28 by 28 pixels, grey". The height comes first."""
    height, width, channels = with_channels(shape)
    colours = {1: "grey", 3: "in colour"}.get(channels, f"with {channels} channels")
    return f"{height} by {width} pixels, {colours}"


def image_table(X: Any) -> ImageTable | None:
    """None if X is no array or list of images."""
    is_listed = isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1
    first: Any = next(iter(X), None) if is_listed else X
    if hasattr(first, "getbands"):
        # As arrays, Pillow's images may hold a palette's indices, or lie on their side.
        raise ValueError(
            "X holds Pillow's images. Make them an array with read_images(images).X, and with "
            "like=model if they are for a fitted model."
        )
    if isinstance(X, tuple) and hasattr(X, "files"):
        raise ValueError("This is all that read_images gave. The images themselves are its X.")
    if is_listed and np.ndim(first) >= 2:
        if len(shapes := list(dict.fromkeys(map(np.shape, X)))) > 1:
            raise ValueError(
                f"The images differ in shape, such as {shapes[0]} and {shapes[1]}. Bring them to "
                "one with read_images(images).X, and with like=model for a fitted model."
            )
        return _checked(np.array(list(X)))
    if isinstance(X, np.ma.MaskedArray) and X.ndim > 2 and X.mask.any():
        raise ValueError("Some pixels are masked. Fill them first: an image can have no gaps.")
    return _checked(np.asarray(X)) if getattr(X, "ndim", 0) > 2 else None


def _checked(images: Array) -> ImageTable:
    if images.ndim > 4 or not images.size:
        raise ValueError(
            f"X has the shape {images.shape}. Images are {LAYOUTS}, with no axis of 0."
        )
    if images.dtype.kind not in "biuf":
        raise ValueError(f"Pixels must be real numbers, and X has the type {images.dtype}.")
    if images.ndim == 4:
        _, first, second, last = images.shape
        is_square = first in (1, 3) and first < second == last
        if is_square or first <= MAX_USUAL_CHANNELS < min(second, last):
            raise ValueError(
                f"X has the shape {images.shape}, so its channels seem to come first. Images are "
                f"{LAYOUTS}: give np.moveaxis(X, 1, -1). If they do have {last} channels, give "
                "them as flat rows to a Network with an input_shape."
            )
    return ImageTable(images)


def refuse_paths(X: Any) -> None:
    if isinstance(X[0] if isinstance(X, list | tuple) and X else X, str | os.PathLike):
        raise ValueError("X names files. Read them with read_images(X, like=model).X.")


def require_shape(table: Table, shape: Shape) -> None:
    """The table must hold images of a model's shape, or else flat rows of their width."""
    own = table.image_shape
    if with_channels(own) == with_channels(shape) if own else table.shape[1] == math.prod(shape):
        return
    given = (table.shape[0], *own) if own else table.shape
    if len(given) <= 3 and with_channels(given) == with_channels(shape):
        remedy = "For a single image, give X[None]."
    elif own:
        remedy = "Bring them to the model's size and colours with read_images(X, like=model).X."
    else:
        remedy = f"As flat rows, they would have {math.prod(shape):,} columns."
    expected = ", ".join(map(str, shape))
    raise ValueError(
        f"X has the shape {given}, but the model takes images of the shape (n, {expected}). "
        f"{remedy}"
    )
