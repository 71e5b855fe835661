"""Correct digits of least squares on NIST's nine linear regression sets.

    python benchmarks/nist_digits.py FOLDER

FOLDER holds each set as NAME.csv, with the column y and then x, and exact.json, which maps each
name to its polynomial's `degree` and the certified `coefficients`, intercept first.
"""

import json
import sys
from pathlib import Path

import numpy as np

import minrisk as mr


def digits(path, degree, coefficients):
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    X = table[:, 1:] if table.shape[1] > 2 else table[:, 1:] ** np.arange(1, degree + 1)
    model = mr.Regressor(regularizer=None).fit(X, table[:, 0])
    errors = np.append(model.intercept_, model.coef_) / np.array(coefficients, dtype=float) - 1
    return -np.log10(max(abs(errors).max(), 1e-15))


def main(folder):
    missed = False
    for name, exact in json.loads((folder / "exact.json").read_text()).items():
        found = digits(folder / f"{name}.csv", exact["degree"], exact["coefficients"])
        missed |= found < (7 if name == "filip" else 12)
        print(f"{name:10} {found:4.1f}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
