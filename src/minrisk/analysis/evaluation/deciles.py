"""The scored rows in deciles of their predicted rate: actual against expected, and the lift."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from minrisk.analysis.metrics.experience import DECILES, Experience
from minrisk.analysis.metrics.uncertainty import Units
from minrisk.runtime.arrays import Array

if TYPE_CHECKING:
    import polars as pl


def actual_and_expected(experience: Experience, bins: Array, units: Units) -> dict[str, Array]:
    """Each bin's totals and rates, with a 95% confidence interval for the actual rate."""
    found, (low, high) = experience.totals(bins), experience.actual_intervals(bins, units)
    totals = {"expected_rate": found["expected"], "actual_rate": found["actual"]}
    totals |= {"actual_rate_low": low, "actual_rate_high": high}
    exposure = np.where(found["exposure"] > 0, found["exposure"], np.nan)
    return found | {name: values / exposure for name, values in totals.items()}


def decile_table(experience: Experience, units: Units) -> pl.DataFrame:
    import polars as pl  # slow to import

    found = actual_and_expected(experience, experience.deciles, units)
    overall = experience.actual.sum() / experience.exposure.sum()
    found["lift"] = found["actual_rate"] / (overall or np.nan)
    return pl.DataFrame(found, nan_to_null=True).with_row_index("decile", 1)


def describe_lift(deciles: pl.DataFrame) -> list[str]:
    lowest, highest = deciles["lift"][0], deciles["lift"][-1]
    if deciles.height == 1 or highest is None:
        return []
    part = "decile" if deciles.height == DECILES else f"of {deciles.height} groups"
    return [
        f"Lift: the highest {part} has {highest:.2f} times the average actual rate, and the lowest "
        f"{lowest:.2f} times."
    ]
