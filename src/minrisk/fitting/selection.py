"""Feature selection: keeps at most some number of input columns, and may refit on those kept.

The columns are those of the lasso path where it last has few enough. Without a sparse regularizer
the path is that of the adaptive lasso, with the penalty Σ‖θⱼ‖ / ‖θ̂ⱼ‖ for a ridge fit θ̂ (Zou, 2006).
A refit without the penalty is the relaxed lasso at its least-squares end (Meinshausen, 2007).

Each term of a text counts as a column. They are too many for the ridge fit to tell apart, so the
lasso on standardised terms screens them first. With text, a sparse regularizer takes the adaptive
path too: on its own it would favour standardised columns, and keep a word's n-grams side by side.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from minrisk.fitting.setup import Setup
from minrisk.fitting.tuning.strength import Fit, fit_at, fit_regularized
from minrisk.hypotheses import Parameters
from minrisk.problem import Controls, WarmStart
from minrisk.regularizers import L2, GroupLasso, Norm
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.strength_range import strength_range

STEP, BISECTIONS, MIN_ADAPTIVE_WEIGHT = 0.5, 12, 1e-3
# Screening leaves about this many terms for each that may be kept, and some more.
SCREENED_PER_TERM, SCREENED_EXTRA = 3, 10
# Fits that only rank terms need no more precision than this.
SELECTION_TOL = 1e-4
# A word reads best, so a pair or an n-gram must be this much better to be taken in its place.
PAIR_HANDICAP, NGRAM_HANDICAP = 1.1, 1.6


def fit_selected(setup: Setup, controls: Controls) -> Fit:
    regularizer, limit, refit = setup.regularizer, setup.spec.max_columns, setup.spec.refit
    if limit is None and not refit:
        return fit_regularized(setup, regularizer, controls)
    # An earlier model's weights suit only a fit that is made on the same columns and scales.
    cold = replace(controls, warm_start=WarmStart())
    if not setup.is_exact:
        raise ValueError("max_columns and refit need a linear model and an exact solver.")
    if getattr(regularizer, "center", None):
        raise ValueError("max_columns and refit set weights to 0, so L2 cannot have a center.")
    if not setup.problem.allows_zero:
        raise ValueError("max_columns and refit set weights to 0, which the Bounds exclude.")
    is_sparse = regularizer is not None and regularizer.shape(setup.context).is_sparse
    is_within = limit is None or len(np.unique(setup.selectable)) <= limit
    if regularizer is not None and is_sparse and (is_within or not setup.features.is_term.any()):
        fit = fit_regularized(setup, regularizer, controls)
        if limit is not None and _n_selected(setup, fit) > limit:
            within = _bisect_strength(setup, regularizer, limit, cold)
            fit = replace(within, validation=fit.validation)
    elif limit is None:
        raise ValueError(
            "refit=True needs columns to be selected: give max_columns, or a regularizer that "
            "sets weights to 0, such as L1()."
        )
    elif is_within:
        fit = fit_regularized(setup, regularizer, controls)
    else:
        selector = GroupLasso(exclude=() if regularizer is None else regularizer.exclude)
        kept = _select(setup, regularizer if regularizer and is_sparse else selector, limit, cold)
        fit = _fit_columns(setup, kept, regularizer, cold)
    if not (refit and is_sparse):
        return fit
    return replace(_fit_columns(setup, _support(fit), None, cold), validation=fit.validation)


def _select(setup: Setup, selector: Norm, limit: int, controls: Controls) -> Array:
    """The encoded columns that the adaptive lasso keeps."""
    candidates, handicaps = np.arange(len(setup.selectable)), _handicaps(setup)
    if setup.features.is_term.any():
        controls = replace(controls, tol=max(controls.tol, SELECTION_TOL))
        candidates = _screen_terms(setup, selector, handicaps, limit, controls)
        setup = setup.select_columns(candidates)
        selector = _narrowed(selector, setup)
    adaptive = _with_adaptive_weights(setup, selector, handicaps[candidates], controls)
    return candidates[_support(_bisect_strength(adaptive, selector, limit, controls, enough=limit))]


def used_inputs(setup: Setup, parameters: Parameters) -> Array:
    used = setup.problem.hypothesis.used_inputs(parameters, len(setup.features.sources))
    return np.flatnonzero(setup.encoding.by_input(setup.features.sources[used]))


def _narrowed(regularizer: Norm, setup: Setup) -> Norm:
    return regularizer.for_columns(lambda column: bool(setup.context.select([column]).any()))


def _handicaps(setup: Setup) -> Array:
    """A factor on the penalty of each encoded column."""
    encoding, handicaps = setup.encoding, np.ones(len(setup.features.sources))
    for j in encoding.with_terms:
        vocabulary = encoding.column(j).vocabulary
        assert vocabulary is not None
        kinds = [vocabulary.is_pair, vocabulary.is_ngram]
        handicaps[encoding.terms_of(j)] = np.select(kinds, [PAIR_HANDICAP, NGRAM_HANDICAP], 1.0)
    return handicaps


def _screen_terms(
    setup: Setup, selector: Norm, handicaps: Array, limit: int, controls: Controls
) -> Array:
    """The encoded columns that are no terms, and the terms that come first on the lasso path."""
    design, is_term = setup.problem.rows.design, setup.features.is_term
    spreads = np.square(design.scales[:-1]) / design.total - np.square(design.means)
    factors = np.where(is_term & (spreads > 1e-12), spreads, 1.0) ** -0.5 / handicaps
    standardised = replace(setup, problem=setup.problem.scale_columns(factors))
    _require_penalized(setup, selector, limit)
    wanted = SCREENED_PER_TERM * limit + SCREENED_EXTRA + len(np.unique(setup.selectable[~is_term]))
    fit = _bisect_strength(standardised, selector, wanted, controls, enough=0.7 * wanted)
    return np.union1d(np.flatnonzero(~is_term), _support(fit))


def _with_adaptive_weights(
    setup: Setup, selector: Norm, handicaps: Array, controls: Controls
) -> Setup:
    """The adaptive lasso: scale each input column by its effect in a ridge fit.

    The plain lasso would take columns that merely go with the target before those that it needs.
    """
    problem, sources = setup.problem, setup.selectable
    ridge = L2(exclude=selector.exclude)
    strength = strength_range(problem, ridge.shape(setup.context)).smallest
    pilot = fit_at(setup, ridge, strength, controls).solution.parameters.input_weights
    effects = np.sqrt(np.bincount(sources, np.square(pilot).sum(axis=1)))[sources]
    # Terms are not standardised, so their weights are large and must not set the scale.
    largest = effects[~setup.features.is_term].max(initial=0) or effects.max(initial=0) or 1.0
    factors = np.maximum(effects / largest, MIN_ADAPTIVE_WEIGHT) / handicaps
    return replace(setup, problem=problem.scale_columns(factors))


def _n_selected(setup: Setup, fit: Fit) -> int:
    kept = setup.features.subset(support := _support(fit))
    is_part = kept.is_term | (kept.positions > 0)
    inputs = np.count_nonzero(setup.encoding.by_input(kept.sources[~is_part]))
    return int(inputs) + len(np.unique(setup.selectable[support[is_part]]))


def _support(fit: Fit) -> Array:
    """The encoded columns that have a weight."""
    return np.flatnonzero(fit.solution.parameters.input_weights.any(axis=1))


def _require_penalized(setup: Setup, regularizer: Norm, limit: int) -> None:
    is_excluded = regularizer.shape(setup.context).excluded
    if (excluded := len(np.unique(setup.selectable[is_excluded]))) > limit:
        raise ValueError(f"max_columns is {limit}, but {excluded} columns are left unpenalized.")


def _bisect_strength(
    setup: Setup, stated: Norm, limit: int, controls: Controls, enough: float = np.inf
) -> Fit:
    """The fit at about the weakest strength before the path first takes in too many columns.

    If only its columns are wanted, the search can end as soon as it has `enough`.
    """
    regularizer = copy(stated)
    if regularizer.radius is not None:
        regularizer.radius = None
    _require_penalized(setup, regularizer, limit)
    span = strength_range(setup.problem, regularizer.shape(setup.context))
    high, low, bisections = span.largest, 0.0, 0
    best = fit_at(setup, regularizer, high, controls)
    while (
        bisections < BISECTIONS
        and high > 1e-3 * span.smallest
        and _n_selected(setup, best) < enough
    ):
        strength = float(np.sqrt(low * high)) if low else STEP * high
        warm = replace(controls, warm_start=WarmStart(best.solution.members))
        fit = fit_at(setup, regularizer, strength, warm)
        if _n_selected(setup, fit) <= limit:
            best, high = fit, strength
        else:
            low = strength
        bisections += bool(low)
    return best


def _fit_columns(setup: Setup, kept: Array, regularizer: Norm | None, controls: Controls) -> Fit:
    """Fit the encoded columns that are `kept`. All others get the weight 0."""
    weights = np.zeros((len(setup.features.sources), setup.problem.rows.outputs))
    narrow = setup.select_columns(kept)
    fit = fit_regularized(narrow, regularizer and _narrowed(regularizer, narrow), controls)
    (weights[kept],), biases = fit.solution.parameters.weights, fit.solution.parameters.biases
    separating = tuple(int(kept[j]) for j in fit.solution.diverging_columns)
    parameters = Parameters([weights], biases)
    solution = replace(fit.solution, parameters=parameters, diverging_columns=separating)
    return Fit(solution, fit.regularizer, fit.validation)
