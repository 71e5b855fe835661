"""Fills the template of the page with the tables and figures."""

import os
from collections.abc import Sequence
from typing import Any

import jinja2

from minrisk.analysis.evaluation import Evaluation, external
from minrisk.analysis.evaluation.checks import Check
from minrisk.analysis.evaluation.external import Estimator, ExternalModel, Scored
from minrisk.analysis.inference.described_fit import DescribedFit
from minrisk.analysis.inference.hazards_check import HazardsCheck
from minrisk.analysis.inference.joint import wald_tests_of_curves
from minrisk.analysis.inference.wald import Inference
from minrisk.io.atomic import atomic_write
from minrisk.model import Fitted, Model, as_model, summary
from minrisk.regularizers import Norm
from minrisk.report import figures, images, rates, tables
from minrisk.report.svg import Renderer
from minrisk.runtime.errors import counted
from minrisk.runtime.warning import silenced
from minrisk.tables.dataset import Partition
from minrisk.tables.frames.images import describe_images
from minrisk.targets import as_binary
from minrisk.version import __version__


def write_report(
    evaluation: Evaluation,
    path: str | os.PathLike[str],
    *,
    model: Fitted | Estimator | None = None,
    source: str | None = None,
    notes: Sequence[str] = (),
    files: Sequence[str] | None = None,
    robust: bool | None = None,
) -> None:
    """Write one HTML page about the result of `evaluate`. It needs no network and runs no script.

    The page shows some of the scored rows as points, and of images those that it got most wrong.

    Parameters
    ----------
    evaluation : Evaluation
        What `evaluate` returned, for rows in memory.
    path : str or path
        The file to write.
    model : Regressor, Classifier, Model or scikit-learn estimator, optional
        The one to describe. The default is `evaluation.refit()`.
    source : str, optional
        The name of the data.
    notes : sequence of str, default=()
        Further remarks on the data.
    files : sequence of str, optional
        The name of each image in X, or in the test set if there is one.
    robust : bool, optional
        As in `coefficient_table`, for a linear model's intervals and bands.

    Examples
    --------
    >>> write_report(evaluate(Regressor(), X, y), "report.html")  # doctest: +SKIP
    """
    if not isinstance(evaluation, Evaluation):
        kind = type(evaluation).__name__
        raise TypeError(f"write_report takes what evaluate returns, not {kind}.")
    if (holdout_fit := evaluation.holdout_fit) is None or (whole := evaluation.whole.whole) is None:
        raise ValueError("A report needs all rows in memory. Make it from a sample of them.")
    renderer = Renderer()
    with silenced() as caught:
        given: Any = evaluation.refit() if model is None else model
        final = ExternalModel.of(given, whole) if external.is_external(given) else as_model(given)
        if (binary := as_binary(final.target)) and binary.threshold_in_use is None:
            final = external.with_positive(final, evaluation.positive)
        # How a scikit-learn estimator reads its columns, and what it minimises, is not known.
        ours = final if isinstance(final, Model) else None
        has_columns = final.encoding.pixels is None
        columns = ours and has_columns and tables.column_table(ours, whole)
        described = DescribedFit(ours, whole) if ours and has_columns else None
        with Inference.if_any(described, robust) as inference:
            tests = wald_tests_of_curves(inference) if inference else {}
            drawn = figures.column_figures(renderer, holdout_fit, final, whole, inference, tests)
            with silenced():
                column_figures = list(drawn)
        weights = described and tables.weight_table(described, robust, tests)
        tariff = described and rates.tariff_table(described, robust)
        terms = list(tables.term_tables(ours, whole)) if ours else []
    checks = [*evaluation.checks, _solver_check(ours)] if ours else evaluation.checks
    is_survival = final.spec.task == "survival"
    hazards = HazardsCheck.of(described, robust) if described and is_survival else None
    if hazards and hazards.frame is None:
        caught.append(hazards.text)
    elif hazards:
        checks = [*checks, Check(hazards.passed, hazards.text)]
    messages = dict.fromkeys([*notes, *caught])
    with silenced():
        galleries = {
            "lead": list(figures.lead_figure(renderer, evaluation)),
            "ranking_figures": list(figures.ranking_figures(renderer, evaluation)),
            "column_figures": column_figures,
            "error_figures": list(figures.error_figures(renderer, evaluation)),
            "lift_figures": list(rates.lift_figures(renderer, evaluation)),
            "factor_figures": list(rates.factor_figures(renderer, evaluation)),
            "training_figures": ours and list(figures.training_figures(renderer, ours)),
        }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("minrisk.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        title=f"Predicting {', '.join(final.target.names or ['the target'])}",
        subtitle=_subtitle(whole, final, source),
        scored_on=evaluation.describe_rows(),
        cards=tables.headline_scores(evaluation),
        checks=sorted(checks, key=lambda check: check.passed),
        doubts=sum(not check.passed for check in checks),
        notes=[note for note in messages if Check(False, note) not in checks],
        scores=tables.score_table(evaluation),
        remarks=evaluation.remarks(),
        differences=tables.difference_table(evaluation),
        classes=tables.class_table(evaluation),
        deciles=rates.decile_table(evaluation),
        objective=ours and _objective(ours),
        facts=_facts(final),
        columns=columns,
        terms=terms,
        weights=weights,
        tariff=tariff,
        bands=inference and tables.describe_bands(inference),
        has_columns=has_columns,
        is_survival=is_survival,
        hazards=hazards and tables.hazards_table(hazards.frame),
        mistakes=list(images.worst_mistakes(evaluation, files)),
        steps=ours and ours.result.iterations,
        version=__version__,
        **galleries,
    )
    with atomic_write(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _facts(model: Scored) -> dict[str, str]:
    if isinstance(model, ExternalModel):
        return {"Estimator": repr(model.estimator)} | model.target.facts()
    return summary.facts(model)


def _subtitle(whole: Partition, model: Scored, source: str | None) -> str:
    rows = counted(whole.count, "row") + (f" of {source}" if source else "")
    if isinstance(model, ExternalModel):
        return f"A {type(model.estimator).__name__}, fitted to {rows}."
    form = "neural" if model.hypothesis.is_neural else "nonlinear"
    noun = summary.NOUNS[model.spec.task]
    kind = f"A {'linear' if model.hypothesis.is_linear else form} {noun}"
    if shape := model.encoding.inputs.image_shape:
        return f"{kind} on images of {describe_images(shape)}, fitted to {rows}."
    return f"{kind} on {counted(int(model.support.sum()), 'column')}, fitted to {rows}."


def _solver_check(model: Model) -> Check:
    passed = model.result.status not in ("no_minimizer", "max_iter")
    return Check(passed, f"The fit {summary.describe_status(model)}.")


def _objective(model: Model) -> str:
    """As a formula, with each norm as a penalty or a constraint, whichever was stated."""
    terms, bounds = [f"mean of {model.loss.formula}"], []
    stated = model.spec.regularizers
    bounded = {piece.name for piece in stated if getattr(piece, "radius", None) is not None}
    for norm in model.regularizers:
        if norm.is_jeffreys:
            terms.append("Firth's penalty, −log det(information) / (2 · rows)")
        elif not norm.shrinks:
            bounds.append(f",  within {norm.describe()}")
        if not isinstance(norm, Norm):
            continue
        if norm.name in bounded and norm.radius is not None:
            bounds.append(f",  with {norm.norm_formula} ≤ {norm.radius:.4g}")
        else:
            strength = "λ" if norm.strength is None else f"{norm.strength:.4g}"
            terms.append(f"{strength} · {norm.formula or norm.norm_formula}")
    return f"minimise  {'  +  '.join(terms)}{''.join(bounds)}"
