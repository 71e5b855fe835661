"""Reasons to trust an evaluation's scores, or to doubt them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from minrisk.arrays import Array
from minrisk.data import Part
from minrisk.errors import counted, listing, option
from minrisk.evaluation.leakage import leakage_notices
from minrisk.evaluation.peers import Peer, Scored
from minrisk.evaluation.reliability import Reliability
from minrisk.targets.uncertainty import Score
from minrisk.warning import silenced

if TYPE_CHECKING:
    from minrisk.evaluation.evaluation import Evaluation, Trial

FEWEST_ROWS, FEWEST_GROUPS, FEWEST_OF_A_CLASS = 30, 5, 5
# Probabilities are doubted if they are off by this much on average, and that is this unlikely.
MISCALIBRATED, UNLIKELY = 0.02, 0.01
SHORTFALL = 0.05
# Repeated rows are suspect if they are this share of the held-out ones, in a table that has this
# share of distinct rows.
REPEATED, DISTINCT = 0.05, 0.3


@dataclass(frozen=True)
class Check:
    passed: bool
    text: str


def check_scores(result: Evaluation) -> list[Check]:
    checks = _gain, _size, _coverage, _false_positives, _calibration, _dates
    return [found for check in checks for found in check(result)]


def check_rows(result: Evaluation, trial: Trial) -> list[Check]:
    """Those that need the rows in memory."""
    with silenced():
        return [*_leakage(trial), *_repeats(trial), *_forecast(result, trial)]


def percent(share: float) -> str:
    return f"{share:z.0%}" if 0.1 <= abs(share) < 0.99 else f"{share:z.1%}".replace(".0%", "%")


def _with_range(score: Score) -> str:
    if score.low is None or score.high is None:
        return percent(score.value)
    spec = "z.1%" if score.high - score.low < 0.05 or 0.995 < score.high < 1 else "z.0%"
    return f"{score.value:{spec}} ({score.low:{spec}} to {score.high:{spec}})"


def _gain(result: Evaluation) -> Iterator[Check]:
    if (gain := result.gain) is None:
        yield Check(False, "A constant makes no error on these rows, so they test nothing.")
    elif gain.low is None:
        yield Check(False, "The scored rows are of one moment or group, so no score has a range.")
    elif gain.low > 0:
        yield Check(True, f"It beats a constant, removing {_with_range(gain)} of its loss.")
    elif gain.value > 0:
        yield Check(False, f"Its gain over a constant, {_with_range(gain)}, could be chance.")
    else:
        yield Check(False, "It predicts these rows no better than a constant does.")


def _leakage(trial: Trial) -> Iterator[Check]:
    training, target, columns = trial.training, trial.model.target, trial.model.encoding.columns
    if columns is None:
        return
    truth = target.truth(training, quiet=True).reshape(training.count, -1)
    names = target.names or [f"y{k}" for k in range(truth.shape[1])]
    targets = dict(zip(names, 1 * truth.T, strict=True))
    notices = leakage_notices(training.table, columns, targets, by_class=target.has_labels)
    yield from (Check(False, notice) for notice in notices)
    if not notices:
        yield Check(True, "No single column gives the target away.")


def _repeats(trial: Trial) -> Iterator[Check]:
    if isinstance(trial.model, Peer) and trial.model.encoding.columns is None:
        return
    known, scored = (_fingerprints(trial.model, rows) for rows in (trial.training, trial.held_out))
    repeated, distinct = np.isin(scored, known), np.unique(known)
    # In a table of a few categories, equal rows are different cases.
    has_reals = trial.model.encoding.of_kinds("real")
    if has_reals and repeated.mean() > REPEATED and len(distinct) > DISTINCT * len(known):
        yield Check(
            False,
            f"{percent(repeated.mean())} of the scored rows also stand among the training rows, "
            "target and all. If they are copies and not new cases, the scores are too good.",
        )


def _fingerprints(model: Scored, part: Part) -> Array:
    """Two random sums of each row, in single precision so that rounding does not tell."""
    X, y = model.encode(part.X), model.target.truth(part, quiet=True).reshape(part.count, -1)
    scales = model.encoding.features.scales
    rng = np.random.default_rng(0)
    sums = X @ (rng.normal(size=(X.shape[1], 2)) / scales[:, None])
    inputs = np.ascontiguousarray(sums, np.float32).view(np.uint64)[:, 0]
    targets = np.ascontiguousarray(y, np.float64).view(np.uint64)
    return np.asarray(inputs + targets @ (2 * rng.integers(2**62, size=y.shape[1], dtype="u8") + 1))


def _forecast(result: Evaluation, trial: Trial) -> Iterator[Check]:
    known, scored = trial.training.time, trial.held_out.time
    if result.split != "test" or known is None or scored is None:
        return
    if scored.min() <= known.max():
        yield Check(
            False, "Not all test rows come after the training rows, so this is no forecast."
        )


def _dates(result: Evaluation) -> Iterator[Check]:
    encoding = result.fitted.encoding
    dates = [encoding.described[j].name for j in encoding.of_kinds("date")]
    if result.split == "random" and dates:
        way = option("time", dates[0]) if result.trial else option("test", "LATER")
        yield Check(
            False,
            "The rows have dates, but were held out at random. If you will predict later rows, "
            f"score on those, with {way}.",
        )


def _size(result: Evaluation) -> Iterator[Check]:
    sample = result.sample
    groups = FEWEST_GROUPS if sample.groups is None else len(np.unique(sample.groups))
    if groups < FEWEST_GROUPS or (rows := int(np.count_nonzero(sample.weights))) < FEWEST_ROWS:
        few = counted(groups, "group") if groups < FEWEST_GROUPS else counted(rows, "row")
        yield Check(False, f"With only {few} to score on, even the intervals are rough.")
    elif rare := result.fitted.target.rare(result.outcomes.truth, FEWEST_OF_A_CLASS):
        text = f"Under {FEWEST_OF_A_CLASS} scored rows are of each of {listing(rare)}"
        yield Check(False, f"{text}, so the scores say little about them.")


def _coverage(result: Evaluation) -> Iterator[Check]:
    if (score := result.scores.get("coverage")) and result.coverage:
        rows = "later rows" if result.split == "time" else "scored rows"
        text = f"The {100 * result.coverage:g}% intervals held {_with_range(score)} of the {rows}."
        if score.high is not None and score.high < result.coverage:
            yield Check(False, f"{text} They are too narrow: these rows differ from the others.")
        elif score.value < result.coverage - SHORTFALL:
            yield Check(False, f"{text} That is too few, though it could be chance.")
        else:
            yield Check(True, text)


def _false_positives(result: Evaluation) -> Iterator[Check]:
    target = getattr(result.fitted.spec.threshold, "false_positive_rate", None)
    if target and (score := result.scores.get("false_positive_rate")):
        text = f"False positives were {_with_range(score)}, for a target of {100 * target:g}%."
        yield Check(score.low is None or score.low <= target, text)


def _calibration(result: Evaluation) -> Iterator[Check]:
    if result.outcomes.probabilities is None or result.sample.count < FEWEST_ROWS:
        return
    found = Reliability.of(result)
    distance = f"{100 * found.error:.1f} points on average"
    if found.error > MISCALIBRATED and found.p_value < UNLIKELY:
        cause = "" if result.fitted.spec.class_weight is None else " Class weights shift them."
        yield Check(False, f"The probabilities are off by {distance}.{cause}")
    else:
        yield Check(
            True, f"No miscalibration shows: probabilities and outcomes differ by {distance}."
        )
