"""Gives a `Kernel`, or the default "kernel", its length scale and centres."""

from dataclasses import replace
from numbers import Integral

import numpy as np
from scipy import sparse

from minrisk.fitting.kernel.centers import SET_SIZE, distinct_rows, synthetic_centers
from minrisk.fitting.kernel.search import Sample, best_kernel
from minrisk.fitting.nystroem import Nystroem
from minrisk.fitting.pieces import selects_centers
from minrisk.fitting.task import Task
from minrisk.fitting.tuning.folds import make_splits
from minrisk.hypotheses import Hypothesis, Kernel, KernelExpansion
from minrisk.hypotheses.distances import HUGE, squared_norms
from minrisk.linalg.rows import Rows
from minrisk.linalg.streamed_rows import StreamedRows
from minrisk.losses import Loss
from minrisk.model import Model, Spec
from minrisk.problem import Split
from minrisk.runtime.arrays import Array, Matrix
from minrisk.tables.dataset.splits import DEFAULT_FOLDS

# Up to so many rows are all centres, unless a strength is to be tuned, which would take too long.
EXACT_ROWS = 4000
# Otherwise, many rows get fewer centres, so that their features have about this many entries.
MAX_CENTERS, MIN_CENTERS, FEATURE_ENTRIES = 2000, 256, 2**26
# "kernel" draws at most so many centres.
MAX_DRAWN = 1200
# Under a sparse penalty: the most centres, and the longest "rbf" over the median distance. Beyond
# those, the centres' columns are so alike that only huge weights of opposite signs fit the rows.
SPARSE_LIMITS = 600, 1.0
# Of streamed rows, at least about this many are looked at.
SAMPLE_ROWS = 6000
# The tolerance of the pivoting. The first is just above the rounding of a Gram matrix. Without a
# penalty to hold α back, centres that are as dependent as that would leave a score no digits.
TOLERANCE, UNPENALIZED_TOLERANCE, NEGLIGIBLE_STRENGTH = 1e-13, 1e-8, 1e-12
# Under a robust loss, the search clips this share of the targets at either end.
CLIPPED_SHARE = 0.05


def kernel_features(
    spec: Spec,
    task: Task,
    stated: Hypothesis,
    rows: Rows,
    loss: Loss,
    earlier: Model | None,
    *,
    has_terms: bool,
) -> Nystroem:
    """For encoded `rows`. An `earlier` model keeps its centres, and so does a fitted kernel."""
    assert isinstance(stated, Kernel)
    if earlier:
        assert isinstance(earlier.hypothesis, KernelExpansion)
        return replace(Nystroem.of(earlier.hypothesis, 0.0), earlier=earlier.hypothesis)
    seed = int(spec.random_state) if isinstance(spec.random_state, Integral) else 0
    count = stated.max_centers or _default_count(spec, rows.count)
    rng, keys = np.random.default_rng(seed), None
    if isinstance(rows, StreamedRows):
        shard = rows.subsample(max(SAMPLE_ROWS, 2 * count)).collect()
        rows, keys = shard.rows(rows.pool), shard.keys
    if np.abs(rows.extremes()).max() > HUGE:
        raise ValueError(
            f"X has values beyond {HUGE:g}, whose distances a kernel cannot square. Scale X, as "
            "the default encoder does for a dense table."
        )
    if spec.names("hypothesis", "kernel"):
        sample = Sample(rows.X, _search_targets(task, rows, loss), rows.normalised_weights)
        most, longest = SPARSE_LIMITS if selects_centers(spec) else (MAX_DRAWN, np.inf)
        kernel = best_kernel(sample, _splits(spec, task, keys, seed), rows.pool, longest)
        count = min(count, most)
        distinct = distinct_rows(rows.X, SET_SIZE * count, rng)
        scales = kernel.column_scales
        kernel.centers = synthetic_centers(distinct, count, scales, rng, has_terms=has_terms)
    elif isinstance(stated, KernelExpansion):
        if (width := (kernel := stated).centers.shape[1]) != rows.columns:
            raise ValueError(
                f"This fitted kernel has centres of {width:,} encoded columns, and these rows have "
                f"{rows.columns:,}. Give Kernel({stated.kind!r}, {stated.length_scale:.6g})."
            )
    else:
        scale = stated.length_scale or _default_length_scale(rows.X, rows.normalised_weights)
        centers = distinct_rows(rows.X, count, rng)
        kernel = KernelExpansion(stated.kind, float(scale), centers, max_centers=stated.max_centers)
    if selects_centers(spec):
        return Nystroem(kernel)
    return Nystroem.of(kernel, TOLERANCE if _is_penalized(spec) else UNPENALIZED_TOLERANCE)


def _default_count(spec: Spec, rows: int) -> int:
    if rows <= EXACT_ROWS and not spec.chooses_a_strength:
        return EXACT_ROWS
    return int(np.clip(FEATURE_ENTRIES // rows, MIN_CENTERS, MAX_CENTERS))


def _is_penalized(spec: Spec) -> bool:
    strengths = (getattr(piece, "strength", 0.0) for piece in spec.regularizers)
    is_stated = any(strength is None or strength > NEGLIGIBLE_STRENGTH for strength in strengths)
    return is_stated or spec.names("regularizer", "auto")


def _default_length_scale(X: Matrix, weights: Array) -> float:
    """Half the root mean square distance between rows, whose square is twice the total variance."""
    weights = weights / weights.sum()
    if sparse.issparse(X):
        X = X.astype(np.float64)
        variance = weights @ squared_norms(X) - np.square(weights @ X).sum()
    else:
        X = np.subtract(X, X[0], dtype=np.float64)
        X -= weights @ X
        variance = weights @ squared_norms(X)
    return float(np.sqrt(variance / 2)) if variance > 0 else 1.0


def _splits(spec: Spec, task: Task, keys: Array | None, seed: int) -> list[Split]:
    """Streamed rows are split by their `keys`."""
    if keys is None:
        return make_splits(spec.cv, task.coded, seed, task.part.X, every=True)
    folds = (keys * (spec.cv or DEFAULT_FOLDS)).astype(int)
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in np.unique(folds)]
    return splits if len(splits) > 1 else []


def _search_targets(task: Task, rows: Rows, loss: Loss) -> Array:
    """What least squares is to predict in place of the loss, scaled to at most 1."""
    y = rows.y
    if rows.has_offsets or loss.ties_rows:
        loss = loss.for_rows(y, rows.normalised_weights)
        # The pseudo-residuals of the best constant, which leave out what the offsets explain.
        y = loss.slopes(y, np.tile(loss.best_constant(*rows.targets), (len(y), 1)))[1]
    elif task.target.has_residual_loss and not loss.quadratic:
        clipped = np.clip(y, *np.quantile(y, [CLIPPED_SHARE, 1 - CLIPPED_SHARE], axis=0))
        y = clipped if np.ptp(clipped, axis=0).any() else y
    return np.asarray((y - y[0]) / (np.ptp(y, axis=0).max() or 1.0))
