"""Settings for the tests, and for the examples in docstrings and docs."""

import gc
import os

# The tests run in a process per core, where threads that spin while they wait only take time.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

matplotlib.use("agg")


def pytest_collection_finish():
    """The imported libraries stay, so the garbage collector need not search them again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def independent():
    """An estimator with no `random_state` draws from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002
    yield
    plt.close("all")
