"""Folders of images in the place of a table's file."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from minrisk.io.images.folders import count_images
from minrisk.io.images.read_images import ImageReader, Images, Size, shape_for
from minrisk.io.tables.options import IMAGE_OPTIONS, as_list
from minrisk.model import Model
from minrisk.runtime.arrays import Shape
from minrisk.runtime.errors import counted, named
from minrisk.tables.dataset.budget import in_bytes
from minrisk.tables.frames.images import describe_images
from minrisk.workflow.files import Files
from minrisk.workflow.targets import LabelledRows

# A fit holds each pixel value as read, as split, and in single precision.
BYTES_PER_VALUE = 8
# Predictions are made for about this many values at a time.
BATCH_VALUES = 2**23
TARGET = "label"
# Marks, among a model's conventions, that it was fitted to files, whose pixels need no scaling.
FROM_FILES = {"image_files": True}


def are_images(file: Files, *, are_expected: bool) -> bool:
    """Beside tables, images count as stray unless they `are_expected`, or are most of the files."""
    images, others = count_images([Path(one) for one in as_list(file)])
    return images > (0 if are_expected else others)


def are_images_for(model: Model, file: Files) -> bool:
    """Images are refused if the model takes a table."""
    takes_images = model.encoding.inputs.image_shape is not None
    return are_images(file, are_expected=takes_images) and bool(shape_for(model))


def refuse_options(**options: Any) -> None:
    """Those that are for the columns or the text of a table."""
    given = [name for name, value in options.items() if value and name not in IMAGE_OPTIONS]
    if given:
        raise ValueError(
            f"{named(given[0])} is for tables. Images have no columns, and the names of their "
            "subfolders are their labels."
        )


def read_for_fitting(
    file: Files, reading: dict[str, Any], size: Size, memory: Any, shape: Shape | None = None
) -> LabelledRows:
    """At the `shape` of other images, if there is one."""
    reader = _reader(file, None, reading, labels=True)
    shape, count = shape or reader.usual_shape(size, None), len(reader.sources)
    if (needed := count * math.prod(shape) * BYTES_PER_VALUE) > in_bytes(memory):
        raise ValueError(
            f"{counted(count, 'image')} of {describe_images(shape)}, need about "
            f"{needed / 1e9:.2g} GB. Lower {named('image_size')}, or raise {named('memory')}."
        )
    return _labelled(reader.read(shape))


def read_for_scoring(model: Model, file: Files, reading: dict[str, Any]) -> LabelledRows:
    images = _reader(file, model, reading, labels=True).read(shape_for(model))
    rows = _labelled(_on_scale_of(model, images))
    return with_numbers(rows) if model.spec.task == "regression" else rows


def batches_for(model: Model, file: Files, reading: dict[str, Any]) -> Iterator[Images]:
    reader, shape = _reader(file, model, reading, labels=False), shape_for(model)
    for images in reader.batches(shape, max(1, BATCH_VALUES // math.prod(shape))):
        yield _on_scale_of(model, images)


def with_numbers(rows: LabelledRows) -> LabelledRows:
    """For regression on folders with names such as 2.5. Any others are left to be refused."""
    numbers = rows.y.cast(pl.Float64, strict=False)
    return rows if numbers.to_series().has_nulls() else replace(rows, y=numbers)


def _reader(
    file: Files, model: Model | None, reading: dict[str, Any], *, labels: bool
) -> ImageReader:
    refuse_options(**reading)
    skips = bool(reading.get("skip_unreadable"))
    reader = ImageReader.of(file, model, labels, reading.get("label_depth"), skips)
    if labels and reader.labels is None:
        raise ValueError(
            "These images have no labels. Put them in a subfolder for each class, and give the "
            "folder that holds those."
        )
    return reader


def _labelled(images: Images) -> LabelledRows:
    y = pl.DataFrame({TARGET: images.y})
    return LabelledRows(images.X, y, np.arange(y.height), files=images.files)


def _on_scale_of(model: Model, images: Images) -> Images:
    """A model that was fitted in Python may have had pixels from 0 to 1."""
    pixels, is_from_files = model.encoding.pixels, FROM_FILES.keys() <= model.conventions.keys()
    if is_from_files or not (pixels and pixels.low >= 0 and 0.5 < pixels.high <= 1):
        return images
    return Images(images.X / np.float32(255), images.y, images.files)
