"""Turns a column's thousands of terms into a few inputs, which a network learns from far better.

They are the leading singular vectors of the terms, which is latent semantic analysis (Deerwester
and others, 1990), and the column's part of a linear model's score. Only the second can carry a rare
word's effect. A training row has it from a fit that left the row out, as in stacking (Wolpert,
1992).
"""

from dataclasses import dataclass

import numpy as np

from minrisk.fitting.default_network.linear import LinearFit
from minrisk.fitting.default_network.svd import singular_vectors
from minrisk.hypotheses.expansion import Projection
from minrisk.linalg.rows import Rows
from minrisk.runtime.arrays import Array
from minrisk.tables.dataset.splits import sample_rows
from minrisk.tables.encoding import Features

# The singular vectors of each column and of all, and the rows that they are found from.
COMPONENTS, MAX_COMPONENTS, SAMPLE_ROWS = 64, 192, 10_000
# As inputs, the singular vectors have this spread, and the scores of all columns together this.
COMPONENT_SPREAD, SCORE_SPREAD = 0.25, 0.7
# Texts share few terms, so a sum hides one only among this many.
POOLED_TEXTS = 12


@dataclass(frozen=True)
class TextInputs:
    """The `projections` of new rows, and the `values` that training rows have in their place."""

    projections: tuple[Projection, ...]
    values: Array

    @classmethod
    def fit(cls, rows: Rows, features: Features, linear: LinearFit | None) -> "TextInputs":
        sources = np.unique(features.sources[features.is_term])
        count = max(1, min(COMPONENTS, MAX_COMPONENTS // len(sources)))
        owned = [np.flatnonzero(features.sources == j) for j in sources]
        scores = [linear.out_of_fold(columns) for columns in owned] if linear else []
        unit = SCORE_SPREAD / _spread(np.sum(scores, axis=0))

        def project(k: int) -> tuple[Projection, Array]:
            columns, is_term = owned[k], features.is_term[owned[k]]
            terms = rows.X[:, columns[is_term]]
            sample = terms[sample_rows(rows.count, SAMPLE_ROWS)]
            vectors = singular_vectors(sample, count, POOLED_TEXTS)
            values = terms @ vectors
            factor = COMPONENT_SPREAD / _spread(values)
            matrix, values = np.zeros((len(columns), len(vectors.T))), factor * values
            matrix[is_term] = factor * vectors
            if linear:
                matrix = np.hstack([matrix, unit * linear.model.slopes[columns]])
                values = np.hstack([values, unit * scores[k]])
            origins = values.mean(axis=0, dtype=np.float64)
            return Projection(columns, matrix.astype(np.float32), origins), values - origins

        projections, values = zip(*rows.pool.map(project, range(len(owned))), strict=True)
        return cls(projections, np.hstack(values, dtype=np.float32))


def _spread(values: Array) -> float:
    """The root mean variance of the columns, or 1 if none varies."""
    return float(np.sqrt(values.var(axis=0).mean()) or 1.0) if values.any() else 1.0
