"""Long columns are read in pieces, and without copies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from minrisk.tables.encoding.label_counts import LabelCounts
from minrisk.tables.frames.frames import PandasTable
from minrisk.tables.frames.values import factorize


@pytest.mark.parametrize("levels", [3, 127, 1000, 2**15 - 1, 40_000])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_categorical_has_the_labels_and_counts_of_its_strings(levels, has_gaps, rng):
    codes = rng.integers(-has_gaps, levels - 2, 100_000)
    # One level is never used, and one comes only in the last row.
    codes[-1] = levels - 1
    column = pd.Categorical.from_codes(codes, [f"l{j}" for j in range(levels)])
    labels, found = factorize(PandasTable(pd.DataFrame({"a": column})), 0)
    expected, distinct = pd.factorize(np.asarray(column))
    assert labels == distinct.tolist()
    assert_array_equal(found, expected)

    weights, present = rng.random(len(codes)), expected >= 0
    counts = LabelCounts.of([*labels, "unused"], found, weights)
    assert_array_equal(counts.rows, [*np.bincount(expected[present]), 0])
    assert_array_equal(counts.totals[1, :-1], np.bincount(expected[present], weights[present]))
    assert_array_equal(counts.firsts[:-1], np.unique(expected, return_index=True)[1][has_gaps:])


def test_numbers_are_viewed_and_the_frame_stays_whole(rng):
    frame = pd.DataFrame(values := rng.normal(size=(100_000, 4)), columns=list("abcd"))
    frame.insert(0, "first", pd.Categorical.from_codes(np.zeros(len(frame), int), ["x"]))
    frame["last"] = 1
    before = frame.copy()
    numbers = PandasTable(frame).numbers(range(1, 5))
    assert_array_equal(numbers, values)
    assert np.shares_memory(numbers, frame["a"].to_numpy())
    assert_array_equal(PandasTable(frame).numbers(range(1, 6))[:, 4], 1)
    pd.testing.assert_frame_equal(frame, before)
