"""Finds columns: those that a user names, and at prediction those that training saw."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from difflib import get_close_matches
from functools import cache, partial
from numbers import Integral
from typing import Any

import numpy as np

from minrisk.encoding.spellings import loosely, name_key
from minrisk.encoding.table import Table
from minrisk.errors import listing
from minrisk.warning import warn


def find_columns(wanted: Any, labels: Sequence[str]) -> list[int]:
    """The positions of columns given by name or position, alone or in a list."""
    if wanted is None or (isinstance(wanted, tuple | list) and not wanted):
        return []
    return column_finder(labels)(wanted)


def column_finder(labels: Sequence[str]) -> Callable[[Any], list[int]]:
    """`find_columns`, for many calls on the same labels."""
    return partial(_find, labels, by_name(labels))


def _find(labels: Sequence[str], position_of: Callable[[str], int], wanted: Any) -> list[int]:
    found = []
    for key in wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]:
        # A column that is named 2020 goes before the column at that position.
        if position_of(str(key)) >= 0:
            found.append(position_of(str(key)))
        elif (
            isinstance(key, Integral)
            and not isinstance(key, bool)
            and -len(labels) <= int(key) < len(labels)
        ):
            found.append(int(key) % len(labels))
        else:
            close = get_close_matches(str(key), labels, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"There are {listing(labels, 10)}."
            raise ValueError(f"There is no column {key!r}. {hint}")
    return found


def remember_columns(estimator: Any, table: Table) -> None:
    """Set scikit-learn's `n_features_in_` and `feature_names_in_`, and `numbered_columns_`."""
    estimator.n_features_in_ = table.shape[1]
    vars(estimator).pop("feature_names_in_", None)
    vars(estimator).pop("numbered_columns_", None)
    if table.is_numbered:
        estimator.numbered_columns_ = True
    if table.names is not None:
        estimator.feature_names_in_ = np.array(table.names, dtype=object)


def locate_columns(estimator: Any, table: Table, unused: Collection[int] = ()) -> Sequence[int]:
    """Where each training column is in a new table: by name if both have names, else by position.

    Columns that are `unused` may be absent, and are then given as -1.
    """
    trained = getattr(estimator, "feature_names_in_", None)
    if (found := _by_number(estimator, table, unused)) is not None:
        return found
    if trained is not None and table.names is not None:
        found = list(map(by_name(table.names, distinct=trained), trained))
        if absent := [trained[j] for j, at in enumerate(found) if at < 0 and j not in unused]:
            raise ValueError(f"The model needs columns that are not here: {listing(absent, 10)}.")
        return found
    if table.shape[1] != estimator.n_features_in_:
        raise ValueError(
            f"X has {table.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input."
        )
    if trained is not None:
        warn(
            "X has no column names, though training had. Its columns are taken to be in the same "
            "order."
        )
    elif any(number.isdecimal() and number != str(j) for j, number in enumerate(_numbers(table))):
        warn(
            f"X has the columns {listing(table.names or [])}, and the model knows its columns "
            "only by position. They are taken in the order in which they stand."
        )
    return range(table.shape[1])


def _by_number(estimator: Any, table: Table, unused: Collection[int]) -> list[int] | None:
    """If one of two frames has just the labels 0, 1, 2, they count where they match the other's."""
    if table.is_numbered and hasattr(estimator, "feature_names_in_"):
        wanted, labels = list(estimator.feature_names_in_), list(map(str, range(table.shape[1])))
    elif table.names is not None and hasattr(estimator, "numbered_columns_"):
        wanted, labels = list(map(str, range(estimator.n_features_in_))), _numbers(table)
    else:
        return None
    place_of = {label: place for place, label in enumerate(labels)}
    found = [place_of.get(label, -1) for label in wanted]
    # With as many columns as before and other labels, they may just have been renumbered.
    spare = unused if len(labels) != len(wanted) else ()
    return found if all(at >= 0 or j in spare for j, at in enumerate(found)) else None


def _numbers(table: Table) -> list[str]:
    return [name.removesuffix(".0") for name in table.names or ()]


def by_name(names: Sequence[str], distinct: Collection[str] = ()) -> Callable[[str], int]:
    """Look up a position, or -1. Case and spacing are ignored, unless they tell names apart."""
    exact = {name: position for position, name in enumerate(names)}

    @cache
    def loose(key: Callable[[str], str]) -> dict[str, int]:
        spellings = Counter(map(key, names)) | Counter(map(key, distinct))
        return {key(name): at for name, at in exact.items() if spellings[key(name)] == 1}

    def position_of(name: str) -> int:
        if name in exact:
            return exact[name]
        return loose(loosely).get(loosely(name), loose(name_key).get(name_key(name), -1))

    return position_of
