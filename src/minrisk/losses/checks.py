"""Tries out a user's loss, and refuses one that the solvers would get wrong."""

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.checks import ROWS, Trial
from minrisk.losses.base import FunctionLoss, Loss, stated_members
from minrisk.losses.convex import ConvexLoss
from minrisk.losses.derived import Derived, as_convex
from minrisk.losses.links import LINKS
from minrisk.runtime.arrays import Array

DISTANCES = np.geomspace(1e-3, 1e2, 101)
ON_RANDOMNESS = (
    "A loss must be a fixed function of y and z. Noise belongs in a layer or a regularizer."
)
ON_MIXING = (
    "Return a loss for each row, and work out any statistic of the targets beforehand, as a number."
)


@np.errstate(all="ignore")
def check_formula(loss: Loss, y: Array) -> None:
    """`y` has the targets of some rows."""
    if loss.is_built_in:
        return
    spread = np.linspace(0, len(y) - 1, ROWS).round().astype(np.int64)
    y = np.asarray(y[np.argsort(y[:, 0])[spread]], dtype=np.float64)
    z = np.random.default_rng(0).uniform(0.1, 1.0, y.shape)
    trial = Trial(loss.graph, [y.shape[1:]] * 2, [], "The loss", ON_RANDOMNESS, ON_MIXING)
    trial.require_one_graph(loss)
    _require_a_graph(loss, y, z)
    # Any scores may lie where a loss is level or undefined. The targets tried may be all alike.
    scores = z, 4 * z - 2, y + z, 1e4 * (z - 0.5)
    trial.require_separate_rows([*([y, one] for one in scores), [z[::-1], z]])
    _require_a_stated_link(loss, y)
    convex, has_conjugate = as_convex(loss), "conjugate" in stated_members(type(loss))
    if loss.piecewise_linear and not has_conjugate:
        raise ValueError(
            f"{type(loss).__name__} is declared piecewise linear, but has no conjugate to prove a "
            "fit with. Leave that declaration out, to train by descent."
        )
    if isinstance(convex, Derived):
        _require_separate_outputs(loss, y, z)
        _require_convexity(loss, y)
    if has_conjugate and isinstance(convex, ConvexLoss) and (loss.smooth or loss.piecewise_linear):
        _require_a_true_conjugate(convex, y, z)


def _require_a_graph(loss: Loss, y: Array, z: Array) -> None:
    targets, scores = ad.variable(y), ad.variable(z)
    total = ad.sum(loss.graph(targets, scores))
    if targets not in set(ad.topological_order([total])):
        raise ValueError("The loss does not use its argument y, so there is nothing to learn.")
    (slope,) = ad.gradients(total, [scores])
    if slope.operation is None and not slope.value.any():
        raise ValueError("The loss has no slope by the scores z, so there is nothing to learn.")


def _require_separate_outputs(loss: Loss, y: Array, z: Array) -> None:
    values, slopes = loss.slopes(y, z)
    others = loss.slopes(y, z + (np.arange(z.shape[1]) > 0))[1]
    is_separate = np.allclose(others[:, 0], slopes[:, 0], equal_nan=True)
    if loss.coupled or values.shape != z.shape or not is_separate:
        raise ValueError(
            f"{type(loss).__name__} is declared smooth, so it must give each score a loss of its "
            "own, which does not depend on the row's other scores."
        )


def _require_convexity(loss: Loss, y: Array) -> None:
    """The proof rests on it. The slope must never fall, at any distance from the target or 0."""
    moves = np.concatenate([-DISTANCES[::-1], DISTANCES])[:, None]
    for row, centre in zip(y, loss.link.finite_scores(y), strict=True):
        z = np.sort(np.vstack([centre + moves, 0 * centre + moves]), axis=0)
        values, slopes = loss.slopes(np.tile(row, (len(z), 1)), z)
        slopes = np.where(np.isfinite(values), slopes, np.nan)
        falls = np.fmax.accumulate(slopes) - slopes > 1e-9 * (np.abs(slopes) + 1 + np.abs(row))
        if falls.any():
            place, output = np.argwhere(falls)[0]
            raise ValueError(
                f"{type(loss).__name__} is declared smooth, which means convex too, but for a "
                f"target of {row[output]:g} its slope falls near a score of "
                f"{z[place, output]:.3g}. Leave that declaration out, to train by descent."
            )


def _require_a_stated_link(loss: Loss, y: Array) -> None:
    """A plain function can state none, and predicts its score."""
    stated = any("link_name" in vars(kind) for kind in type(loss).mro() if kind is not Loss)
    if isinstance(loss, FunctionLoss) or (stated and loss.link_name == "identity"):
        return
    for name, link in LINKS.items():
        own = y[np.isfinite(link.function(y)).all(axis=1)]
        z = link.function(own)
        if not (len(own) and np.ptp(own)) or np.allclose(loss.predict(z), own):
            continue
        values, slopes = loss.slopes(own, z)
        # A loss may also be level where it is bounded, or within a band around the target.
        rises = all(loss.values(own, z + step).sum() > values.sum() for step in (-1e-2, 1e-2))
        if rises and np.allclose(slopes, 0, atol=1e-9):
            raise ValueError(
                f"{type(loss).__name__} is least where the score is {link.scale}, but its "
                f"predictions do not follow that. State link_name = {name!r}, or 'identity' to "
                "predict the score itself."
            )


def _require_a_true_conjugate(loss: ConvexLoss, y: Array, z: Array) -> None:
    """The proof rests on it. At a score's own slope, the Fenchel-Young inequality is tight."""
    near = loss.link.finite_scores(y)
    for scores in (z, -z, *(near + size * z for size in (-30, -3, -0.01, 0.01, 3, 30))):
        values, slopes = loss.slopes(y, scores)
        terms = np.hstack([values, loss.conjugate(y, slopes), -slopes * scores])
        sizes = 1 + np.abs(np.hstack([terms, y * slopes, loss.cancellation(y)])).sum(axis=1)
        if (np.abs(terms.sum(axis=1)) > 1e-7 * sizes).any():
            raise ValueError(
                f"The conjugate of {loss!r} is not that of its formula, so a proof would be false."
            )


@np.errstate(all="ignore")
def is_residual_loss(loss: Loss, outputs: int) -> bool:
    """A user's loss is tried out: does it stay the same when target and score shift alike?"""
    if loss.is_built_in or loss.has_free_parameters or loss.degree is not None:
        return loss.degree is not None
    rng = np.random.default_rng(0)
    y, errors = (rng.uniform(low, 3, (ROWS, outputs)) for low in (0.5, -3))
    return np.allclose(loss.values(y, y + errors), loss.values(y + 1.5, y + 1.5 + errors))
