"""Rows are paired with their targets by position. This notices signs that they should not be."""

from itertools import combinations
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from minrisk.warning import warn


def mention_other_orders(**given: Any) -> None:
    """Compares the indexes of those arguments that are pandas frames or series."""
    indexes = [(role, values.index) for role, values in given.items() if has_an_index(values)]
    for (other_role, other), (role, index) in combinations(indexes, 2):
        if len(index) == len(other) and _disagree(index, other):
            warn(
                f"{other_role} has its index in another order than {role}, or other labels in "
                f"it. Rows are paired by position. Give {role}.loc[{other_role}.index] to pair "
                f"them by label, or {role}.to_numpy() if their positions are right."
            )
            return


def has_an_index(values: Any) -> bool:
    pandas = nw.dependencies.get_pandas()
    return pandas is not None and isinstance(values, pandas.DataFrame | pandas.Series)


def _disagree(one: Any, other: Any) -> bool:
    if one.equals(other):
        return False
    # An index that only counts the rows says nothing, unless the other has the same labels.
    for counting, labelled in ((one, other), (other, one)):
        if counting.dtype.kind in "iu" and np.array_equal(counting, np.arange(len(counting))):
            return bool(
                labelled.nlevels == 1 and labelled.is_unique and labelled.isin(counting).all()
            )
    return True
