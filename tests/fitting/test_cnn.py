"""The default network for images: its size, and the augmentations that its pilot chooses."""

import numpy as np
import onnxruntime
import pytest

import minrisk as mr
from minrisk.fitting.assembly import build_setup
from minrisk.fitting.default_network import cnn
from minrisk.fitting.invariance import HeldOutLosses
from minrisk.fitting.setup import Setup
from minrisk.fitting.task import Task
from minrisk.runtime.threads import ThreadPool
from minrisk.tables.dataset import Dataset, Partition

QUICK = {"max_iter": 12, "effort": 0.05, "n_jobs": 1, "random_state": 0}


def planned(shape, count=20, **arguments):
    """The setup of a fit, which is not run."""
    X, y = np.zeros((count, *shape), np.uint8), np.arange(count) % 2
    spec, pool = mr.Classifier("cnn", **arguments).to_spec(), ThreadPool()
    return build_setup(spec, Task.of(spec, Dataset.in_memory(Partition.of(X, y)), pool, None), pool)


def weights_of(setup):
    rows, rng = setup.problem.rows, np.random.default_rng(0)
    return setup.problem.hypothesis.initialize(rows.columns, rows.outputs, rng).weights


def names(pieces):
    return [piece.name for piece in pieces]


def bars(count=100):
    """Each has a bright column, on a background of some brightness."""
    rng = np.random.default_rng(0)
    column, brightness = rng.integers(4, size=count), rng.choice([-1.0, 1.0], count)
    X = rng.normal(brightness[:, None, None], 0.1, (count, 3, 4))
    X[np.arange(count), :, column] += 3
    return X, column, brightness


def test_effort_buys_width_epochs_and_members():
    low, usual, high = (planned((7, 7), effort=effort) for effort in (0.01, 1, 100))
    assert [weights_of(one)[-2].shape[1] for one in (low, usual, high)] == [16, 64, 208]
    assert low.default_solver.epochs < usual.default_solver.epochs < high.default_solver.epochs
    assert (low.members, usual.members, high.members) == (2, 2, 20)


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (1, 200), (200, 1), (300, 20), (224, 224, 3)])
def test_the_dense_layer_stays_small_whatever_the_shape(shape):
    *convolutions, dense, _ = weights_of(planned(shape, count=4))
    assert len(convolutions) >= 4
    assert len(dense) <= 5 * 5 * 128


@pytest.mark.parametrize(
    ("budget", "max_iter", "epochs", "members", "has_shifts", "has_pilot"),
    [
        (1, None, 3, 1, False, False),
        (15, None, 15, 1, True, False),
        (30, None, 15, 2, True, False),
        (60, None, 20, 2, True, True),
        (60, 4, 4, 2, False, False),
        (5, 40, 40, 1, True, False),
    ],
)
def test_the_epochs_decide_on_augmentation(
    monkeypatch, budget, max_iter, epochs, members, has_shifts, has_pilot
):
    network = planned((8, 8)).problem.hypothesis
    cost = network.row_cost(network.initialize(64, 1, np.random.default_rng(0)), 64)
    monkeypatch.setattr(cnn, "BUDGET", budget * 20 * cost.operations)
    setup = planned((8, 8), max_iter=max_iter)
    assert (setup.default_solver.epochs, setup.members) == (epochs, members)
    assert ("image_shift" in names(setup.regularizers)) == has_shifts
    assert bool(setup.trial_augmentations) == has_pilot


def test_mirroring_is_taken_for_invariant_labels_and_kept_by_a_warm_start():
    X, column, _ = bars()
    model = mr.Classifier("cnn", warm_start=True, **QUICK).fit(X, np.isin(column, (0, 3)))
    assert "image_flip" in names(model.model_.regularizers)
    model.set_params(max_iter=1).fit(X, np.isin(column, (0, 3)))
    assert "image_flip" in names(model.model_.regularizers)


def test_mirroring_is_left_if_it_swaps_the_labels():
    X, column, _ = bars()
    model = mr.Classifier("cnn", **QUICK).fit(X, column < 2)
    assert "image_flip" not in names(model.model_.regularizers)
    assert model.score(X, column < 2) == 1


def test_a_target_in_large_units_does_not_hide_a_position():
    X, column, brightness = bars()
    amount = 1000 * np.random.default_rng(1).normal(brightness)
    model = mr.Regressor("cnn", **QUICK).fit(X, np.column_stack([amount, column]))
    assert not model.model_.regularizers
    assert np.corrcoef(model.predict(X)[:, 1], column)[0, 1] > 0.9


def test_one_class_among_many_can_veto_an_augmentation():
    classes = np.arange(200) // 2
    pilot, constant = np.where(classes, 1.0, 0.1)[:, None], np.full((200, 1), np.log(100))
    losses, altered = HeldOutLosses(pilot, constant, classes), pilot + 3 * (classes == 0)[:, None]
    assert altered.sum() < 1.05 * pilot.sum()
    assert losses.has_learnt
    assert losses.tolerates(1.04 * pilot)
    assert not losses.tolerates(altered)
    assert not HeldOutLosses(0.99 * constant, constant, classes).has_learnt


def test_the_folds_for_intervals_train_no_pilot(monkeypatch):
    X, _, brightness = bars(40)
    solve, members = Setup.solve, []

    def counting(setup, problem, controls):
        members.append(controls.members)
        return solve(setup, problem, controls)

    monkeypatch.setattr(Setup, "solve", counting)
    mr.Regressor("cnn", cv=2, intervals=True, **QUICK).fit(X, brightness)
    assert members == [1, 2, 2, 2]


def test_a_few_held_out_images_are_no_evidence_for_mirroring():
    X, _, brightness = bars(20)
    model = mr.Classifier("cnn", **QUICK).fit(X, brightness > 0)
    assert "image_flip" not in names(model.model_.regularizers)


def test_targets_far_from_zero_keep_their_digits():
    X, column, _ = bars(20)
    model = mr.Regressor(mr.Network([mr.layers.Conv2D(2, 3)]), max_iter=3, random_state=0)
    near, far = (model.fit(X, column + origin).predict(X) for origin in (0, 1.7e9))
    np.testing.assert_allclose(far - 1.7e9, near, atol=1e-4)
    session = onnxruntime.InferenceSession(mr.to_onnx(model).SerializeToString())
    exported = session.run(None, {session.get_inputs()[0].name: X})[0]
    np.testing.assert_allclose(exported.ravel() - 1.7e9, near, atol=1e-4)


def test_pixels_too_many_to_permute_get_their_integrated_gradients(monkeypatch):
    """Without an activation the network is linear, so a pixel's part is what it adds alone."""
    monkeypatch.setattr("minrisk.analysis.explanation.shapley.BUDGET", 1)
    X, column, _ = bars(20)
    network = mr.Network([mr.layers.Conv2D(2, 3)])
    model = mr.Regressor(network, max_iter=3, random_state=0).fit(X, column)
    monkeypatch.delattr("minrisk.analysis.explanation.shapley.sampled_shapley")
    parts = mr.contributions(model, X[:2], X[2:5]).to_numpy()
    mean, is_own = X[2:5].mean(axis=0), np.eye(12, dtype=bool).reshape(12, 3, 4)
    alone = model.predict(np.where(is_own, X[1], mean)) - model.predict(mean[None])
    np.testing.assert_allclose(parts[1, 1:], alone, atol=1e-5)
    np.testing.assert_allclose(parts.sum(axis=1), model.predict(X[:2]), atol=1e-6)
