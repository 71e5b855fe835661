from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def penguins_csv():
    return Path(__file__).parents[1] / "examples" / "penguins.csv"
