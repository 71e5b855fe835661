"""The encoded columns of a fit, and how they relate to the user's own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from minrisk.arrays import Array
from minrisk.encoding import Table, TableEncoder
from minrisk.encoding.columns import NUMERIC
from minrisk.encoding.matching import find_columns
from minrisk.regularizers import Columns


@dataclass(frozen=True)
class Features:
    input_names: list[str]
    names: list[str]
    # For each encoded column: the input column that it comes from, and how it was standardised.
    sources: Array
    centers: Array
    scales: Array

    @classmethod
    def of(cls, table: Table, encoder: TableEncoder | None) -> Features:
        inputs = [table.label(j) for j in range(table.shape[1])]
        if encoder is None:
            count = len(inputs)
            return cls(inputs, inputs, np.arange(count), np.zeros(count), np.ones(count))
        names: list[str] = []
        entries = []
        for source, column in enumerate(encoder.columns_):
            for position, name in enumerate(column.outputs):
                is_value = position == 0 and column.kind in NUMERIC
                entries.append(
                    (source, column.center, column.scale) if is_value else (source, 0, 1)
                )
                names.append(name)
        sources, centers, scales = np.array(entries, dtype=np.float64).reshape(-1, 3).T
        return cls(inputs, names, sources.astype(np.int64), centers, scales)

    def select(self, columns: Columns) -> Array:
        """Mark the encoded columns that come from these input columns."""
        return np.isin(self.sources, find_columns(columns, self.input_names))

    def in_user_units(self, weights: Array, bias: Array) -> tuple[Array, Array]:
        """Restate a linear model of the standardised columns for the columns as they came."""
        unscaled = weights / self.scales[:, None]
        return unscaled, bias - self.centers @ unscaled
