"""The verdict on proportional hazards, for the report and the command line."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from minrisk.analysis.inference.assumptions import NotApplicableError
from minrisk.analysis.inference.described_fit import DescribedFit
from minrisk.analysis.inference.proportional_hazards import proportional_hazards_frame
from minrisk.runtime.errors import listing, named
from minrisk.runtime.warning import silenced

# That of the test of all columns. One column may be lost among many, so the single tests share a
# further level (Bonferroni).
SIGNIFICANCE_LEVEL, SHARED_LEVEL = 0.05, 0.01
# Nobody asked for this test, so it must not take much longer than the fit.
MAX_WEIGHTS = 500
UNTESTED = "The model takes hazard ratios to be constant in time, which was not tested."


@dataclass(frozen=True)
class HazardsCheck:
    """Without a `frame` of tests, the `text` says why there are none."""

    frame: pl.DataFrame | None
    passed: bool
    text: str

    @classmethod
    def of(cls, fit: DescribedFit, robust: bool | None) -> Self:
        if not fit.given.hypothesis.is_linear:
            return cls(None, True, f"{UNTESTED} Only a linear model has that test.")
        if (~fit.given.encoding.features.is_term).sum() > MAX_WEIGHTS:
            return cls(
                None, True, f"{UNTESTED} For so many weights, call proportional_hazards_test."
            )
        try:
            with silenced():
                frame = proportional_hazards_frame(fit, robust=robust)
        except NotApplicableError as error:
            return cls(None, True, f"{UNTESTED} {error}")
        single, overall = frame[:-1].drop_nulls("p_value").sort("p_value"), frame["p_value"][-1]
        if single.is_empty():
            return cls(None, True, f"{UNTESTED} The rows tell too little about any column.")
        least, is_rejected = (
            single["p_value"][0],
            overall is not None and overall < SIGNIFICANCE_LEVEL,
        )
        if not (is_rejected or least * single.height < SHARED_LEVEL):
            return cls(
                frame, True, "No hazard ratio shows a change with time that is beyond chance."
            )
        names = single.filter(pl.col("p_value") <= max(least, SIGNIFICANCE_LEVEL))["column"]
        return cls(
            frame,
            False,
            f"The hazards are not proportional: the effect of {listing(names)} changes with time. "
            "So a hazard ratio is only an average, and curves may be off. A category can go into "
            f"{named('strata')} instead.",
        )
