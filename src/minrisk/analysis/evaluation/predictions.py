"""Runs a model over rows with known targets. Of a partition, only the outcomes travel."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from minrisk.analysis.evaluation.external import Scored
from minrisk.analysis.metrics import scorer_of
from minrisk.model.intervals import rows_needed
from minrisk.runtime.threads import ThreadPool
from minrisk.runtime.warning import silenced, warn
from minrisk.tables.dataset import Dataset, Partition
from minrisk.tables.encoding import input_warnings as inputs
from minrisk.targets import Outcomes

# With this many rows a share is known to a tenth of a point.
MAX_SCORED_ROWS, MAX_SCORED_CELLS = 1_000_000, 10_000_000


def max_scored_rows(models: Iterable[Scored], parts: int = 1) -> float:
    """How many streamed rows to score. Models that are compared need the same ones."""
    outputs = max(one.target.outputs for one in models)
    return min(MAX_SCORED_ROWS / parts, MAX_SCORED_CELLS // outputs)


def observe(
    model: Scored, data: Dataset, coverage: float | None, max_rows: float = MAX_SCORED_ROWS
) -> tuple[Partition, Outcomes]:
    """The rows and their outcomes. Streamed rows come without X, and are about `max_rows`."""
    predictor = model.for_predicting(intervals=coverage is not None)

    def of_part(part: Partition) -> tuple[Partition, Outcomes, inputs.InputWarnings, list[str]]:
        truth = predictor.target.truth(part, quiet=True)
        with inputs.deferred_warnings() as input_warnings, silenced() as notices:
            outcomes = predictor.outcomes_of(part, truth, coverage)
        return replace(part, X=None), outcomes, input_warnings, notices

    share = min(max_rows, max_scored_rows([model])) / max(data.count(), 1)
    if not (found := list(data.subsample(share).each(of_part, ThreadPool()))):
        raise ValueError("There are no rows to score on.")
    parts, outcomes, input_warnings, notices = zip(*found, strict=True)
    for notice in dict.fromkeys(notice for some in notices for notice in some):
        warn(notice)
    with inputs.combined_warnings():
        for some in input_warnings:
            some.report()
    rows = data.whole or Partition.concatenate(parts, has_groups=data.has_groups)
    return rows, Outcomes.joined(outcomes)


def mean_loss(model: Scored, outcomes: Outcomes, part: Partition) -> float:
    weights = (scorer := scorer_of(model.target)).with_class_weights(outcomes.truth, part.weights)
    return float(np.average(scorer.losses(outcomes, weights), weights=weights))


def measurable_coverage(model: Scored, coverage: float | None) -> float | None:
    """The coverage, if the model has intervals for it."""
    if coverage is None or not model.target.has_intervals:
        return None
    needed, intervals = rows_needed(coverage), model.intervals
    if intervals and intervals.rows < needed:
        warn(
            f"Intervals of {100 * coverage:g}% are not measured: they need the errors of "
            f"{needed:,} rows, and there are {intervals.rows:,}."
        )
    return coverage if intervals and intervals.rows >= needed else None
