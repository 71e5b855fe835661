"""Double descent: the test error peaks where the model first fits every row, and falls again.

The model is a network whose hidden layer is random and fixed, so its output layer is least
squares. With more units than rows, minrisk returns the shortest of the weights that fit exactly.
The data are simulated. Belkin, Hsu, Ma and Mandal (2019), Reconciling modern machine-learning
practice and the classical bias-variance trade-off.
"""

import matplotlib.pyplot as plt
import numpy as np

import minrisk as mr
from common import run

ROWS, COLUMNS, DRAWS = 40, 8, 9
WIDTHS = [1, 2, 4, 8, 12, 16, 22, 28, 34, 40, 46, 56, 80, 140, 300, 800]


def errors_by_width(rng):
    """The mean squared error on the training rows and on 300 others, for one simulated table."""
    X = rng.normal(size=(ROWS + 300, COLUMNS))
    y = X.sum(axis=1) / COLUMNS**0.5 + rng.normal(0, 0.2, len(X))
    units = np.maximum(0, X @ rng.normal(size=(COLUMNS, max(WIDTHS))))
    model = mr.Regressor(
        mr.Linear(intercept=False), regularizer=None, encoder=None, intervals=False
    )
    for width in WIDTHS:
        weights = model.fit(units[:ROWS, :width], y[:ROWS]).coef_
        squares = (units[:, :width] @ weights - y) ** 2
        yield squares[:ROWS].mean(), squares[ROWS:].mean()


def draw(seed=0):
    rng = np.random.default_rng(seed)
    errors = np.array([list(errors_by_width(rng)) for _ in range(DRAWS)])
    # Near the peak, one unlucky table would swamp a mean.
    training, test = np.median(errors, axis=0).T
    for width, on_training, on_test in zip(WIDTHS, training, test, strict=True):
        print(f"width {width}: training error {on_training:.3f}, test error {on_test:.3f}")

    figure, (top, bottom) = plt.subplots(
        2, figsize=(8, 5.6), sharex=True, height_ratios=[3, 1], layout="constrained"
    )
    top.loglog(
        WIDTHS, test, "o-", color="C1", label=f"median of {DRAWS} tables, and their middle half"
    )
    top.fill_between(
        WIDTHS, *np.percentile(errors[..., 1], [25, 75], axis=0), color="C1", alpha=0.2, lw=0
    )
    narrow = test[np.less(WIDTHS, ROWS)].min()
    top.axhline(narrow, color="grey", linestyle=":", label="the best with fewer units than rows")
    top.axvline(ROWS, color="black", linestyle="--", lw=1, label=f"as many units as rows ({ROWS})")
    top.set(ylabel="test error", title="Past the peak, wider models beat the best narrow one")
    top.legend(frameon=False, loc="upper left")
    bottom.plot(WIDTHS, training, "o-")
    bottom.axvline(ROWS, color="black", linestyle="--", lw=1)
    bottom.set(xlabel="number of random ReLU units", ylabel="training error")
    bottom.xaxis.set_major_formatter("{x:g}")
    top.yaxis.set_major_formatter("{x:g}")
    return figure


if __name__ == "__main__":
    run(draw)
