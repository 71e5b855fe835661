"""Builds the models that a fit to a file chooses among."""

from dataclasses import dataclass, replace
from typing import Any

from minrisk.errors import named
from minrisk.estimators import Classifier, Regressor, TableEncoder
from minrisk.fitting.pieces import is_regularized, resolve_encoder, resolve_hypothesis
from minrisk.hypotheses import Hypothesis


@dataclass(frozen=True)
class Candidates:
    """`arguments` are further ones of the estimators. `task` is None if nothing settles it yet."""

    hypotheses: dict[str, Hypothesis | str]
    task: str | None
    arguments: dict[str, Any]

    @classmethod
    def of(
        cls, hypothesis: Hypothesis | str, task: str, arguments: dict[str, Any], *, linear: bool
    ) -> "Candidates":
        """`linear` says that splines or weights are wanted, which call for a linear model."""
        if task not in ("auto", "regression", "classification"):
            raise ValueError(
                f"task must be 'auto', 'regression' or 'classification', not {task!r}."
            )
        if any(arguments.get(name) is not None for name in ("class_weight", "threshold")):
            if task == "regression":
                raise ValueError(f"{named('balanced')} and thresholds are for classification.")
            task = "classification"
        stated = arguments.get("regularizer")
        pieces = stated if isinstance(stated, list | tuple) else [stated]
        choices = [hypothesis]
        if (
            any(getattr(piece, "needs_a_network", False) for piece in pieces)
            and hypothesis == "auto"
        ):
            choices = ["mlp"]
        elif hypothesis == "auto":
            selects = arguments.get("max_columns") or arguments.get("refit")
            only_linear = any(getattr(piece, "needs_a_linear_model", False) for piece in pieces)
            is_linear = linear or selects or only_linear or arguments.get("solver") == "normal"
            choices = ["linear"] if is_linear else ["linear", "mlp"]
        names = (one if isinstance(one, str) else one.name for one in choices)
        given = {
            name: value
            for name, value in arguments.items()
            if value is not None or name == "regularizer"
        }
        return cls(dict(zip(names, choices, strict=True)), None if task == "auto" else task, given)

    def build(
        self, task: str, roles: dict[str, Any] | None, **arguments: Any
    ) -> dict[str, Regressor | Classifier]:
        """`roles` are arguments of the encoder, if there is one."""
        kind, models = Classifier if task == Classifier.task else Regressor, {}
        for name, hypothesis in self.hypotheses.items():
            model = models[name] = kind(hypothesis, **self.arguments, **arguments)
            spec, model.encoder = model.to_spec(), None
            regularized = is_regularized(spec)
            options = resolve_encoder(spec, resolve_hypothesis(spec), regularized=regularized)
            if roles is not None and options:
                model.encoder = TableEncoder(**vars(replace(options, **roles)))
        return models
