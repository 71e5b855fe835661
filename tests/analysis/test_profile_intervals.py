"""Profile intervals under Firth's penalty, and the table's turn to them under separation."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import minrisk as mr
from commands import run
from firth_cases import ENDOMETRIAL, SEX2, minimum
from minrisk.analysis.inference import profile

pytestmark = pytest.mark.filterwarnings("ignore:No minimiser")
X, Y = ENDOMETRIAL.drop(columns="HG"), ENDOMETRIAL.HG.astype(int)
NUMBERS = ["estimate", "std_error", "lower", "upper", "p_value"]
# From R: logistf 1.26.1, and for the standard errors brglm2 0.9.2.
OF_ENDOMETRIAL = [
    [3.7745597, 1.4886917, 1.0825371, 7.2092805, 4.1936279e-03],
    [2.9292734, 1.5507637, 0.6097244, 7.8546317, 9.1236676e-03],
    [-0.03475176, 0.03957815, -0.1244587, 0.04045547, 3.8748220e-01],
    [-2.6041639, 0.7760176, -4.3651832, -1.2327211, 2.5068672e-05],
]
OF_SEX2 = [
    [0.1202540, 0.4855415, -0.8185591, 1.0731512, 8.0202680e-01],
    [-1.1059813, 0.4236601, -1.9737884, -0.3074251, 6.1434719e-03],
    [-0.06881673, 0.4437934, -0.9414363, 0.7892020, 8.7519106e-01],
    [2.2688747, 0.5484160, 1.2730216, 3.4354327, 1.6788770e-06],
    [-2.1114082, 0.5430824, -3.2608611, -1.1177349, 1.2378048e-05],
    [-0.7883170, 0.4173676, -1.6080879, 0.01518468, 5.4497008e-02],
    [3.0960118, 1.6750084, 0.7745682, 8.0302935, 4.9518734e-03],
]


def table_of(X, y, regularizer=mr.Firth(), loss=None, options=None, **roles):  # noqa: B008
    model = mr.Regressor(loss=loss, intervals=False) if loss else mr.Classifier()
    model.set_params(regularizer=regularizer).fit(X, y, **roles)
    return mr.coefficient_table(model, X, y, **roles, **options or {})


@pytest.mark.parametrize("regularizer", [mr.Firth(), None, "auto"])
def test_the_endometrial_study_is_as_in_r(regularizer):
    table = table_of(X, Y, regularizer)
    assert_allclose(table[NUMBERS], OF_ENDOMETRIAL, rtol=2e-6)
    assert_allclose(table["ratio_lower", "ratio_upper"], np.exp(table["lower", "upper"]))
    assert table["deviance", "aic"].row(0) == pytest.approx((56.5753947, 64.5753947))
    assert set(table["method"]) == {"profile"}
    assert table["robust_std_error"].count() == 0
    is_own = isinstance(regularizer, mr.Firth)
    assert "fit" not in table if is_own else set(table["fit"]) == {"firth"}


@pytest.mark.parametrize("is_counted", [True, False])
def test_a_contingency_table_is_as_in_r(is_counted):
    rows = SEX2 if is_counted else SEX2.loc[SEX2.index.repeat(SEX2.n)]
    roles = {"sample_weight": rows.n} if is_counted else {}
    table = table_of(rows.drop(columns=["case", "n"]), rows.case.astype(int), None, **roles)
    assert_allclose(table[NUMBERS], OF_SEX2, rtol=2e-6)


@pytest.mark.parametrize("role", ["exposure", "offset"])
def test_a_level_without_events_has_the_ends_and_tests_of_a_direct_search(role):
    frame = pd.DataFrame({"g": list("aaabbbccc"), "x": [1, 2, 0, 1, 3, 2, 4, 0, 1]})
    y, years = np.array([3, 5, 2, 0, 0, 0, 7, 1, 4]), np.array([10, 12, 7, 9, 4, 6, 11, 5, 13])
    roles = {role: years if role == "exposure" else np.log(years)}
    table = table_of(frame, y, None, "poisson", {"level": 0.9}, **roles)
    of_brglm2 = [
        [-1.3127077, -2.7588394, -0.05541447, 0.2437584],
        [0.3710461, 1.4444406, 0.4628607, 0.1574133],
    ]
    assert_allclose(table["estimate", "std_error"].to_numpy().T, of_brglm2, rtol=1e-6)
    problem = (
        np.c_[np.ones(9), frame.g == "b", frame.g == "c", frame.x],
        y,
        "poisson",
        1,
        np.log(years),
    )
    theta, least = minimum(table["estimate"], *problem)
    for k, (lower, upper, p_value) in enumerate(table["lower", "upper", "p_value"].rows()):
        starts = (np.where(np.arange(4) == k, at, theta) for at in (lower, upper, 0))
        rises = [2 * (minimum(start, *problem, fixed=k)[1] - least) for start in starts]
        assert_allclose(stats.chi2.sf(rises, 1), [0.1, 0.1, p_value], rtol=1e-4)


def test_a_separated_first_level_stays_the_reference():
    frame = pd.DataFrame({"arm": list("aabbcc")})
    table = table_of(frame, [0, 1] * 3, None, sample_weight=[9, 0, 5, 4, 2, 7])
    assert table["against"].to_list() == [None, "a", "a"]
    assert_allclose(table["ratio"], np.array([1 / 19, 4.5 / 5.5 * 19, 7.5 / 2.5 * 19]), rtol=1e-6)


def test_complete_separation_has_estimates(rng):
    x = rng.normal(size=30)
    table = table_of(x[:, None], x > 0, None)
    assert_allclose(
        table["estimate"], minimum([0, 1], np.c_[np.ones(30), x], x > 0, "logistic")[0], 1e-4
    )
    assert 0 < table["lower"][1] < table["estimate"][1] < table["upper"][1]


def test_aliased_columns_have_no_interval_and_leave_the_others():
    table = table_of(X.assign(twice=2 * X.PI), Y, None)
    assert table.filter(method="not identified")["term", "lower"].rows() == [
        ("PI", None),
        ("twice", None),
    ]
    assert_allclose(
        table.filter(method="profile")[NUMBERS], np.delete(OF_ENDOMETRIAL, 2, 0), rtol=2e-6
    )


def test_a_single_weight_has_its_own_likelihood_as_its_profile():
    ones, y = np.ones((5, 1)), np.zeros(5)
    model = mr.Regressor(mr.Linear(False), "poisson", mr.Firth(), encoder=None, intervals=False)
    ends = mr.coefficient_table(model.fit(ones, y), ones, y)[
        "estimate", "lower", "upper"
    ].to_numpy()[0]
    values = 5 * np.exp(ends) - ends / 2
    assert_allclose(2 * (values[1:] - values[0]), stats.chi2.isf(0.05, 1), rtol=1e-6)


def test_past_the_budget_the_terms_of_least_information_keep_their_profiles(monkeypatch):
    monkeypatch.setattr(profile, "BUDGET", 0)
    monkeypatch.setattr(profile, "MIN_TERMS", 1)
    table = table_of(X, Y)
    assert table["method"].to_list() == ["classical", "profile", "classical", "classical"]
    assert table["upper"][3] == pytest.approx(-2.6041639 + 1.959964 * 0.7760176)


@pytest.mark.parametrize("case", ["groups", "sampling weights", "robust", "counts", "shares"])
def test_where_the_likelihood_fails_firth_is_refused_and_not_turned_to(case, rng):
    frame = pd.DataFrame({"g": np.repeat(list("abc"), 40), "x": rng.normal(size=120)})
    y, loss, roles = rng.integers(2, size=120), None, {}
    if case == "groups":
        roles = {"groups": np.arange(120) % 20}
    elif case == "sampling weights":
        roles = {"sample_weight": rng.uniform(1, 3, 120)}
    elif case == "counts":
        y, loss = rng.negative_binomial(1, 0.1, 120), "poisson"
    elif case == "shares":
        y, loss = rng.integers(21, size=120) / 20, "logistic"
        roles = {"sample_weight": np.full(120, 20)}
    y, options = y * (frame.g != "c"), {"robust": True} if case == "robust" else {}
    with pytest.raises(ValueError, match="Firth's intervals"):
        table_of(frame, y, mr.Firth(), loss, options, **roles)
    table = table_of(frame, y, None, loss, options, **roles)
    assert table.filter(method="separated")["term"].to_list() == ["g=c"]
    assert set(table_of(frame, y, None, loss, {"robust": False}, **roles)["fit"]) == {"firth"}


def test_other_rows_and_class_weights_are_refused():
    with pytest.raises(ValueError, match=r"not the optimum.*of the fit\.$"):
        mr.coefficient_table(mr.Classifier(regularizer=mr.Firth()).fit(X, Y), X, 1 - Y)
    model = mr.Classifier(regularizer=mr.Firth(), class_weight="balanced").fit(X, Y)
    with pytest.raises(ValueError, match="no class weights"):
        mr.coefficient_table(model, X, Y)


@pytest.mark.parametrize("effect", [0, 0.5, 3])
def test_small_trials_with_rare_events_hold_their_level(effect):
    """Every outcome of 10 patients an arm, with its probability."""
    held = total = 0.0
    arms, risks = [[0], [0], [1], [1]], stats.logistic.cdf([-2.2, -2.2 + effect])
    for events in np.ndindex(5, 11):
        if (chance := stats.binom.pmf(events, 10, risks).prod()) > 0.004 and any(events):
            counts = [10 - events[0], events[0], 10 - events[1], events[1]]
            term = table_of(arms, [0, 1, 0, 1], sample_weight=counts).row(1, named=True)
            assert (term["p_value"] < 0.05) == (term["lower"] * term["upper"] > 0)
            held, total = held + chance * (term["lower"] < effect < term["upper"]), total + chance
    assert total > 0.8
    assert held / total > 0.94


@pytest.mark.parametrize("regularizer", ["none", "firth"])
def test_the_command_line_and_the_report_say_whose_numbers_they_give(regularizer, tmp_path):
    data, table, report = (tmp_path / name for name in ("study.csv", "table.csv", "report.html"))
    X.assign(HG=Y).to_csv(data, index=False)
    paths = f"--coefficients '{table}' --report '{report}' -o '{tmp_path / 'model'}'"
    printed = run(f"fit '{data}' --target HG --regularizer {regularizer} {paths}")
    page = report.read_text(encoding="utf-8")
    assert_allclose(pl.read_csv(table)[NUMBERS], OF_ENDOMETRIAL, rtol=2e-6)
    assert "95% profile intervals" in page
    for text in (printed.stdout, page):
        assert ("those of a new fit by Firth" in text) == (regularizer == "none")
    assert ("--regularizer firth" in printed.output) == (regularizer == "none")
