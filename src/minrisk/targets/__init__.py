"""Kinds of target. Each codes `y` for its loss, reads scores as predictions, and measures them."""

from minrisk.targets.base import Coded, Outcomes, Survey, Target
from minrisk.targets.classes import Classes
from minrisk.targets.multi_label import MultiLabel
from minrisk.targets.quantities import Quantities
from minrisk.targets.threshold import Cutoff, Threshold

# For each task, the first kind that takes the user's `y` is chosen.
KINDS: dict[str, tuple[type[Target], ...]] = {
    "regression": (Quantities,),
    "classification": (MultiLabel, Classes),
}

__all__ = [
    "KINDS",
    "Classes",
    "Coded",
    "Cutoff",
    "MultiLabel",
    "Outcomes",
    "Quantities",
    "Survey",
    "Target",
    "Threshold",
]
