"""Explanations of text, and short lists of its terms."""

import html
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import minrisk as mr
from commands import predictions, run
from minrisk.analysis.explanation.contributions import Explainer
from minrisk.model.summary import facts

EFFECTS = {"terrible": -3.0, "wonderful": 2.0, "zebra": -5.0}
SHARES = {"terrible": 0.3, "wonderful": 0.3, "zebra": 0.02}


def reviews(count=500, seed=0, fillers=150):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("acdghjkmpqsvxy"), 4)) for _ in range(fillers)]
    has = {word: rng.random(count) < share for word, share in SHARES.items()}
    rows = ([*rng.choice(words, 6), *(word for word in has if has[word][i])] for i in range(count))
    X = pl.DataFrame({"review": [" ".join(rng.permutation(row)) for row in rows]})
    X = X.with_columns(price=rng.normal(size=count), noise=rng.normal(size=count))
    y = sum(EFFECTS[word] * has[word] for word in has) + X["price"].to_numpy() / 2
    return X, y + rng.normal(0, 0.3, count)


X, Y = reviews()


@pytest.fixture(scope="module")
def linear():
    return mr.Regressor(regularizer=mr.L2(1e-3)).fit(X, Y)


def terms_in_use(model):
    is_used = np.atleast_2d(model.coef_).any(axis=0)
    return set(model.encoder_.get_feature_names_out()[is_used])


def test_the_frame_has_a_column_for_each_input_unless_terms_are_wanted(linear):
    plain, split = (mr.contributions(linear, X, terms=count) for count in (None, 2))
    assert plain.columns == ["baseline", *X.columns]
    assert split.columns == [*plain.columns, "review has terrible", "review has wonderful"]
    assert_allclose(split.sum_horizontal(), linear.predict(X), atol=1e-9)
    assert_allclose(split.select("^review.*$").sum_horizontal(), plain["review"], atol=1e-9)
    assert ((split["review has terrible"] < 0) == X["review"].str.contains("terrible")).all()
    for wrong in (-1, True, 1.5):
        with pytest.raises(ValueError, match="terms must be a whole number"):
            mr.contributions(linear, X, terms=wrong)


def test_a_model_of_text_alone_names_its_terms_unasked():
    model = mr.Regressor(regularizer=mr.L2(1e-3)).fit(X[["review"]], Y)
    assert mr.contributions(model, X).columns[:3] == ["baseline", "review", "review has terrible"]
    assert mr.contributions(model, X, terms=0).columns == ["baseline", "review"]
    model.set_params(encoder=mr.TableEncoder(text="review")).fit(X[["review"]], Y)
    assert mr.contributions(model, X).columns == ["baseline", "review"]


def test_a_word_gets_the_shapley_values_of_its_ngrams_even_if_it_is_new(linear):
    rows = X[:4].with_columns(review=pl.Series(["TERRIBLE", "terribly", "", None]))
    encoded, background = (linear.encoder_.transform_unscaled(one) for one in (rows, X))
    values = (encoded - background.mean(axis=0)) * linear.coef_ * (encoded != 0)
    expected = values[:, :-2].sum(axis=1)
    found = mr.contributions(linear, rows, X, terms=5)
    assert found.columns[4:] == ["review has terrible", "review has terribly"]
    assert_allclose(found[:, 4:], np.diag(expected)[:, :2], atol=1e-12)
    assert (expected[:2] < -1).all()


class Quadratic(mr.Hypothesis):
    def initial_parameters(self, inputs, outputs, rng):
        return mr.Parameters(free={name: rng.normal(size=(inputs, outputs)) for name in "ab"})

    def graph(self, x, blocks, dropout):
        return (x @ blocks["a"]) * (x @ blocks["b"])


def test_any_hypothesis_gets_the_shapley_values_of_words_that_interact_in_twos():
    texts = pl.DataFrame({"t": ["red green blue", "red", "green blue", "grey", "grey"] * 4})
    encoder = mr.TableEncoder(text="t", tfidf=False)
    model = mr.Regressor(Quadratic(), solver=mr.GD(steps=1), encoder=encoder, random_state=0)
    model = model.fit(texts, np.arange(20.0) / 20).model_
    places = [model.encoding.feature_names.index(f"t has {w}") for w in ("red", "green", "blue")]
    a, b = (model.members[0][name][places, 0] for name in "ab")
    found = mr.contributions(model, texts[:1], pl.DataFrame({"t": [""]}), terms=3)
    found = found["t", "t has red", "t has green", "t has blue"].row(0)
    assert_allclose(found, [0, *(a * b.sum() + b * a.sum()) / 2], atol=1e-6)


def test_sampling_agrees_with_the_linear_formula_and_the_default_background_is_typical(linear):
    model = linear.model_
    exact = mr.contributions(model, X[:6], X[:24], terms=8)
    opaque = type("Opaque", (mr.Linear,), {"is_linear": False})()
    # Any other hypothesis than a linear one reads standardised numbers.
    columns = {j: replace(model.encoding.column(j), center=0.0, scale=1.0) for j in (1, 2)}
    model = replace(model, hypothesis=opaque, encoding=model.encoding.with_columns(columns))
    sampled = mr.contributions(model, X[:6], X[:24], terms=8)
    assert sampled.columns == exact.columns
    assert_allclose(sampled, exact, atol=1e-9)
    model = replace(model, seen=replace(model.profile, means=None))
    background = Explainer.of(model, None, is_sparse=False).background
    # An empty text would lack the effects of the words, which is 0.4 on average.
    assert model.scores_of(background).mean() == pytest.approx(Y.mean(), abs=0.2)


def test_reasons_name_words_and_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = X.rename({"review": "=review"})
    mr.save(mr.Classifier(regularizer=mr.L2(1e-3)).fit(table, Y < -1.5), "m.minrisk")
    table[:2].with_columns(pl.Series("=review", ["so terrible", "?"])).write_csv("new.csv")
    found = predictions("predict m.minrisk new.csv --reasons 5")
    assert found["reason_1"][0] == "'=review has terrible"
    assert "'=review (absent terms)" in found.row(1)
    assert found["reason_4"].is_null().to_list() == [False, True]
    whole = predictions("predict m.minrisk new.csv --reasons 5 --no-terms")
    assert (whole["reason_1"][0], whole.columns[-1]) == ("'=review", "contribution_3")
    totals = (one.select("^contribution_[123]$").row(1) for one in (found, whole))
    assert_allclose(*totals)


def test_the_report_ranks_words_by_what_they_move_for_each_class(tmp_path):
    classes = np.select([Y < -1.5, Y > 1], ["bad", "good"], "plain")
    model, table = mr.Classifier(regularizer=mr.L2(1e-3)), X.select(pl.col("review").alias("<i>"))
    mr.write_report(mr.evaluate(model, table, classes), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<i>" not in page
    firsts = re.findall(r"<h4>.*?'(\w+)'.*?has (\w+).*?has (\w+)", html.unescape(page), re.DOTALL)
    assert firsts[0][:2] == ("bad", "terrible")
    assert firsts[1] == ("good", "wonderful", "terrible")
    assert not re.search(r"has \S*\*", page)


def test_the_table_gives_the_other_columns_their_intervals_and_terms_none():
    table = mr.coefficient_table(mr.Regressor().fit(X, Y), X, Y)
    others = X.drop("review")
    expected = mr.coefficient_table(mr.Regressor().fit(others, Y), others, Y)
    assert_allclose(table[:3, 1:7], expected[:, 1:7])
    words = table[3:]
    assert words["term"][:3].to_list() == [f"review has {word}" for word in EFFECTS]
    assert words["effect"][2] < words["effect"][0] < 0 < words["effect"][1]
    assert words.height == 100
    assert not words["std_error", "lower", "upper", "p_value"].count().sum_horizontal()[0]
    # With its n-grams counted in, a word's weight accounts for its whole effect.
    encoder = mr.TableEncoder(auto_text=True).fit(X)
    place = encoder.get_feature_names_out().tolist().index("review has terrible")
    values = encoder.transform(X)[:, [place]].data
    assert words["estimate"][0] * values.mean() == pytest.approx(-3, abs=0.4)


def test_the_intervals_of_a_table_with_text_hold_their_level():
    """Each of 40 independent targets has an effect of the price, and none of the noise."""
    rng, table = np.random.default_rng(1), X[:200]
    misses = []
    for _ in range(3):
        rows = table.with_columns(price=rng.normal(size=200), noise=rng.normal(size=200))
        y = rng.normal(size=(200, 40)) + rows[["price"]].to_numpy()
        y += np.outer(rows["review"].str.contains("terrible"), rng.normal(size=40))
        found = mr.coefficient_table(mr.Regressor().fit(rows, y), rows, y)
        for name, truth in (("price", 1), ("noise", 0)):
            own = found.filter(term=name)
            misses += ((own["lower"] > truth) | (own["upper"] < truth)).to_list()
    assert len(misses) == 240
    assert 0.015 < np.mean(misses) < 0.095


def test_a_posterior_of_too_many_terms_names_the_option_that_leaves_them_out():
    table, y = reviews(1000, fillers=1500)
    model = mr.Regressor(regularizer=mr.L2(0.1), intervals=False)
    with pytest.raises(ValueError, match=r"4,000 weights.*auto_text=False"):
        mr.laplace_posterior(model.fit(table, y), table, y)
    with pytest.warns(mr.DataWarning, match="free text"):
        model.set_params(encoder=mr.TableEncoder(auto_text=False)).fit(table, y)
    assert mr.laplace_posterior(model, table, y).terms == ["(intercept)", "price", "noise"]


def test_an_unpenalized_bag_of_words_keeps_its_intervals():
    model = mr.Regressor(regularizer=None, encoder=mr.TableEncoder(text="review")).fit(X, Y)
    table = mr.coefficient_table(model, X, Y).filter(term="review has terrible")
    assert table["lower"][0] < EFFECTS["terrible"] < table["upper"][0] < -2.8


def test_a_dirty_category_keeps_the_table_of_its_levels():
    rng = np.random.default_rng(0)
    ranks, trades = ["senior", "junior", "chief", "acting"], X["review"].str.slice(0, 4)[:10]
    jobs = pl.DataFrame({"job": [f"{rng.choice(ranks)} {rng.choice(trades)}" for _ in Y]})
    y = Y + 4 * jobs["job"].str.contains("chief").to_numpy()
    model, plain = mr.Regressor().fit(jobs, y), mr.Regressor(regularizer=None).fit(jobs, y)
    assert "job has chief" in terms_in_use(model)
    found, expected = (mr.coefficient_table(one, jobs, y) for one in (model, plain))
    assert found.drop("fit").equals(expected)


@pytest.mark.parametrize(
    "options", [{}, {"refit": True}, {"regularizer": mr.L1(factors={"noise": 2})}]
)
def test_max_columns_counts_terms_and_prefers_words(options, tmp_path):
    mr.save(
        mr.Regressor(max_columns=4, intervals=False, **options).fit(X, Y), tmp_path / "m.minrisk"
    )
    model, words = mr.load(tmp_path / "m.minrisk"), [f"review has {word}" for word in EFFECTS]
    assert terms_in_use(model) == {"price", *words}
    assert (model.support_.tolist(), model.model_.unused_columns()) == ([1, 1, 0], ["noise"])
    assert model.score(X.drop("noise"), Y) > 0.9
    assert facts(model.model_)["Terms"].endswith("in use: 'terrible', 'wonderful', 'zebra'")
    table = mr.coefficient_table(model, X, Y)
    assert table["term"][:3].to_list() == ["(intercept)", "price", words[0]]
    assert sorted(table["estimate"][1:]) == sorted(model.coef_[model.coef_ != 0])
    assert not table["p_value"].count()


def test_a_text_with_no_term_in_use_is_not_needed():
    model = mr.Regressor(max_columns=1).fit(X, Y + 9 * X["price"].to_numpy())
    assert model.model_.unused_columns() == ["review", "noise"]
    assert mr.contributions(model, X[["price"]], terms=3).columns == ["baseline", *X.columns]


def test_a_constant_target_keeps_no_term():
    assert not terms_in_use(mr.Regressor(max_columns=2).fit(X, 0 * Y))


def test_the_fit_prints_the_words_that_l1_keeps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.with_columns(y=Y).write_csv("reviews.csv")
    options = "--hypothesis linear --regularizer l1:0.01 --holdout 0 --interval 0"
    printed = run(f"fit reviews.csv --target y {options}").stdout
    assert re.search(r"Terms: \d\d? of .* 'terrible', 'wonderful'", printed)
