"""Gives the linear and kernel models their shares of the blend, beside the networks'.

Each is scored on the rows that the networks held out, and the shares come from the same ensemble
selection as the networks' own. They are added to the network's trend, so the members stay a mean.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from minrisk.fitting.default_network.ensemble_selection import ensemble_selection
from minrisk.fitting.default_network.kernel_ridge import KernelData, KernelMachine, Kind
from minrisk.fitting.default_network.preprocessing import fit_expansion
from minrisk.fitting.default_network.ridge import Discriminant
from minrisk.fitting.default_network.search import Search
from minrisk.fitting.default_network.trend import extrapolation, out_of_fold_change
from minrisk.hypotheses import TableNetwork, Trend
from minrisk.problem import Solution
from minrisk.runtime.arrays import Array
from minrisk.solvers.descent.validation import UNCALIBRATED, Calibration

# The prior share of the networks, and of each other model.
NETWORK_PRIOR, OTHER_PRIOR = 0.55, 0.15
# A smaller share is not worth a model's size in a file, and its time to predict.
MIN_SHARE = 0.06
# At the default effort: the frequencies on up to so many rows and on more, and the most rows.
FREQUENCIES, FEW_ROWS, FEWER_FREQUENCIES, MAX_ROWS = 1024, 2000, 512, 8000
# A generative model gains over a fit of the loss only with so few rows for each class.
FEW_ROWS_PER_CLASS = 60
# Kernels are tried from this effort on.
MIN_EFFORT = 0.5
# The most inputs, on more than those few rows and on them.
MAX_INPUTS, MAX_WIDE_INPUTS = 2000, 30_000

# A model's held-out scores, and a function that gives it for all rows, with its intercept.
Candidate = tuple[Array, Callable[[], tuple[Trend, Array]]]


def with_other_models(search: Search, networks: Solution, fitted: Array) -> Solution:
    """`fitted` are the networks' scores of all rows."""
    problem, rows, trend = search.problem, search.problem.rows, search.problem.hypothesis.trend
    assert networks.out_of_fold is not None
    assert isinstance(networks.hypothesis, TableNetwork)
    # The networks' targets lack the trend, and the other models' do not.
    base = trend(rows.X) if trend else np.zeros_like(fitted)
    (held_out, scores), candidates = networks.out_of_fold, list[Candidate]()
    # The other models would not be monotone.
    if problem.null > 0 and not search.columns.directions.any():
        candidates = _linear(search, held_out) + _kernels(search)
    if trend and candidates:
        whole, related = search.columns.surrogate.problem, search.columns.are_related
        scores = scores + out_of_fold_change(trend, whole, search.splits, related)
    options = [scores, *(own - base[held_out] for own, _ in candidates)]
    shares, calibration = _shares(search, options), UNCALIBRATED
    blended = np.tensordot(shares, options, 1)
    if shares[0] < 1:
        search.held_out.calibrated_loss([blended])
        calibration = search.held_out.calibration([blended])
    share, *others = calibration.factor * shares

    parts, shift = [trend.scaled(share)] if trend else [], np.zeros(rows.outputs)
    shift += calibration.shift
    for own, (_, fit) in zip(others, candidates, strict=True):
        if own:
            model, intercept = fit()
            parts.append(model.scaled(own))
            shift += own * intercept
            if trend:
                # Validation cannot see beyond the rows, so no share may dilute the trend there.
                is_real = search.columns.encoding.features.is_real
                tails, intercept = extrapolation(trend, model, rows, is_real)
                parts.append(tails.scaled(own))
                shift += own * intercept
    total = Trend.total(parts) if parts else None
    first, *rest = map(Calibration(float(share), shift).folded, networks.members)
    fitted = share * fitted + shift + (total(rows.X) - base if total and shares[0] < 1 else 0.0)
    objective = float((rows.normalised_weights @ problem.loss.values(rows.y, fitted)).sum())
    return replace(
        networks,
        parameters=first,
        other_members=tuple(rest),
        result=replace(networks.result, objective=objective),
        hypothesis=replace(networks.hypothesis, trend=total),
        out_of_fold=(held_out, calibration(blended)),
    )


def _shares(search: Search, options: list[Array]) -> Array:
    """The networks come first, and always keep a share."""
    prior = np.append(NETWORK_PRIOR, np.full(len(options) - 1, OTHER_PRIOR))
    shares = ensemble_selection(search.held_out, options, search.is_in_nats, prior)
    shares[1:] *= shares[1:] >= MIN_SHARE
    shares[0] = max(shares[0], MIN_SHARE)
    return np.asarray(shares / shares.sum())


def _linear(search: Search, held_out: Array) -> list[Candidate]:
    if (linear := search.columns.linear) is None:
        return []
    return [(linear.out_of_fold()[held_out], lambda: (linear.model, linear.intercept))]


def _kernels(search: Search) -> list[Candidate]:
    columns, effort, subset = search.columns, search.effort, search.columns.usual
    rows = subset.rows
    is_small = rows.count <= FEW_ROWS
    if (
        effort < MIN_EFFORT
        or columns.text
        or rows.columns > (MAX_WIDE_INPUTS if is_small else MAX_INPUTS)
    ):
        return []
    inputs = fit_expansion(rows.X, subset.extremes, 0, columns.has_shared_scale)
    inputs = replace(inputs, sources=subset.used[inputs.sources])
    growth = min(effort, 16) ** 0.25
    frequencies = round(growth * (FREQUENCIES if is_small else FEWER_FREQUENCIES))
    limit = round(growth**2 * MAX_ROWS)
    data = KernelData(columns.surrogate, inputs, limit, search.controls.seed)

    def candidate(machine: KernelMachine) -> Candidate:
        def fit() -> tuple[Trend, Array]:
            term, intercept = machine.fit()
            return Trend.of_kernel(term), intercept

        return machine.out_of_fold, fit

    # Many rows always show which columns matter.
    kinds = [Kind(frequencies, is_scaled=True)]
    # For two classes, a discriminant has the direction of least squares.
    has_small_classes = is_small and rows.count <= FEW_ROWS_PER_CLASS * rows.outputs
    if has_small_classes and search.held_out.has_classes and search.problem.loss.coupled:
        kinds += [Kind(count, method=Discriminant) for count in (0, frequencies)]
    elif is_small:
        kinds.append(Kind(frequencies))
    return [candidate(data.cross_validate(search.splits, kind)) for kind in kinds]
