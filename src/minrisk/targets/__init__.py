"""Kinds of target. Each encodes `y` for its loss, and turns scores into predictions."""

from minrisk.losses import Loss
from minrisk.targets.base import EncodedTargets, Outcomes, Target, TargetSummary, as_labels
from minrisk.targets.classes import Classes, as_binary, threshold_of
from minrisk.targets.multi_label import MultiLabel
from minrisk.targets.ordered import OrderedClasses
from minrisk.targets.quantiles import MultiQuantile
from minrisk.targets.regression import RegressionTarget
from minrisk.targets.survival import SurvivalTarget
from minrisk.targets.threshold import Cutoff, Threshold

# For each task, the first kind that takes the user's `y` is chosen.
KINDS: dict[str, tuple[type[Target], ...]] = {
    "regression": (RegressionTarget,),
    "classification": (MultiLabel, Classes),
    "survival": (SurvivalTarget,),
}


def kind_for(kind: type[Target], loss: Loss) -> type[Target]:
    """Some losses read the same `y` in a way of their own."""
    if kind is Classes and loss.is_ordinal:
        return OrderedClasses
    return MultiQuantile if loss.levels else kind


__all__ = [
    "KINDS",
    "Classes",
    "Cutoff",
    "EncodedTargets",
    "MultiLabel",
    "MultiQuantile",
    "OrderedClasses",
    "Outcomes",
    "RegressionTarget",
    "SurvivalTarget",
    "Target",
    "TargetSummary",
    "Threshold",
    "as_binary",
    "as_labels",
    "kind_for",
    "threshold_of",
]
