"""Pointwise confidence bands for a linear model's partial dependence, by the delta method.

A band is found for the logit of a mean probability, or the logarithm of a positive mean, and then
turned back. So it stays within the values that are possible.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from minrisk.analysis.explanation.effects import Band, Grid
from minrisk.analysis.inference.assumptions import NotApplicableError
from minrisk.analysis.inference.margins import Contrast, Margins
from minrisk.analysis.inference.wald import Inference
from minrisk.runtime.arrays import as_dense
from minrisk.runtime.warning import silenced
from minrisk.tables.encoding.columns import CATEGORICAL, NUMERIC


@np.errstate(all="ignore")
def confidence_band(
    inference: Inference, grid: Grid, level: float = 0.95, outputs: Sequence[int] | None = None
) -> Band:
    """For a grid on the rows of the fit. It is NaN but for any chosen `outputs`."""
    model, part = inference.model, inference.part
    if (column := model.encoding.column(grid.position)).kind not in NUMERIC + CATEGORICAL:
        raise NotApplicableError(f"the fit that has them leaves out {column.name!r}.")
    if model.loss.ties_rows and inference.covariance.information.is_separated:
        raise NotApplicableError(
            "hazards are relative to the mean score, which has no bound here (separation)."
        )
    # A date keeps its place in the calendar.
    own = np.flatnonzero(model.encoding.features.sources == grid.position)
    own = own[: len(own) - len(column.seasonal)]
    with silenced():
        settings = as_dense(model.encode(part.take(grid.examples).X)[:, own])
    margins = Margins(inference, part.take(grid.background))
    count = model.target.responses(margins.scores[:1])[0].shape[1]
    chosen = list(range(count) if outputs is None else outputs)
    found = margins.estimates((Contrast(own, [one[None]], [1]) for one in settings), chosen)
    means, reach = np.full((2, len(settings), count), np.nan)
    means[:, chosen] = found.values.reshape(len(settings), -1)
    reach[:, chosen] = found.margins(level).reshape(len(settings), -1)
    steps = np.array([-reach, reach])
    if model.loss.gives_probabilities or model.loss.link_name == "logit":
        lower, upper = expit(logit(means) + steps / (means * (1 - means)))
    elif model.loss.link_name == "log":
        lower, upper = means * np.exp(steps / means)
    else:
        lower, upper = means + steps
    return Band(means, lower, upper, level, inference.label)
