"""Which task a file's target gives."""

import numpy as np
import polars as pl
import pytest

import minrisk as mr
from commands import run

pytestmark = pytest.mark.usefixtures("folder")
QUICK = "fit t.csv --target y --hypothesis linear --holdout 0 --interval 0"


def write(rng, values):
    x = rng.normal(size=120)
    y = np.take(values, (x + rng.normal(size=120)).argsort().argsort() * len(values) // 120)
    pl.DataFrame({"x": x, "y": y}).write_csv("t.csv")


@pytest.mark.parametrize("values", [[2, 1, 3], [2.0, 1.0, 3.0], [-1, 0, 1], range(100, 2700, 100)])
@pytest.mark.parametrize("options", ["", "--memory 2kB"])
def test_a_few_whole_numbers_are_asked_about(values, options, rng):
    write(rng, values)
    message = " ".join(run(f"{QUICK} {options}", status=1).stderr.split())
    assert "--task classification" in message
    assert "--task regression" in message


@pytest.mark.parametrize(
    ("values", "options", "kind"),
    [
        ([1, 2, 3], "--task regression", mr.Regressor),
        ([1, 2, 3], "--task classification", mr.Classifier),
        ([1, 2, 3], "--loss poisson", mr.Regressor),
        ([1, 2, 3], "--loss squared", mr.Regressor),
        ([1, 2, 3], "--loss ordinal", mr.Classifier),
        ([1, 2, 3], "--loss logistic", mr.Classifier),
        ([1, 2.5, 3], "", mr.Regressor),
        (range(40), "", mr.Regressor),
        ([1, 2], "", mr.Classifier),
    ],
)
def test_the_options_or_the_numbers_settle_the_task(values, options, kind, rng):
    write(rng, values)
    run(f"{QUICK} {options}")
    assert isinstance(mr.load("t.minrisk"), kind)
