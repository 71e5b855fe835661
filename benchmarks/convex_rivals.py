"""Each specialist, set to minrisk's objective. It takes a tolerance, and gives its weights."""

import cvxpy as cp
import glum
import numpy as np
import skglm
from sklearn import linear_model, svm
from statsmodels.regression.quantile_regression import QuantReg

MANY = 100_000


def _fitted(build):
    def fit(problem, tol):
        model = build(problem, tol).fit(problem.X, problem.y)
        return model.coef_, model.intercept_

    return fit


def _inverse_strength(problem):
    return 1 / (len(problem.y) * (problem.l1 or problem.l2))


def _logistic(solver):
    return _fitted(
        lambda problem, tol: linear_model.LogisticRegression(
            C=_inverse_strength(problem),
            l1_ratio=float(problem.l1 > 0),
            fit_intercept=problem.intercept,
            solver=solver,
            tol=tol,
            max_iter=MANY,
            random_state=0,
        )
    )


def _glum(family):
    def fit(problem, tol):
        y = problem.y > 0 if family == "binomial" else problem.y
        model = glum.GeneralizedLinearRegressor(
            family=family,
            alpha=problem.l1 or problem.l2,
            l1_ratio=float(problem.l1 > 0),
            gradient_tol=tol,
        ).fit(problem.X, y.astype(float))
        return model.coef_, model.intercept_

    return fit


def _skglm(datafit, solver):
    return _fitted(
        lambda problem, tol: skglm.GeneralizedLinearEstimator(
            datafit(),
            skglm.penalties.L1(problem.l1),
            solver(tol=tol, fit_intercept=problem.intercept),
        )
    )


def _clarabel(problem, tol):
    coef, intercept = cp.Variable(problem.X.shape[1]), cp.Variable()
    scores, y = problem.X @ coef + intercept, problem.y
    loss = cp.pos(1 - cp.multiply(y, scores))
    objective = cp.sum(loss) / len(y) + problem.l1 * cp.norm1(coef)
    cp.Problem(cp.Minimize(objective)).solve(
        cp.CLARABEL, tol_gap_abs=tol, tol_gap_rel=tol, tol_feas=tol
    )
    return coef.value, intercept.value


def _statsmodels(problem, tol):
    with_ones = np.column_stack([problem.X, np.ones(len(problem.y))])
    weights = QuantReg(problem.y, with_ones).fit(0.5, p_tol=tol, max_iter=MANY).params
    return weights[:-1], weights[-1]


RIVALS = {
    "ridge": {
        "scikit-learn": _fitted(lambda p, tol: linear_model.Ridge(p.l2 * len(p.y))),
        "glum": _glum("normal"),
    },
    "logistic_l2": {
        "scikit-learn newton-cholesky": _logistic("newton-cholesky"),
        "scikit-learn lbfgs": _logistic("lbfgs"),
        "glum": _glum("binomial"),
    },
    "poisson_l1": {
        "glum": _glum("poisson"),
        "skglm": _skglm(skglm.datafits.Poisson, skglm.solvers.ProxNewton),
    },
    "lasso": {
        "skglm": _fitted(lambda p, tol: skglm.Lasso(p.l1, tol=tol)),
        "scikit-learn": _fitted(lambda p, tol: linear_model.Lasso(p.l1, tol=tol, max_iter=MANY)),
    },
    "softmax_l2": {
        "scikit-learn newton-cg": _logistic("newton-cg"),
        "scikit-learn newton-cholesky": _logistic("newton-cholesky"),
        "scikit-learn lbfgs": _logistic("lbfgs"),
    },
    "sparse_logistic_l1": {
        "liblinear": _logistic("liblinear"),
        "skglm": _skglm(skglm.datafits.Logistic, skglm.solvers.ProxNewton),
    },
    "sparse_hinge_l2": {
        "liblinear": _fitted(
            lambda p, tol: svm.LinearSVC(
                loss="hinge",
                C=_inverse_strength(p),
                fit_intercept=False,
                tol=tol,
                max_iter=MANY,
                random_state=0,
            )
        ),
    },
    "hinge_l2": {
        "libsvm": _fitted(lambda p, tol: svm.SVC(kernel="linear", C=_inverse_strength(p), tol=tol))
    },
    "hinge_l1": {"cvxpy with Clarabel": _clarabel},
    "median": {"statsmodels": _statsmodels},
}
