"""A fitted model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from minrisk.hypotheses import Hypothesis, Parameters
from minrisk.losses import LOSSES, Loss
from minrisk.model.deferred import Deferred, resolved
from minrisk.model.intervals import Intervals, rows_needed
from minrisk.model.spec import Spec
from minrisk.model.validation import Validation
from minrisk.problem import Progress, Result
from minrisk.regularizers import Regularizer
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.errors import ON_COMMAND_LINE, option
from minrisk.tables.dataset import Dataset, Partition
from minrisk.tables.dataset.columns import has_column, read_column, with_empty_columns
from minrisk.tables.dataset.dates import dates_of, with_time
from minrisk.tables.dataset.lazy import is_lazy
from minrisk.tables.dataset.pairing import check_indexes
from minrisk.tables.dataset.partition import READERS
from minrisk.tables.dataset.resampling import representative_rows
from minrisk.tables.dataset.sampling import Sampling
from minrisk.tables.drift.clustering import pairs_within
from minrisk.tables.drift.images import watched_columns, watched_values
from minrisk.tables.drift.profile import Profile, sample_rows
from minrisk.tables.drift.shifts import Shifts
from minrisk.tables.encoding import Encoding, Table, as_table
from minrisk.tables.encoding.input_warnings import deferred_warnings
from minrisk.tables.frames.matching import by_name
from minrisk.tables.frames.records import are_records
from minrisk.tables.frames.table import is_sparse
from minrisk.targets import Outcomes, RegressionTarget, SurvivalTarget, Target
from minrisk.targets.means import with_mean_amounts

# Fewer rows can hardly show a drift. Of many, a sample of about this many cells is enough.
# On a wider table, the check would take many times as long as the prediction.
MIN_DRIFT_ROWS, MAX_DRIFT_COLUMNS, DRIFT_SAMPLE_CELLS = 30, 1000, 2**15
# What a fit can have had, and the value that stands for none of it.
NEUTRAL = {"exposure": (1, "rates per unit of it"), "offset": (0, "scores without it")}
ROUTING = (
    "scikit-learn's named scorers never pass it. In a search or cross-validation, leave scoring "
    "at None, call sklearn.set_config(enable_metadata_routing=True), and give the model "
    ".set_fit_request(exposure=True).set_score_request(exposure=True)."
)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """All that a fit found: how to encode a table, score its rows, and read the scores.

    An estimator keeps it as `model_`. It never changes: `dataclasses.replace` gives a variant.

    Attributes
    ----------
    spec : Spec
        What was asked for.
    encoding : Encoding
        The input columns, and how each is encoded.
    target : Target
        The kind of target, with the loss and any classes and threshold.
    hypothesis : Hypothesis
        The function of the encoded rows and the parameters.
    members : tuple of Parameters
        One set of parameters, or one for each member of an ensemble. A linear model's are in the
        units of the input columns.
    regularizers : tuple of Regularizer
        As they were used, with a norm's strength, radius and prior filled in.
    result : Result
        How well the fit solved its problem.
    support : ndarray of shape (n_inputs,)
        Marks the input columns that are used.
    validation : Validation or None
        The held-out losses, if a strength was tuned.
    progress : Progress or None
        After a descent, the optimiser's state.
    calibration : Intervals, Deferred or None
        What prediction intervals are made from, or the work that finds it when they are asked for.
    conventions : mapping
        How the training file was spelt, for reading the files to predict for.
    roles : mapping
        The names of the columns that held any "sample_weight", "groups", "time", "exposure",
        "offset", "event", "entry" and "strata", and any "event_value" that marks an event.
    seen : Profile, Deferred or None
        How each column's values were spread in training, or the work that finds it.
    sampling : Sampling
        What the training rows were: the meaning of their weights, and whether they came in groups
        or as a series.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> model = Regressor(regularizer=None).fit([[0], [1], [2]], [1, 3, 5]).model_
    >>> model.members[0].input_weights.round(6), model.result.status
    (array([[2.]]), 'optimal')
    """

    spec: Spec
    encoding: Encoding
    target: Target
    hypothesis: Hypothesis
    members: tuple[Parameters, ...]
    regularizers: tuple[Regularizer, ...]
    result: Result
    support: Array
    validation: Validation | None = None
    progress: Progress | None = None
    calibration: Intervals | Deferred[Intervals] | None = None
    conventions: Mapping[str, Any] = field(default_factory=dict)
    roles: Mapping[str, str] = field(default_factory=dict)
    seen: Profile | Deferred[Profile] | None = None
    sampling: Sampling = field(default_factory=Sampling)

    def __post_init__(self) -> None:
        for array in (self.support, *(at for one in self.members for at in one.blocks.values())):
            array.flags.writeable = False

    @property
    def loss(self) -> Loss:
        return self.target.loss

    @property
    def estimates_its_loss(self) -> bool:
        """Whether the fit found parameters of the loss, such as cut points."""
        stated = LOSSES[self.spec.loss]() if isinstance(self.spec.loss, str) else self.spec.loss
        return isinstance(stated, Loss) and stated.has_free_parameters

    @property
    def is_ensemble(self) -> bool:
        return len(self.members) > 1

    @property
    def is_pending(self) -> bool:
        """Whether its intervals are still to be worked out."""
        return isinstance(self.calibration, Deferred) and self.calibration.is_pending

    @property
    def intervals(self) -> Intervals | None:
        """If they were deferred, they are worked out now."""
        return None if self.calibration is None else resolved(self.calibration)

    @property
    def profile(self) -> Profile | None:
        """If it was deferred, it is worked out now."""
        return None if self.seen is None else resolved(self.seen)

    def unused_columns(self) -> list[str]:
        """Those that a model with `max_columns` does without, so that a table may lack them."""
        if not (self.spec.max_columns and (names := self.encoding.inputs.names)):
            return []
        used = np.array(self.members[0].input_weights.any(axis=1))
        if isinstance(self.calibration, Intervals):
            used[self.calibration.columns] = True
        uses = self.encoding.by_input(self.encoding.features.sources[used])
        return [names[j] for j in np.flatnonzero(uses == 0)]

    def with_unused_columns(self, X: Any) -> Table:
        """X as a table, with gaps for any unused columns that it lacks."""
        table = self.encoding.table(X)
        if not (self.spec.max_columns and table.names):
            return table
        position_of = by_name(table.names, self.encoding.inputs.labels)
        absent = [name for name in self.unused_columns() if position_of(name) < 0]
        return as_table(with_empty_columns(table.native, absent)) if absent else table

    @cached_property
    def coefficients(self) -> Array:
        """A view of a linear model's weights, of shape (n_features,) or (n_outputs, n_features)."""
        weights = self.members[0].input_weights.T
        return weights[0] if self.target.is_flat else weights

    def encode(self, X: Any, *, check_drift: bool = False) -> Matrix:
        """The matrix that the hypothesis takes. `check_drift` warns of rows that have drifted."""
        encoding, scaled = self.encoding, not self.hypothesis.is_linear
        if are_records(X):
            matrix = encoding.of_records(X, self.unused_columns, scaled=scaled)
            if matrix is not None:
                return matrix
        table = self.with_unused_columns(X)
        # Images are large. Single precision holds bytes exactly, and is what networks train in.
        is_single = encoding.pixels and (scaled or getattr(table.native, "itemsize", 8) <= 2)
        dtype = np.float32 if is_single or (encoding.pixels and table.is_float32(0)) else np.float64
        with deferred_warnings() as input_warnings:
            matrix = encoding.matrix(table, scaled=scaled, dtype=dtype, compact=True)
        if (gaps := input_warnings.gaps) and (unused := set(self.unused_columns())):
            input_warnings.gaps = Counter({c: n for c, n in gaps.items() if c.name not in unused})
        count, width = table.shape
        check_drift &= count >= MIN_DRIFT_ROWS and (
            width <= MAX_DRIFT_COLUMNS or bool(encoding.pixels)
        )
        if check_drift and not is_sparse(table) and (profile := self.profile):
            rows = sample_rows(count, width, DRIFT_SAMPLE_CELLS)
            sample = table if len(rows) == count else table.take(rows)
            # Faulty weights or groups change no prediction, so they must not stop it.
            with suppress(ValueError):
                input_warnings.shifts = self.shifts(profile, sample, count / len(rows))
        input_warnings.report()
        return matrix

    def shifts(self, profile: Profile, table: Table, factor: float = 1.0, **extras: Any) -> Shifts:
        """How these rows differ from training's. They are a sample of `factor` times as many."""
        extras = {"sample_weight": None, "groups": None} | extras
        extras, pairs = self.with_remembered(table.native, extras), None
        if any(given is not None for given in extras.values()):
            inputs = [table.label(j) for j in range(table.shape[1])]
            part = Partition.of(table.native, np.zeros(table.shape[0]), inputs, **extras)
            # Without the targets, only training can tell a contingency table.
            is_tabulated = self.sampling.is_tabulated and not (part.weights % 1).any()
            part = replace(part, sampling=replace(part.sampling, is_tabulated=is_tabulated))
            table = table.take(rows := representative_rows(part))
            pairs = None if part.groups is None else factor**2 * pairs_within(part.groups[rows])
        count, columns = round(factor * table.shape[0]), watched_columns(self.encoding)
        used = np.ones(columns.inputs.count, bool) if self.encoding.pixels else self.support
        table = watched_values(self.encoding, table)

        def from_profile(own: Profile) -> Shifts:
            return replace(Shifts.of(columns, own, used, table, count), pairs=pairs)

        other = profile.unweighted if extras["sample_weight"] is None else None
        return replace(from_profile(profile), unweighted=from_profile(other) if other else None)

    def scores_of(self, encoded: Matrix) -> Array:
        """The scores, of shape (n_rows, n_outputs), of rows that are already encoded."""
        return self.hypothesis.scores(encoded, *self.members)

    def scores(self, X: Any) -> Array:
        """Of shape (n_rows, n_outputs), before any link or threshold."""
        return self.scores_of(self.encode(X))

    def predict(self, X: Any, exposure: Any = None, offset: Any = None) -> Array:
        """As the estimator's `predict`, for a table in memory."""
        encoded = self.encode(X, check_drift=True)
        return self.target.predict(*self._with_extras(X, encoded, exposure=exposure, offset=offset))

    def shifted_scores(self, X: Any, offset: Any = None) -> Array:
        """With the offset that is given, or that X has in the column that the model remembers."""
        return self._with_extras(X, self.encode(X, check_drift=True), offset=offset)[0]

    def predict_interval(
        self, X: Any, coverage: float, exposure: Any = None, offset: Any = None
    ) -> tuple[Array, Array]:
        """As `Regressor.predict_interval`, for a table in memory."""
        outcomes = self.outcomes(X, None, exposure, coverage, offset)
        assert isinstance(self.target, RegressionTarget)
        assert outcomes.lower is not None
        assert outcomes.upper is not None
        return self.target.shaped(outcomes.lower), self.target.shaped(outcomes.upper)

    def predict_survival(self, X: Any, times: Any, strata: Any = None, offset: Any = None) -> Array:
        """As `Survival.predict_survival`."""
        assert isinstance(self.target, SurvivalTarget)
        scores, strata = self.shifted_scores(X, offset), self.with_remembered(X, {"strata": strata})
        return self.target.survival(scores, times, _read(X, strata, len(scores)).get("strata"))

    def outcomes(
        self, X: Any, truth: Array | None, exposure: Any, coverage: float | None, offset: Any = None
    ) -> Outcomes:
        """The predictions for some rows, with intervals if there is a `coverage`."""
        encoded, intervals = self.encode(X, check_drift=True), None
        if coverage is not None:
            rows_needed(coverage)
            if (intervals := self.intervals) is None:
                raise ValueError(
                    "This model has no intervals: it was fitted without them, on too few rows, or "
                    "on rows in parts. In Python, calibrate gives it some, from rows that it has "
                    "not seen."
                )
        scores, exposure = self._with_extras(X, encoded, exposure=exposure, offset=offset)
        outcomes = self.target.outcomes(scores, truth, exposure)
        if intervals is None or coverage is None:
            return outcomes
        lower, upper = intervals.bounds(encoded, outcomes.predicted, coverage, self.loss)
        return replace(outcomes, lower=lower, upper=upper)

    def outcomes_of(
        self, part: Partition, truth: Array | None = None, coverage: float | None = None
    ) -> Outcomes:
        """Of rows that are to be scored."""
        return self.outcomes(part.X, truth, part.exposure, coverage, part.offset)

    def with_remembered(self, X: Any, extras: Mapping[str, Any]) -> dict[str, Any]:
        """For each of these roles that is None, the name of its column, if X has that."""
        wanted = {k: v for k, v in self.roles.items() if k in extras and extras[k] is None}
        if any(extras.get(role) is not None for role in ("groups", "time")):
            wanted = {k: v for k, v in wanted.items() if k not in ("groups", "time")}
        wanted = {k: v for k, v in wanted.items() if k != "time" or not is_lazy(X)}
        found = {**extras, **{role: name for role, name in wanted.items() if has_column(X, name)}}
        name, value = found.get("event"), self.roles.get("event_value")
        if (
            value is not None
            and isinstance(name, str)
            and by_name([self.roles["event"]])(name) == 0
        ):
            found["event"] = {name: value}
        return found

    def required_extras(self, X: Any, **extras: Any) -> dict[str, Any]:
        """The exposure or offset to use. One that the model needs and lacks is refused."""
        extras = self.with_remembered(X, extras)
        self.require(**extras)
        return extras

    def require(self, **extras: Any) -> None:
        """Refuse an exposure or offset of None, if the fit had one."""
        had = {"exposure": self.target.has_exposure, "offset": self.target.has_offset}
        if role := next((k for k, given in extras.items() if had[k] and given is None), None):
            lacking = f" There is no column {self.roles[role]!r}." if role in self.roles else ""
            value, meaning = NEUTRAL[role]
            routing = "" if ON_COMMAND_LINE.get() else " " + ROUTING.replace("exposure", role)
            raise ValueError(
                f"The model was fitted with an {role}, so these rows need one too.{lacking} Give "
                f"the {role}, or {option(role, value)} for {meaning}.{routing}"
            )

    def rows_to_score(self, X: Any, y: Any, **extras: Any) -> Dataset:
        """Described as the training rows were. A named column stays in X if it is an input."""
        inputs = self.encoding.inputs.names or ()
        extras = self.with_remembered(X, extras)
        memory, order = self.spec.memory, self.encoding.date_order
        data = Dataset.of(X, y, memory=memory, inputs=inputs, date_order=order, **extras)
        data = with_mean_amounts(self.loss, data)
        part, series = data.whole, self.sampling.series
        is_unstated = "time" in extras and not data.has_groups
        if series is None or not (is_unstated and part) or part.sampling.time:
            return data
        table = self.with_unused_columns(part.X)
        days = dates_of(replace(part, X=table.native), self.encoding).get(series)
        return data if days is None else Dataset.in_memory(with_time(part, series, days))

    def for_predicting(self, *, intervals: bool = False) -> Model:
        """A copy with just what prediction needs, to send to other processes."""
        spec = replace(self.spec, verbose=False, cv=None)
        calibration = self.intervals if intervals else None
        return replace(self, spec=spec, progress=None, calibration=calibration, seen=self.profile)

    def _with_extras(self, X: Any, encoded: Matrix, **extras: Any) -> tuple[Array, Array | None]:
        """The scores with any offset, and the exposure. Those are values, or names of columns."""
        found = _read(X, self.required_extras(X, **extras), encoded.shape[0])
        scores = self.target.shifted(self.scores_of(encoded), found.get("offset"))
        return scores, found.get("exposure")

    def __getstate__(self) -> dict[str, Any]:
        # A copy of a view would no longer follow the weights.
        return {name: value for name, value in vars(self).items() if name != "coefficients"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __repr__(self) -> str:
        return f"<Model: {self.hypothesis!r} with {self.loss!r}, {self.result.status}>"


def _read(X: Any, extras: Mapping[str, Any], count: int) -> dict[str, Array]:
    """Those that are given, as values or as names of columns."""
    found = {}
    for role, given in extras.items():
        if isinstance(given, str):
            found[role] = READERS[role](read_column(as_table(X), given)[1], count)
        elif given is not None:
            check_indexes(X=X, **{role: given})
            found[role] = READERS[role](given, count)
    return found
