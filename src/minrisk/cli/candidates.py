"""Builds the models that `minrisk fit` tries, from its options."""

from dataclasses import dataclass
from typing import Any

import minrisk as mr
from minrisk.cli import specs
from minrisk.estimators.pieces import resolve_encoder, resolve_hypothesis


@dataclass(frozen=True)
class Choices:
    hypotheses: dict[str, Any]
    loss: Any
    regularizer: Any
    solver: Any

    @classmethod
    def parse(
        cls, hypothesis: str, loss: str | None, regularizers: list[str], solver: str
    ) -> "Choices":
        chosen = specs.parse_solver(solver)
        texts = [hypothesis]
        if hypothesis.lower() == "auto":
            texts = ["linear"] if chosen == "normal" else ["linear", "mlp"]
            if any(text.lower().startswith(mr.Dropout.name) for text in regularizers):
                texts = ["mlp"]
        return cls(
            {text.lower().partition(":")[0]: specs.parse_hypothesis(text) for text in texts},
            None if loss is None else specs.parse_loss(loss),
            specs.parse_regularizers(regularizers),
            chosen,
        )

    def build(self, task: str, roles: dict[str, Any] | None, **settings: Any) -> dict[str, Any]:
        """`settings` are arguments of the estimator, and `roles` of the encoder, if it has one."""
        estimator = mr.Classifier if task == "classification" else mr.Regressor
        if self.loss is not None:
            settings["loss"] = self.loss
        models = {}
        for name, hypothesis in self.hypotheses.items():
            encoder: Any = None
            if roles is not None:
                regularized = self.regularizer is not None or bool(settings["max_columns"])
                encoder = resolve_encoder("auto", resolve_hypothesis(hypothesis), regularized)
                encoder.set_params(**roles)
            models[name] = estimator(
                hypothesis,
                regularizer=self.regularizer,
                solver=self.solver,
                encoder=encoder,
                **settings,
            )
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
