"""Reads `y`, as numbers or as class labels, and what comes with each row's target."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from minrisk.arrays import Array
from minrisk.encoding.categorical import match
from minrisk.encoding.matching import by_name
from minrisk.encoding.table import with_none
from minrisk.encoding.values import label_of
from minrisk.errors import counted, listing
from minrisk.limits import MAX_CLASSES
from minrisk.losses import Loss, Poisson
from minrisk.warning import warn

# Fractional labels are taken for a measurement once there are more kinds than this.
MAX_FRACTIONAL_CLASSES = 10
# More classes than this are taken for an identifier, if they have fewer rows each than this.
MANY_CLASSES, FEWEST_ROWS_PER_CLASS = 50, 1.5


def target_names(y: Any) -> list[str] | None:
    names: Any = y.columns if nw.dependencies.is_into_dataframe(y) else [getattr(y, "name", None)]
    return list(names) if all(isinstance(name, str) and name.strip() for name in names) else None


def in_trained_order(y: Any, model: Any) -> Any:
    """A frame of a fitted model's targets is matched to them by name."""
    if not nw.dependencies.is_into_dataframe(y) or len(labels := list(y.columns)) < 2:
        return y
    names, trained = target_names(y), getattr(model, "target_names_", None)
    places = list(map(by_name(names, distinct=trained), trained)) if names and trained else []
    if sorted(places) == list(range(len(labels))):
        return nw.from_native(y, eager_only=True)[:, places].to_native()
    is_shuffled = set(labels) == set(range(len(labels))) and labels != sorted(labels)
    if hasattr(model, "result_") and (
        is_shuffled or any(0 <= at != k for k, at in enumerate(places))
    ):
        warn(
            f"The columns of y, {listing(labels)}, cannot be matched to the model's targets by "
            "name, and are taken in their order."
        )
    return y


def as_given(values: Any) -> Array:
    """NumPy would drop a mask, and turn the numbers in a mixed list into text."""
    if isinstance(values, np.ma.MaskedArray):
        return values
    mixed = isinstance(values, list | tuple) and len({isinstance(at, str) for at in values}) > 1
    return np.asarray(values, dtype=object if mixed else None)


def read_numeric_targets(y: Any, rows: int) -> Array:
    values = _as_array(y, rows)
    if values.dtype.kind not in "biuf":
        cells = with_none(values.ravel().tolist())
        try:
            if values.dtype.kind in "Mm":
                raise TypeError(f"they are of type {values.dtype}")
            values = np.array(cells, dtype=np.float64).reshape(values.shape)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"A regressor needs numbers as targets, but {error}. For labels, use a classifier."
            ) from None
    _refuse_gaps((~np.isfinite(values)).reshape(rows, -1).sum(axis=1) > 0)
    return values.astype(np.float64, copy=False)


def read_labels(y: Any, rows: int) -> tuple[Array, Array]:
    """The distinct labels in order, and each row's position among them."""
    labels = _as_array(y, rows)
    if labels.ndim == 2:
        if labels.shape[1] > 1:
            raise ValueError(f"A classifier takes one column of labels, not {labels.shape[1]}.")
        warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning)
        labels = labels[:, 0]
    classes, codes = distinct_labels(labels)
    many = len(classes) > max(2, min(MAX_FRACTIONAL_CLASSES, rows // 2))
    if many and any(isinstance(label, float) and label % 1 for label in classes.tolist()):
        raise ValueError(
            f"Unknown label type: the target looks continuous, with {len(classes):,} distinct "
            "fractional values. Use a regressor, or give the labels as text."
        )
    return classes, codes


def distinct_labels(labels: Array) -> tuple[Array, Array]:
    if labels.dtype == object:
        return _factorize_objects(with_none(labels.tolist()))
    if labels.dtype.kind in "fMm":
        _refuse_gaps(~np.isfinite(labels))
    return np.unique(labels, return_inverse=True)


def check_class_count(classes: int, rows: int | None) -> None:
    """`rows` is None if there are more to come."""
    if rows is not None and classes > max(MANY_CLASSES, rows / FEWEST_ROWS_PER_CLASS):
        raise ValueError(
            f"The target has {classes:,} distinct values in {rows:,} rows, which is too many for "
            "classes. It looks like an identifier, or like a measurement for a regressor."
        )
    if classes > MAX_CLASSES:
        raise ValueError(
            f"The target has {classes:,} classes, and the limit is {MAX_CLASSES:,}. If it is a "
            "measurement, use a regressor."
        )


def match_labels(classes: Array, labels: Array) -> Array:
    """Each label's place among the classes, or -1. Spelling and type count as for a category."""
    exact = {label: place for place, label in enumerate(classes.tolist())}
    loose = match(*(list(map(label_of, some.tolist())) for some in (labels, classes)))
    pairs = zip(labels.tolist(), loose.tolist(), strict=False)
    return np.array([exact.get(label, max(place, -1)) for label, place in pairs], dtype=np.int64)


def class_of_each_row(classes: Array, y: Any, rows: int, *, quiet: bool = False) -> Array:
    """Places among a fitted model's classes, with -1 for a class that it does not know."""
    labels, codes = read_labels(y, rows)
    places = match_labels(classes, labels)
    if not quiet and (unknown := labels[places < 0].tolist()):
        warn(
            f"Classes that the model was not trained on count as errors: {listing(unknown)} "
            f"({counted(int((places[codes] < 0).sum()), 'row')})."
        )
    return np.asarray(places[codes])


def places_among(classes: Array, labels: Array) -> Array:
    places = match_labels(classes, labels)
    if strays := labels[places < 0].tolist():
        raise ValueError(
            f"y has {listing(strays)}, but the classes are {listing(classes.tolist(), 10)}. Name "
            "them all in the first call, with classes=."
        )
    return places


def read_groups(groups: Any, rows: int) -> Array | None:
    """A number for each row's group."""
    if groups is None:
        return None
    values = np.asarray(groups)
    if values.shape != (rows,):
        raise ValueError(f"groups has shape {values.shape}, but X has {counted(rows, 'row')}.")
    cells = with_none(values.tolist())
    if missing := cells.count(None):
        raise ValueError(f"groups is missing in {counted(missing, 'row')}.")
    return _factorize_objects(cells)[1]


def read_exposure(exposure: Any, rows: int, loss: Loss, counts: Array | None = None) -> Array:
    """`counts` are the weighted targets, if the exposure is for a fit."""
    if loss.name != Poisson.name:
        raise ValueError(f"An exposure is for the poisson loss, not {loss.name}.")
    values = np.asarray(exposure, dtype=np.float64)
    if values.shape not in ((), (rows,)):
        raise ValueError(f"exposure has shape {values.shape}, but X has {counted(rows, 'row')}.")
    values = np.full(rows, values)
    if wrong := int((~(np.isfinite(values) & (values >= 0))).sum()):
        raise ValueError(f"exposure is negative, missing or infinite in {counted(wrong, 'row')}.")
    if counts is not None and (impossible := int(counts[values == 0].any(axis=1).sum())):
        raise ValueError(f"exposure is 0 in {counted(impossible, 'row')} with a count above 0.")
    return values


def mention_a_missing_exposure(model: Any, exposure: Any) -> None:
    if getattr(model, "has_exposure_", False) and exposure is None:
        warn(
            "The model was fitted with an exposure, and these rows have none, so it is taken as "
            "1. Give exposure=."
        )


def weigh_classes(class_weight: Any, classes: Array, codes: Array, weights: Array) -> Array:
    """Multiply each row's weight by its class's."""
    if class_weight is None:
        return weights
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        factors = weights.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1.0)
    elif isinstance(class_weight, Mapping):
        labels = classes.tolist()
        unknown = [label for label in class_weight if label not in labels]
        # A fold may lack a class. Then, though, every class that it has is accounted for.
        if unknown and not all(label in class_weight for label in labels):
            raise ValueError(
                f"class_weight names {listing(unknown)}, but the classes are {listing(labels, 10)}."
            )
        factors = np.array([class_weight.get(label, 1.0) for label in labels], dtype=np.float64)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError("Class weights must be finite and not negative.")
    else:
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    return np.asarray(weights * factors[codes])


def _as_array(y: Any, rows: int) -> Array:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise TypeError("The target y must be dense, not sparse.")
    if isinstance(y, np.ma.MaskedArray):
        _refuse_gaps(np.ma.getmaskarray(y).reshape(len(y), -1).sum(axis=1) > 0)
    values = np.asarray(as_given(y))
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if values.ndim not in (1, 2) or len(values) != rows or not values.size:
        raise ValueError(f"X has {counted(rows, 'row')}, but y has shape {values.shape}.")
    return values


def _factorize_objects(cells: list[Any]) -> tuple[Array, Array]:
    _refuse_gaps(np.array([cell is None for cell in cells]))
    distinct = list(dict.fromkeys(cells))
    try:
        distinct.sort()
    except TypeError:
        distinct.sort(key=lambda label: (type(label).__name__, str(label)))
    position = {label: code for code, label in enumerate(distinct)}
    codes = np.fromiter(map(position.__getitem__, cells), np.int64, len(cells))
    return np.fromiter(distinct, object, len(distinct)), codes


def _refuse_gaps(missing: Array) -> None:
    if missing.any():
        raise ValueError(
            f"The target y is missing, NaN or infinity in {counted(int(missing.sum()), 'row')}, "
            f"from row {missing.argmax() + 1}. Leave such rows out."
        )
