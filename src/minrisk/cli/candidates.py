"""Builds the models that `minrisk fit` tries, from its options."""

from dataclasses import dataclass
from typing import Any

import minrisk as mr
from minrisk.cli import specs
from minrisk.cli.fit_options import Deciding, Pieces, Task
from minrisk.estimators.pieces import resolve_encoder, resolve_hypothesis


@dataclass(frozen=True)
class Choices:
    """`settings` are further arguments of the estimator. `task` is None if the options leave it."""

    hypotheses: dict[str, Any]
    loss: Any
    task: str | None
    settings: dict[str, Any]

    @classmethod
    def parse(cls, pieces: Pieces, deciding: Deciding, *, linear: bool) -> "Choices":
        """`linear` says that other options call for a linear model."""
        solver, regularizers = specs.parse_solver(pieces.solver), pieces.regularizer or ["auto"]
        texts = [pieces.hypothesis]
        if pieces.hypothesis.lower() == "auto":
            linear = linear or solver == "normal" or bool(pieces.max_columns) or pieces.refit
            texts = ["linear"] if linear else ["linear", "mlp"]
            if any(text.lower().startswith(mr.Dropout.name) for text in regularizers):
                texts = ["mlp"]
        settings: dict[str, Any] = {"class_weight": "balanced"} if pieces.balanced else {}
        if any(value is not None for value in vars(deciding).values()):
            given = dict(vars(deciding))
            settings["threshold"] = mr.Threshold(given.pop("threshold"), **given)
            settings["threshold"].validate()
        task = None if pieces.task is Task.auto else pieces.task.value
        if settings and task == Task.regression:
            raise ValueError("--balanced and thresholds are for classification.")
        task = Task.classification.value if settings else task
        settings |= {"regularizer": specs.parse_regularizers(regularizers), "solver": solver}
        settings |= {"max_columns": pieces.max_columns, "refit": pieces.refit}
        settings |= {"random_state": pieces.seed, "n_jobs": pieces.jobs}
        return cls(
            {text.lower().partition(":")[0]: specs.parse_hypothesis(text) for text in texts},
            None if pieces.loss is None else specs.parse_loss(pieces.loss),
            task,
            settings,
        )

    def build(self, task: str, roles: dict[str, Any] | None, **settings: Any) -> dict[str, Any]:
        """`roles` are arguments of the encoder, if there is one."""
        estimator = mr.Classifier if task == Task.classification else mr.Regressor
        settings |= self.settings | ({} if self.loss is None else {"loss": self.loss})
        regularized = settings["regularizer"] is not None or bool(settings["max_columns"])
        models = {}
        for name, hypothesis in self.hypotheses.items():
            encoder: Any = None
            if roles is not None:
                encoder = resolve_encoder("auto", resolve_hypothesis(hypothesis), regularized)
                encoder.set_params(**roles)
            models[name] = estimator(hypothesis, encoder=encoder, **settings)
        return models


def parse_orders(texts: list[str]) -> dict[str, list[str]]:
    orders = {}
    for text in texts:
        name, equals, levels = text.partition("=")
        if not equals:
            raise ValueError(
                f"--ordinal {text}: give the levels too, as in size=small,medium,large."
            )
        orders[name] = [level.strip() for level in levels.split(",")]
    return orders
