"""The words and numbers of each section."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import compress, islice, zip_longest
from typing import Any

import numpy as np
import polars as pl

from minrisk.analysis.evaluation import Evaluation
from minrisk.analysis.evaluation.scorecard import BY_CLASS, format_score, rounded
from minrisk.analysis.explanation.leading_terms import Sample, TermEffects
from minrisk.analysis.inference.assumptions import NotApplicableError
from minrisk.analysis.inference.coefficients import coefficient_frame
from minrisk.analysis.inference.described_fit import TURNED_TO_FIRTH, DescribedFit
from minrisk.analysis.inference.joint import JointTest
from minrisk.analysis.inference.wald import Inference
from minrisk.analysis.metrics.uncertainty import Score
from minrisk.model import Model
from minrisk.model.summary import lists_its_terms
from minrisk.runtime.errors import counted
from minrisk.tables.dataset import Partition
from minrisk.tables.encoding.columns import LEFT_OUT
from minrisk.tables.encoding.description import describe_column
from minrisk.tables.frames.table import is_sparse
from minrisk.targets import as_labels, threshold_of

MAX_ROWS, RARE_PREVALENCE = 200, 0.2
# So many terms are shown each way. With over a few outputs, a quarter of them are.
MAX_TERMS, FEW_OUTPUTS, MAX_OUTPUTS = 20, 5, 50
PROPORTIONS = {"accuracy", "exact_match", "coverage", "precision", "recall"}
PROPORTIONS |= {"true_positive_rate", "false_positive_rate", "gain"}
# The page's head shows the first four of these metrics that were scored.
HEADLINES = ["rmse", "loss", "r2", "coverage", "mae", "accuracy", "auc", "log_loss", "exact_match"]
RATE_HEADLINES = ["deviance", "gain", "gini", "actual_to_expected"]
THRESHOLD_HEADLINES = ["true_positive_rate", "false_positive_rate", "cost", "auc", "accuracy"]
WEIGHT_HEADINGS = {"estimate": "Weight", "lower": "From", "upper": "To", "std_error": "Std. error"}
WEIGHT_HEADINGS |= {"p_value": "p", "ratio": "Ratio"}
CURVES = "The weights of a curve, such as a spline, mean nothing one by one, and are not listed."
HAZARD_HEADINGS = {"ratio": "Hazard ratio", "ratio_lower": "From", "ratio_upper": "To"}
HAZARD_HEADINGS |= {"p_value": "p", "estimate": "Weight", "std_error": "Std. error"}
BOTH = {"classical", "robust"}
METHODS = {
    "both": "Intervals are 95% confidence intervals, robust where the residuals call for it.",
    "classical": "Intervals are 95% confidence intervals from the classical standard errors.",
    "robust": "Intervals are 95% confidence intervals from the robust standard errors.",
    "posterior": "Intervals hold 95% of the Laplace posterior, with L2 as the prior.",
    "profile": "Intervals are 95% profile intervals of Firth's penalized likelihood, and p-values "
    "come from its ratio tests.",
    "beside profile": "To bound the time, the terms with the most information have Wald's instead.",
    "not identified": "A weight with no interval cannot be told apart from others.",
    "separated": "A term with no weight has one that grows without bound (separation).",
    "too few units": "A term that single groups or periods determine has no interval.",
    "absorbed": "The levels of several large categories have no intervals.",
    "no interval": "The model's own weights for text have no intervals, since none would hold.",
}


@dataclass(frozen=True)
class Table:
    """The columns from `first_number` on are numbers, but for those of `words`."""

    headings: list[str]
    rows: list[list[str]]
    first_number: int
    note: str = ""
    words: tuple[int, ...] = ()

    def is_number(self, column: int) -> bool:
        return column >= self.first_number and column not in self.words


def headline_scores(result: Evaluation) -> Iterator[dict[str, str]]:
    order = HEADLINES if threshold_of(result.fitted.target) is None else THRESHOLD_HEADLINES
    # Accuracy says little about a class that few rows have.
    if (chance := result.baseline.get("average_precision")) and chance.value < RARE_PREVALENCE:
        order = ["cost", "average_precision", "precision", "recall", "auc", *order]
    scores = result.scores
    if next(iter(scores)) == "deviance":
        order = [*RATE_HEADLINES, *order]
        scores = scores | ({"gain": result.gain} if result.gain else {})
    if "concordance" in scores:
        at_times = [name for name in scores if name.startswith("brier:")]
        order = ["concordance", "integrated_brier", *at_times[len(at_times) // 2 :][:1], "gain"]
        scores = scores | ({"gain": result.gain} if result.gain else {})
    gain = "pseudo-R²" if "concordance" in scores else "deviance explained"
    for metric in [metric for metric in dict.fromkeys(order) if metric in scores][:4]:
        value, low, high = _formatted(metric, scores[metric])
        baseline = result.baseline.get(metric)
        yield {
            "name": gain if metric == "gain" else result.heading(metric),
            "value": value,
            "range": f"{low} to {high}" if low else "",
            "baseline": _formatted(metric, baseline)[0] if baseline else "",
        }


def score_table(result: Evaluation) -> Table:
    headings, *rows = result.cells()
    note = "In brackets are 95% confidence intervals. "
    note += "The constant is the best for the training rows."
    if result.outcomes.truth.shape[1:] > (1,) and result.fitted.spec.task == "regression":
        note += " Each score is a mean over the targets, so those in larger units weigh more."
    if result.validation:
        losses = ", ".join(f"{name} {loss:.4g}" for name, loss in result.validation.items())
        note += f" Validation within the training rows chose {result.chosen} (loss: {losses})."
    return Table(headings, rows, 1, note)


def difference_table(result: Evaluation) -> Table | None:
    if not (rivals := result.differences):
        return None
    metrics = [name for name in result.scores if any(name in scores for scores in rivals.values())]
    rows = [
        [result.heading(name), *(format_score(scores.get(name)) for scores in rivals.values())]
        for name in metrics
    ]
    note = (
        "Both models are scored on the same rows, so the luck of the draw mostly cancels. A "
        "difference whose 95% interval holds 0 could be chance."
    )
    return Table(["", *(f"{result.name} less {name}" for name in rivals)], rows, 1, note)


def class_table(result: Evaluation) -> Table | None:
    if not result.fitted.target.has_labels:
        return None
    rows = [
        [str(label), f"{count:,}", *(format_score(scores.get(name)) for name in BY_CLASS)]
        for label, count, scores in islice(result.by_class(), MAX_ROWS)
    ]
    classes = len(as_labels(result.fitted.target).classes)
    note = (
        "Precision is the share of the rows taken for a class that are of it, and recall the share "
        f"of its rows that are found. {_omitted(classes, 'row')}"
    )
    return Table(["Class", "Rows", "Precision", "Recall", "F1", "Average precision"], rows, 1, note)


def column_table(model: Model, sample: Partition) -> Table:
    table, names = sample.table, model.encoding.inputs.labels
    if is_sparse(table):
        return Table([], [], 0, f"{counted(len(names), 'sparse column')}, used as they are.")
    rows = []
    for j, name in enumerate(names[:MAX_ROWS]):
        column = model.encoding.columns[j] if model.encoding.columns else None
        cells = [column.kind, describe_column(column)] if column else ["real", "used as it is"]
        if not model.support[j] and cells[0] not in LEFT_OUT:
            cells[1] += "; not used"
        missing = table.cells(j).count(None) if column and column.has_missing else 0
        rows.append([name, *cells, f"{missing:,}" if missing else ""])
    headings = ["Column", "Read as", "Values", "Missing"]
    return Table(headings, rows, 3, _omitted(len(names), "column"))


def term_tables(model: Model, sample: Partition) -> Iterator[tuple[str, Table]]:
    """For each output, a heading, and the words that raise and lower its score most."""
    if not model.encoding.with_terms:
        return
    found, (noun, labels) = (
        TermEffects.of_words(model, Sample.of(model, sample)),
        model.target.output_labels(),
    )
    if model.loss.coupled:  # Only the differences among the classes' scores count.
        found = replace(found, effects=found.effects - found.effects.mean(axis=1, keepdims=True))
    outputs = list(range(model.target.outputs))
    if len(outputs) == 2 and model.target.is_single_label:
        outputs = [1]
    limit = MAX_TERMS if len(outputs) <= FEW_OUTPUTS else MAX_TERMS // 4
    for k in outputs[:MAX_OUTPUTS]:
        ranked, effects = np.argsort(-found.sizes(k), kind="stable"), found.effects[:, k]
        sides = [
            [
                [found.names[at], _share(found.shares[at]), f"{effects[at]:+.3g}"]
                for at in ranked[sign * effects[ranked] > 0][:limit]
            ]
            for sign in (1, -1)
        ]
        rows = [up + down for up, down in zip_longest(*sides, fillvalue=[""] * 3)]
        headings = ["Raises it", "Rows", "Effect", "Lowers it", "Rows", "Effect"]
        title = model.target.describe_score()
        title = f"the score of the {noun} {labels[k]!r}" if model.target.outputs > 1 else title
        note = "" if rows else "No term acts on it."
        if k == MAX_OUTPUTS - 1 and len(outputs) > MAX_OUTPUTS:
            note += f" Not shown after this: {counted(len(outputs) - MAX_OUTPUTS, 'more score')}."
        yield f"On {title}", Table(headings, rows, 1, note, words=(3,))


def _share(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "< 0.1%"


def describe_bands(inference: Inference) -> str:
    kind = "posterior" if inference.covariance.is_posterior else "confidence"
    text = f"Shading shows a 95% {kind} interval for each value by itself."
    if inference.label:
        text += " It surrounds the dashed curve, which is that of the fit in the table of weights."
    return text


def weight_table(
    fit: DescribedFit, robust: bool | None, tests: Mapping[str, JointTest]
) -> Table | None:
    """The terms of each curve give way to one row, with its one of the `tests`."""
    if not (model := fit.given).hypothesis.is_linear:
        return None
    try:
        frame = coefficient_frame(fit, robust=robust)
    except NotApplicableError as error:
        return _weights_without_errors(model, str(error))
    if "effect" in frame:
        # A few weights of text fit in, and each output gets its share of them.
        output = frame.columns[0] if frame.columns[0] != "term" else pl.lit(0)
        rank = pl.col("effect").is_not_null().cum_sum().over(output)
        frame = frame.filter(
            pl.col("effect").is_null() | (rank <= MAX_ROWS // 2 // model.target.outputs)
        )
    labels = frame.columns[: frame.columns.index("estimate")]
    encodings = [model.encoding, *([fit.found[0].encoding] if frame["lower"].count() else [])]
    in_curves = [name for one in encodings for name in compress(one.feature_names, one.in_curves)]
    whole, frame = frame, frame.filter(~pl.col("term").is_in(in_curves))
    headings = HAZARD_HEADINGS if model.spec.task == "survival" else WEIGHT_HEADINGS
    numbers = {k: title for k, title in headings.items() if k in whole and whole[k].count()}
    rows = [
        [*(str(row[k]) for k in labels[:-1]), _term(row), *(_number(row[k], k) for k in numbers)]
        for row in frame.head(MAX_ROWS).iter_rows(named=True)
    ]
    for name in model.encoding.curves:
        test, cells = tests.get(name), dict.fromkeys(numbers, "")
        cells |= (
            {"p_value": _number(test.p_value, "p_value")} if test and "p_value" in cells else {}
        )
        term = f"{name} (a curve" + (f", with {counted(test.df, 'weight')})" if test else ")")
        rows.append([*["all"] * (len(labels) - 1), term, *cells.values()])
    note = " ".join([_scale_of_weights(model), *_weight_notes(model, whole)])
    note += f" {_omitted(frame.height, 'weight')}"
    return Table([*map(str.capitalize, labels), *numbers.values()], rows, len(labels), note)


def _weight_notes(model: Model, frame: pl.DataFrame) -> Iterator[str]:
    fits = set(frame["fit"]) if "fit" in frame else set()
    if "unpenalized" in fits:
        which = "Those with intervals" if "model" in fits else "These"
        yield f"{which} are the weights of a fit without the tuned penalty, which would bias them."
    if "firth" in fits:
        yield TURNED_TO_FIRTH
    if "effect" in frame and not lists_its_terms(model):
        yield "A word's weight includes those of its character n-grams."
    if "without text" in fits or ("model" in fits and fits & {"unpenalized", "firth"}):
        yield "The fit that gives the intervals leaves out the terms of text."
    if "ratio" in frame and frame["ratio"].count():
        what = "hazard" if model.spec.task == "survival" else "mean, or on the odds"
        yield f"A ratio is a weight's exponential: the factor on the {what}."
    if "aic" in frame and frame["aic"].count():
        yield f"The deviance is {frame['deviance'][0]:,.6g}, and the AIC {frame['aic'][0]:,.6g}."
    if model.encoding.curves:
        yield (
            CURVES
            + " Its p is that of one joint test that it is flat."
            * frame["p_value"].is_not_null().any()
        )
    methods = set(frame["method"])
    if methods >= {"profile", "classical"}:
        methods = methods - {"classical"} | {"beside profile"}
    methods = methods - BOTH | {"both"} if methods >= BOTH else methods
    yield from (text for method, text in METHODS.items() if method in methods)


def _term(row: dict[str, Any]) -> str:
    return str(row["term"]) + (f" (against {row['against']})" if row["against"] else "")


def _weights_without_errors(model: Model, reason: str) -> Table:
    names, weights = model.encoding.feature_names, model.members[0].input_weights.T
    headings = list(map(str, model.target.output_labels()[1])) if len(weights) > 1 else ["Weight"]
    used = np.flatnonzero(weights.any(axis=0) & ~model.encoding.in_curves)
    reason += f" {CURVES}" * bool(model.encoding.curves)
    rows = [["(intercept)", *map(_number, model.members[0].output_biases)]]
    rows += [[names[j], *map(_number, weights[:, j])] for j in used[:MAX_ROWS]]
    scale = _scale_of_weights(model) if len(weights) == 1 else "Weights are in the columns' units."
    if model.spec.task == "survival":
        headings = ["Hazard ratio", "Weight"]
        ratios = np.exp(weights[0].clip(max=700))
        rows = [[names[j], _number(ratios[j]), _number(weights[0, j])] for j in used[:MAX_ROWS]]
    return Table(["Term", *headings], rows, 1, f"{scale} {reason} {_omitted(len(used), 'weight')}")


def hazards_table(frame: pl.DataFrame | None) -> Table | None:
    if frame is None:
        return None
    shown = pl.concat([frame[:-1].head(MAX_ROWS), frame[-1:]])
    rows = [
        [name, _number(statistic), str(df), _number(p_value, "p_value")]
        for name, statistic, df, p_value in shown["column", "statistic", "df", "p_value"].rows()
    ]
    note = (
        "Grambsch and Therneau's test of proportional hazards. A small p says that the column's "
        f"hazard ratio changes with time. {_omitted(frame.height - 1, 'column')}"
    )
    return Table(["Column", "Chi-squared", "df", "p"], rows, 1, note)


def _scale_of_weights(model: Model) -> str:
    return f"A weight is what one unit of its column adds to {model.target.describe_score()}."


def _formatted(metric: str, score: Score) -> tuple[str, ...]:
    if metric not in PROPORTIONS:
        return rounded(score)
    return tuple("" if at is None else f"{at:.1%}" for at in (score.value, score.low, score.high))


def _number(value: float | None, name: str = "") -> str:
    if value is None:
        return ""
    if name == "p_value":
        return "< 0.001" if value < 0.001 else f"{value:.3f}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:z.4g}"


def _omitted(count: int, noun: str) -> str:
    return f"Not shown: {counted(count - MAX_ROWS, f'more {noun}')}." if count > MAX_ROWS else ""
