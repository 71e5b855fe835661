"""One set of losses, for linear models and networks alike."""

from copy import copy

from minrisk.losses.base import LOSSES, Curvature, FunctionLoss, Loss
from minrisk.losses.classification import Logistic, Softmax
from minrisk.losses.convex import ConvexLoss
from minrisk.losses.cox import Cox
from minrisk.losses.glm import Poisson, Shares, Tweedie
from minrisk.losses.negative_binomial import NegativeBinomial
from minrisk.losses.ordinal import Ordinal
from minrisk.losses.regression import Huber, Quantile
from minrisk.runtime.errors import listing

__all__ = [
    "LOSSES",
    "ConvexLoss",
    "Cox",
    "Curvature",
    "Huber",
    "Logistic",
    "Loss",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Quantile",
    "Softmax",
    "Tweedie",
    "resolve_loss",
]


def resolve_loss(choice: object, task: str) -> Loss:
    """Turn a name, a loss or a function into a loss that can be trained on for the task."""
    names = [name for name, loss in LOSSES.items() if task in loss.tasks]
    if isinstance(choice, str) and choice in LOSSES:
        loss = LOSSES[choice]()
    elif isinstance(choice, Loss):
        loss = copy(choice)
    elif callable(choice) and not isinstance(choice, type):
        loss = FunctionLoss(choice)
    else:
        raise ValueError(f"Unknown loss {choice!r}. For {task}, choose from {listing(names, 20)}.")
    loss.validate()
    loss = Shares() if task == "regression" and loss.name == Logistic.name else loss
    if task not in loss.tasks:
        raise ValueError(
            f"The {loss.name} loss is not for {task}. Choose from {listing(names, 20)}."
        )
    return loss
