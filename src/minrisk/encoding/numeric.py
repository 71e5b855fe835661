"""Scaling of real columns, all at once, so that wide arrays stay fast."""

from collections.abc import Sequence

import numpy as np

from minrisk.arrays import Array
from minrisk.encoding.columns import Column, Kind
from minrisk.encoding.moments import Moments, row_blocks
from minrisk.encoding.surprises import Surprises
from minrisk.errors import counted

# Variation below this share of a column's size is rounding, as between 0.1 + 0.2 and 0.3.
CONSTANT = 1e-15
# A constant column may differ by this share at prediction, as it does in float32.
ROUNDING = 1e-6


def learn_numeric(
    names: Sequence[str],
    kinds: Sequence[Kind | None],
    moments: Moments,
    *,
    center: bool,
    scale: bool,
    shared: bool,
) -> list[Column]:
    """A kind of None stands for "indicator" if the column holds only 0 and 1, else "real"."""
    lowest, highest, mean, binary = moments.lowest, moments.highest, moments.mean, moments.is_binary
    size = np.abs(np.nan_to_num(lowest))
    varies = highest - lowest > CONSTANT * size
    deviation = np.where(varies, moments.deviation, np.maximum(size, 1.0))
    centers = mean
    lows, highs = np.where(binary, 0, lowest), np.where(binary, 1, highest)
    if shared:
        lows[:], highs[:] = lows.min(), highs.max()
        centers, binary = np.full_like(mean, mean.mean()), np.zeros_like(binary)
        deviation[:] = np.sqrt(np.mean(np.square(deviation * varies)) + mean.var()) or 1.0

    columns = []
    for j, (name, stated) in enumerate(zip(names, kinds, strict=True)):
        kind = stated or ("indicator" if binary[j] else "real")
        standardised = scale and kind != "indicator"
        columns.append(
            Column(
                name,
                kind,
                center=float(centers[j]) if standardised and center else 0.0,
                scale=float(deviation[j]) if standardised else 1.0,
                fill=float(mean[j]),
                low=float(lows[j]),
                high=float(highs[j]),
                has_missing=bool(moments.has_missing[j]),
                in_seconds=None if kind == "date" else False,
            )
        )
    return columns


def encode_numeric(
    columns: Sequence[Column],
    values: Array,
    out: Array,
    starts: Array,
    surprises: Surprises,
    *,
    scaled: bool,
) -> None:
    """Write each column at its start in `out`."""
    fill, center, scale, low, high = (
        np.array([getattr(column, name) for column in columns])
        for name in ("fill", "center", "scale", "low", "high")
    )
    marked = np.array([column.has_missing for column in columns])
    adjacent = starts[-1] - starts[0] == len(starts) - 1
    places = slice(starts[0], starts[-1] + 1) if adjacent else starts
    gaps = np.zeros(len(columns), dtype=np.int64)
    for rows in row_blocks(values):
        block = values[rows]
        if not np.isfinite(block).all():
            if np.isinf(block).any():
                names = [column.name for column in columns]
                refuse_infinite(names, values, np.isinf(values).sum(axis=0) > 0)
            missing = np.isnan(block)
            gaps += missing.sum(axis=0)
            out[rows, starts[marked] + 1] = missing[:, marked]
            block = np.where(missing, fill, block)
        out[rows, places] = (block - center) / scale if scaled else block
    for j in np.flatnonzero((gaps > 0) & ~marked).tolist():
        surprises.gaps[columns[j]] += int(gaps[j])

    # A value is far if it lies beyond the training range by more than the range's own width.
    margin = np.maximum(high - low, ROUNDING * np.abs(high))
    margin[[column.kind == "indicator" for column in columns]] = 0
    floor, ceiling = low - margin, high + margin
    reaching = (np.fmin.reduce(values) < floor) | (np.fmax.reduce(values) > ceiling)
    for j in np.flatnonzero(reaching).tolist():
        far = (values[:, j] < floor[j]) | (values[:, j] > ceiling[j])
        surprises.far[columns[j]] += int(far.sum())


def refuse_infinite(names: Sequence[str], values: Array, affected: Array) -> None:
    if affected.any():
        column = int(affected.argmax())
        rows = np.flatnonzero(np.isinf(values[:, column]))
        raise ValueError(
            f"Column {names[column]!r} holds infinity in {counted(len(rows), 'row')}. "
            "Replace it by a number, or by a missing value."
        )
