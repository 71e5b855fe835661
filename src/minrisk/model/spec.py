"""A model as it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from minrisk import autodiff as ad
from minrisk.hypotheses import Hypothesis
from minrisk.losses import Loss
from minrisk.piece import require_choice, require_number
from minrisk.regularizers import Regularizer
from minrisk.tables.dataset.budget import in_bytes
from minrisk.tables.encoding import EncoderOptions
from minrisk.targets import Threshold

if TYPE_CHECKING:
    from minrisk.solvers import Solver
    from minrisk.tables.dataset import Partition

# Is called with (iterations done, iterations planned or None, objective).
Reporter: TypeAlias = Callable[[int, int | None, float], None]
ESTIMATORS = {"regression": "Regressor", "classification": "Classifier", "survival": "Survival"}


@dataclass(frozen=True)
class Spec:
    """The arguments of the estimators, which describe each, and the `task`."""

    task: Literal["regression", "classification", "survival"]
    hypothesis: Hypothesis | str
    loss: Loss | Callable[[ad.Node, ad.Node], ad.Node] | str
    regularizer: Regularizer | Sequence[Regularizer] | str | None = "auto"
    solver: Solver | str = "auto"
    encoder: EncoderOptions | str | None = "auto"
    multiclass: str = "auto"
    class_weight: Mapping[Any, float] | str | None = None
    threshold: Threshold | float | None = None
    cv: Any = None
    intervals: bool | str = "auto"
    max_columns: int | None = None
    refit: bool = False
    warm_start: bool = False
    tol: float = 1e-6
    max_iter: int | None = None
    memory: float | str | None = None
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | np.random.Generator | None = None
    verbose: bool | Reporter = False
    # That of an estimator's subclass, which evaluation must not pass over.
    own_fit: Callable[[Spec, Partition], Any] | None = None
    effort: float = 1

    def validate(self) -> None:
        """The pieces are checked when they are put together."""
        owner = ESTIMATORS[self.task]
        require_number(self, "tol", above=0, owner_name=owner)
        require_number(self, "effort", above=0, at_most=1000, owner_name=owner)
        for name in ("max_iter", "max_columns"):
            if getattr(self, name) is not None:
                require_number(self, name, at_least=1, whole=True, owner_name=owner)
        require_choice(self, "refit", (True, False), owner)
        require_choice(self, "warm_start", (True, False), owner)
        require_choice(self, "intervals", ("auto", True, False), owner)
        require_choice(self, "multiclass", ("auto", "ova"), owner)
        in_bytes(self.memory)
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            raise ValueError(f"n_jobs must be None or a whole number but 0, not {self.n_jobs!r}.")
        cv = self.cv
        is_count = isinstance(cv, Integral) and int(cv) >= 2
        is_splits = not isinstance(cv, str) and (hasattr(cv, "split") or hasattr(cv, "__iter__"))
        if not (cv is None or is_count or is_splits):
            raise ValueError(
                "cv must be None, a number of folds from 2 on, a splitter such as "
                f"TimeSeriesSplit(), or a list of (training rows, held-out rows), not {cv!r}."
            )

    def names(self, argument: str, name: str) -> bool:
        """Whether an argument, which may also be an object, is this name."""
        return isinstance(choice := getattr(self, argument), str) and choice == name

    @property
    def has_default_network(self) -> bool:
        """Whether the hypothesis is one that minrisk builds to suit the rows."""
        return self.names("hypothesis", "mlp") or self.names("hypothesis", "cnn")

    @property
    def regularizers(self) -> list[Any]:
        """Those that were stated, as a list."""
        if self.regularizer is None or self.names("regularizer", "auto"):
            return []
        is_list = isinstance(self.regularizer, list | tuple)
        return list(self.regularizer) if is_list else [self.regularizer]  # type: ignore[arg-type]

    @property
    def chooses_a_strength(self) -> bool:
        """Whether the strength of any regularizer is left to the fit."""
        is_tuned = any(getattr(piece, "is_tuned", False) for piece in self.regularizers)
        return is_tuned or self.names("regularizer", "auto")

    @property
    def allows_exact(self) -> bool:
        """Whether neither the solver nor a penalty asks for a descent."""
        needs_descent = any(getattr(piece, "needs_descent", False) for piece in self.regularizers)
        return isinstance(self.solver, str) and not needs_descent

    @property
    def has_callback(self) -> bool:
        return getattr(self.solver, "callback", None) is not None

    @property
    def has_own_splits(self) -> bool:
        """Whether `cv` says which rows are held out, and not just how many."""
        return not (self.cv is None or isinstance(self.cv, Integral))


def declared_inputs(encoder: EncoderOptions | str | None) -> list[str]:
    """The columns that an encoder names, which stay inputs even if they hold the groups."""
    roles = "real", "nominal", "ordinal", "text", "sequence", "splines", "reference", "interactions"
    return list(_names([getattr(encoder, role, None) for role in roles]))


def _names(given: object) -> Iterator[str]:
    if isinstance(given, str):
        yield given
    elif isinstance(given, Iterable):
        yield from (name for item in given for name in _names(item))
