"""Follows docs/extending.md in a copy of the package."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest

import minrisk as mr
from manual import ROOT, blocks, shell_lines, text_of

# Runs the page's command, and then trains a network on the pieces that its model file holds.
SCRIPT = """
import sys, numpy as np, minrisk as mr, minrisk.cli
minrisk.cli.app(sys.argv[1:], standalone_mode=False)
saved, X = mr.load("depth.minrisk"), np.linspace(-2, 2, 200)[:, None]
network = mr.Regressor(mr.MLP(16), saved.loss, saved.regularizer, mr.Adam(0.03), random_state=0)
print(network.fit(X, abs(X[:, 0])).score(X, abs(X[:, 0])), file=sys.stderr)
"""


def optimum(penguins):
    table = penguins.drop_nulls("bill_depth_mm")
    encoder = mr.TableEncoder()
    X = encoder.fit_transform(table.drop("bill_depth_mm"))
    theta = cp.Variable(X.shape[1])
    r = X @ theta + cp.Variable() - table["bill_depth_mm"].to_numpy()
    penalty = 0.01 * (cp.norm1(theta) + cp.sum_squares(cp.pos(cp.abs(theta) - 1)) / 2)
    return cp.Problem(cp.Minimize(cp.mean(cp.logistic(2 * r) - r) - np.log(2) + penalty)).solve()


@pytest.mark.filterwarnings("ignore::minrisk.DataWarning")
def test_a_loss_and_a_regularizer_each_touch_one_file(tmp_path, penguins_csv):
    shutil.copytree(mr.__path__[0], tmp_path / "src" / "minrisk")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    files = re.findall(r"Add this to `(.*)`", text_of("extending.md"))
    for name, code in zip(files, blocks("extending.md", "python"), strict=True):
        with (tmp_path / name).open("a", encoding="utf-8") as module:
            module.write("\n\n" + code)
    (command,) = shell_lines("extending.md")
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *shlex.split(command)[1:]],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "src")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    fit = json.loads(done.stdout)
    assert fit["status"] == "optimal"
    assert fit["objective"] == pytest.approx(optimum(mr.read_table(penguins_csv)), abs=1e-6)
    assert float(done.stderr.split()[-1]) > 0.9
