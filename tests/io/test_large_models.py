"""Any model within the stated limits is saved and loaded."""

import numpy as np
import pytest
import safetensors
from numpy.testing import assert_array_equal
from scipy import sparse

import minrisk as mr
from minrisk.io.model_file import container
from minrisk.io.model_file.codec import decode, encode
from minrisk.tables.encoding.columns import Column


@pytest.mark.parametrize(
    "pieces",
    [
        {"regularizer": mr.L2(0.1)},
        {"regularizer": mr.L1(0.001), "solver": mr.Adam(epochs=2)},
        {"hypothesis": mr.MLP((4,)), "regularizer": mr.L2(0.01), "solver": mr.Adam(epochs=2)},
        {"hypothesis": mr.Kernel(), "regularizer": mr.L2(0.1)},
        {"hypothesis": "mlp", "max_iter": 1, "effort": 0.01},
    ],
    ids=["exact", "adam", "network", "kernel", "default network"],
)
def test_empty_columns_take_no_space(pieces, tmp_path, rng):
    places, sizes = (np.arange(300) // 5, rng.integers(0, 100, 300)), []
    for width in (10_000, 60_000):
        X = sparse.csr_array((np.ones(300), places), (60, width))
        model = mr.Classifier(**pieces, random_state=0).fit(X, X[:, :50].sum(axis=1) > 2)
        mr.save(model, path := tmp_path / "m")
        sizes.append(path.stat().st_size)
        new = X + sparse.random_array(X.shape, density=0.001, rng=rng)
        assert_array_equal(mr.load(path).predict_proba(new), model.predict_proba(new))
    assert sizes[1] - sizes[0] < 10_000


def test_a_network_takes_no_notice_of_columns_that_were_empty_in_training(rng):
    X = sparse.csr_array(np.pad(rng.normal(size=(40, 3)), [(0, 0), (0, 5)]))
    model = mr.Regressor(mr.MLP((4,)), solver=mr.Adam(epochs=3)).fit(X, rng.normal(size=40))
    new = X + sparse.csr_array(np.pad(np.ones((40, 5)), [(0, 0), (3, 0)]))
    assert_array_equal(model.predict(new), model.predict(X))


@pytest.mark.parametrize("fill", [0.0, -0.0, np.nan, -np.inf, 1.0])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_array_of_mostly_one_value_comes_back_bit_for_bit(fill, dtype):
    array, tensors = np.full((5000, 3), fill, dtype, order="F"), {}
    array[[0, 7, 4999]] = [[0.0, -0.0, np.nan], [1, 2, 3], [np.inf, 1e-30, -1]]
    found = decode(encode(array, "a", tensors), tensors)
    assert sum(tensor.nbytes for tensor in tensors.values()) < 100
    assert (found.shape, found.dtype, found.tobytes()) == (array.shape, dtype, array.tobytes())


@pytest.mark.parametrize("fill", [0.0, 1.0])
def test_a_few_bytes_cannot_claim_all_memory(fill):
    document = encode(np.full(5000, fill), "a", tensors := {})
    with pytest.raises(ValueError, match="too large"):
        decode(document | {"shape": [10**6, 10**6]}, tensors)


def test_sparse_columns_are_a_sequence_of_columns():
    encoder = mr.TableEncoder().fit(sparse.eye_array(3, format="csr"))
    columns, expected = encoder.columns_, [Column(f"x{j}", "real") for j in range(3)]
    assert columns == list(columns) == expected
    assert (len(columns), columns[-1], columns[1:]) == (3, expected[2], expected[1:])
    assert_array_equal(encoder.transform([[1, np.pi, 3]]), [[1, np.pi, 3]])


def test_a_document_too_long_for_the_header_is_a_tensor(tmp_path, monkeypatch):
    monkeypatch.setattr(container, "MAX_DOCUMENT_IN_HEADER", 100)
    X = [["red"], ["grün"]] * 3
    model = mr.Regressor(regularizer=mr.L2(0.1)).fit(X, [1, 2] * 3)
    mr.save(model, path := tmp_path / "m")
    with safetensors.safe_open(path, framework="numpy") as file:
        assert "model" not in file.metadata()
    assert_array_equal(mr.load(path).predict(X), model.predict(X))
    path.write_bytes(path.read_bytes().replace(b'"red"', b'"rod"'))
    with pytest.raises(ValueError, match="checksum"):
        mr.load(path)
