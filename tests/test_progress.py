"""The progress bar: what it names, and that it leaves nothing behind."""

import re
import threading

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import minrisk as mr
from minrisk.runtime import progress

X = pl.DataFrame(np.random.default_rng(0).normal(size=(400, 3)))
TABLE = X.with_columns(y=pl.nth(0) ** 2 + pl.nth(1).sin())
ADAM = {"hypothesis": mr.MLP(4), "solver": mr.Adam(epochs=3)}


@pytest.fixture(autouse=True)
def every_draw(monkeypatch):
    """Each stage is drawn at once, and not only if it lasts."""
    update = progress._Display.update
    monkeypatch.setattr(progress._Display, "update", lambda *all: update(*all) or all[0].draw())


def on_screen(written):
    """The lines that a terminal would be left with."""
    lines = []
    for line in written.split("\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown.rstrip())
    return list(filter(None, lines))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"loss": "huber"}, r"tuning, iteration \d+, objective"),
        ({"loss": "huber", "regularizer": mr.L1(0.01)}, "iteration 1, objective"),
        (ADAM, "epoch 3/3, objective"),
        (ADAM | {"memory": "10kB"}, r"epoch 1/3, objective \S+, block 2/\d"),
        ({"regularizer": None, "memory": "10kB"}, r"part 2/\d"),
        ({"hypothesis": "mlp", "max_iter": 2, "effort": 0.01}, "trial 1, epoch 1/2"),
        ({"hypothesis": "kernel"}, r"length scale 2/\d"),
    ],
)
def test_the_bar_names_the_stages_and_changes_no_result(arguments, expected, capsys):
    quiet = mr.Regressor(**arguments, random_state=0).fit(TABLE.lazy(), "y")
    assert capsys.readouterr() == ("", "")
    watched = mr.Regressor(**arguments, random_state=0, verbose=True).fit(TABLE.lazy(), "y")
    out, err = capsys.readouterr()
    assert re.search(expected, err)
    assert (out, on_screen(err)) == ("", [])
    assert_array_equal(watched.predict(X), quiet.predict(X))


def test_cross_validation_has_one_bar_under_its_lines(capsys):
    mr.evaluate(
        mr.Regressor(**ADAM, verbose=True), TABLE, "y", folds=2, coverage=None, verbose=True
    )
    err = capsys.readouterr().err
    assert "fold 2/2, epoch 3/3" in err
    assert [line.split()[0] for line in on_screen(err)] == ["Fitting"] * 3


def test_the_folds_of_later_intervals_are_shown(capsys):
    model = mr.Regressor(**ADAM, verbose=True).fit(TABLE, "y")
    model.predict_interval(X, 0.9)
    assert "fold 2/5, epoch 3/3" in capsys.readouterr().err


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_a_fit_that_fails_leaves_no_bar(error, capsys):
    def fail(step):
        if step.epoch == 2:
            raise error

    model = mr.Regressor(solver=mr.Adam(callback=fail), regularizer=None, memory="10kB")
    with pytest.raises(error):
        model.set_params(verbose=True).fit(TABLE.lazy(), "y")
    err = capsys.readouterr().err
    assert "epoch 1/" in err
    assert on_screen(err) == []
    mr.Regressor().fit(TABLE, "y")
    assert not capsys.readouterr().err


def test_the_bar_is_drawn_while_a_step_lasts_and_not_afterwards(capsys, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_DRAWS", 0.001)
    with progress.shown(True):
        *_, thread = (one for one in threading.enumerate() if one.name == "minrisk-progress")
        assert any(thread.join(0.01) or "working" in capsys.readouterr().err for _ in range(999))
    thread.join(10)
    assert not thread.is_alive()


def test_a_function_gets_the_reports_and_no_bar_is_drawn(capsys):
    reports = []
    mr.Regressor(**ADAM, verbose=lambda *report: reports.append(report[:2])).fit(TABLE, "y")
    assert (reports, capsys.readouterr().err) == ([(1, 3), (2, 3), (3, 3)], "")
