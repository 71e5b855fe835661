import gc
import importlib
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import minrisk as mr

# Many tests start a process, and each would compile the same modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def pytest_collection_finish():
    """The tests and their imports live to the end, so the garbage collector can skip them."""
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded_global_generator():
    """A fit with no `random_state` draws its seed from it, and would differ between runs."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """So that a small table with little `memory` is streamed in many parts."""
    monkeypatch.setattr("minrisk.tables.dataset.budget.MIN_CELLS", 2**8)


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


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def folder(tmp_path, monkeypatch, penguins_csv):
    """Work in an empty folder that has penguins.csv."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(penguins_csv, tmp_path)


@pytest.fixture
def brief_training(monkeypatch):
    """For tests of what is done with the default network, and not of how well it learns."""
    # The search is imported first, so that it keeps its own MIN_EPOCHS.
    importlib.import_module("minrisk.fitting.default_network.search")
    brief = {"MAX_WEIGHTS": 0, "EPOCHS": 2, "MIN_STEPS": 0, "MIN_EPOCHS": 2}
    for name, value in brief.items():
        monkeypatch.setattr(f"minrisk.fitting.default_network.config.{name}", value)
