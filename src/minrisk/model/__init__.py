"""What is asked for, `Spec`, and what a fit gives, `Model`. Neither knows how fits are made."""

from minrisk.model.fitted import Fitted, Learner, as_model
from minrisk.model.model import Model
from minrisk.model.spec import Spec

__all__ = ["Fitted", "Learner", "Model", "Spec", "as_model"]
