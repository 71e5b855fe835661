"""How the recipe's networks are trained."""

from dataclasses import replace
from typing import Any

import numpy as np

from minrisk.design.rows import Rows
from minrisk.fitting.recipe.variants import Variant
from minrisk.regularizers import Norm, Regularizer
from minrisk.solvers import Adam, EarlyStopping
from minrisk.solvers.descent.plan import Plan, RateMultipliers
from minrisk.targets import Target

PATIENCE = 0.2


class _Optimiser(Adam):
    """Adam, with the options of a plan that only the recipe sets."""

    options: dict[str, Any]

    def plan(self, rows: int) -> Plan:
        return replace(super().plan(rows), **self.options)


def optimiser(
    variant: Variant, target: Target, rows: Rows, stated: list[Regularizer], epochs: int
) -> Adam:
    """`stated` are the user's regularizers."""
    # Gains and calibration would change the weights behind a norm's back, and from a last
    # layer of 0 it would wipe out the others. An average of weights loses their zeros.
    bounded = any(piece.acts_on_weights for piece in stated)
    selective = any(isinstance(piece, Norm) and not piece.is_ridge for piece in stated)
    batch_size = variant.batch_size(rows)
    averaged_steps = max(1.0, epochs / 25) * -(-rows.count // batch_size)
    # Under a robust loss, wild targets can make up nearly all of a sum that no epoch changes.
    tol = 1e-4 if target.loss.quadratic or target.is_signs else 0.0
    patience = max(4, int(PATIENCE * epochs)) if variant.stops and not selective else None
    adam = _Optimiser(
        0.1 * variant.rate,
        batch_size,
        epochs,
        # A longer memory lets less of the batches' noise revive weights that are 0.
        beta1=0.98 if selective else 0.9,
        beta2=0.95,
        weight_decay=0.018 * variant.decay,
        schedule="warmup_cosine",
        stop=EarlyStopping(patience, tol=tol, restore=variant.stops),
        average=False if selective else float(np.exp(-1 / averaged_steps)),
    )
    has_gains = not (bounded or (rows.design.is_sparse and rows.design.density < 0.01))
    first, gains = 0.3 * variant.first_rate, 6.0 * variant.gain_rate * has_gains
    adam.options = {
        "multipliers": RateMultipliers(True, first=first, last=1.5, biases=0.5, gains=gains),
        "calibrated": target.loss.gives_probabilities and not bounded,
        "starts_constant": not bounded,
        "retrains": True,
    }
    return adam
