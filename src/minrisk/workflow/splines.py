"""A linear model's splines in a summary: each as some points of its curve, and one joint test."""

from dataclasses import asdict, dataclass
from math import isfinite
from typing import Any, Self

import numpy as np

from minrisk.analysis.column_effect import effect_to_show
from minrisk.analysis.explanation.effects import Effect
from minrisk.analysis.inference.described_fit import DescribedFit
from minrisk.analysis.inference.joint import JointTest, wald_tests_of_curves
from minrisk.analysis.inference.wald import Inference
from minrisk.runtime.errors import aligned

# So many of a curve's points are printed.
POINTS = 7


@dataclass(frozen=True)
class SplineSummary:
    """The `effect` is shown for some of its `outputs`."""

    effect: Effect
    outputs: list[int]
    test: JointTest | None

    @classmethod
    def all_of(cls, fit: DescribedFit, robust: bool | None) -> list[Self]:
        names = [column.name for column in fit.given.encoding.described if column.spline]
        with Inference.if_any(fit, robust) as inference:
            tests = wald_tests_of_curves(inference) if inference else {}
            return [
                cls(*effect_to_show(fit.given, fit.rows, name, inference), tests.get(name))
                for name in names
            ]

    def summary(self) -> dict[str, Any]:
        effect, test = self.effect, self.test and summary_of_test(self.test)
        values = effect.values.astype(str) if effect.values.dtype.kind == "M" else effect.values
        curves = [
            {"output": effect.outputs[k]}
            | {
                name: [x if isfinite(x) else None for x in at.tolist()]
                for name, at in self._curves(k)
            }
            for k in self.outputs
        ]
        found = {"column": effect.column, "test": test, "measure": effect.measure}
        return found | {"values": values.tolist(), "curves": curves}

    def __str__(self) -> str:
        effect = self.effect
        chosen = np.unique(np.linspace(0, len(effect.values) - 1, POINTS).round().astype(int))
        values, is_date = effect.values[chosen], effect.values.dtype.kind == "M"
        cells = np.datetime_as_string(values, "auto") if is_date else map(_number, values)
        rows = [[repr(effect.column)[1:-1], *cells]]
        headings = {"lower": "  95% from", "upper": "  95% to"}
        headings["estimates"] = f"  {effect.band and effect.band.fit} fit"
        for k in self.outputs:
            headings["means"] = f"{effect.measure} of {repr(effect.outputs[k])[1:-1]}"
            rows += [[headings[name], *map(_number, at[chosen])] for name, at in self._curves(k)]
        test = f" Test that it is flat: {self.test}." if self.test else ""
        return f"Spline of {effect.column!r}.{test}{aligned(rows)}"

    def _curves(self, output: int) -> list[tuple[str, Any]]:
        curves, band = {"means": self.effect.means}, self.effect.band
        if band:
            curves |= {"estimates": band.estimates} if band.fit else {}
            curves |= {"lower": band.lower, "upper": band.upper}
        return [(name, values[:, output]) for name, values in curves.items()]


def summary_of_test(test: JointTest) -> dict[str, Any]:
    return asdict(test) | {"distribution": test.distribution}


def _number(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:z.4g}"
