"""The terms of a coefficient table, as treatment contrasts of a linear model's weights.

A term is `c θ aᵀ`, for a contrast `c` of the columns and `a` of the outputs. A level is compared
with its column's reference level, and under softmax a class with the first class.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise
from typing import Self

import numpy as np
from scipy import sparse

from minrisk.model import Model
from minrisk.runtime.arrays import Array, Matrix
from minrisk.tables.encoding import Encoding
from minrisk.tables.encoding.columns import CATEGORICAL, Column
from minrisk.targets import as_labels

INTERCEPT = "(intercept)"
# So many levels are tried in the place of a first one that is separated.
MAX_CANDIDATES = 10


@dataclass(frozen=True)
class Terms:
    """The `names` go with the rows of sparse `contrasts`. `references` has indicators' levels."""

    names: list[str]
    contrasts: Matrix
    output_contrasts: Array
    references: dict[str, str]

    @classmethod
    def of(cls, model: Model, *, against_first: bool) -> Self:
        """Without `against_first`, the terms are the weights themselves."""
        outputs = np.eye(model.target.outputs)
        outputs = outputs[1:] - outputs[0] if against_first and model.loss.coupled else outputs
        columns = model.encoding.described if model.hypothesis.intercept else []
        references: dict[str, str] = {}
        for part in (part for column in columns for part in (column, *column.calendar)):
            if part.kind == "nominal" and part.levels:
                references |= dict.fromkeys(part.outputs, part.levels[0])
        return cls(*_contrasts(model, against_first=against_first), outputs, references)

    @cached_property
    def combinations(self) -> Matrix:
        """A sparse row for each term, for each output in turn, that multiplies theta's entries."""
        if self.output_contrasts.shape == (1, 1):
            return self.contrasts
        parts = [sparse.kron(self.contrasts, one[None], "csr") for one in self.output_contrasts]
        return sparse.csr_array(sparse.vstack(parts))

    def values(self, theta: Array) -> Array:
        return np.asarray(self.combinations @ theta.ravel())

    def involve(self, columns: Array) -> Array:
        """Marks the terms that are about some marked encoded columns, as no intercept is."""
        own = abs(self.contrasts[:, : len(columns) + 1])
        is_intercept = own @ np.append(np.zeros(len(columns)), 1.0) > 0
        return np.asarray((own @ np.append(columns, 0.0) > 0) & ~is_intercept)

    def with_finite_references(
        self, encoding: Encoding, are_separated: Callable[[Matrix], Array]
    ) -> Self:
        """If a first level is separated, so is each comparison with it. Another takes its place."""
        names, contrasts, references = [*self.names], self.contrasts, dict(self.references)

        def separated(rows: Matrix) -> Array:
            found = are_separated(replace(self, contrasts=rows).combinations)
            return found.reshape(-1, rows.shape[0])

        interacting = {j for pair in encoding.interactions for j in pair}
        for j in set(encoding.of_kinds("nominal")) - interacting if references else ():
            column = encoding.column(j)
            outputs = set(column.outputs)
            indicators = np.flatnonzero([name in outputs for name in names])
            if not len(indicators) or not (before := separated(contrasts[indicators])).any(0).all():
                continue
            levels = {f"{column.name}={level}": level for level in column.levels}
            own = [k for k in indicators.tolist() if names[k] in levels]
            trials = {}
            for k in own[:MAX_CANDIDATES]:
                change = np.zeros(len(names))
                change[0] = names[0] == INTERCEPT
                change[indicators], change[k] = -1.0, -2.0
                trial = contrasts + sparse.csr_array(change[:, None]) @ contrasts[[k]]
                trials[k] = separated(trial[indicators]).sum(), trial
            best = min(trials, key=lambda k: trials[k][0], default=None)
            if best is not None and trials[best][0] < before.sum():
                contrasts, level = trials[best][1], levels[names[best]]
                names[best] = next(iter(levels))
                references |= {names[k]: level for k in indicators.tolist()}
        return replace(self, names=names, contrasts=contrasts, references=references)


def _contrasts(model: Model, *, against_first: bool) -> tuple[list[str], Matrix]:
    """Their names, and a row for each that makes it from the rows of theta."""
    names = model.encoding.feature_names
    width, start, kept = len(names), 0, np.ones(len(names), bool)
    if not model.hypothesis.intercept:
        return names, sparse.eye_array(width, width + 1, format="csr")
    rows, columns, values = [np.arange(width + 1)], [np.arange(width + 1)], [np.ones(width + 1)]
    for column in model.encoding.described if against_first else ():
        for first, others in _indicator_sets(column, start):
            rows.append(np.array([*others, width]))
            columns.append(np.full(len(others) + 1, first))
            values.append(np.append(-np.ones(len(others)), 1.0))
            kept[first] = False
        start += column.width
    places = np.concatenate(rows), np.concatenate(columns)
    contrasts = sparse.csr_array((np.concatenate(values), places))
    names, order = list(compress(names, kept.tolist())), np.flatnonzero(kept)
    if model.loss.ties_rows:  # The baseline hazard takes the intercept's place.
        return names, contrasts[order]
    if not (cuts := cut_names(model)):
        return [INTERCEPT, *names], contrasts[np.append(width, order)]
    of_cuts = [
        -contrasts[[width] * len(cuts)],
        sparse.csr_array(np.tri(len(cuts), len(cuts) - 1, -1)),
    ]
    of_columns = [contrasts[order], sparse.csr_array((len(order), len(cuts) - 1))]
    return [*names, *cuts], sparse.block_array([of_columns, of_cuts], format="csr")


def cut_names(model: Model) -> list[str]:
    if not (model.loss.is_ordinal and model.estimates_its_loss):
        return []
    return [f"{low}|{high}" for low, high in pairwise(as_labels(model.target).classes.tolist())]


def _indicator_sets(column: Column, start: int) -> list[tuple[int, list[int]]]:
    """Each first level that is encoded, with the indicators that sum with it to 1 in every row."""
    stop = start + column.width
    if column.kind in CATEGORICAL and column.levels and not column.reference:
        first_other = start + (1 if column.kind == "nominal" else len(column.levels))
        return [(start, list(range(first_other, stop)))]
    sets = []
    for part in reversed(column.calendar):
        first = stop - len(part.outputs)
        if not part.reference:
            sets.append((first, [*range(first + 1, stop), *[start + 1] * column.has_missing]))
        stop = first
    return sets
