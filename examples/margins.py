"""An SVM's margins and its support vectors, under a weak and a strong penalty.

The support vectors are the rows on or inside the margin, or on the wrong side. They alone decide
the boundary. The data are simulated.
"""

import numpy as np

import minrisk as mr
from common import panels, run


def fit_svm(X, y, strength):
    return mr.Classifier(loss="hinge", regularizer=mr.L2(strength), encoder=None, tol=1e-10).fit(
        X, y
    )


def draw(seed=0):
    y = np.repeat([-1, 1], 40)
    X = np.random.default_rng(seed).normal(0, 0.65, (80, 2)) + np.outer(y, [1.5, 1])
    corners = np.stack(np.meshgrid([-4, 4], [-3.2, 3.2]), axis=-1)

    figure, axes = panels(2)
    for ax, strength in zip(axes, (0.003, 0.3), strict=True):
        svm = fit_svm(X, y, strength)
        support = y * svm.decision_function(X) <= 1 + 1e-5
        width = 2 / np.linalg.norm(svm.coef_)
        # The loss is a mean, so fewer rows need a greater strength to state the same problem.
        alone = fit_svm(X[support], y[support], strength / support.mean())
        change = np.abs(alone.coef_ - svm.coef_).max()
        print(
            f"strength {strength}: width {width:.2f}, {support.sum()} support vectors. "
            f"Without the other rows, the weights move by {change:.0e}"
        )

        scores = svm.decision_function(corners.reshape(4, 2)).reshape(2, 2)
        plane = corners[..., 0], corners[..., 1], scores
        ax.contourf(*plane, [-1, 1], colors="whitesmoke")
        ax.contour(*plane, [-1, 0, 1], colors="black", linestyles=["--", "-", "--"], linewidths=1)
        ax.scatter(*X.T, c=np.where(y > 0, "C1", "C0"), s=18)
        ax.scatter(
            *X[support].T, s=90, facecolors="none", edgecolors="black", label="support vector"
        )
        ax.set(xlabel="first column", ylabel="second column", aspect="equal")
        ax.set_title(f"λ = {strength}: {width:.1f} wide, {support.sum()} support vectors")
        ax.legend(loc="lower left", frameon=False)
    figure.suptitle("A stronger penalty widens the margin, which then rests on more rows")
    return figure


if __name__ == "__main__":
    run(draw)
