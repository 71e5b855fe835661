"""Strings of one length, one-hot by position."""

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minrisk as mr


def dna(rng, rows=200, length=9):
    letters = rng.choice(list("ACGT"), (rows, length))
    return pd.DataFrame({"s": ["".join(row) for row in letters]}), pd.DataFrame(letters)


@pytest.mark.parametrize("drop_reference", [False, True])
def test_a_sequence_is_encoded_as_its_letters_would_be(drop_reference, rng):
    X, letters = dna(rng)
    encoder = mr.TableEncoder(sequence="s", drop_reference=drop_reference)
    expected = pd.get_dummies(letters, drop_first=drop_reference)
    assert_array_equal(encoder.fit_transform(X), expected)
    assert_array_equal(encoder.transform(X.map(lambda s: f" {s.lower()}")), expected)
    assert encoder.get_feature_names_out()[-1] == "s[9]=T"


def test_gaps_new_letters_and_other_lengths():
    encoder = mr.TableEncoder(sequence=0).fit([["A-C"], ["CAA"], [None], ["NA"]])
    assert encoder.get_feature_names_out()[[0, 1, -1]].tolist() == [
        "x0[1]=-",
        "x0[1]=A",
        "x0 is missing",
    ]
    with pytest.warns(mr.DataWarning, match=r"'N' \(2 rows\)\. It matches no letter"):
        matrix = encoder.transform([["ANC"], ["ANC"], [None]])
    assert [np.flatnonzero(row).tolist() for row in matrix] == [[1, 8], [1, 8], [9]]
    with pytest.raises(ValueError, match="3 letters in training, and 'ACCA' has 4"):
        encoder.transform([["ACCA"]])
    with pytest.raises(ValueError, match="2 have 3 letters and row 2 has 2"):
        encoder.fit([["ACC"], ["AC"], ["CCA"]])


@pytest.mark.parametrize("options", [{"regularizer": mr.GroupLasso(0.1)}, {"max_columns": 2}])
def test_positions_are_selected_whole(options, rng):
    X, letters = dna(rng)
    y = 1.0 * (letters[1] == "A") + (letters[6] == "T") + rng.normal(0, 0.1, 200)
    model = mr.Regressor(encoder=mr.TableEncoder(sequence="s"), intervals=False, **options)
    assert np.flatnonzero(model.fit(X, y).coef_).tolist() == [4, 5, 6, 7, 24, 25, 26, 27]


def test_a_sequence_without_a_role_is_pointed_out(rng):
    with pytest.warns(mr.DataWarning, match=r"is left out.*sequence=\['s'\]"):
        mr.TableEncoder().fit(dna(rng)[0].assign(x=rng.random(200)))


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("memory", [None, "10kB"])
def test_a_file_of_sequences_is_fitted_saved_and_exported(memory, rng):
    X, letters = dna(rng, 400)
    X.loc[:2, "s"] = None
    pl.from_pandas(X.assign(y=(letters[4] == "G") + rng.normal(0, 0.01, 400))).write_csv("t.csv")
    options = {"hypothesis": "linear", "regularizer": mr.L2(1e-3), "holdout": 0, "interval": 0}
    mr.fit_file("t.csv", "y", sequence="s", memory=memory, output="m.minrisk", **options)
    model, cells = mr.load("m.minrisk"), ["AAAAGAAAA", " ccccgcccc", "GGGGTGGGG", "", "ACG"]
    expected = model.predict(pd.DataFrame({"s": cells[:4]}))
    assert_allclose(expected[:3], [1, 1, 0], atol=0.05)
    session = onnxruntime.InferenceSession(mr.to_onnx(model).SerializeToString())
    (found,) = session.run(None, {"s": np.array(cells, object)[:, None]})
    assert_allclose(found, [*expected, np.nan])
