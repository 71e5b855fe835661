"""Settings for the tests, and for the examples in docstrings and docs."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def independent():
    """An estimator with no `random_state` draws from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002
    yield
    plt.close("all")
