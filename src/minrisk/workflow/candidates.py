"""Builds the models that a fit to a file chooses among."""

from typing import Any

from minrisk.estimators import Classifier, Regressor, TableEncoder
from minrisk.fitting.pieces import is_regularized, resolve_encoder, resolve_hypothesis
from minrisk.hypotheses import Hypothesis
from minrisk.io.reading.options import listed
from minrisk.workflow.training_file import TrainingFile


def candidates(
    hypothesis: Hypothesis | str, arguments: dict[str, Any], data: TrainingFile, *, linear: bool
) -> dict[str, Regressor | Classifier]:
    """`arguments` are the estimators'. `linear` says that splines or weights are wanted."""

    def needs(what: str) -> bool:
        return any(getattr(piece, what, False) for piece in listed(arguments["regularizer"]))

    selects = arguments["max_columns"] or arguments["refit"]
    if hypothesis != "auto":
        choices = [hypothesis]
    elif needs("needs_a_network"):
        choices = ["mlp"]
    elif linear or selects or needs("needs_a_linear_model") or arguments["solver"] == "normal":
        choices = ["linear"]
    else:
        choices = ["linear", "mlp"]
    kind, models = Classifier if data.task == Classifier.task else Regressor, {}
    for choice in choices:
        model = models[getattr(choice, "name", str(choice))] = kind(choice, **arguments)
        spec, roles, images = model.to_spec(), data.encoder_roles, needs("needs_one_scale")
        automatic = resolve_encoder(
            spec, resolve_hypothesis(spec), regularized=is_regularized(spec), images=images
        )
        model.encoder = None if roles is None else TableEncoder(**vars(automatic) | roles)
    return models
