"""Reasons to trust an evaluation's scores, or to doubt them."""

from collections.abc import Iterator
from dataclasses import dataclass
from zlib import crc32

import numpy as np

from minrisk.analysis.evaluation.censoring import censoring_notice
from minrisk.analysis.evaluation.external import ExternalModel, Scored
from minrisk.analysis.evaluation.leakage import leakage_notices
from minrisk.analysis.evaluation.reliability import Reliability
from minrisk.analysis.evaluation.scorecard import HeldOutScorecard, HoldoutFit
from minrisk.analysis.evaluation.skewness import loss_notice
from minrisk.analysis.metrics import label_scorer_of, scorer_of
from minrisk.analysis.metrics.base import units_of
from minrisk.analysis.metrics.uncertainty import Score
from minrisk.fitting.calibration.cross_fitting import ENOUGH_UNITS
from minrisk.linalg.statistics import effective_rows
from minrisk.losses.cox import EVENTS
from minrisk.model import Model
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import counted, listing, option
from minrisk.runtime.warning import silenced
from minrisk.tables.dataset import Partition
from minrisk.targets import as_binary

MIN_ROWS, MIN_GROUPS, MIN_CLASS_ROWS, MIN_EVENTS = 30, 5, 5, 20
# A model that tuning has shrunk to nearly a constant can gain this little by luck alone.
MIN_GAIN = 0.003
# Probabilities are doubted if they are off by this much on average, and that is this unlikely.
MAX_CALIBRATION_ERROR, SIGNIFICANCE_LEVEL = 0.02, 0.01
# A rate is doubted if it misses its target by this many standard errors, and by this much.
MAX_Z_SCORE, MAX_SHORTFALL = 2.5, 0.01
# Repeated rows are suspect if they are this share of the held-out ones, in a table with this share
# of distinct rows, and if this share of the rows that nearly repeat do so wholly.
DUPLICATE_SHARE, DISTINCT_SHARE, EXACT_SHARE, MAX_COLUMN_SETS = 0.05, 0.3, 0.9, 16


@dataclass(frozen=True)
class Check:
    passed: bool
    text: str


def run_checks(result: HeldOutScorecard) -> list[Check]:
    of_scores = _gain, _sample_size, _coverage, _false_positives, _calibration, _dates, _skewness
    checks = [found for check in of_scores for found in check(result)]
    of_rows = _leakage, _censoring, _duplicates, _forecast
    if holdout_fit := result.holdout_fit:
        with silenced():
            checks += [found for check in of_rows for found in check(result, holdout_fit)]
    return checks


def percent(share: float) -> str:
    return f"{share:z.0%}" if 0.1 <= abs(share) < 0.99 else f"{share:z.1%}".replace(".0%", "%")


def _with_range(score: Score) -> str:
    if score.low is None or score.high is None:
        return percent(score.value)
    spec = "z.1%" if score.high - score.low < 0.05 or 0.995 < score.high < 1 else "z.0%"
    return f"{score.value:{spec}} ({score.low:{spec}} to {score.high:{spec}})"


def _gain(result: HeldOutScorecard) -> Iterator[Check]:
    if (gain := result.gain) is None:
        yield Check(False, "A constant makes no error on these rows, so they test nothing.")
        return
    size = scorer_of(result.fitted.target).gain_wording.format(_with_range(gain))
    if gain.low is None:
        yield Check(False, "The scored rows are of one moment or group, so no score has a range.")
    elif gain.low > 0 and gain.value < MIN_GAIN:
        yield Check(False, f"It hardly beats a constant, {size}.")
    elif gain.low > 0:
        yield Check(True, f"It beats a constant, {size}.")
    elif gain.value > 0:
        yield Check(False, f"Its gain over a constant, {_with_range(gain)}, could be chance.")
    else:
        yield Check(False, "It predicts these rows no better than a constant does.")


def _leakage(result: HeldOutScorecard, holdout_fit: HoldoutFit) -> Iterator[Check]:
    training, target = holdout_fit.training, holdout_fit.model.target
    if (columns := holdout_fit.model.encoding.columns) is None or holdout_fit.model.encoding.pixels:
        return
    outcomes = scorer_of(target, training).known_afterwards(target.truth(training, quiet=True))
    notices = [
        notice
        for targets, by_class in outcomes
        for notice in leakage_notices(training.table, columns, targets, by_class=by_class)
    ]
    yield from (Check(False, notice) for notice in notices)
    if not notices:
        yield Check(True, "No single column gives the target away.")


def _censoring(result: HeldOutScorecard, holdout_fit: HoldoutFit) -> Iterator[Check]:
    model, rows = holdout_fit.model, holdout_fit.training
    if model.spec.task == "regression" and (
        text := censoring_notice(rows.table, model.target.names)
    ):
        yield Check(False, text)


def _duplicates(result: HeldOutScorecard, holdout_fit: HoldoutFit) -> Iterator[Check]:
    """The rows of a count, and those of different groups, are different cases."""
    model, whole = holdout_fit.model, result.whole.whole
    if not whole or whole.sampling.is_tabulated or whole.sampling.has_groups:
        return
    if isinstance(model, ExternalModel) and model.encoding.columns is None:
        return
    known = _row_hashes(model, holdout_fit.training)
    scored = _row_hashes(model, holdout_fit.held_out)
    rows, new_rows = known.sum(axis=0), scored.sum(axis=0)
    repeated = np.isin(new_rows, rows).mean()
    if repeated <= DUPLICATE_SHARE or len(np.unique(rows)) <= DISTINCT_SHARE * len(rows):
        return
    # Rows that are equal by chance are rarer than those that differ in just the target or another
    # column, and they still occur if each column is shuffled.
    pairs = zip(new_rows - scored, rows - known, strict=True)
    *near, but_the_target = (np.isin(own, theirs).mean() for own, theirs in pairs)
    shuffled = np.isin(np.random.default_rng(0).permuted(scored, axis=1).sum(axis=0), rows).mean()
    typical = sorted(near)[(len(near) - 1) // 2] if len(near) > 1 else 0.0
    if repeated > EXACT_SHARE * max(typical, but_the_target) and shuffled < EXACT_SHARE * repeated:
        yield Check(
            False,
            f"{percent(repeated)} of the scored rows also stand among the training rows, "
            "target and all. If they are copies and not new cases, the scores are too good.",
        )


def _row_hashes(model: Scored, part: Partition) -> Array:
    """For each input column or set of them, and then the target: a number for each row's values."""
    encoding, X = model.encoding, model.encode(part.X)
    directions = np.random.default_rng(0).normal(size=X.shape[1])
    sets = np.unique(encoding.features.sources, return_inverse=True)[1] % MAX_COLUMN_SETS
    spread = np.eye(sets.max() + 1)[sets] * (directions / encoding.features.scales)[:, None]
    # In single precision, so that rounding does not tell.
    blocks = (X[start : start + 4096] @ spread for start in range(0, X.shape[0], 4096))
    columns = [*np.vstack(list(blocks), dtype=np.float32).T]
    # Texts that differ only in terms that the model does not know are no copies.
    for j in (j for j in encoding.of_kinds("text", "nominal") if encoding.column(j).vocabulary):
        own = sets[encoding.features.sources.searchsorted(j)]
        columns[own] = columns[own] + _checksums(part, encoding.locate(part.table)[j])
    # Text that the model leaves out still tells two cases apart. An identifier does not.
    for j in encoding.of_kinds("free text"):
        columns.append(_checksums(part, encoding.locate(part.table)[j]))
    targets = _hashes(model.target.truth(part, quiet=True), 1).sum(axis=0)
    return np.vstack([_hashes(np.column_stack(columns), 0), targets])


def _checksums(part: Partition, place: int) -> Array:
    return np.array([crc32(str(cell).encode(errors="replace")) for cell in part.table.cells(place)])


def _hashes(values: Array, seed: int) -> Array:
    """With a row for each column. Their sums tell the table's rows apart."""
    words = np.ascontiguousarray(values.reshape(len(values), -1) + 0.0, np.float64).view(np.uint64)
    factors = 2 * np.random.default_rng(seed).integers(2**62, size=words.shape[1], dtype="u8") + 1
    return np.asarray((words ^ (words >> 32)) * factors).T


def _forecast(result: HeldOutScorecard, holdout_fit: HoldoutFit) -> Iterator[Check]:
    known, scored = holdout_fit.training.time, holdout_fit.held_out.time
    if result.split != "test" or known is None or scored is None or scored.min() > known.max():
        return
    yield Check(False, "Not all test rows come after the training rows, so this is no forecast.")


def _dates(result: HeldOutScorecard) -> Iterator[Check]:
    encoding = result.fitted.encoding
    dates = [encoding.described[j].name for j in encoding.of_kinds("date")]
    # Rows in memory have been tested for a series, and then were held out by time.
    if result.split == "random" and dates and result.sample.sampling.time is None:
        way = option("time", dates[0]) if result.holdout_fit else option("test", "LATER")
        yield Check(
            False,
            "The rows have dates, but were held out at random. If you will predict later rows, "
            f"score on those, with {way}.",
        )


def _skewness(result: HeldOutScorecard) -> Iterator[Check]:
    model, rows = result.fitted, result.whole.whole or result.sample
    is_regressor = isinstance(model, Model) and not model.target.has_labels
    is_least_squares = is_regressor and model.spec.names("loss", "squared")
    if is_least_squares and (text := loss_notice(model.target.truth(rows, quiet=True))):
        yield Check(False, text)


def _sample_size(result: HeldOutScorecard) -> Iterator[Check]:
    sample, target, truth = result.sample, result.fitted.target, result.outcomes.truth
    groups = MIN_GROUPS if sample.groups is None else len(np.unique(sample.groups))
    if groups < MIN_GROUPS or (rows := int(sample.copies.sum())) < MIN_ROWS:
        few = counted(groups, "group") if groups < MIN_GROUPS else counted(rows, "row")
        yield Check(False, f"With only {few} to score on, even the intervals are rough.")
    elif target.loss.ties_rows and (events := int(truth[:, EVENTS].sum())) < MIN_EVENTS:
        few = counted(events, "event")
        yield Check(False, f"With only {few} to score on, even the intervals are rough.")
    elif target.has_labels and (rare := label_scorer_of(target).rare(truth, MIN_CLASS_ROWS)):
        text = f"Under {MIN_CLASS_ROWS} scored rows are of each of {listing(rare)}"
        yield Check(False, f"{text}, so the scores say little about them.")


def _coverage(result: HeldOutScorecard) -> Iterator[Check]:
    if (score := result.scores.get("coverage")) and result.coverage:
        rows = "later rows" if result.split == "time" else "scored rows"
        text = f"The {100 * result.coverage:g}% intervals held {_with_range(score)} of the {rows}."
        if _misses(result, result.coverage, score.value, score.high, 1.0):
            yield Check(False, f"{text} They are too narrow: these rows differ from the others.")
        else:
            yield Check(True, text)


def _false_positives(result: HeldOutScorecard) -> Iterator[Check]:
    target = getattr(result.fitted.spec.threshold, "false_positive_rate", None)
    binary = as_binary(result.fitted.target)
    if target and binary and (score := result.scores.get("false_positive_rate")):
        text = f"False positives were {_with_range(score)}, for a target of {100 * target:g}%."
        negatives = np.mean(result.outcomes.truth != binary.positive)
        is_missed = _misses(result, target, score.value, score.low, negatives)
        yield Check(not (is_missed and score.value > target), text)


def _misses(
    result: HeldOutScorecard, wanted: float, found: float, end: float | None, share: float
) -> bool:
    """Whether a rate lies beyond chance on the side away from its interval's `end`.

    Its threshold was itself set from a sample: this `share` of the training rows.
    """
    if end is None or (wanted - found) * (end - found) <= 0:
        return False
    units = np.inf
    if result.holdout_fit:
        training = result.holdout_fit.training
        units = share * units_of(result.fitted.target, training).count(training.weights)
        units = min(units, share * effective_rows(training.weights))
        units = min(units, ENOUGH_UNITS) if training.time is None else np.inf
    error = np.hypot((end - found) / 2, np.sqrt(wanted * (1 - wanted) / units))
    return bool(abs(found - wanted) > max(MAX_Z_SCORE * error, MAX_SHORTFALL * min(1, 10 * wanted)))


def _calibration(result: HeldOutScorecard) -> Iterator[Check]:
    if result.outcomes.probabilities is None or result.sample.count < MIN_ROWS:
        return
    found = Reliability.of(result)
    distance = f"{100 * found.error:.1f} points on average"
    if found.error > MAX_CALIBRATION_ERROR and found.p_value < SIGNIFICANCE_LEVEL:
        cause = "" if result.fitted.spec.class_weight is None else " Class weights shift them."
        yield Check(False, f"The probabilities are off by {distance}.{cause}")
    else:
        text = f"No miscalibration shows: probabilities and outcomes differ by {distance}."
        yield Check(True, text)
