"""The gap is a bound at the limits of float64, judged against better points in 70 digits."""

from dataclasses import replace

import numpy as np
import pytest

from nasty_cases import NORMS, TWISTS, Nasty
from problems import TRAINABLE

ROWS = 24


def assert_true(verdict):
    assert verdict.overclaim <= 1e-14
    assert verdict.misreport <= verdict.gap + 1e-14
    assert (verdict.status == "optimal") == (not verdict.warning)


def assert_proven(verdict):
    assert_true(verdict)
    assert verdict.status == "optimal"
    assert verdict.gap < 1e-5


# Each loss meets each kind of norm that has a route of its own.
@pytest.mark.parametrize("norm", [None, "l2", "sparse"])
@pytest.mark.parametrize("loss", TRAINABLE)
def test_nearly_dependent_columns_are_solved_and_proven(loss, norm):
    turn = TRAINABLE.index(loss)
    norm = NORMS[2 + turn % 3] if norm == "sparse" else norm
    noise = 10.0 ** -(5 + turn % 5)
    assert_proven(Nasty.draw(loss, norm, ["dependent"], 0, noise, ROWS).judge())


@pytest.mark.parametrize("seed", range(14))
def test_the_gap_is_true_however_nasty_the_problem(seed):
    rng = np.random.default_rng(seed)
    twists = [TWISTS[seed % len(TWISTS)], str(rng.choice(TWISTS))]
    loss, norm = TRAINABLE[seed % len(TRAINABLE)], NORMS[rng.integers(len(NORMS))]
    assert_true(Nasty.draw(loss, norm, twists, seed, rows=ROWS).judge())


@pytest.mark.parametrize("seed", range(9))
def test_the_gap_is_true_under_bounds(seed):
    losses = [loss for loss in TRAINABLE if loss != "softmax"]
    twists = [TWISTS[seed % len(TWISTS)]]
    case = Nasty.draw(losses[seed % len(losses)], NORMS[seed % 5], twists, seed, rows=ROWS)
    assert_true(case.judge(bounded=True))


@pytest.mark.parametrize(
    ("loss", "norm"), [("squared", "l1"), ("absolute", "l2"), ("squared_hinge", "group_lasso")]
)
def test_a_huge_radius_is_solved_and_proven(loss, norm):
    assert_proven(Nasty.draw(loss, norm, ["dependent"], 0, 1e-8, ROWS).judge(constrained=True))


@pytest.mark.parametrize("loss", ["squared", "huber", "hinge"])
def test_l1_finds_a_column_that_varies_only_in_its_last_digits(loss):
    case = Nasty.draw(loss, "l1", ["offset"], 0, 1e-9, ROWS)
    assert_proven(replace(case, strength=1e-6, excluded=[]).judge())


def test_where_rounding_prevents_the_proof_the_warning_says_so_and_its_advice_works():
    case = replace(Nasty.draw("hinge", "l1", ["dependent"], 0, 3e-13, ROWS), strength=1e-16)
    verdict = case.judge()
    assert_true(verdict)
    assert "Rounding prevents" in verdict.warning
    assert_proven(replace(case, X=case.X[:, [0, 2, 3]], excluded=[]).judge())
    assert_proven(replace(case, strength=1e-3, excluded=[]).judge())


@pytest.mark.parametrize(("loss", "twist"), [("quantile", "offset"), ("huber", "dependent")])
def test_the_gap_covers_the_rounding_of_standardised_columns(loss, twist):
    case = replace(Nasty.draw(loss, None, [twist], 0, 1e-11, ROWS), is_sparse=False)
    assert_true(case.judge(encoder="auto"))
