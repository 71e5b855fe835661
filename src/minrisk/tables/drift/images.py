"""Images drift by their brightness, contrast and detail. One pixel's values say little."""

import numpy as np

from minrisk.runtime.arrays import Array, as_dense
from minrisk.tables.encoding.encoding import Encoding
from minrisk.tables.frames.images import with_channels
from minrisk.tables.frames.matching import Inputs
from minrisk.tables.frames.table import MatrixTable, Table
from minrisk.tables.frames.values import stored_numbers


def watched_columns(encoding: Encoding) -> Encoding:
    """Those whose drift is measured: a table's own, or a few statistics of each image."""
    if not (shape := encoding.inputs.image_shape):
        return encoding
    channels = with_channels(shape)[2]
    named = {1: ["brightness"], 3: ["red", "green", "blue"]}.get(channels)
    names = (*(named or [f"channel {k}" for k in range(channels)]), "contrast", "detail")
    return Encoding(Inputs(len(names), names))


def watched_values(encoding: Encoding, table: Table) -> Table:
    """The values of the `watched_columns`."""
    if not (shape := encoding.inputs.image_shape):
        return table
    pixels = stored_numbers(table, encoding.locate(table), {})
    blocks = np.array_split(
        np.arange(table.shape[0]), min(table.shape[0], 1 + pixels.size // 2**20)
    )
    images = (as_dense(pixels[rows]).reshape(-1, *with_channels(shape)) for rows in blocks)
    values = MatrixTable(np.vstack(list(map(_statistics, images))))
    values.names = list(watched_columns(encoding).inputs.labels)
    return values


def _statistics(images: Array) -> Array:
    """Each channel's mean, the deviation of all values, and the mean step between neighbours."""
    images, within = images.astype(np.float64), (1, 2, 3)
    steps = sum(np.abs(np.diff(images, axis=axis)).sum(axis=within) for axis in (1, 2))
    detail = steps / (2 * images[0].size)
    return np.column_stack([images.mean(axis=(1, 2)), images.std(axis=within), detail])
