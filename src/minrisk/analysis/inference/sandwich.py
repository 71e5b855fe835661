"""The sandwich estimator of robust standard errors, and the tests that call for it.

The robust covariance is `H⁻¹ M H⁻¹`. The bread is the inverse of the Hessian `H`, and the meat `M`
sums the outer products of the gradients of independent units. These are rows for
heteroskedasticity-consistent errors, and groups or blocks of time for cluster-robust ones.
See White (1980), "A heteroskedasticity-consistent covariance matrix estimator and a direct test for
heteroskedasticity".
"""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, fdtri, fdtridfd, ndtri, stdtridf, stdtrit

from minrisk.analysis.inference.coordinates import Coordinates
from minrisk.analysis.inference.factored import FactoredCovariance, LevelPart
from minrisk.analysis.inference.information import MIN_CURVATURE, Information
from minrisk.analysis.inference.jackknife import Jackknife, JointMoments, Moments
from minrisk.analysis.metrics.base import independent_outcomes
from minrisk.fitting.autocorrelation import panel_autocorrelation, panels_of, periodogram_test
from minrisk.fitting.setup import Setup
from minrisk.linalg.rows import Chunk
from minrisk.linalg.statistics import centred_ranks
from minrisk.runtime.arrays import Array, Matrix, number_integers

# A series is cut into so many blocks, if this share of its errors is autocorrelated at this level.
BLOCKS, MIN_AUTOCORRELATION, SERIES_LEVEL = 8, 0.01, 0.05
# The series of a panel count as independent if they have less of their errors in common than this.
MAX_COMMON_SHARE = 0.1
# Classical errors are rejected if some term's variance ratio is significantly outside this range.
MIN_RATIO, MAX_RATIO, TEST_LEVEL = 0.8, 1.1, 0.02
# A term needs more effective units than this to reject them for the other terms.
MIN_UNITS = 4
# With this many, its own ratio shows whether heteroskedasticity matters to it.
AMPLE_UNITS = 40
# The test is weak on few rows, so a term takes the robust error from this ratio and size on.
SUSPECT_RATIO, MIN_ROWS = 1.3, 18


class Sandwich:
    def __init__(self, setup: Setup, information: Information) -> None:
        self.task = task = setup.task
        self.encoding, self.information = setup.encoding, information
        self.rows, self.basis = information.rows, information.basis
        self._coordinates = Coordinates(self.rows, self.basis)
        self.frequencies = independent_outcomes(task.target, task.part)[task.coded.counted]
        self._curvatures = information.curvatures.mean(axis=1)
        if not self.task.target.loss.is_likelihood:
            # Huber's curvature follows the row's own error, so the mean stands in for it.
            self._curvatures = np.full(self.rows.count, self._curvatures.mean())
        self.groups = self._clusters()
        self.units = float(self.frequencies.sum() if self.groups is None else self.groups.max() + 1)

    def _clusters(self) -> Array | None:
        """Numbers the independent units, unless those are the rows."""
        coded = self.task.coded.take(self.task.coded.counted)
        if coded.groups is not None:
            return number_integers(coded.groups)[1]
        if coded.time is None:
            return None
        time, errors = coded.time, [centred_ranks(ranks) for ranks in self._residuals.T]
        common = max(periodogram_test(ranks, time, SERIES_LEVEL) for ranks in errors)
        # If each shop has a series of its own, the shops are the independent units.
        for panel in panels_of(self.task.part, self.encoding) if common < MAX_COMMON_SHARE else ():
            levels, panel = np.unique(panel[self.task.coded.counted], return_inverse=True)
            shares = (
                panel_autocorrelation(ranks, time, panel, SERIES_LEVEL / 5) for ranks in errors
            )
            if len(levels) > BLOCKS and any(shares):
                return np.asarray(panel)
        if self.task.part.sampling.time != "series" and common < MIN_AUTOCORRELATION:
            return None
        times, places = np.unique(time, return_inverse=True)
        return np.asarray(places * BLOCKS // len(times))

    @property
    def is_required(self) -> bool:
        """Whether the way in which the rows were drawn rules out the classical errors."""
        weights = self.task.coded.weights[self.task.coded.counted]
        is_uneven = self.task.summary.sampling.weights == "sampling" and np.ptp(weights) > 0
        return bool(is_uneven or self.groups is not None)

    @property
    def sampling(self) -> Array:
        """Each row's sampling weight, over their mean."""
        part, coded = self.task.part, self.task.coded
        weights = (coded.weights / np.maximum(part.copies, 1))[coded.counted]
        return np.asarray(weights / weights.mean())

    @cached_property
    def jackknife(self) -> Jackknife:
        rows, weights = self.rows, self.rows.normalised_weights * self._curvatures
        coordinates, absorption = self._coordinates, self.information.absorption
        if absorption:
            absorption = absorption.under(weights)
            if absorption.basis is not self.basis:
                coordinates = Coordinates(rows, absorption.basis)
        else:
            values, vectors = np.linalg.eigh(coordinates.gram(weights))
            curved = values > MIN_CURVATURE * weights.sum() / rows.design.total
            whitening = self.basis @ (vectors[:, curved] / np.sqrt(values[curved]))
            coordinates = Coordinates(rows, whitening)
        floor = MIN_CURVATURE * rows.normalised_weights * self._curvatures.mean()
        weights, sampling = np.maximum(weights, floor), self.sampling
        return Jackknife(coordinates, weights, sampling, self.frequencies, self.groups, absorption)

    def covariance(self, root: Array, factor: float, *, jackknife: bool) -> FactoredCovariance:
        """A `factor` times HC0 or CR0, or their jackknife. The bread is `root @ root.T`."""
        rows, slopes, groups = self.rows, self.information.slopes, self.groups
        if jackknife:
            slopes = self.jackknife.left_out_slopes(slopes, rows.normalised_weights)
        weights = rows.normalised_weights / (np.sqrt(self.frequencies) if groups is None else 1.0)
        slopes = slopes * (np.sqrt(factor) * weights[:, None])
        absorption = self.information.absorption

        def with_levels() -> tuple[Array, Matrix, Array]:
            assert absorption is not None
            sums = absorption.unit_sums(slopes[:, : rows.outputs], groups)
            meat, cross = self._meat(slopes, sums)
            return meat, sums, cross

        # The table asks for the levels' part only if there is one category.
        known = with_levels() if absorption and absorption.is_diagonal else None
        values, vectors = np.linalg.eigh(root.T @ (known or self._meat(slopes, None))[0] @ root)
        roots = np.sqrt(np.maximum(values, 0.0))
        result = self.information.jacobian @ (root @ (vectors * roots))

        def scores() -> tuple[Matrix, Array]:
            _, sums, cross = known or with_levels()
            inverses = np.divide(1, roots, np.zeros(len(roots)), where=roots > 0)
            return sums, cross @ (root @ (vectors * inverses))

        levels = LevelPart(absorption, scores=scores) if absorption else None
        return FactoredCovariance(result, levels)

    def _meat(self, slopes: Array, sums: Matrix | None) -> tuple[Array, Array]:
        """The Gram matrix of the units' gradients, and the product of any `sums` with those."""
        rows, outputs, groups = self.rows, self.rows.outputs, self.groups
        by_unit = sums if groups is None else None

        def gradients(chunk: Chunk) -> Array:
            """Of the chunk's rows, or of all groups."""
            own, coordinates = slopes[chunk.span], self._coordinates.at(chunk.span)
            if groups is None:
                parts = [coordinates * own[:, [k]] for k in range(outputs)]
                by_gaps = own[:, outputs:]
            else:
                places = groups[chunk.span], np.arange(len(own) + 1)
                shape = int(self.units), len(own)
                members = (sparse.csc_array((one, *places), shape) for one in own.T)
                parts = [next(members) @ coordinates for _ in range(outputs)]
                by_gaps = np.array([one.sum(axis=1) for one in members]).reshape(-1, shape[0]).T
            by_scores = parts[0] if outputs == 1 else np.stack(parts, 2).reshape(len(by_gaps), -1)
            return np.hstack([by_scores, by_gaps]) if by_gaps.size else by_scores

        def products(chunk: Chunk) -> tuple[Array, Array]:
            part = gradients(chunk)
            return part.T @ part, np.empty(0) if by_unit is None else by_unit[:, chunk.span] @ part

        if groups is None:
            meat, cross = rows.reduce(products)
            return meat, cross
        totals = rows.sum(gradients)
        return totals.T @ totals, np.empty(0) if sums is None else sums @ totals

    def satterthwaite_df(self, moments: Moments, max_df: float, is_level: Array) -> Array:
        """Adjusted so that each 95% interval has the right width, though its variance is biased.

        The moments of absorbed levels are approximate, so they are rounded, and share quantiles.
        """
        max_df = max_df if self.groups is None else min(max_df, self.units - 1)

        def rounded(values: Array, steps: int) -> Array:
            return np.where(is_level, np.exp(np.round(np.log(values) * steps) / steps), values)

        is_needed = moments.unestimable <= 0.5
        critical = t_quantiles(
            rounded(np.where(is_needed, np.maximum(moments.units - 1, 1), 1), 50)
        )
        critical = rounded(critical / np.sqrt(moments.bias * (1 - 1 / self.units)), 500)
        critical = np.maximum(np.where(is_needed, critical, 0), stdtrit(min(max_df, 1e9), 0.975))
        distinct, places = np.unique(critical, return_inverse=True)
        df = stdtridf(0.975, distinct)[places]
        return np.where(is_needed & (df < 1e8), np.minimum(df, max_df), max_df)

    def joint_df(self, moments: JointMoments, outputs: int, max_df: float) -> float:
        """As `satterthwaite_df`, the second of an F test of the terms for so many outputs.

        The robust covariance is taken as a Wishart matrix, which gives Hotelling's T² (Pustejovsky
        and Tipton, 2018, "Small-sample methods for cluster-robust variance estimation and
        hypothesis testing in fixed effects models").
        """
        max_df = max_df if self.groups is None else min(max_df, self.units - 1)
        is_needed = moments.each.unestimable <= 0.5
        if not is_needed.any():
            return max_df
        count, needed = len(is_needed) * outputs, is_needed.sum() * outputs
        squares = outputs**2 * moments.squared_traces + outputs * moments.traces_of_squares
        units = (moments.trace / is_needed.sum()) ** 2 * needed * (needed + 1) / squares
        df = max(units - count, 1)
        critical = fdtri(count, df, 0.95) * (df + count - 1) / df
        critical /= moments.each.bias[is_needed].mean() * (1 - 1 / self.units)
        if critical <= fdtri(count, min(max_df, 1e7), 0.95):
            return max_df
        return float(fdtridfd(count, 0.95, critical))

    def rejects_classical(
        self, ratios: Array, moments: Moments, is_level: Array
    ) -> tuple[Array, bool]:
        """White's information matrix test (1982) by term, from robust / classical variance.

        It marks the terms that need robust errors, and says whether all do. Among thousands of
        absorbed levels some would fail it by chance, so they have no say in that.
        """
        squares, units = np.square(self._residuals), moments.units
        means = np.maximum(np.average(squares, 0, self.frequencies), 1e-300)
        kurtosis = max(np.average(np.square(squares / means - 1), 0, self.frequencies).max(), 1)
        is_estimable = (moments.unestimable < 0.01) & np.isfinite(ratios)
        ratios = np.where(is_estimable, ratios / moments.bias, 1.0)
        margins = -ndtri(TEST_LEVEL / 2 / max(np.sum(~is_level), 1)) * np.sqrt(kurtosis / units)
        is_significant = ratios > np.maximum(1 + margins, MAX_RATIO)
        # Near separation the residuals vanish, and so would the robust errors.
        if not (self.task.target.has_labels or self.task.target.loss.ties_rows):
            is_significant |= ratios < np.minimum(1 - margins, MIN_RATIO)
        loss, thresholds = self.task.target.loss, np.full(len(ratios), SUSPECT_RATIO)
        if loss.is_likelihood and not loss.family.has_dispersion:
            # Such a loss states each row's variance, and overdispersion has a test of its own.
            thresholds = np.maximum(thresholds, 1 + np.sqrt(kurtosis / units))
        elif self.task.target.has_residual_loss and self._is_heteroskedastic():
            thresholds = np.where(units < AMPLE_UNITS, 0.0, MAX_RATIO)
        is_suspect = (ratios > thresholds) & (self.units >= MIN_ROWS)
        return is_suspect, bool(is_significant[(units > MIN_UNITS) & ~is_level].any())

    def _is_heteroskedastic(self) -> bool:
        """The Breusch-Pagan test (1979) on ranks: do the errors grow with columns or leverage?"""
        weights, leverages = self.rows.normalised_weights, self.jackknife.leverages
        ranks, p_values = centred_ranks(leverages, self.frequencies), []
        basis = self.basis
        if self.information.absorption:
            basis = self.jackknife.coordinates.basis * np.sqrt(self._curvatures.mean())
        for residuals in self._residuals.T:
            studentized = np.abs(residuals) / np.sqrt(np.maximum(1 - leverages, 1e-6))
            sizes = centred_ranks(studentized, self.frequencies)
            if variance := weights @ sizes**2:
                by_columns = basis.T @ np.append(self.rows.rmatvec(sizes[:, None])[:-1], 0)
                by_leverage = (weights @ (sizes * ranks)) ** 2 / max(weights @ ranks**2, 1e-300)
                r_squared = np.array([by_columns @ by_columns, by_leverage]) / variance
                p_values += [*chdtrc([max(len(by_columns) - 1, 1), 1], self.units * r_squared)]
        return bool(p_values) and min(p_values) < TEST_LEVEL / len(p_values)

    @cached_property
    def _residuals(self) -> Array:
        """Pearson residuals, which have one variance for all units if the model holds."""
        rows, floor = self.rows, MIN_CURVATURE * self._curvatures.mean() + 1e-300
        variances = np.maximum(self._curvatures, floor) * self.frequencies / rows.normalised_weights
        return np.asarray(self.information.slopes[:, : rows.outputs] / np.sqrt(variances)[:, None])


def t_quantiles(df: Array, level: float = 0.95) -> Array:
    """The critical values of two-sided intervals. Each distinct one is computed once."""
    distinct, places = np.unique(df, return_inverse=True)
    return np.asarray(stdtrit(distinct, (1 + level) / 2)[places])
