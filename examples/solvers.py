"""GD, SGD and the closed form on one problem, and one L2 fit stated in three ways."""

import numpy as np
from sklearn.datasets import load_diabetes

import minrisk as mr
from common import panels, run


def draw():
    data = load_diabetes(scaled=False)
    X, y = data.data, data.target
    figure, (convergence, views, shrinkage) = panels(3)

    solvers = {"GD": mr.GD(0.1, 300), "SGD": mr.SGD(0.02, 16, 300), "closed form": "normal"}
    models = {
        name: mr.Regressor(regularizer=mr.L2(0.1), solver=solver, random_state=0).fit(X, y)
        for name, solver in solvers.items()
    }
    for name, model in models.items():
        print(f"{name}: objective {model.result_.objective:.1f}")
    mr.plots.solvers(models, convergence).set_title("SGD nears the optimum in fewer passes than GD")

    fitted = models["closed form"].regularizer_
    equivalents = {
        f"penalty {fitted.strength:.3g}": mr.L2(fitted.strength),
        f"radius {fitted.radius:.3g}": mr.L2(radius=fitted.radius),
        f"prior scale {fitted.prior_scale:.3g}": mr.L2(prior_scale=fitted.prior_scale),
    }
    for (name, regularizer), marker in zip(equivalents.items(), "o+x", strict=True):
        weights = mr.Regressor(regularizer=regularizer).fit(X, y).coef_
        distance = np.abs(weights - models["closed form"].coef_).max()
        print(f"{name}: the weights differ by {distance:.0e}")
        standardised = weights * X.std(axis=0)
        views.plot(
            data.feature_names, standardised, marker, markersize=11, fillstyle="none", label=name
        )
    views.set(xlabel="column", ylabel="weight of the standardised column")
    views.set_title("Penalty, constraint and prior give one fit")
    views.legend(frameon=False)

    mr.plots.l2_shrinkage(mr.l2_shrinkage(models["closed form"], X, y), shrinkage)
    shrinkage.set_title("L2 shrinks the flat directions most")
    return figure


if __name__ == "__main__":
    run(draw, data="diabetes, from scikit-learn")
