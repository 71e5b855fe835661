"""The rating table: a multiplicative tariff beside the experience of each of its levels.

See Ohlsson and Johansson (2010), Non-Life Insurance Pricing with Generalized Linear Models.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from minrisk.analysis.inference.assumptions import NotApplicableError
from minrisk.analysis.inference.covariance import Covariance
from minrisk.analysis.inference.described_fit import DescribedFit, training_rows
from minrisk.analysis.inference.wald import Inference, check_options
from minrisk.analysis.metrics.experience import (
    NEEDS_RATES,
    SURVIVAL_HAS_NO_RATES,
    Experience,
    has_rates,
)
from minrisk.analysis.objective import row_docs
from minrisk.analysis.rating.factors import Factor, factor_of, rated_positions
from minrisk.analysis.rating.relativities import Cells, linear_contrasts, sampled_logs
from minrisk.model import Fitted, Model, as_model
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import counted
from minrisk.runtime.threads import thread_pool
from minrisk.tables.dataset import Partition
from minrisk.tables.encoding.columns import CATEGORICAL

BASE_RATE = "(base rate)"
Bands = int | Mapping[Any, int | Sequence[Any]] | None


@row_docs
def rating_table(
    model: Fitted,
    X: Any,
    y: Any,
    *,
    bands: Bands = None,
    base: Mapping[Any, Any] | None = None,
    level: float = 0.95,
    robust: bool | None = None,
    **fit_arguments: Any,
) -> pl.DataFrame:
    """A polars frame with each input's levels or bands: their experience, and their relativities.

    Give the rows of the fit for intervals, or new rows to see how the model has held up. The
    exposure, offset, weights and groups are by default the columns that the model remembers.

    Parameters
    ----------
    model : Regressor or Model
        Fitted to one target, with the Poisson, negative binomial, Gamma or Tweedie loss.
    {X_y}
    bands : int or dict, optional
        How many bands a column of numbers or dates gets at most, by default 10. A dict gives
        columns their own number, or their rising edges. A band includes its lower edge.
    base : dict, optional
        The base level of some columns, or a value in their base band. The default is any
        `reference` of the encoder, and otherwise the level with most exposure.
    level, robust : optional
        As in `coefficient_table`.
    {fit_arguments}

    Returns
    -------
    polars.DataFrame
        Each `level` of each `column` has its `exposure`, its `actual` and `expected` total, and
        their ratio `actual_to_expected`. All totals are weighted. `relativity` is the model's
        factor on the rate, against the base level, from `lower` to `upper`. The first row has the
        totals of all rows, and the base rate as its relativity. An interaction has a further
        factor for each pair of levels.

        `method` says where an interval comes from, as in `coefficient_table`, or is "base". If the
        strength was tuned, the intervals are those of a fit without it, whose relativities are
        under `unpenalized`. If there are none, the first row's `note` says why.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X, y = pl.DataFrame({"area": ["city", "country"], "years": [100, 400]}), [30, 40]
    >>> model = Regressor(loss="poisson", regularizer=None).fit(X, y, exposure="years")
    >>> table = rating_table(model, X, y)
    >>> table.select("level", "exposure", pl.col("relativity", "lower").round(2)).rows()
    [(None, 500.0, 0.1, 0.07), ('city', 100.0, 3.0, 1.87), ('country', 400.0, 1.0, None)]
    """
    model = as_model(model)
    fit = DescribedFit(model, training_rows(model, X, y, fit_arguments))
    return rating_frame(fit, bands, base, level, robust)


def rating_frame(
    fit: DescribedFit,
    bands: Bands = None,
    base: Mapping[Any, Any] | None = None,
    level: float = 0.95,
    robust: bool | None = None,
) -> pl.DataFrame:
    check_options(level, robust)
    model, part = fit.given, fit.rows
    if model.loss.ties_rows:
        raise ValueError(SURVIVAL_HAS_NO_RATES)
    if not has_rates(model.target):
        raise ValueError(NEEDS_RATES)
    experience = Experience.of(part, model.outcomes_of(part, model.target.truth(part)))
    if not (exposure := experience.exposure).any():
        raise ValueError("These rows have no exposure.")
    if impossible := int(np.count_nonzero(experience.actual[exposure == 0])):
        raise ValueError(f"exposure is 0 in {counted(impossible, 'row')} with a count above 0.")
    factors = _factors(model, part, experience, bands, base)
    cells = _cells(model, factors, exposure)
    if model.hypothesis.is_linear:
        weights = model.members[0]
        theta = np.append(weights.input_weights, weights.output_biases)
        logs = linear_contrasts(model, part, exposure, factors, cells) @ theta
    else:
        logs = sampled_logs(model, part, exposure, factors)

    parts: list[Factor | Cells] = [*factors, *cells]
    is_base = np.concatenate([[False], *(one.is_base for one in parts)])
    try:
        intervals = _intervals(fit, exposure, factors, cells, level, robust)
    except NotApplicableError as error:
        if robust:
            raise
        intervals = dict.fromkeys(("lower", "upper"), np.full(len(logs), np.nan))
        intervals["method"] = np.full(len(logs), "no interval", object)
        intervals["note"] = np.array([str(error), *[None] * (len(logs) - 1)], object)
    intervals["method"][is_base] = "base"
    totals = [experience.totals(np.zeros(part.count, int))]
    totals += [experience.totals(one.codes) for one in parts]
    columns = {
        "column": [BASE_RATE, *(one.name for one in parts for _ in one.is_base)],
        "level": [None, *(name for one in parts for name in one.levels)],
    }
    numbers = {name: np.concatenate([one[name] for one in totals]) for name in totals[0]}
    with np.errstate(all="ignore"):
        numbers["actual_to_expected"] = numbers["actual"] / numbers["expected"]
        numbers["relativity"] = np.exp(logs)
    lists = {name: values.tolist() for name, values in (numbers | intervals).items()}
    return pl.DataFrame(columns | lists).fill_nan(None)


def _factors(
    model: Model, part: Partition, experience: Experience, bands: Bands, base: Any
) -> list[Factor]:
    encoding, exposure = model.encoding, experience.exposure
    if not (positions := rated_positions(model, part)):
        raise ValueError("A rating table needs columns of categories, numbers or dates.")
    if not isinstance(base, Mapping | None):
        raise ValueError(f"base must map columns to their base levels, not be {base!r}.")

    def by_position(given: Mapping[Any, Any] | None) -> dict[int, Any]:
        return dict(
            zip(encoding.inputs.find(list(given or {})), (given or {}).values(), strict=True)
        )

    if bands is None or isinstance(bands, Mapping):
        own_bands = by_position(bands)
    else:
        own_bands = dict.fromkeys(set(positions) - {*encoding.of_kinds(*CATEGORICAL)}, bands)
    bases, references = (
        by_position(base),
        by_position(getattr(encoding.options, "reference", None)),
    )
    factors = []
    for j in sorted({*positions, *own_bands, *bases}):
        factor = factor_of(model, part, exposure, j, own_bands.get(j), bases.get(j))
        # The encoder puts its reference first.
        has_reference = j in references and factor.levels[0] == encoding.column(j).levels[0]
        is_stated = bases.get(j) is not None or has_reference
        factors.append(factor if is_stated else factor.with_usual_base(exposure, experience.actual))
    return factors


def _cells(model: Model, factors: list[Factor], exposure: Array) -> list[Cells]:
    at = {factor.position: factor for factor in factors}
    pairs = model.encoding.interactions if model.hypothesis.is_linear else ()
    return [Cells.of(at[a], at[b], exposure) for a, b in pairs if a in at and b in at]


def _intervals(
    fit: DescribedFit,
    exposure: Array,
    factors: list[Factor],
    cells: list[Cells],
    level: float,
    robust: bool | None,
) -> dict[str, Array]:
    model, part, label = fit.found
    lacks_text = {*fit.given.encoding.of_kinds("text")} - {*model.encoding.with_terms}
    if lacks_text or label == "without text":
        raise NotApplicableError("the model has text, and a fit without it has other relativities.")
    with thread_pool(model.spec.n_jobs) as pool:
        inference = Inference(model, part, label, Covariance(model, part, pool), robust)
        contrasts = linear_contrasts(model, part, exposure, factors, cells)
        logs, rows = contrasts @ inference.theta[:, 0], np.flatnonzero(np.diff(contrasts.indptr))
        found = inference.of_functions(logs[rows], contrasts[rows], contrasts[rows], linear=True)
        own = inference.with_profiles(found.columns(level), contrasts[rows], level)
    ends, methods = np.full((2, len(logs)), np.nan), np.full(len(logs), "no interval", object)
    logs[rows], methods[rows] = own["estimate"], own["method"]
    ends[:, rows] = own["lower"], own["upper"]
    with np.errstate(over="ignore"):
        columns = {"lower": np.exp(ends[0]), "upper": np.exp(ends[1]), "method": methods}
        return columns | ({label: np.exp(logs)} if label else {})
