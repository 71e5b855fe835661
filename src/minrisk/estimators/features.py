"""The encoded columns of a fit, and how they relate to the user's own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from minrisk.arrays import Array
from minrisk.encoding import Table, TableEncoder
from minrisk.encoding.columns import NUMERIC, SparseColumns
from minrisk.encoding.matching import column_finder
from minrisk.estimators.task import Task
from minrisk.hypotheses import Parameters
from minrisk.regularizers import Columns, Setting


@dataclass(frozen=True)
class Features:
    # The positions of input columns that are given by name or position.
    find: Callable[[Columns], list[int]]
    # For each encoded column: the input column that it comes from, and how it was standardised.
    sources: Array
    centers: Array
    scales: Array
    is_real: Array

    @classmethod
    def of(cls, table: Table, encoder: TableEncoder | None, fitted: Any = None) -> Features:
        """The input columns are those of a `fitted` estimator, if there is one."""
        count = table.shape[1] if fitted is None else fitted.n_features_in_
        label = table.label if fitted is None else partial(_trained_label, fitted)
        return cls.of_inputs(encoder, count, label)

    @classmethod
    def of_inputs(
        cls, encoder: TableEncoder | None, count: int, label: Callable[[int], str]
    ) -> Features:
        find = _Finder(label, count)
        if encoder is None or isinstance(encoder.columns_, SparseColumns):
            return cls(
                find, np.arange(count), np.zeros(count), np.ones(count), np.ones(count, bool)
            )
        entries = [
            (source, column.center, column.scale, column.kind != "indicator")
            if position == 0 and column.kind in NUMERIC
            else (source, 0, 1, False)
            for source, column in enumerate(encoder.columns_)
            for position in range(len(column.outputs))
        ]
        sources, centers, scales, is_real = np.array(entries, dtype=np.float64).reshape(-1, 4).T
        return cls(find, sources.astype(np.int64), centers, scales, is_real > 0)

    def select(self, columns: Columns) -> Array:
        """Mark the encoded columns that come from these input columns."""
        return np.isin(self.sources, self.find(columns))

    def subset(self, columns: Array) -> Features:
        arrays = self.sources, self.centers, self.scales, self.is_real
        return Features(self.find, *(array[columns] for array in arrays))

    def setting(self, task: Task) -> Setting:
        arrays = self.sources, self.centers, self.scales, self.is_real
        return Setting(self.select, *arrays, float(task.weights.sum()), task.loss.quadratic)

    def unscaled(self) -> Features:
        return replace(self, centers=np.zeros_like(self.centers), scales=np.ones_like(self.scales))

    def in_user_units(self, linear: Parameters) -> Parameters:
        """Restate a linear model of the standardised columns for the columns as they came."""
        weights = linear.weights[0] / self.scales[:, None]
        return Parameters([weights], [linear.biases[0] - self.centers @ weights])

    def in_encoded_units(self, linear: Parameters) -> Parameters:
        (weights,), (bias,) = linear.weights, linear.biases
        return Parameters([weights * self.scales[:, None]], [bias + self.centers @ weights])


@dataclass(frozen=True)
class _Finder:
    """A million sparse columns are labelled only if one is asked for."""

    label: Callable[[int], str]
    count: int

    def __call__(self, columns: Columns) -> list[int]:
        return [] if isinstance(columns, tuple) and not columns else self._find(columns)

    @cached_property
    def _find(self) -> Callable[[Columns], list[int]]:
        return column_finder([self.label(j) for j in range(self.count)])


def _trained_label(fitted: Any, column: int) -> str:
    return (
        fitted.feature_names_in_[column] if hasattr(fitted, "feature_names_in_") else f"x{column}"
    )


def is_one_to_one(encoder: TableEncoder | None) -> bool:
    """Whether each input column is encoded as exactly one."""
    return encoder is None or all(len(column.outputs) == 1 for column in encoder.columns_)


def feature_names(table: Table, encoder: TableEncoder | None) -> list[str]:
    if encoder is None:
        return [table.label(j) for j in range(table.shape[1])]
    return list(encoder.get_feature_names_out())


def fitted_feature_names(fitted: Any) -> list[str]:
    if fitted.encoder_ is None:
        return input_names(fitted)
    return list(fitted.encoder_.get_feature_names_out())


def input_names(fitted: Any) -> list[str]:
    return [_trained_label(fitted, j) for j in range(fitted.n_features_in_)]
