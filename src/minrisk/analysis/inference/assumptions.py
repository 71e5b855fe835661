"""What a fit must be for standard errors to apply, and the error that says why they do not."""

from typing import Any

import numpy as np
from scipy.special import chdtr

from minrisk.analysis.inference.cox_information import CoxInformation
from minrisk.fitting.setup import Setup
from minrisk.model import Model
from minrisk.regularizers import Box, ConvexPenalty, Norm, Penalty
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import listing
from minrisk.solvers.convex.cholesky import MAX_UNKNOWNS
from minrisk.tables.encoding.description import encoder_option

# The weights count as the optimum if they are within this many standard errors of it.
OPTIMUM_TOLERANCE = 0.2
ONLY_L2 = "they take no regularizer, or one L2 whose strength is known."


class NotApplicableError(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"Standard errors do not apply: {reason}")


def require_smooth_linear_fit(model: Model) -> None:
    if not model.hypothesis.is_linear:
        owner = "kernel" if model.hypothesis.is_kernel else "network"
        reason = f"a {owner}'s weights have no meaning one by one. See the effect of each column."
    elif not model.loss.smooth:
        reason = f"the {model.loss.name} loss is not smooth, so the objective has no curvature."
    elif model.spec.max_columns is not None or model.spec.refit:
        reason = "the columns were selected on these rows. Fit those columns on other rows."
    else:
        return
    raise NotApplicableError(reason)


def require_few_weights(count: int, *, has_terms: bool = False) -> None:
    if count > MAX_UNKNOWNS:
        reason = f"they take up to {MAX_UNKNOWNS:,} weights, apart from any fixed effects."
        if has_terms:
            reason += (
                f" Each term of a text has one. Fit with {encoder_option('auto_text', False)}, "
                "or keep fewer with max_words."
            )
        raise NotApplicableError(reason)


def ridge_penalty(model: Model, setup: Setup) -> ConvexPenalty:
    if not (norms := [piece for piece in model.regularizers if piece.shrinks]):
        return Penalty.none(setup.problem.rows.columns)
    if len(norms) > 1 or not isinstance(norm := norms[0], Norm) or norm.strength is None:
        raise NotApplicableError(ONLY_L2)
    if (penalty := norm.shape(setup.context).scaled(norm.strength)).is_sparse:
        raise NotApplicableError(
            f"{type(norm).__name__} selects columns, and the weights that it keeps are biased "
            "by that. Use L2, or no regularizer."
        )
    if not isinstance(penalty, Penalty | Box):
        raise NotApplicableError(ONLY_L2)
    return penalty


def require_inactive_bounds(model: Model, setup: Setup) -> None:
    """A bound is active if the projection undoes a tiny move of a weight."""
    if not model.regularizers:
        return
    weights = model.members[0].input_weights
    is_active = np.zeros(len(weights), dtype=bool)
    for moved in weights + np.multiply.outer([-1, 1], 1e-12 * np.abs(weights) + 1e-300):
        for piece in model.regularizers:
            is_active |= (piece.clip_weights([moved], setup.context)[0] != moved).any(axis=1)
    if names := np.array(setup.encoding.feature_names)[is_active].tolist():
        raise NotApplicableError(
            f"a bound is active for {listing(names)}, and an estimate on a bound has no normal "
            "distribution. Fit without that constraint."
        )


def require_hazard_ratios(information: CoxInformation, root: Array) -> None:
    """With no intercept, no direction may be left. Under separation, some must be flat."""
    if information.is_separated and root.shape[1] in (0, len(root)):
        raise NotApplicableError(
            "the weights grow without bound (separation). State a prior, as in L2(0.01), for its "
            "posterior."
        )
    if not len(root):
        raise NotApplicableError("no column varies among the rows that are at risk together.")


def require_optimum(
    model: Model, setup: Setup, squared_decrement: float, dispersion: Array
) -> None:
    """The Newton decrement, the norm of the whitened gradient, is large on other rows."""
    allowed = OPTIMUM_TOLERANCE**2 * dispersion.max() / setup.task.sample_size
    slack = 4 * (model.spec.tol * setup.problem.null + (model.result.gap or 0))
    if not squared_decrement <= allowed + slack:
        raise NotApplicableError(
            "the weights are not the optimum for these rows. Give the rows, weights, exposure "
            "and offset of the fit"
            + (", and use an exact solver." if model.result.has_epochs else ".")
        )
    if model.result.status == "max_iter" and squared_decrement > allowed:
        raise NotApplicableError("the solver stopped short of the optimum.")


def noise_variance(pieces: list[Any], estimate: Array, df: float) -> Array:
    """A prior that is stated with its scale states the noise too, unless a χ² test rejects that."""
    norm = next((piece for piece in pieces if hasattr(piece, "noise_scale")), None)
    if norm is None or (norm.prior_scale is None and norm.noise_scale == 1):
        return estimate
    ratios = np.sqrt(estimate) / (scale := float(norm.noise_scale))
    cdf = chdtr(df, df * ratios**2)
    if (((ratios < 2 / 3) & (cdf < 0.01)) | ((ratios > 3 / 2) & (cdf > 0.99))).any():
        raise NotApplicableError(
            f"L2 takes the noise's scale as {scale:g}, but that of the residuals is "
            f"{np.sqrt(estimate.mean()):.3g}. Give L2 that noise_scale."
        )
    return np.full(len(estimate), scale**2)
