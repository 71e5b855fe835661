"""Rating tables, against statsmodels, plain group sums and the model's own predictions."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import sparse

import minrisk as mr
from commands import run
from simulated_books import Book, measure

TOTALS = ["exposure", "actual", "expected"]
ENDS = ["relativity", "lower", "upper"]


@pytest.fixture
def book(rng):
    zone, age = rng.choice(list("abc"), 3000, p=[0.2, 0.5, 0.3]), rng.integers(18, 80, 3000)
    fuel, years = rng.choice(["diesel", "petrol"], 3000, p=[0.3, 0.7]), rng.uniform(0.1, 1, 3000)
    rate = np.where(zone == "a", 1.2, 0.7) * (1 + 8 / (age - 12))
    columns = {"zone": zone, "age": age, "fuel": fuel, "years": years}
    return pd.DataFrame(columns | {"y": rng.poisson(years * rate)})


def fitted(book, loss="poisson", regularizer=None, roles=None, **encoder):
    options = {"encoder": mr.TableEncoder(**encoder)} if encoder else {}
    model = mr.Regressor(loss=loss, regularizer=regularizer, **options)
    return model.fit(book, "y", **roles or {"exposure": "years"})


def of(table, column):
    return table.to_pandas().query("column == @column").set_index("level")


def peer_of(book, family, formula="age", fit=None, **roles):
    formula = f"y ~ C(zone, Treatment('b')) + {formula} + C(fuel, Treatment('petrol'))"
    return smf.glm(formula, book, family=family, **roles).fit(tol=1e-12, **fit or {})


def assert_zones_match(table, peer, rtol=1e-4):
    ends = np.exp(np.column_stack([peer.params, peer.conf_int()]))
    assert_allclose(of(table, "zone").loc[["a", "c"], ENDS], ends[1:3], rtol)


@pytest.mark.parametrize("loss", ["poisson", mr.NegativeBinomial(0.3)])
def test_frequency_matches_statsmodels_and_group_sums(book, loss):
    model = fitted(book, loss)
    table = mr.rating_table(model, book, "y", robust=False)
    family = sm.families.Poisson() if loss == "poisson" else sm.families.NegativeBinomial(alpha=0.3)
    peer = peer_of(book, family, exposure=book.years)
    assert_zones_match(table, peer)
    assert of(table, "zone").loc["b", ["relativity", "method"]].tolist() == [1, "base"]
    sums = book.assign(expected=peer.mu).groupby("zone")[["years", "y", "expected"]].sum()
    assert_allclose(of(table, "zone")[TOTALS], sums, 1e-5)
    by_column = table.group_by("column").agg(pl.col(TOTALS).sum())[TOTALS]
    assert_allclose(by_column, np.tile(sums.sum(), (4, 1)), 1e-5)


def test_severity_is_a_mean_of_its_claims(book, rng):
    book = book.drop(columns="years").assign(claims=rng.integers(1, 9, len(book)))
    book["y"] = rng.gamma(2 * book.claims, np.where(book.zone == "a", 700, 500) / book.claims)
    model = fitted(book, "gamma", roles={"sample_weight": "claims"})
    peer = peer_of(book, sm.families.Gamma(sm.families.links.Log()), var_weights=book.claims)
    assert_zones_match(table := mr.rating_table(model, book, "y", robust=False), peer)
    assert_allclose(table[TOTALS[:2]].row(0), [book.claims.sum(), book.claims @ book.y])
    assert_zones_match(mr.rating_table(model, book, "y"), peer, rtol=0.005)


def test_pure_premium(book, rng):
    book["y"] = rng.gamma(2 * book.y, 500) / book.years
    model = fitted(book, mr.Tweedie(1.5), roles={"sample_weight": "years"})
    peer = peer_of(book, sm.families.Tweedie(var_power=1.5), var_weights=book.years)
    assert_zones_match(mr.rating_table(model, book, "y", robust=False), peer)


def test_clustered_intervals_are_those_of_the_coefficient_table(book, rng):
    book["fleet"] = rng.integers(0, 25, len(book))
    model = fitted(book, roles={"exposure": "years", "groups": "fleet"}, reference={"zone": "c"})
    found = of(mr.rating_table(model, book, "y", level=0.9), "zone")
    terms = mr.coefficient_table(model, book, "y", level=0.9)
    terms = terms.filter(pl.col("term").str.starts_with("zone"))
    assert found.method.to_dict() == {"c": "base", "a": "robust", "b": "robust"}
    assert_allclose(found.loc[["a", "b"], ENDS], terms["ratio", "ratio_lower", "ratio_upper"])


def test_a_band_of_a_spline_is_a_geometric_mean_with_its_wald_interval(book):
    model = fitted(book, splines="age")
    table = mr.rating_table(model, book, "y", bands={"age": [25, 40]}, robust=False)
    assert of(table, "age").index.tolist() == ["under 25", "25 to 39", "40 or more"]
    encoder = mr.TableEncoder(splines="age", drop_reference=True)
    design = sm.add_constant(encoder.fit_transform(book[["zone", "age", "fuel"]]))
    peer = sm.GLM(book.y, design, sm.families.Poisson(), exposure=book.years).fit(tol=1e-12)
    at_base = book.assign(zone="b", fuel="petrol")[["zone", "age", "fuel"]]
    at_base = np.insert(encoder.transform(at_base), 0, 1, axis=1)
    young, old = (
        np.average(at_base, 0, book.years * rows) for rows in (book.age < 25, book.age >= 40)
    )
    test = peer.t_test(np.array([old, young - old]))
    assert_allclose(table[ENDS][[0, 4]], np.exp(np.c_[test.effect, test.conf_int()]), 1e-4)


@pytest.mark.parametrize("regularizer", [None, "auto", mr.L1(0.002)])
def test_the_tariff_multiplies_out_to_the_prediction(book, regularizer):
    book["age"] = (book.age // 10 * 10).where(book.index % 20 > 0)
    book["zone"] = book.zone.where(book.index % 17 > 0)
    pairs = [("zone", "fuel"), ("age", "fuel")]
    model = fitted(book, regularizer=regularizer, splines="age", knots=3, interactions=pairs)
    table = mr.rating_table(model, book, "y")
    levels = book[["zone", "fuel"]].assign(age=book.age.astype("Int64").astype("string"))
    levels = levels.fillna("(missing)")
    for a, b in pairs:
        levels[f"{a}:{b}"] = levels[a] + " & " + levels[b]
    factors = [levels[name].map(of(table, name).relativity) for name in levels]
    assert_allclose(table["relativity"][0] * np.prod(factors, 0), model.predict(book, exposure=1))


def test_an_interaction_matches_treatment_coding(book):
    table = mr.rating_table(fitted(book, interactions=[("zone", "fuel")]), book, "y", robust=False)
    formula = "age + C(zone, Treatment('b')) * C(fuel, Treatment('petrol'))"
    assert_zones_match(
        table, peer := peer_of(book, sm.families.Poisson(), formula, exposure=book.years)
    )
    ends = np.exp(pd.concat([peer.params, peer.conf_int()], axis=1).filter(like=":", axis=0))
    assert_allclose(of(table, "zone:fuel").loc[["a & diesel", "c & diesel"], ENDS], ends, 1e-4)


def test_a_tuned_model_keeps_its_relativities_beside_unpenalized_intervals(book):
    tuned, plain = (
        mr.rating_table(fitted(book, regularizer=one), book, "y") for one in ("auto", None)
    )
    assert_allclose(tuned["unpenalized", "lower", "upper"], plain[ENDS], 1e-5)
    assert not np.allclose(tuned["relativity"], plain["relativity"], 1e-4)


def test_no_interval_where_none_would_hold(book):
    for model, rows, reason in (
        (fitted(book, regularizer=mr.L1(0.01)), book, "L1 selects"),
        (fitted(book[:1500]), book[1500:], "not the optimum"),
        (fitted(book[:2000], regularizer="auto"), book[2000:], "2,000 rows"),
    ):
        table = mr.rating_table(model, rows, "y")
        assert (table["lower"].count(), table["relativity"].null_count()) == (0, 0)
        assert reason in table["note"][0]
        with pytest.raises(ValueError, match=reason):
            mr.rating_table(model, rows, "y", robust=True)


@pytest.mark.filterwarnings("ignore::minrisk.DriftWarning")
def test_a_nonlinear_model_has_the_partial_dependence_of_its_log_rate(book):
    model = mr.Regressor(mr.Kernel("rbf", 2.0), "poisson", mr.L2(0.001))
    table = mr.rating_table(model.fit(book := book[:600], "y", exposure="years"), book, "y")

    def mean_log(**values):
        logs = np.log(model.predict(book.assign(**values), exposure=1))
        return np.average(logs, weights=book.years)

    expected = np.exp(mean_log(zone="a") - mean_log(zone="b"))
    assert of(table, "zone").relativity["a"] == pytest.approx(expected, rel=0.005)
    assert set(table["method"]) == {"base", "no interval"}
    mean = table["exposure"][1:] @ table["relativity"][1:].log()
    assert np.log(table["relativity"][0]) + mean / book.years.sum() == pytest.approx(mean_log())


@pytest.mark.filterwarnings("ignore::minrisk.DataWarning")
def test_rare_unseen_and_missing_levels_have_what_the_model_applies(book):
    book.loc[:9, "zone"], book.loc[10:29, "zone"] = "d", "e"
    model, new = fitted(book, regularizer=mr.L2(0.01), max_levels=3), book.copy()
    new.loc[30:39, "zone"], new.loc[40:44, "zone"] = "z", None
    found = of(mr.rating_table(model, new, "y"), "zone")
    assert found.index.tolist() == ["a", "b", "c", "(rare)", "(unseen)", "(missing)"]
    assert_allclose(found.exposure[3:], np.add.reduceat(new.years[:45].to_numpy(), [0, 30, 40]))
    rows = pd.DataFrame({"zone": ["a", "b", "c", "d", "z", None], "age": 30, "fuel": "diesel"})
    rates = model.predict(rows, exposure=1)
    assert_allclose(found.relativity, rates / rates[1])


def test_a_level_without_claims_is_no_base_and_has_no_interval(book):
    book.loc[book.zone == "b", "y"] = 0
    with pytest.warns(UserWarning, match="(?i)separat|without bound|no minim"):
        model = fitted(book)
    found = of(mr.rating_table(model, book, "y", robust=False), "zone")
    assert found.method.tolist() == ["classical", "separated", "base"]
    assert found.relativity["b"] < 1e-4
    rest = book[book.zone != "b"]
    without = of(mr.rating_table(fitted(rest), rest, "y", robust=False), "zone")
    assert_allclose(found.loc["a", ENDS].astype(float), without.loc["a", ENDS].astype(float), 1e-3)


def test_firth_gives_such_a_level_a_profile_interval(book):
    book.loc[book.zone == "a", "y"] = 0
    model = fitted(book, regularizer=mr.Firth(), reference={"zone": "b"})
    found = of(mr.rating_table(model, book, "y"), "zone").loc[["a", "c"]]
    terms = mr.coefficient_table(model, book, "y").filter(pl.col("term").str.starts_with("zone"))
    assert set(found.method) == {"profile"}
    assert_allclose(found[ENDS], terms["ratio", "ratio_lower", "ratio_upper"], 1e-4)


def test_an_offset_and_rows_without_exposure(book):
    table = mr.rating_table(fitted(book), book, "y")
    logs = book.assign(years=np.log(book.years))
    idle = pd.concat([book[:5].assign(years=0.0, y=0, age=200), book])
    for model, rows in ((fitted(logs, roles={"offset": "years"}), logs), (fitted(idle), idle)):
        found = mr.rating_table(model, rows, "y")
        assert found["level"].equals(table["level"])
        assert_allclose(found[TOTALS + ENDS], table[TOTALS + ENDS], 1e-5)


def bands_of(values, **options):
    rows = pd.DataFrame({"x": values, "y": np.arange(len(values)) % 3})
    model = mr.Regressor(loss="poisson", regularizer=mr.L2(0.1)).fit(rows, "y")
    return of(mr.rating_table(model, rows, "y", **options), "x").exposure


def test_bands_have_round_edges_and_keep_ties_together():
    assert bands_of(np.arange(1003), bands=2).to_dict() == {"under 500": 500, "500 or more": 503}
    tenths = bands_of(np.arange(1, 300) / 1000, bands=3)
    assert tenths.to_dict() == {"under 0.1": 99, "0.1 to <0.2": 100, "0.2 or more": 100}
    tied = bands_of(np.r_[[0] * 900, 1:100], bands=3)
    assert tied.to_dict() == {"0": 900, "1 to 49": 49, "50 or more": 50}
    assert bands_of(np.float32([0.1, 0.7, 2.5] * 9)).index.tolist() == ["0.1", "0.7", "2.5"]
    days = pd.date_range("2020-01-20", "2022-12-10")
    names = ["before 2021-01-01", "2021-01-01 to 2021-12-31", "2022-01-01 or later"]
    assert bands_of(days, bands=3).index.tolist() == names
    stated = {"bands": {"x": ["2021-01-01", "2022-01-01"]}, "base": {"x": "2022-03-01"}}
    assert bands_of(days, **stated).index.tolist() == names


@pytest.mark.parametrize("seed", range(8))
def test_each_band_holds_just_the_rows_that_its_name_says(seed):
    rng = np.random.default_rng(seed)
    values = rng.standard_t(2, 400) * 10.0 ** rng.integers(-6, 9) + rng.choice([0, 1e6])
    values = values.round(rng.choice([0, 9])) * (rng.random(400) > seed / 10) + (np.arange(400) < 9)
    for name, count in (found := bands_of(values)).items():
        ends = [float(end) for end in re.findall(r"-?\d[\d.]*(?:e[-+]\d+)?", name)]
        low, high = -np.inf if "under" in name else ends[0], np.inf if "more" in name else ends[-1]
        is_below = values < high if "<" in name or "under" in name else values <= high
        assert count == np.sum((low <= values) & is_below)
    assert (found.sum(), len(found) <= 10) == (400, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bands": 0}, "1 band or more"),
        ({"bands": 2.5}, "whole number"),
        ({"bands": {"age": [40, 25]}}, "rising"),
        ({"bands": {"age": ["young"]}}, "rising"),
        ({"bands": {"zone": 2}}, "levels and no bands"),
        ({"bands": {"aeg": 2}}, "Did you mean 'age'"),
        ({"base": {"zone": "z"}}, "base 'z' of column 'zone'"),
        ({"base": {"age": "old"}}, "base 'old' of column 'age'"),
        ({"base": "a"}, "must map"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_bad_options(book, options, message):
    with pytest.raises(ValueError, match=message):
        mr.rating_table(fitted(book), book, "y", **options)


def test_other_models_are_refused(book):
    with pytest.raises(ValueError, match="log link"):
        mr.rating_table(mr.Regressor(regularizer=None).fit(book, "y"), book, "y")
    with pytest.raises(ValueError, match="survival model has no base rate"):
        mr.rating_table(
            mr.Survival().fit(book[["age"]], book.years, event=book.y > 0), book, "years"
        )
    X = sparse.csr_array(book[["age", "years"]])
    with pytest.raises(ValueError, match="needs columns"):
        mr.rating_table(mr.Regressor(loss="poisson", regularizer=None).fit(X, book.y), X, book.y)


def test_deciles_and_the_gini_index_follow_their_definitions(book):
    model, rows = fitted(book[:2000], splines="age"), book[2000:]
    card, rate = mr.score_model(model, rows, "y", coverage=None), model.predict(rows, exposure=1)
    assert list(card.scores)[:3] == ["deviance", "gini", "actual_to_expected"]
    signs = np.sign(np.subtract.outer(rate, rate).round(12))
    gini = rows.y @ signs @ rows.years / (rows.y.sum() * rows.years.sum())
    assert card.scores["gini"].value == pytest.approx(gini)
    assert card.baseline["gini"].value == 0
    assert card.scores["actual_to_expected"].value == pytest.approx(
        rows.y.sum() / (rate @ rows.years)
    )
    sums = rows.assign(expected=rate * rows.years).groupby(rate.round(12))
    running = sums[["years", "y", "expected"]].sum().cumsum().to_numpy()
    found = card.deciles[TOTALS].to_numpy().cumsum(0)
    assert_allclose(found, running[np.searchsorted(running[:, 0], found[:, 0] - 1e-6)])
    assert_allclose(card.deciles["exposure"], rows.years.sum() / 10, 0.1)
    assert card.deciles["lift"] @ card.deciles["exposure"] == pytest.approx(rows.years.sum())


def test_neither_exposure_nor_folds_make_a_lift_of_a_constant(book):
    logs, model = book.assign(years=np.log(book.years)), mr.Regressor("linear", "poisson", mr.L1(9))
    for rows, roles in ((book, {"exposure": "years"}), (logs, {"offset": "years"})):
        result = mr.evaluate(model, rows, "y", folds=3, coverage=None, **roles)
        assert (result.scores["gini"].value, result.deciles.height) == (0, 1)


def test_two_models_are_compared_by_their_gini_index(book):
    models = {"all": fitted(book), "less": fitted(book.drop(columns="zone"))}
    card = mr.score_model(models, book, "y", coverage=None)
    lead = card.scores["gini"].value - card.others["less"]["gini"].value
    assert 0 < card.differences["less"]["gini"].low < lead < card.differences["less"]["gini"].high


@pytest.mark.parametrize(
    ("kind", "signal"), [("overdispersed", 0), ("severity", 0.1), ("fleets", 0)]
)
def test_intervals_hold_their_level(kind, signal):
    rates = measure(Book(1000, signal, kind), [0], 10).groupby("rate").is_held.mean()
    assert rates["intervals of relativities"] > 0.88
    assert rates["intervals of deciles"] > 0.9


def test_the_command_line_and_the_report(book, folder):
    book["zone"] = book.zone.replace("a", "<b>$a$")
    book.to_csv("book.csv", index=False)
    command = "fit book.csv --target y --exposure years --rating-table rates.csv --interval 0"
    assert "log link" in run(command, status=1).output
    found = run(f"{command} --loss poisson --bands age=25,40 --report page.html --json")
    expected = mr.rating_table(mr.load("book.minrisk"), book, "y", bands={"age": [25, 40]})
    assert_allclose(pl.read_csv("rates.csv")[TOTALS + ENDS], expected[TOTALS + ENDS])
    summary, page = json.loads(found.stdout), Path("page.html").read_text()
    assert (next(iter(summary["held_out"]["linear"])), len(summary["deciles"])) == ("deviance", 10)
    assert re.findall('class="name">(.*?)<', page)[:2] == ["mean deviance", "deviance explained"]
    for words in ("by decile", "by factor", "Rating table", "Lorenz", "&lt;b&gt;$a$", "b (base)"):
        assert words in page
    assert "actual less predicted" not in page
