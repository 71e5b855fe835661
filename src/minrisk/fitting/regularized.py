"""One fit under a regularizer, whichever way that is stated."""

from dataclasses import dataclass, replace

from minrisk.fitting.setup import Setup
from minrisk.fitting.tuning.folds import OutOfFold
from minrisk.fitting.tuning.strength import tune_strength
from minrisk.model.validation import Validation
from minrisk.problem import Controls, Solution
from minrisk.regularizers import Norm


@dataclass(frozen=True)
class Fit:
    solution: Solution
    # With its strength, radius and prior filled in.
    regularizer: Norm | None = None
    validation: Validation | None = None
    # The scores that tuning gave rows that it left out, numbered among the rows that count.
    unseen: OutOfFold | None = None


def fit_regularized(setup: Setup, regularizer: Norm | None, controls: Controls) -> Fit:
    if regularizer is None:
        return Fit(setup.solve(setup.problem, controls))
    setting = setup.setting
    strength = regularizer.stated_strength(setting)
    if constraint := regularizer.constraint(setting):
        solution = setup.solve(replace(setup.problem, constraint=constraint), controls)
        weights = solution.parameters.weights
        return Fit(solution, regularizer.as_fitted(setting, solution.strength, weights))
    if strength is not None:
        return fit_at(setup, regularizer, strength, controls)
    if (
        tuning := tune_strength(
            setup, regularizer.shape(setting), controls, regularizer.rule == "1se"
        )
    ) is None:
        return fit_at(setup, regularizer, 1 / setting.total_weight, controls)
    fit = fit_at(setup, regularizer, tuning.validation.chosen, controls)
    return replace(fit, validation=tuning.validation, unseen=tuning.unseen)


def fit_at(setup: Setup, regularizer: Norm, strength: float, controls: Controls) -> Fit:
    setting = setup.setting
    penalty = regularizer.shape(setting).scaled(float(strength))
    solution = setup.solve(setup.problem.penalized(penalty), controls)
    return Fit(solution, regularizer.as_fitted(setting, strength, solution.parameters.weights))
