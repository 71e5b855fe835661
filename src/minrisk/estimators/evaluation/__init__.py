"""Scores on rows that a model has not seen, with their uncertainty and a baseline."""

from minrisk.estimators.evaluation.evaluation import Evaluation, EvaluationInMemory
from minrisk.estimators.evaluation.held_out import evaluate, score_model
from minrisk.estimators.evaluation.scorecard import Scorecard

__all__ = ["Evaluation", "EvaluationInMemory", "Scorecard", "evaluate", "score_model"]
