import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import minrisk as mr
from minrisk import autodiff as ad
from minrisk import plots


@pytest.fixture
def data(rng):
    X = rng.normal(size=(200, 2))
    return X, X @ [2, -1] + rng.normal(size=200)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_training_curves_are_the_history(data, ax):
    model = mr.Regressor(solver=mr.SGD(0.05, epochs=5, stop="validation"), random_state=0).fit(
        *data
    )
    assert plots.loss_curves(model, ax) is ax
    assert legend(ax) == ["training", "validation"]
    assert_array_equal(ax.lines[1].get_ydata(), model.result_.history["validation_loss"])

    exact = mr.Regressor().fit(*data)
    ax = plots.solvers({"SGD": model, "closed form": exact})
    assert ax.lines[1].get_ydata()[0] == exact.result_.objective
    assert plots.validation_curve(exact).lines[1].get_xdata()[0] == exact.regularizer_.strength
    plt.close("all")


def test_the_surrogates_are_drawn_above_the_zero_one_loss(ax):
    zero_one, *others = plots.margin_losses(ax=ax).lines
    assert_allclose(others[0].get_ydata(), np.maximum(0, 1 - others[0].get_xdata()))
    assert all((line.get_ydata() >= zero_one.get_ydata() - 1e-12).all() for line in others)


def test_slices_with_the_same_levels_give_a_loss_the_same_colour():
    steps, levels = np.linspace(-1, 1, 9), [0.1, 0.2, 1, 5]
    bowl = np.add.outer(steps**2, steps**2)
    flat, sharp = (plots.loss_slice(k * bowl, steps, levels=levels).collections[0] for k in (1, 50))
    assert flat.levels.tolist() == sharp.levels.tolist() == levels
    assert_array_equal(flat.get_facecolor(), sharp.get_facecolor())
    assert len(np.unique(flat.get_facecolor(), axis=0)) == 5


def test_a_path_is_drawn_in_standard_units(data, ax):
    X, y = data[0] * [1000, 1], data[1]
    plots.regularization_path(mr.regularization_path(mr.Regressor(regularizer=mr.L1()), X, y), ax)
    assert legend(ax) == ["x0", "x1"]
    assert_allclose([line.get_ydata()[-1] for line in ax.lines], [2, -1], atol=0.2)


def test_curvature_and_layers(data):
    _, (first, second, third, fourth, fifth) = plt.subplots(5)
    ridge = mr.Regressor(regularizer=mr.L2(1.0)).fit(*data)
    curvatures, factors = (
        plots.l2_shrinkage(mr.l2_shrinkage(ridge, *data), first).lines[0].get_data()
    )
    assert_allclose(factors, curvatures / (curvatures + 1))
    assert_array_equal(
        plots.hessian_eigenvalues(curvatures, second).lines[0].get_ydata(), curvatures
    )
    # The loss rises along the first index, which must be the horizontal axis.
    contours = plots.loss_slice(np.array([[0, 0], [1, 1.0]]), [-1, 1], third).collections[0]
    assert contours.get_paths()[0].vertices[:, 0].max() < -0.5
    statistics = mr.layer_statistics(mr.Regressor(mr.MLP((4, 4)), max_iter=2).fit(*data), *data)
    assert_array_equal(
        plots.layer_gradients(statistics, fourth).lines[0].get_ydata(), statistics.gradients
    )
    assert legend(plots.saturation({"relu": statistics}, fifth)) == [
        "relu saturated",
        "relu inactive",
        "relu dead",
    ]
    plt.close("all")


def test_decision_regions_have_the_colours_of_their_legend_and_names_stay_text(data, ax):
    X = pl.DataFrame(data[0], ["$x^$", "up\n"]).with_columns(note=pl.lit("unused"))
    labels = np.array(["_low", "$\\frac$"])[1 * (data[0][:, 1] > 0)]
    model = mr.Classifier(encoder=mr.TableEncoder(drop="note")).fit(X, labels)
    plots.decision_regions(model, X, labels, ax).figure.draw_without_rendering()
    colour = dict(zip(legend(ax), ax.get_legend().get_patches(), strict=True))
    image = ax.images[0].get_array()
    assert_allclose(image[0, 100], colour["_low"].get_facecolor())
    assert_allclose(image[-1, 100], colour["$\\frac$"].get_facecolor())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$x^$", "up\\n")
    with pytest.raises(ValueError, match="two real columns"):
        plots.decision_regions(mr.Classifier().fit(X, labels), X)


def test_a_graph_shows_each_value_and_gradient(ax):
    w, x = ad.variable(3.0), ad.variable(2.0)
    texts = [text.get_text().strip() for text in plots.graph((w * x) ** 2, {"w": w}, ax).texts]
    ax.figure.draw_without_rendering()
    assert texts[:6] == ["w\n3", "∇ 24", "variable\n2", "∇ 36", "multiply\n6", "∇ 12"]


def test_errors_and_weights(data):
    _, (first, second, third, fourth, fifth) = plt.subplots(5)
    X, y = data
    result = mr.evaluate(mr.Classifier(), X, y > 0, holdout=0.5)
    counts = metrics.confusion_matrix(
        result.predictions["actual"], result.predictions["prediction"]
    )
    assert [
        int(text.get_text()) for text in plots.confusion(result, first).texts
    ] == counts.ravel().tolist()
    assert_allclose(*plots.calibration(result, second).lines[1].get_data(), atol=0.2)

    result = mr.evaluate(mr.Regressor(), X, y, time=np.arange(200))
    inside, outside = (
        len(dots.get_offsets()) for dots in plots.residuals(result, third).collections
    )
    assert inside / (inside + outside) == pytest.approx(result.scores["coverage"].value)
    assert_array_equal(
        plots.forecast(result, fourth).lines[0].get_data(), [range(160, 200), y[160:]]
    )
    table = mr.coefficient_table(result.refit(), X, y, time=np.arange(200))
    assert_allclose(plots.coefficients(table, fifth).lines[1].get_xdata(), table["estimate"][1:])
    plt.close("all")


def test_the_weights_of_several_labels_say_whose_they_are(rng, ax):
    X = pl.DataFrame({"x": rng.normal(size=80)})
    Y = pl.DataFrame(X.to_numpy() + rng.normal(size=(80, 2)) > 0, ["news", "sport"])
    table = mr.coefficient_table(mr.Classifier(regularizer=None).fit(X, Y), X, Y)
    names = [tick.get_text() for tick in mr.plots.coefficients(table, ax).get_yticklabels()]
    assert names == ["news: x", "sport: x"]
