"""Standardises images: z = (x − mean) / deviation, with one mean and deviation for all pixels.

A convolution applies the same weights everywhere, so no pixel may have a scale of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from minrisk.runtime.arrays import Array, Matrix, Standardised
from minrisk.runtime.errors import InputWarning, counted
from minrisk.runtime.warning import warn
from minrisk.tables.encoding.columns import Column, ColumnArrays

# A block of this many values stays in cache.
BLOCK_VALUES = 2**16
# An image's peak is its largest absolute value. This share of training's may be under `faint`.
FAINT_SHARE = 0.02
# Values that are this many times larger or smaller than training's may be on another scale.
SCALE_RATIO = 4
# An image is too bright if this share of its values is, which no single hot pixel makes it.
BRIGHT_SHARE = 0.01
# Fewer images of bytes than this may hold only 0 and 1 by chance, and be no masks.
MANY_IMAGES = 10


@dataclass(frozen=True)
class PixelColumns(Sequence[Column]):
    """All have one `center` and `scale`. Each is made when it is asked for.

    In training, the values ran from `low` to `high`, and few images peaked below `faint`.
    """

    width: int
    center: float
    scale: float
    mean: float
    low: float
    high: float
    faint: float
    names: tuple[str, ...] | None = None

    @classmethod
    def learn(cls, values: Array, weights: Array, *, center: bool, scale: bool) -> PixelColumns:
        """From flat images, of which only those of positive weight count."""
        lows, highs = _extremes(values)
        lows, highs, shares = lows[weights > 0], highs[weights > 0], weights / weights.sum()
        low, high = float(lows.min()), float(highs.max())
        # Values about the middle of their range lose few digits in single precision.
        middle, half = low / 2 + high / 2, (high / 2 - low / 2) or 1.0
        first = second = 0.0
        for rows in _blocks(values):
            block = np.asarray(Standardised(values[rows], middle, half))
            first += float(shares[rows] @ block.sum(axis=1)) / values.shape[1]
            second += float(shares[rows] @ np.vecdot(block, block)) / values.shape[1]
        mean, deviation = float(middle + half * first), half * max(second - first**2, 0) ** 0.5
        peaks = np.maximum(-lows, highs)
        faint = float(np.quantile(peaks[peaks > 0], FAINT_SHARE)) if peaks.any() else 0.0
        numbers = mean if center and scale else 0.0, (deviation or 1.0) if scale else 1.0
        return cls(values.shape[1], *numbers, mean, low, high, faint)

    def __len__(self) -> int:
        return self.width

    def __getitem__(self, index: Any) -> Any:
        if isinstance(j := range(self.width)[index], range):
            return [self[k] for k in j]
        name = self.names[j] if self.names else f"x{j}"
        return Column(name, "real", self.center, self.scale, self.mean, self.low, self.high)

    def as_arrays(self, labels: Sequence[str]) -> ColumnArrays:
        numbers = self.center, self.scale, self.mean, self.low, self.high, False, False
        arrays = (np.full(self.width, number) for number in numbers)
        return ColumnArrays(labels, {}, np.arange(self.width), *arrays)

    @property
    def span(self) -> str:
        return f"{self.low:.4g} to {self.high:.4g}"

    def encode(
        self, values: Array, *, scaled: bool, dtype: DTypeLike, may_share: bool, lazy: bool
    ) -> Matrix:
        """Flat images as the hypothesis takes them. With `lazy`, float32 ones need no copy."""
        self._check_scale(values)
        if not scaled or (self.center, self.scale) == (0, 1):
            return values.astype(dtype, order="C", copy=not may_share)
        pixels = Standardised(values, self.center, self.scale)
        return pixels if lazy and dtype == np.float32 else np.asarray(pixels, dtype)

    def _check_scale(self, values: Array) -> None:
        """Images from 0 to 1, for a model of 0 to 255, would all pass for black."""
        lows, highs = _extremes(values)
        peaks, trained = np.maximum(-lows, highs), max(-self.low, self.high)
        peak, limit = float(peaks.max()), SCALE_RATIO * trained
        are_bytes = values.dtype.kind in "iu" and trained < 256
        may_be_dark = are_bytes and (peak > 1 or len(values) < MANY_IMAGES)
        is_small = 0 < peak <= max(1, trained / 50) and SCALE_RATIO * peak < self.faint
        far = np.flatnonzero((peaks > limit) & (trained > 0))
        bright = sum(np.mean(np.abs(values[k] * 1.0) > limit) > BRIGHT_SHARE for k in far)
        is_large = bright > (0 if trained <= 1 and self.faint > 0.5 else len(values) / 2)
        if is_large or (is_small and not may_be_dark):
            raise ValueError(
                f"These pixels run from {lows.min():.4g} to {highs.max():.4g}, and those of "
                f"training from {self.span}. Scale the images as the training images were."
            )
        if len(far):
            images = counted(len(far), "image")
            warn(
                f"Pixels lie far outside the training range, {self.span}, in {images}.",
                InputWarning,
            )


def _blocks(values: Array) -> Iterator[slice]:
    step = max(1, BLOCK_VALUES // values.shape[1])
    return (slice(start, start + step) for start in range(0, len(values), step))


def _extremes(values: Array) -> tuple[Array, Array]:
    """Each image's lowest and highest value, which must be finite."""
    lows, highs = values.min(axis=1).astype(np.float64), values.max(axis=1).astype(np.float64)
    if len(bad := np.flatnonzero(~(np.isfinite(lows) & np.isfinite(highs)))):
        raise ValueError(
            f"Pixels are NaN or infinite in {counted(len(bad), 'image')}, first at position "
            f"{bad[0]}. Fill them in, or leave those images out."
        )
    return lows, highs
