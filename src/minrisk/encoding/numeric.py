"""Scaling of real columns, all at once, so that wide arrays stay fast."""

from collections.abc import Sequence

import numpy as np

from minrisk.arrays import Array
from minrisk.encoding.column_arrays import ColumnArrays
from minrisk.encoding.moments import Moments, row_blocks
from minrisk.encoding.surprises import Surprises
from minrisk.encoding.table import as_slice
from minrisk.errors import counted

# Variation below this share of a column's size is rounding, as between 0.1 + 0.2 and 0.3.
CONSTANT = 1e-15


def learn_numeric(
    names: Sequence[str],
    numeric: Array,
    is_real: Array,
    moments: Moments,
    *,
    center: bool,
    scale: bool | str,
) -> ColumnArrays:
    """Of the `numeric` columns, one with only 0 and 1 is an indicator, unless it `is_real`."""
    lowest, highest, mean, binary = moments.lowest, moments.highest, moments.mean, moments.is_binary
    size = np.fmax(np.abs(lowest), 0.0)
    varies = highest - lowest > CONSTANT * size
    deviation = np.where(varies, moments.deviation, np.maximum(size, 1.0))
    centers = mean
    lows, highs = np.where(binary, 0, lowest), np.where(binary, 1, highest)
    if scale == "shared" and len(numeric):
        lows[:], highs[:] = lows.min(), highs.max()
        centers, binary = np.full_like(mean, mean.mean()), np.zeros_like(binary)
        deviation[:] = np.sqrt(np.mean(np.square(deviation * varies)) + mean.var()) or 1.0
    is_indicator = binary & ~is_real
    standardised = ~is_indicator & bool(scale)
    centers = np.where(standardised & bool(center), centers, 0.0)
    numbers = centers, np.where(standardised, deviation, 1.0), mean, lows, highs
    return ColumnArrays(names, {}, numeric, *numbers, moments.has_missing, is_indicator)


def is_usual(columns: ColumnArrays, block: Array) -> bool:
    """Whether no value is missing, infinite or far from those of training."""
    return bool((block >= columns.limits[0]).all() and (block <= columns.limits[1]).all())


def encode_numeric(
    columns: ColumnArrays,
    values: Array,
    out: Array,
    starts: Array,
    surprises: Surprises,
    *,
    scaled: bool,
) -> None:
    """Write each of the numeric columns at its start in `out`."""
    places, marked, (floor, ceiling) = as_slice(starts), columns.has_missing, columns.limits
    gaps, far = np.zeros((2, len(starts)), np.int64)
    for rows, block in row_blocks(values):
        filled = block
        if not is_usual(columns, block):
            if np.isinf(block).any():
                k = np.isinf(values).any(axis=0).argmax()
                refuse_infinite(columns.names[columns.numeric[k]], values[:, k])
            missing = np.isnan(block)
            gaps += missing.sum(axis=0)
            far += ((block < floor) | (block > ceiling)).sum(axis=0)
            out[rows, starts[marked] + 1] = missing[:, marked]
            filled = np.where(missing, columns.fill, block)
        if scaled:
            filled = filled - columns.center
            filled /= columns.scale
        out[rows, places] = filled
    for counts, total in ((gaps * ~marked, surprises.gaps), (far, surprises.far)):
        for k in counts.nonzero()[0]:
            total[columns[columns.numeric[k]]] += int(counts[k])


def refuse_infinite(name: str, values: Array) -> None:
    raise ValueError(
        f"Column {name!r} holds infinity in {counted(int(np.isinf(values).sum()), 'row')}. "
        "Replace it by a number, or by a missing value."
    )
