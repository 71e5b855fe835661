"""The convex objectives in 70 decimal digits, and a barrier method that minimises them."""

from dataclasses import dataclass
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np

from problems import DELTA, DISPERSION, POWER, Q

DIGITS = 70
exact = np.vectorize(lambda value: Decimal(float(value)), otypes=[object])
logs = np.vectorize(Decimal.ln)
ZERO, ONE = Decimal(0), Decimal(1)


def _length(square, blur):
    """A length from its square, rounded off by a logarithmic barrier, and two of its factors."""
    root = np.sqrt(square + blur**2)
    if not blur:
        return root, 0 * root, 0 * root
    return root, 1 / (root + blur), 1 / (root * (root + blur) ** 2)


def _loss(name, y, z, blur):
    """The values, slopes and curvatures. The barrier method, which has a blur, needs no values."""
    if name in ("absolute", "quantile", "hinge"):
        half = ONE if name == "absolute" else ONE / 2
        tilt = {"absolute": 0, "quantile": half - Decimal(Q), "hinge": -y / 2}[name]
        r = z - y
        size, slope, fall = _length(r * r, blur)
        return half * size + tilt * r, half * r * slope + tilt, half * (slope - r * r * fall)
    if name in ("squared", "huber"):
        cut = np.clip(z - y, -Decimal(DELTA), Decimal(DELTA)) if name == "huber" else z - y
        return cut * (z - y - cut / 2), cut, np.where(cut == z - y, ONE, blur / (abs(z - y) + 1))
    if name == "squared_hinge":
        short = np.maximum(1 - y * z, ZERO)
        return short**2, -2 * y * short, np.where(short > 0, 2 * ONE, ZERO)
    if name == "softmax":
        z = z - z.max(axis=1, keepdims=True)
        powers = np.exp(np.maximum(z, -1000 * ONE))
        total = powers.sum(axis=1, keepdims=True)
        values = None if blur else logs(total) - z[y > 0][:, None]
        return values, powers / total - np.maximum(y, ZERO), powers / total
    if name == "tweedie":
        up, down = 2 - Decimal(POWER), Decimal(POWER) - 1
        rise, fall = (np.exp(np.clip(k * z, -1000 * ONE, 10_000 * ONE)) for k in (up, -down))
        return rise / up + y * fall / down, rise - y * fall, up * rise + down * y * fall
    if name == "negative_binomial":
        d = Decimal(DISPERSION)
        values, slopes, curvatures = _loss("logistic", -ONE, z + d.ln(), blur)
        size = y + 1 / d
        return None if blur else size * values - y * z, size * slopes - y, size * curvatures
    if name == "shares":
        values, slopes, curvatures = _loss("logistic", -ONE, z, blur)
        return None if blur else values - y * z, slopes - y, curvatures
    exponent = {"poisson": z, "gamma": -z}.get(name, -y * z)
    power = np.exp(np.clip(exponent, -1000 * ONE, 10_000 * ONE))
    if name == "gamma":
        return y * power + z, 1 - y * power, y * power
    if name == "poisson":
        return power - y * z, power - y, power
    if name == "exponential":
        return power, -y * power, power
    return None if blur else logs(1 + power), -y * power / (1 + power), power / (1 + power) ** 2


@dataclass
class Objective:
    """The intercept is theta's last row. `groups` lists places in the flattened theta."""

    loss: str
    X: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    l1: float
    l2: float
    groups: list

    def __post_init__(self):
        self.A, self.y = exact(np.column_stack([self.X, np.ones(len(self.X))])), exact(self.targets)
        with localcontext(prec=DIGITS):
            self.shares = (exact(self.weights) / exact(self.weights).sum())[:, None]

    def mean_loss(self, theta):
        with localcontext(prec=DIGITS):
            return (self.shares * _loss(self.loss, self.y, self.A @ theta, ZERO)[0]).sum()

    def norms(self, theta):
        """The sum of the groups' norms, and of their squares."""
        squares = [(theta.ravel()[group] ** 2).sum() for group in self.groups]
        return sum(square.sqrt() for square in squares), sum(squares)

    def __call__(self, theta):
        with localcontext(prec=DIGITS):
            norms, squares = self.norms(theta)
            return self.mean_loss(theta) + Decimal(self.l1) * norms + Decimal(self.l2) * squares / 2

    def minimiser(self, start, scale):
        """Follows the barrier down to 1e-11 of the objective's scale."""
        theta, is_blurred = (
            start,
            self.l1 or self.loss in ("absolute", "quantile", "hinge", "huber"),
        )
        with localcontext(prec=DIGITS):
            for power in range(1 if is_blurred else 11, 12, 2):
                blur = Decimal(scale) / 10**power
                gradient = self._gradient(theta, blur)
                for _ in range(60):
                    step = -_solve(self._hessian(theta, blur), gradient).reshape(theta.shape)
                    if (promise := -gradient @ step.ravel()) < blur / 100:
                        break
                    # Being convex, the objective has fallen wherever its slope is still downward.
                    for _ in range(100):
                        gradient = self._gradient(theta + step, blur)
                        if gradient @ step.ravel() < promise / 10:
                            break
                        step, promise = step / 2, promise / 2
                    theta = theta + step
        return theta

    def _gradient(self, theta, blur):
        slopes = _loss(self.loss, self.y, self.A @ theta, blur)[1]
        gradient, l1 = (self.A.T @ (self.shares * slopes)).ravel(), Decimal(self.l1)
        for group in self.groups:
            part = theta.ravel()[group]
            slope = _length((part**2).sum() * l1**2, blur)[1]
            gradient[group] += (Decimal(self.l2) + l1**2 * slope) * part
        return gradient

    def _hessian(self, theta, blur):
        bends, outputs = _loss(self.loss, self.y, self.A @ theta, blur)[2], theta.shape[1]
        hessian, l1 = np.full((theta.size,) * 2, ZERO), Decimal(self.l1)
        for j, k in np.ndindex(outputs, outputs):
            bend = bends[:, [j]] * (int(j == k) - bends[:, [k]] * int(self.loss == "softmax"))
            hessian[j::outputs, k::outputs] = self.A.T @ (self.shares * bend * self.A)
        for group in self.groups:
            part = l1 * theta.ravel()[group]
            _, slope, fall = _length((part**2).sum(), blur)
            hessian[np.ix_(group, group)] -= l1**2 * fall * np.outer(part, part)
            hessian[group, group] += Decimal(self.l2) + l1**2 * slope
        return hessian


def _solve(matrix, right):
    """Gauss-Jordan, padded so that exactly dependent columns do no harm."""
    system = np.column_stack([matrix, right])
    for i in range(len(system)):
        system[i, i] += matrix[i, i] / 10**40 + ONE / 10**50
        pivot = system[i] / system[i, i]
        system -= np.outer(system[:, i], pivot)
        system[i] = pivot
    return system[:, -1]


def exact_least_squares(X, y):
    """Gauss-Jordan on the normal equations. The intercept comes last."""
    rows = np.vectorize(Fraction)(np.column_stack([X, np.ones(len(X)), y]))
    system = rows[:, :-1].T @ rows
    for i in range(len(system)):
        pivot = system[i] / system[i, i]
        system -= np.outer(system[:, i], pivot)
        system[i] = pivot
    return system[:, -1].astype(float)
