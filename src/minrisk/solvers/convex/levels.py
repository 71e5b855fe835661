"""Which categories of a problem are eliminated, as diagonal blocks of its Hessian."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from minrisk.linalg import Design
from minrisk.linalg.coded import CodedMatrix
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.costs import Costs, factor_cost
from minrisk.solvers.convex.duality_gap import free_rows

if TYPE_CHECKING:
    from minrisk.linalg.coded_elimination import Elimination, LevelBlocks

# A category is large if it has more columns than this.
LARGE = 100
# Each pair of eliminated categories takes a number for each row, so there are at most this many.
MAX_ELIMINATED = 5
# Each column that is left is regressed on the levels.
MAX_OTHERS = 500
# A step on all columns costs about this many factorizations.
FACTORS_PER_STEP = 10

_codes: WeakKeyDictionary[Design, CodedMatrix | None] = WeakKeyDictionary()
_factored: WeakKeyDictionary[Design, dict[bytes, Elimination]] = WeakKeyDictionary()


def codes_of(design: Design) -> CodedMatrix | None:
    """The rows with their categories as codes, if they are stored so or are sparse and have any."""
    if design.is_coded or not design.is_sparse:
        return design.stored if design.is_coded else None
    if design not in _codes:
        from minrisk.linalg.coded_detection import find_codes  # imports Numba

        _codes[design] = find_codes(design.X)
    return _codes[design]


def categories_to_eliminate(matrix: CodedMatrix) -> list[int]:
    """The largest first, or none if too many other columns would be left."""
    order = [int(k) for k in np.argsort(-matrix.sizes, kind="stable") if matrix.sizes[k]]
    sizes = matrix.sizes[order[:MAX_ELIMINATED]]
    if not order or sizes[0] <= LARGE or matrix.width - sizes.sum() > min(sizes[0], MAX_OTHERS):
        return []
    return order[:MAX_ELIMINATED]


def has_large_categories(problem: Problem) -> bool:
    """Whether eliminating them pays. Beside very many rows, a few hundred columns cost nothing."""
    rows, costs = problem.rows, Costs.of(problem)
    if rows.is_streamed or problem.loss.coupled or problem.loss.ties_rows or rows.columns <= LARGE:
        return False
    if FACTORS_PER_STEP * factor_cost(rows.columns) < costs.gradient:
        return False
    # Under a penalty, conjugate gradients serve a sparse matrix well without a search through it.
    if not (rows.design.is_coded or problem.penalty.free.sum() > LARGE):
        return False
    matrix = codes_of(rows.design)
    return matrix is not None and bool(categories_to_eliminate(matrix))


def level_blocks(problem: Problem) -> LevelBlocks:
    """Of a problem that has large categories."""
    from minrisk.linalg.coded_elimination import LevelBlocks  # imports Numba

    if known := _factored.get(problem.rows.design, {}).get(free_rows(problem).tobytes()):
        return known.blocks
    matrix = codes_of(problem.rows.design)
    assert matrix is not None
    return LevelBlocks(matrix, categories_to_eliminate(matrix), free_rows(problem))


def eliminate(problem: Problem, weights: Array, ridge: Array) -> Elimination:
    """The latest is kept with the design, since the proof needs its blocks or all of it."""
    from minrisk.linalg.coded_elimination import Elimination  # imports Numba

    design, key = problem.rows.design, free_rows(problem).tobytes()
    known = _factored.get(design, {}).get(key)
    if known and np.array_equal(known.weights, weights) and np.array_equal(known.ridge, ridge):
        return known
    _factored[design] = {key: (found := Elimination(level_blocks(problem), weights, ridge))}
    return found
