"""Feature selection: keeps at most some number of input columns, and may refit on those kept.

The columns are those of the lasso path where it last has few enough. Without a sparse regularizer
the path is that of the adaptive lasso, with the penalty Σ‖θⱼ‖ / ‖θ̂ⱼ‖ for a ridge fit θ̂ (Zou, 2006).
A refit without the penalty is the relaxed lasso at its least-squares end (Meinshausen, 2007).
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
    if regularizer is not None and regularizer.shape(setup.context).is_sparse:
        fit = fit_regularized(setup, regularizer, controls)
        if limit is not None and _n_selected(setup, fit) > limit:
            within = _bisect_strength(setup, regularizer, limit, cold)
            fit = replace(within, validation=fit.validation)
        return _refit_on_support(setup, fit, None, cold) if refit else fit
    if limit is None:
        raise ValueError(
            "refit=True needs columns to be selected: give max_columns, or a regularizer that "
            "sets weights to 0, such as L1()."
        )
    if len(np.unique(setup.features.sources)) <= limit:
        return fit_regularized(setup, regularizer, controls)
    selector = GroupLasso(exclude=() if regularizer is None else regularizer.exclude)
    adaptive = _with_adaptive_weights(setup, selector, cold)
    selected = _bisect_strength(adaptive, selector, limit, cold)
    return _refit_on_support(setup, selected, regularizer, cold)


def used_inputs(setup: Setup, parameters: Parameters) -> Array:
    used = setup.problem.hypothesis.used_inputs(parameters, len(setup.features.sources))
    return np.flatnonzero(setup.encoding.by_input(setup.features.sources[used]))


def _with_adaptive_weights(setup: Setup, selector: Norm, controls: Controls) -> Setup:
    """The adaptive lasso: scale each input column by its effect in a ridge fit.

    The plain lasso would take columns that merely go with the target before those that it needs.
    """
    problem, sources = setup.problem, setup.features.sources
    ridge = L2(exclude=selector.exclude)
    strength = strength_range(problem, ridge.shape(setup.context)).smallest
    pilot = fit_at(setup, ridge, strength, controls).solution.parameters.input_weights
    effects = np.sqrt(np.bincount(sources, np.square(pilot).sum(axis=1)))[sources]
    factors = np.maximum(effects / (effects.max() or 1.0), MIN_ADAPTIVE_WEIGHT)
    return replace(setup, problem=problem.scale_columns(factors))


def _n_selected(setup: Setup, fit: Fit) -> int:
    return len(used_inputs(setup, fit.solution.parameters))


def _bisect_strength(setup: Setup, stated: Norm, limit: int, controls: Controls) -> Fit:
    """The fit at about the weakest strength before the path first takes in too many columns."""
    regularizer = copy(stated)
    if regularizer.radius is not None:
        regularizer.radius = None
    shape = regularizer.shape(setup.context)
    if (excluded := len(np.unique(setup.features.sources[shape.excluded]))) > limit:
        raise ValueError(f"max_columns is {limit}, but {excluded} columns are left unpenalized.")
    span = strength_range(setup.problem, shape)
    high, low, bisections = span.largest, 0.0, 0
    best = fit_at(setup, regularizer, high, controls)
    while bisections < BISECTIONS and high > 1e-3 * span.smallest:
        strength = float(np.sqrt(low * high)) if low else STEP * high
        warm = replace(controls, warm_start=WarmStart(best.solution.members))
        fit = fit_at(setup, regularizer, strength, warm)
        if _n_selected(setup, fit) <= limit:
            best, high = fit, strength
        else:
            low = strength
        bisections += bool(low)
    return best


def _refit_on_support(
    setup: Setup, selected: Fit, regularizer: Norm | None, controls: Controls
) -> Fit:
    """Fit the encoded columns that have a weight. All others keep the weight 0."""
    weights = np.zeros_like(selected.solution.parameters.input_weights)
    kept = np.flatnonzero(selected.solution.parameters.input_weights.any(axis=1))
    fit = fit_regularized(setup.select_columns(kept), regularizer, controls)
    (weights[kept],), biases = fit.solution.parameters.weights, fit.solution.parameters.biases
    separating = tuple(int(kept[j]) for j in fit.solution.diverging_columns)
    parameters = Parameters([weights], biases)
    solution = replace(fit.solution, parameters=parameters, diverging_columns=separating)
    return Fit(solution, fit.regularizer, fit.validation or selected.validation)
