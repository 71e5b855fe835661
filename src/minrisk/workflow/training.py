"""What `fit_file` gives: a model with its scores, and the files that are made from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from minrisk.analysis.evaluation import Evaluation
from minrisk.analysis.evaluation.checks import Check
from minrisk.analysis.inference.coefficients import coefficient_frame
from minrisk.analysis.inference.described_fit import TURNED_TO_FIRTH, DescribedFit
from minrisk.analysis.inference.hazards_check import HazardsCheck
from minrisk.analysis.inference.joint import JointTest, covariance_of, wald_test_of_columns
from minrisk.analysis.inference.marginal_effects import effects_frame
from minrisk.analysis.rating.table import Bands, rating_frame
from minrisk.io.model_file import save
from minrisk.io.tables.writing import write_table
from minrisk.model import Model, Spec, as_model
from minrisk.model.summary import facts
from minrisk.runtime.errors import listing
from minrisk.targets import threshold_of
from minrisk.workflow.splines import SplineSummary, summary_of_test
from minrisk.workflow.training_file import TrainingFile

if TYPE_CHECKING:
    from minrisk.estimators.base import Estimator

OF_WEIGHTS = ("coefficients", "covariance", "marginal_effects", "rating_table")
TABLES = ("predictions", *OF_WEIGHTS)


@dataclass(frozen=True)
class Candidate:
    """Takes an estimator's place, since importing scikit-learn takes longer than a small fit."""

    spec: Spec
    model_: Model | None = None

    def to_spec(self) -> Spec:
        return self.spec

    def with_model(self, model: Model) -> Self:
        return replace(self, model_=model)


@dataclass(frozen=True, repr=False)
class Training:
    """What `fit_file` gives. Printing it shows the scores, and any cautions about them.

    Attributes
    ----------
    model : Regressor, Classifier or Survival
        Fitted on all rows. It remembers how the file was spelt, and is ready for `save`.
    hypothesis : str
        The name of the one that was chosen.
    evaluation : Evaluation or None
        The scores on held-out rows, as `evaluate` gives them.
    joint_tests : list of JointTest
        Those that were asked for, as `joint_test` gives them.
    """

    fitted: Model
    hypothesis: str
    # Its model is a `Candidate`.
    scored: Evaluation | None
    file: TrainingFile
    # The files that were written, and the warnings that were given.
    paths: dict[str, Path]
    notes: list[str]
    bands: Bands = None
    # For standard errors, and the sets of columns to test.
    robust: bool | None = None
    tested: Sequence[Any] = ()

    @cached_property
    def model(self) -> "Estimator":
        return _as_estimator(self.fitted)

    @cached_property
    def evaluation(self) -> Evaluation | None:
        return self.scored and replace(self.scored, model=_as_estimator(self.scored.model))

    def summary(self) -> dict[str, Any]:
        """What `minrisk fit --json` prints, but for the model's path and the warnings."""
        model, result, file = self.fitted, self.scored, self.file
        scores = result.summary() if result else {"rows": 0, "scores": None, "confidence": None}
        threshold, hazards = (
            threshold_of(model.target),
            self._hazards.frame if self._hazards else None,
        )
        return {
            "target": model.target.names,
            "split": result and result.split,
            "held_out_rows": scores["rows"],
            "held_out": scores["scores"],
            "confidence": scores["confidence"],
            **{
                k: scores[k]
                for k in ("differences", "positive", "per_class", "deciles", "horizon")
                if k in scores
            },
            "checks": list(map(vars, self._checks)),
            "hypothesis": self.hypothesis,
            "loss": model.loss.name,
            **({"estimated": model.loss.get_params()} if model.estimates_its_loss else {}),
            **{key: getattr(model.result, key) for key in ("solver", "status", "objective", "gap")},
            **({"coefficients_fit": "firth"} if self._wrote_firth else {}),
            "threshold": None if abs(threshold or 0) == float("inf") else threshold,
            "task": file.task,
            "rows": file.summary.rows,
            "skipped_rows": file.summary.skipped,
            "columns": file.summary.columns(),
            **({"image_shape": list(file.image_shape)} if file.image_shape else {}),
            **({} if hazards is None else {"proportional_hazards": hazards.to_dicts()}),
            **({"splines": [one.summary() for one in self._splines]} if self._splines else {}),
            **(
                {"joint_tests": list(map(summary_of_test, self.joint_tests))} if self.tested else {}
            ),
        }

    def predictions(self) -> pl.DataFrame:
        """The scored rows, each with its `row` counted from 1 in its file, or an image's `file`."""
        if self.scored is None or self.scored.holdout_fit is None:
            raise ValueError("Predictions need rows in memory that were held out.")
        if files := (source := self.file.test or self.file.rows).files:
            names = pl.Series("file", files)[self.scored.rows]
            return self.scored.predictions.drop("row").insert_column(0, names)
        rows = source.positions[self.scored.rows] + 1
        return self.scored.predictions.with_columns(row=rows)

    def coefficients(self) -> pl.DataFrame:
        """A linear model's `coefficient_table`, for rows that fit in memory."""
        return self._coefficients.clone()

    @cached_property
    def _coefficients(self) -> pl.DataFrame:
        return coefficient_frame(self._described, robust=self.robust)

    def covariance(self) -> pl.DataFrame:
        """Likewise its `coefficient_covariance`, as a frame."""
        return covariance_of(self._described, self.robust).to_frame()

    def marginal_effects(self) -> pl.DataFrame:
        """Likewise its `marginal_effects`."""
        return effects_frame(self._described, robust=self.robust)

    @cached_property
    def joint_tests(self) -> list[JointTest]:
        return [wald_test_of_columns(self._described, one, self.robust) for one in self.tested]

    @cached_property
    def _splines(self) -> list[SplineSummary]:
        has_curves = self.fitted.hypothesis.is_linear and self.fitted.encoding.curves
        has_splines = has_curves and any(one.spline for one in self.fitted.encoding.described)
        if not has_splines or self.file.dataset().whole is None:
            return []
        return SplineSummary.all_of(self._described, self.robust)

    @cached_property
    def _hazards(self) -> HazardsCheck | None:
        is_survival = self.file.task == "survival"
        return HazardsCheck.of(self._described, self.robust) if is_survival else None

    @property
    def _checks(self) -> list[Check]:
        checks, own = self.scored.checks if self.scored else [], self._hazards
        return [*checks, Check(own.passed, own.text)] if own and own.frame is not None else checks

    @cached_property
    def _described(self) -> DescribedFit:
        if (part := self.file.dataset().whole) is None:
            raise ValueError("Tables of weights and effects need all rows in memory.")
        return DescribedFit(self.fitted, part)

    @property
    def _wrote_firth(self) -> bool:
        """Whether the coefficients that were written are those of a new fit by Firth's method."""
        is_written = self.paths.keys() & {"coefficients", "covariance", "marginal_effects"}
        frame = self._coefficients if is_written or self.tested else pl.DataFrame()
        return "fit" in frame and "firth" in frame["fit"]

    def rating_table(self) -> pl.DataFrame:
        """The model's `rating_table`, for rows that fit in memory."""
        return rating_frame(self._described, self.bands, robust=self.robust)

    def _write(self, source: str | None) -> None:
        """Everything that can be refused comes before the first file is replaced."""
        paths = self.paths
        tables = {paths[name]: getattr(self, name)() for name in TABLES if name in paths}
        _ = self.joint_tests, self._splines, self._hazards
        if (path := paths.get("report")) and self.scored:
            from minrisk.report import write_report

            files = (self.file.test or self.file.rows).files
            write_report(
                self.scored,
                path,
                model=self.fitted,
                source=source,
                notes=self.notes,
                files=files,
                robust=self.robust,
            )
        for path, table in tables.items():
            write_table([table], path)
        if "output" in paths:
            save(self.fitted, paths["output"])

    def __repr__(self) -> str:
        model, result = self.fitted, self.scored
        lines = [repr(result)] if result else []
        cautions = [check.text for check in self._checks if not check.passed]
        lines += [f"Caution: {text}" for text in cautions if text not in self.notes]
        if threshold := model.target.facts().get("Threshold"):
            lines.append(f"Threshold: {threshold}.")
        if model.estimates_its_loss:
            lines.append(f"Loss: {facts(model)['Loss']}.")
        if model.encoding.with_terms and (terms := facts(model).get("Terms")):
            lines.append(f"Terms: {terms}.")
        lines += [self._hazards.text] if self._hazards and self._hazards.passed else []
        lines += map(str, self._splines)
        lines += [
            f"Test of no effect of {listing(one.columns)}: {one}." for one in self.joint_tests
        ]
        saved = f"Saved {self.paths['output']}: " if "output" in self.paths else "Model: "
        gap, rows = model.result.gap, self.file.describe_rows()
        proof = "" if gap is None else f", within {gap:.1g} of the optimum"
        status = model.result.status + proof
        lines.append(f"{saved}{self.hypothesis}, fitted on all {rows} ({status}).")
        lines += [f"Saved {path}." for name, path in self.paths.items() if name != "output"]
        if self._wrote_firth:
            lines.append(TURNED_TO_FIRTH)
        return "\n".join(lines)


def _as_estimator(fitted: object) -> "Estimator":
    from minrisk.estimators.loading import as_estimator  # slow to import

    return as_estimator(as_model(fitted))
