"""Every kind of block gives the products of the dense matrix that it stands for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from minrisk.linalg import DenseBlock
from minrisk.linalg.coded import CodedMatrix
from minrisk.linalg.coded_block import CodedBlock
from minrisk.linalg.sparse import SparseBlock

ROWS, WIDTH = 60, 12


def table(numbers):
    """Two categories, in columns 1 to 5 and 7 to 10. Some rows have none of their levels."""
    rng, places = np.random.default_rng(0), np.array([0, 6, 11][:numbers], dtype=np.int64)
    codes = np.column_stack([rng.integers(1, 6, ROWS), rng.integers(7, 11, ROWS)])
    codes[rng.random(codes.shape) < 0.2] = WIDTH
    values, dense = rng.normal(size=(ROWS, numbers)), np.zeros((ROWS, WIDTH + 1))
    dense[:, places], dense[np.arange(ROWS)[:, None], codes] = values, 1.0
    return CodedMatrix(values, places, codes.astype(np.uint32), WIDTH), dense[:, :-1]


BLOCKS = {
    "coded": lambda coded, dense: CodedBlock(coded),
    "sparse": lambda coded, dense: SparseBlock.of(sparse.csr_array(dense), slice(0, ROWS)),
    "written out": lambda coded, dense: SparseBlock.of(coded.tocsr(), slice(0, ROWS)),
    "dense": lambda coded, dense: DenseBlock(dense),
    "dense by columns": lambda coded, dense: DenseBlock(np.asfortranarray(dense)),
}


@pytest.mark.parametrize("kind", BLOCKS)
@pytest.mark.parametrize(("numbers", "outputs"), [(0, 1), (3, 1), (0, 3), (3, 5), (0, 8), (3, 21)])
@pytest.mark.parametrize("columns", [None, [9, 0, 2, 3], [4]])
def test_products(kind, numbers, outputs, columns):
    coded, X = table(numbers)
    block, rng = BLOCKS[kind](coded, X), np.random.default_rng(1)
    if columns:
        block, X = block.select(np.array(columns)), X[:, columns]
    weights, values = rng.normal(size=(X.shape[1], outputs)), rng.normal(size=(ROWS, outputs))
    assert_allclose(block.matvec(weights), X @ weights, atol=1e-12)
    assert_allclose(block.rmatvec(values), X.T @ values, atol=1e-12)
    assert_allclose(block.squared().matvec(weights), X**2 @ weights, atol=1e-12)
    assert_allclose(block.squared_rmatvec(values), (X**2).T @ values, atol=1e-12)
    each, ones = rng.random(ROWS), np.column_stack([X, np.ones(ROWS)])
    assert_allclose(block.gram(each), ones.T @ (each[:, None] * ones), atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 5, 12])
def test_the_gram_matrix_of_many_short_rows(width, dtype, rng):
    values, weights = rng.normal(size=(40_000, width)).astype(dtype), rng.random(40_000)
    with_ones = np.column_stack([values, np.ones(len(values))])
    gram = DenseBlock(values).gram(weights)
    assert_allclose(gram, (with_ones.T * weights) @ with_ones, atol=1e-9)
    assert (gram == gram.T).all()
