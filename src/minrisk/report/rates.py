"""The sections on a model with a log link: actual against expected, the lift and the tariff."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import polars as pl

from minrisk import plots
from minrisk.analysis.evaluation import Evaluation
from minrisk.analysis.inference.described_fit import DescribedFit
from minrisk.analysis.metrics.experience import has_rates
from minrisk.analysis.rating.factors import factor_of, rated_positions
from minrisk.analysis.rating.table import rating_frame
from minrisk.model import Model
from minrisk.plots.rates import MAX_LEVELS
from minrisk.report.svg import Renderer, SvgFigure
from minrisk.report.tables import MAX_ROWS, Table
from minrisk.runtime.errors import counted
from minrisk.tables.dataset import Partition

# So many factors are drawn, from among so many columns.
MAX_FIGURES, MAX_COLUMNS = 12, 200
RATIOS = {"relativity": "Relativity", "unpenalized": "Unpenalized", "lower": "From", "upper": "To"}
TOTALS = ("Exposure", "Actual", "Expected", "A / E")


def lift_figures(renderer: Renderer, result: Evaluation) -> Iterator[SvgFigure]:
    if not has_rates(result.fitted.target):
        return
    caption = "A steep line has much lift. The actual rates should follow it."
    yield renderer.draw(caption, partial(plots.actual_vs_expected, result))
    if result.experience.actual.any():
        caption = "Lorenz curve. The lower it hangs, the better the rates rank."
        yield renderer.draw(caption, partial(plots.lorenz, result))


def factor_figures(renderer: Renderer, result: Evaluation) -> Iterator[SvgFigure]:
    model, sample = result.fitted, result.sample
    if not (has_rates(model.target) and isinstance(model, Model)):
        return
    experience, spreads = result.experience, {}
    dispersion = (
        np.square(experience.actual - experience.expected).sum() / experience.expected.sum()
    )
    for j in rated_positions(model, sample)[:MAX_COLUMNS]:
        factor = factor_of(model, sample, experience.exposure, j)
        exposure, actual, expected = experience.totals(factor.codes).values()
        if len(exposure) > 1:
            # Pearson's statistics against one rate for all, less what chance adds.
            flat = exposure * expected.sum() / exposure.sum()
            own, modelled = (np.sum(np.square(at - flat) / flat) for at in (actual, expected))
            spreads[factor.name] = max(own - dispersion * (len(flat) - 1), modelled)
    for name in sorted(spreads, key=lambda name: -spreads[name])[:MAX_FIGURES]:
        yield renderer.draw("", partial(plots.actual_vs_expected, result, column=name))


def decile_table(result: Evaluation) -> Table | None:
    if not has_rates(result.fitted.target):
        return None
    frame = result.deciles
    rates = [_in_one_format(frame[name]) for name in ("actual_rate", "expected_rate")]
    numbers, lifts = map(str, frame["decile"]), map(_ratio, frame["lift"])
    headings = ["Decile", *TOTALS, "Actual rate", "Expected rate", "Lift"]
    note = (
        "The scored rows, from the lowest predicted rate up, in parts of equal exposure. Equal "
        "rates stay together. The lift is a part's actual rate over that of all. "
    )
    return Table(
        headings,
        _rows(numbers, *_totals(frame), *rates, lifts),
        1,
        note + _meaning_of_exposure(result.sample),
    )


def tariff_table(fit: DescribedFit, robust: bool | None) -> Table | None:
    model = fit.given
    if not (has_rates(model.target) and 0 < len(rated_positions(model, fit.rows)) <= MAX_COLUMNS):
        return None
    whole = rating_frame(fit, robust=robust)
    rank = pl.col("exposure").rank("ordinal", descending=True).over("column")
    frame = whole.filter(rank <= MAX_LEVELS).head(MAX_ROWS)
    ratios = {
        name: title for name, title in RATIOS.items() if name in frame and frame[name].count()
    }
    names = frame.select(
        pl.when(pl.col("column").is_first_distinct()).then("column").fill_null(""),
        pl.when(method="base")
        .then(pl.format("{} (base)", "level"))
        .otherwise("level")
        .alias("level")
        .fill_null(""),
    )
    cells = (
        _in_one_format(frame[name][:1]) + list(map(_ratio, frame[name][1:])) for name in ratios
    )
    rows = _rows(*names, *_totals(frame), *cells)
    note = " ".join(_tariff_notes(fit, whole))
    if omitted := whole.height - frame.height:
        note += f" Not shown: {counted(omitted, 'more level')}."
    return Table(["Column", "Level", *TOTALS, *ratios.values()], rows, 2, note)


def _tariff_notes(fit: DescribedFit, frame: pl.DataFrame) -> Iterator[str]:
    yield "Of the saved model, on all rows. A / E is actual over expected."
    if fit.given.hypothesis.is_linear:
        yield "A rate is the base rate times the relativity of each of its levels."
    else:
        yield "This model is no product of factors, so its relativities are averages over the rows."
    yield "A band's relativity is the geometric mean over its exposure."
    if "unpenalized" in frame:
        yield "The 95% intervals are those of a fit without the tuned penalty."
    elif "note" not in frame:
        yield "The intervals are 95% intervals."
    elif fit.given.hypothesis.is_linear:
        yield frame["note"][0]
    if "separated" in frame["method"]:
        yield "A level that has no claims, or pools such a level, has no interval."
    yield _meaning_of_exposure(fit.rows)


def _meaning_of_exposure(part: Partition) -> str:
    sources = {"weight": part.sample_weight, "exposure": part.exposure}
    sources["exponential of the offset"] = part.offset
    if not (given := [name for name, values in sources.items() if values is not None]):
        return "Each row has an exposure of 1."
    return (
        ""
        if given == ["exposure"]
        else f"A row's exposure here is the {' times the '.join(given)}."
    )


def _totals(frame: pl.DataFrame) -> list[list[str]]:
    """The cells under `TOTALS`."""
    ratios = (frame["actual"] / frame["expected"]).fill_nan(None)
    columns = [_in_one_format(frame[name]) for name in ("exposure", "actual", "expected")]
    return [*columns, list(map(_ratio, ratios))]


def _in_one_format(column: pl.Series) -> list[str]:
    """With four digits for a typical value, and no decimals for whole numbers."""
    digits, values = 0, column.drop_nulls().to_numpy()
    if (values % 1).any():
        typical = np.median(values[values > 0])
        digits = int(np.clip(3 - np.floor(np.log10(typical)), 0, 12))
    return ["" if value is None else f"{value:,.{digits}f}" for value in column]


def _ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def _rows(*columns: Iterable[str]) -> list[list[str]]:
    return list(map(list, zip(*columns, strict=True)))
