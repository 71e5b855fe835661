"""Scores on rows that a model has not seen, with their uncertainty and a baseline."""

from minrisk.evaluation.evaluation import Evaluation
from minrisk.evaluation.held_out import evaluate, score_model
from minrisk.evaluation.scorecard import Scorecard

__all__ = ["Evaluation", "Scorecard", "evaluate", "score_model"]
