"""Each example runs with no argument, and its numbers bear out its figure's title."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from manual import ROOT, text_of
from stand_ins import stand_in

EXAMPLES = ROOT / "examples"


class Output:
    """What a script printed, and its figure."""

    def __init__(self, text, figure):
        self.text, self.figure, self.axes = text, figure, figure.axes

    def numbers(self, before):
        """The number after each match of `before`."""
        found = re.findall(rf"{before}\s+(-?\d[\d.]*(?:e[-+]\d+)?)", self.text, re.MULTILINE)
        assert found, before
        return np.array(found, float)


@pytest.fixture
def run(folder, monkeypatch, capsys):
    def run(name, *arguments, data="simulated"):
        monkeypatch.setattr(sys, "argv", [f"{name}.py", *arguments])
        monkeypatch.syspath_prepend(EXAMPLES)
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        output = Output(capsys.readouterr().out, plt.gcf())
        assert output.text.startswith(f"Data: {output.figure.get_supxlabel()[6:]}\n")
        assert data in output.figure.get_supxlabel()
        assert Path(output.text.split()[-1]).stat().st_size > 10_000
        return output

    return run


def test_every_example_is_tested_and_described():
    scripts = {path.stem for path in EXAMPLES.glob("*.py")} - {"common", "simulated"}
    assert scripts == set(re.findall(r'run\("(\w+)"', Path(__file__).read_text(encoding="utf-8")))
    assert scripts == set(re.findall(r"^\| `(\w+)\.py", text_of("examples.md"), re.MULTILINE))


def test_a_given_file_replaces_the_simulated_rows(run, rng):
    stand_in("dna", rng).write_csv("$mine$.csv")
    output = run("dna", "$mine$.csv", "--output", "mine.svg", data="$mine$.csv")
    assert "positions kept: 4\n" in output.text
    assert (Path("mine.svg").exists(), Path("dna.png").exists()) == (True, False)


def test_a_network_bends_and_each_loss_wins_by_its_own_measure(run):
    output = run("electricity")
    # In the order: line and network, each with the squared and the absolute loss.
    rmse, mae = output.numbers("loss: RMSE"), output.numbers(", MAE")
    assert (rmse.argmin(), mae.argmin()) == (2, 3)
    assert rmse[2] < 0.85 * rmse[0]
    assert output.numbers("coverage of 90% intervals") > 0.75


def test_l1_takes_the_words_that_matter_first(run):
    output = run("spam")
    assert output.numbers(": accuracy").min() > 0.85
    first = {text.get_text().split()[-1] for text in output.axes[1].get_legend().get_texts()[:6]}
    assert first == {"free", "money", "offer", "meeting", "project", "thanks"}
    assert output.numbers("false positives") < 0.04


def test_the_group_lasso_finds_the_planted_positions(run):
    assert "positions kept: 28 29 30 31 32 33 34 35\n" in run("dna").text


def test_vowels_are_scored_on_unseen_speakers(run):
    output = run("vowels")
    assert "of 40 held-out groups" in output.text
    assert output.numbers("accuracy") > 0.9


def test_an_svm_tells_the_tissues_apart(run):
    output = run("tissue", data="breast cancer")
    assert "the fit is optimal" in output.text
    assert output.numbers("accuracy") > 0.93


def test_shifted_images_give_the_fewest_errors(run):
    *others, shifted = run("digits", data="digits").numbers(": error")
    assert shifted < 0.85 * min(others) <= max(others) < 0.09


def test_a_convolutional_network_reads_digits_and_uses_all_its_kernels(run):
    output = run("convolution", data="digits")
    assert output.numbers("accuracy:") > 0.92
    maps = np.reshape([ax.images[0].get_array() for ax in output.axes[7:]], (3, 7, 64))
    assert maps.max(axis=(0, 2)).min() > 0.5


def test_the_solvers_agree_and_so_do_the_three_views(run):
    output = run("solvers", data="diabetes")
    *stepped, optimum = output.numbers("objective")
    assert_allclose(stepped, optimum, rtol=2e-3)
    gd, sgd = (np.argmax(line.get_ydata() < 1.05 * optimum) for line in output.axes[0].lines[:2])
    assert 0 < 3 * sgd < gd
    assert output.numbers("differ by").max() < 1e-4


def test_the_error_peaks_at_interpolation_and_then_falls_below_its_first_minimum(run):
    output = run("double_descent")
    widths, errors = output.numbers("width"), output.numbers("test error")
    assert widths[errors.argmax()] == widths[output.numbers("training error") == 0][0] == 40
    assert errors[-1] < 0.7 * errors[widths < 40].min() < 0.5 * errors[0]


def test_the_l1_ball_is_met_at_a_corner_and_the_l2_ball_is_not(run):
    output = run("norm_balls")
    l1, l2 = np.column_stack([output.numbers("weights"), output.numbers("and")])
    assert l1.tolist() == [1, 0]
    assert l2.min() > 0.3
    assert np.linalg.norm(l2) == pytest.approx(1, abs=2e-3)


def test_the_support_vectors_alone_decide_and_a_penalty_widens_the_margin(run):
    output = run("margins")
    (narrow, wide), (few, many) = output.numbers("width"), output.numbers(",")
    assert 1.5 * narrow < wide
    assert 2 <= few < many / 2 < 20
    assert output.numbers("move by").max() < 1e-4


def test_each_descent_moves_as_its_title_says(run):
    output = run("descent_paths")
    gd, momentum, sgd, adam = (np.diff(ax.lines[0].get_xydata(), axis=0) for ax in output.axes)
    assert (gd[:8, 1] * gd[1:9, 1] < 0).all()
    lengths = np.linalg.norm(momentum, axis=1)
    assert lengths[1] > 1.3 * lengths[0]
    assert (sgd[:, 0] < 0).sum() > 5
    assert_allclose(np.abs(adam[0]), 0.4, rtol=1e-6)
    assert output.numbers("steps,").max() < 2


def test_two_minima_of_equal_loss_differ_in_sharpness_on_one_scale(run):
    output = run("minima")
    assert output.numbers("loss").max() < 0.005
    sharp, flat = output.numbers("sharpness")
    assert sharp > 5 * flat
    assert_allclose(*(ax.collections[0].levels for ax in output.axes[:2]))


def test_gradients_vanish_under_the_sigmoid_and_not_under_relu(run):
    output = run("gradients")
    (sigmoid, relu, _), saturated = output.numbers("last"), output.numbers("saturated")
    assert sigmoid < 1e-3 < 0.03 < relu
    assert saturated[:2].max() < 0.01 < 0.3 < saturated[2]


def test_a_penalty_of_ones_own_keeps_few_waves_and_lowers_the_error(run):
    output = run("own_pieces")
    (free, penalized), (many, few) = output.numbers("error"), output.numbers("in use")
    assert penalized < 0.6 * free
    assert 0 < few < many / 3
