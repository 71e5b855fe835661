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
    """Set scikit-learn's `n_features_in_` and `feature_names_in_`."""
    estimator.n_features_in_ = table.shape[1]
    vars(estimator).pop("feature_names_in_", None)
    if table.names is not None:
        estimator.feature_names_in_ = np.array(table.names, dtype=object)


def locate_columns(estimator: Any, table: Table, unused: Collection[int] = ()) -> list[int]:
    """Where each training column is in a new table: by name if both have names, else by position.

    Columns that are `unused` may be absent, and are then given as -1.
    """
    trained = getattr(estimator, "feature_names_in_", None)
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
    return list(range(table.shape[1]))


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
