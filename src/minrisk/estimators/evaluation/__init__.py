"""Scores on rows that a model has not seen, with their uncertainty and a baseline."""

from minrisk.estimators.evaluation.held_out import Evaluation, evaluate
from minrisk.estimators.evaluation.scorecard import Scorecard, score_model

__all__ = ["Evaluation", "Scorecard", "evaluate", "score_model"]
