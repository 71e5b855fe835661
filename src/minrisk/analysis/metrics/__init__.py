"""The scores of each kind of target, with their confidence intervals."""

from typing import Any, cast

from minrisk.analysis.metrics.base import LabelScorer, Scorer
from minrisk.analysis.metrics.classification import ClassScorer
from minrisk.analysis.metrics.multi_label import MultiLabelScorer
from minrisk.analysis.metrics.regression import RegressionScorer
from minrisk.analysis.metrics.survival import SurvivalScorer
from minrisk.tables.dataset import Partition
from minrisk.targets import Classes, MultiLabel, RegressionTarget, SurvivalTarget, Target, as_labels

SCORERS: dict[type[Target], type[Scorer[Any]]] = {
    RegressionTarget: RegressionScorer,
    Classes: ClassScorer,
    MultiLabel: MultiLabelScorer,
    SurvivalTarget: SurvivalScorer,
}


def scorer_of(target: Target, sample: Partition | None = None) -> Scorer[Any]:
    scorer = next(scorer for kind, scorer in SCORERS.items() if isinstance(target, kind))
    return scorer(target, sample)


def label_scorer_of(target: Target) -> LabelScorer[Any]:
    return cast(LabelScorer[Any], scorer_of(as_labels(target)))
