from pathlib import Path

import numpy as np
import pytest

import minrisk as mr


@pytest.fixture(autouse=True)
def repeatable():
    """An estimator with no `random_state` draws from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def penguins_csv():
    return Path(__file__).parents[1] / "examples" / "penguins.csv"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return mr.read_table(path, **options).to_dict(as_series=False)

    return read
