import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from stand_ins import stand_in

EXAMPLES = Path(__file__).parents[1] / "examples"
# Each script, with something that it must print.
PRINTED = {
    "digits": "network, shifted images: error 0.",
    "dna": "1 of 8 positions are used",
    "electricity": "coverage of 90% intervals",
    "gradients": "sigmoid: the first layer's gradient",
    "minima": "sharpness-aware: loss",
    "solvers": "prior scale 0.15: the weights differ by 0e+00",
    "spam": "true positives ('spam')",
    "tissue": "the fit is optimal",
    "vowels": "of 20 held-out groups",
}


def test_every_example_is_run():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {*PRINTED, "common"}


@pytest.mark.parametrize("name", PRINTED)
@pytest.mark.usefixtures("folder")
def test_an_example_prints_its_result_and_draws_its_figure(name, rng, monkeypatch, capsys):
    arguments = [name, "--quick", "--output", "figure.png"]
    if name in ("dna", "electricity", "spam", "vowels"):
        stand_in(name, rng).write_csv("table.csv")
        arguments.append("table.csv")
    monkeypatch.setattr(sys, "argv", arguments)
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert PRINTED[name] in capsys.readouterr().out
    assert plt.imread("figure.png").std() > 0.05
