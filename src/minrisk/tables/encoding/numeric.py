"""Standardisation, z = (x − mean) / deviation, with mean imputation and indicators of gaps.

All real columns are done at once, so that wide arrays stay fast.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import counted, listing
from minrisk.tables.encoding.columns import ColumnArrays
from minrisk.tables.encoding.disclosure import round_outward
from minrisk.tables.encoding.input_warnings import InputWarnings
from minrisk.tables.encoding.moments import SHORT_ROW, Moments, along_columns, tiles
from minrisk.tables.frames.table import Table, as_slice

# Variation below this share of a column's size is rounding, as between 0.1 + 0.2 and 0.3.
CONSTANT = 1e-15
# Columns that have changed places are looked for in a sample of rows, and among so many.
MANY_ROWS, SAMPLED_ROWS, MAX_SWAPPED = 30, 100, 1000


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
    centers, widths = mean, (highest - lowest) * varies
    lows = np.where(moments.at_lowest == 1, 0.0 - round_outward(-lowest, widths), lowest)
    highs = np.where(moments.at_highest == 1, round_outward(highest, widths), highest)
    lows[binary], highs[binary] = 0, 1
    if scale == "shared" and len(numeric):
        lows[:], highs[:] = lows.min(), highs.max()
        centers, binary = np.full_like(mean, mean.mean()), np.zeros_like(binary)
        deviation[:] = np.sqrt(np.mean(np.square(deviation * varies)) + mean.var()) or 1.0
    is_indicator = binary & ~is_real
    standardised = ~is_indicator & bool(scale)
    centers = np.where(standardised & bool(center), centers, 0.0)
    numbers = centers, np.where(standardised, deviation, 1.0), mean, lows, highs
    return ColumnArrays(names, {}, numeric, *numbers, moments.has_missing, is_indicator)


def is_in_range(columns: ColumnArrays, at: slice, tile: Array) -> bool:
    """Whether no value is missing, infinite or far from those of training."""
    floor, ceiling = columns.limits
    lowest, highest = along_columns(np.minimum, tile), along_columns(np.maximum, tile)
    return bool(((lowest >= floor[at]) & (highest <= ceiling[at])).all())


def encode_numeric(
    columns: ColumnArrays,
    values: Array,
    out: Array,
    starts: Array,
    input_warnings: InputWarnings,
    *,
    scaled: bool,
) -> None:
    """Write each of the numeric columns at its start in `out`."""
    starts, marked, (floor, ceiling) = starts[columns.numeric], columns.has_missing, columns.limits
    gaps, far = np.zeros((2, len(starts)), np.int64)
    for rows, at, tile in tiles(values):
        filled = tile
        if not is_in_range(columns, at, tile):
            if np.isinf(tile).any():
                k = np.isinf(values).any(axis=0).argmax()
                refuse_infinite(columns.names[columns.numeric[k]], values[:, k])
            missing = np.isnan(tile)
            gaps[at] += missing.sum(axis=0)
            far[at] += ((tile < floor[at]) | (tile > ceiling[at])).sum(axis=0)
            out[rows, starts[at][marked[at]] + 1] = missing[:, marked[at]]
            filled = np.where(missing, columns.fill[at], tile)
        places = as_slice(starts[at])
        if not scaled:
            out[rows, places] = filled
        elif isinstance(places, slice):
            # Left to itself, NumPy would run along the short rows of `out`.
            order: Literal["F", "K"] = "F" if tile.shape[1] < SHORT_ROW else "K"
            centred = filled - columns.center[at]
            np.divide(centred, columns.scale[at], out=out[rows, places], order=order)
        else:
            out[rows, places] = (filled - columns.center[at]) / columns.scale[at]
    for counts, total in ((gaps * ~marked, input_warnings.gaps), (far, input_warnings.far)):
        for k in counts.nonzero()[0]:
            total[columns[columns.numeric[k]]] += int(counts[k])


def refuse_swapped(columns: ColumnArrays, places: Sequence[int], table: Table) -> None:
    """For a table without names: some columns lie in each other's ranges, and not in their own."""
    own = np.asarray(places)[columns.numeric]
    plain = np.delete(np.arange(len(own)), table.other_than_numbers(own))
    if len(plain) < 2:
        return
    values = np.asarray(table.numbers(own[plain])[:: 1 + table.shape[0] // SAMPLED_ROWS], float)
    lows, highs = columns.low[plain], columns.high[plain]
    # A few rows could lie just outside their ranges by chance.
    floor, ceiling = (columns.low, columns.high) if len(values) >= MANY_ROWS else columns.limits
    is_outside = (values < floor[plain]) | (values > ceiling[plain])
    suspects = np.flatnonzero(2 * is_outside.sum(axis=0) > np.sum(~np.isnan(values), axis=0))
    if len(suspects) < 2:
        return
    from scipy.sparse.csgraph import connected_components  # slow to import

    suspects = suspects[:MAX_SWAPPED]
    medians = np.nanmedian(values[:, suspects], axis=0)[:, None]
    # An edge leads from a column to each that it could be. A cycle of them is a swap.
    edges = (medians >= lows[suspects]) & (medians <= highs[suspects])
    _, parts = connected_components(edges, connection="strong")
    if len(swapped := columns.numeric[plain[suspects[np.bincount(parts)[parts] > 1]]]):
        raise ValueError(
            f"X has no column names, and {listing(columns.names[j] for j in swapped)} seem to have "
            f"changed places. Give it names, or training's order: {listing(columns.names, 10)}."
        )


def refuse_infinite(name: str, values: Array) -> None:
    raise ValueError(
        f"Column {name!r} holds infinity in {counted(int(np.isinf(values).sum()), 'row')}. "
        "Replace it by a number, or by a missing value."
    )
