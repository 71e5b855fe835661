"""Two published data sets for Firth's method, and its objective written out directly.

The endometrial cancer study is that of Heinze and Schemper (2002), with data from E. Asseryanis.
`SEX2` counts the women of Foxman and others (1997), "Condom use and first-time urinary tract
infection". They are as the R packages brglm2 and logistf give them.
"""

import numpy as np
import pandas as pd
from scipy import optimize
from scipy.special import expit


def _frame(columns, text):
    rows = [list(map(float, row.split(","))) for row in text.split()]
    return pd.DataFrame(rows, columns=columns.split())


ENDOMETRIAL = _frame(
    "NV PI EH HG",
    """
0,13,1.64,0 0,16,2.26,0 0,8,3.14,0 0,34,2.68,0 0,20,1.28,0 0,5,2.31,0 0,17,1.8,0 0,10,1.68,0
0,26,1.56,0 0,17,2.31,0 0,8,2.01,0 0,7,1.89,0 0,20,3.15,0 0,10,1.23,0 0,18,1.27,0 0,16,1.76,0
0,18,2,0 0,8,2.64,1 0,29,0.88,1 0,12,1.27,1 0,20,1.37,1 1,38,0.97,1 1,22,1.14,1 1,7,0.88,1
1,25,0.91,1 1,15,0.58,1 0,7,0.97,1 0,28,1.5,0 0,11,1.33,0 0,19,2.37,0 0,10,1.82,0 0,10,3.13,0
0,18,1.31,0 0,14,1.92,0 0,21,1.64,0 0,11,2.01,0 0,17,1.88,0 0,25,1.93,0 0,16,2.11,0 0,19,1.29,0
0,15,1.72,0 0,33,0.75,0 0,24,1.92,0 0,48,1.84,1 0,12,1.11,1 0,19,1.61,1 0,2,1.18,1 1,22,1.44,1
1,40,1.18,1 1,5,0.93,1 1,0,1.17,1 0,21,1.19,1 0,15,1.06,1 0,29,2.02,0 0,15,2.29,0 0,12,2.33,0
0,3,2.9,0 0,20,1.7,0 0,23,1.41,0 0,12,2.25,0 0,22,1.54,0 0,42,1.97,0 0,15,1.75,0 0,13,2.16,0
0,14,2.57,0 0,19,1.37,0 0,12,3.61,0 0,13,2.04,0 0,10,2.17,0 0,12,1.69,1 1,49,0.27,1 0,6,1.84,1
0,5,1.3,1 0,17,0.96,1 1,11,1.01,1 1,21,0.98,1 0,5,0.35,1 1,19,1.02,1 0,33,0.85,1
""",
)
SEX2 = _frame(
    "case age oc vic vicl vis dia n",
    """
0,0,1,0,0,0,0,42 1,0,1,0,0,0,0,44 0,1,1,0,0,0,0,14 1,1,1,0,0,0,0,5 0,0,0,1,0,0,0,2 1,0,0,1,0,0,0,14
1,1,0,1,0,0,0,2 0,0,1,1,0,0,0,1 1,0,1,1,0,0,0,15 0,1,1,1,0,0,0,1 1,1,1,1,0,0,0,3 0,0,0,1,1,0,0,8
1,0,0,1,1,0,0,10 0,1,0,1,1,0,0,2 1,1,0,1,1,0,0,1 0,0,1,1,1,0,0,5 1,0,1,1,1,0,0,7 0,0,0,0,0,1,0,1
1,0,0,0,0,1,0,1 0,0,1,0,0,1,0,1 0,1,1,0,0,1,0,1 0,0,0,1,0,1,0,1 1,0,0,1,0,1,0,3 1,1,0,1,0,1,0,1
1,0,1,1,0,1,0,2 0,0,0,1,1,1,0,18 1,0,0,1,1,1,0,12 0,1,0,1,1,1,0,4 0,0,1,1,1,1,0,6 1,0,1,1,1,1,0,3
0,1,1,1,1,1,0,2 1,0,1,0,0,0,1,3 1,0,1,1,0,0,1,1 1,1,0,1,0,1,1,1 1,0,0,1,1,1,1,1 1,1,0,1,1,1,1,1
""",
)


def objective(theta, A, y, loss, weights=1.0, offset=0.0):
    """Minus the penalized log-likelihood, for the design `A`."""
    z = A @ theta + offset
    if loss == "logistic":
        losses, variances = np.logaddexp(0, z) - y * z, expit(z) * expit(-z)
    else:
        losses, variances = np.exp(z) - y * z, np.exp(z)
    return np.sum(weights * losses) - np.linalg.slogdet((A.T * weights * variances) @ A)[1] / 2


@np.errstate(all="ignore")
def minimum(start, *arguments, fixed=None):
    """By BFGS on finite differences. The entry at the place `fixed` keeps its value."""
    start = np.array(start, float)
    is_free = np.arange(len(start)) != fixed

    def whole(free):
        theta = start.copy()
        theta[is_free] = free
        return theta

    found = optimize.minimize(
        lambda at: objective(whole(at), *arguments), start[is_free], jac="3-point", tol=1e-8
    )
    return whole(found.x), found.fun
