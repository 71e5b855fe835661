"""Models that cover each kind of column, target and calibration, with the rows that they score.

`python cases.py` saves those that the current format's folder lacks, with their answers. A file
that is there already is never written again.
"""

import datetime
import subprocess
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

import minrisk as mr
from minrisk import autodiff as ad
from minrisk.io.model_file import FORMAT_VERSION

HERE = Path(__file__).parent
STEP = np.arange(120)
# Formulas stand in for random numbers, whose streams a later NumPy may change.
NOISE, X1, X2 = (np.sin(STEP**2 * rate) for rate in (0.37, 0.71, 1.13))
EXPOSURE = 1.0 + STEP % 7
GRADES = ["low", "medium", "high"]
# Every 11 hours across the spring's change of clocks, so that a zone changes hours and weekdays.
MOMENTS = pd.date_range("2023-03-01", periods=120, freq="11h", tz="UTC")
ZONED = MOMENTS.tz_convert("America/New_York")
BY_CLOCK = X1 + 3.0 * (ZONED.day_of_week == 6) + ZONED.hour / 8 + NOISE / 4


def cycle(*values):
    return [values[step % len(values)] for step in STEP]


def every_kind():
    sizes, doses = cycle("S", "XL", "M"), cycle("placebo", "low", "high", "low", None)
    return pd.DataFrame(
        {
            "real": np.where(STEP % 11 == 0, np.nan, X1),
            "curved": X2,
            "indicator": STEP % 2 == 0,
            "day": pd.date_range("2020-01-01", periods=120, freq="9D"),
            "town": cycle("Rome", "Köln", "Rome", "Oslo", "Köln", "Bern", "Graz"),
            "dose": pd.Categorical(doses, ["placebo", "low", "high", "unused"]),
            "size": pd.Categorical(sizes, ["S", "M", "L", "XL"], ordered=True),
            "remark": cycle("very good", "good", "not good", "very bad"),
            "spent": pd.to_timedelta(STEP % 13, unit="h"),
            "opens": [datetime.time(6 + step % 9, 30) for step in STEP],
            "closes": cycle("17:00", "18:30", "20:00"),
            "month": pd.PeriodIndex(cycle("2024-01", "2024-02", "2024-03", "2024-04"), freq="M"),
            "quarter": cycle("2023-10", "2024-01", "2024-04"),
            "store_id": 100 + STEP % 6,
            "id": [f"r{step}x" for step in STEP],
            "story": [f"the tale of row {step}" for step in STEP],
            "empty": np.nan,
            "dropped": NOISE,
        }
    )


def numbers():
    return pd.DataFrame({"a": X1, "b": X2, "c": np.cos(STEP)})


def in_a_file(frame, suffix):
    def write(folder):
        path = Path(folder) / f"table{suffix}"
        frame.write_csv(path) if suffix == ".csv" else frame.write_parquet(path)
        return path

    return write


def lopsided(y, z):
    return ad.softplus(2 * (z - y)) - (z - y) / 2


def cases():
    """By name: a model, its X and y, and further arguments of `fit`."""
    y = 2 * X1 + X2**2 + STEP % 3 + NOISE * (1 + X2) / 2
    good = np.where(y > np.quantile(y, 0.7), "good", "poor")
    roles = {"text": "remark", "drop": "dropped", "splines": "curved", "max_levels": 4}
    counts, ridge = np.floor(EXPOSURE * np.exp(X1 + NOISE / 2)), mr.L2(0.01)
    zoned = pd.DataFrame({"when": ZONED, "x": X1})
    rate = mr.Threshold(false_positive_rate=0.1, positive="good")
    return {
        "kinds": (mr.Regressor(encoder=mr.TableEncoder(**roles)), every_kind(), y),
        "references": (
            mr.Classifier(encoder=mr.TableEncoder(**roles, drop_reference=True)),
            every_kind(),
            good,
        ),
        "zoned": (mr.Regressor(regularizer=ridge), zoned, BY_CLOCK),
        "zoned_polars": (mr.Regressor(regularizer=ridge), pl.from_pandas(zoned), BY_CLOCK),
        "zoned_text": (mr.Regressor(regularizer=ridge), zoned.astype({"when": str}), BY_CLOCK),
        "exposure": (mr.Regressor(loss="poisson"), numbers(), counts, {"exposure": EXPOSURE}),
        "two_targets": (mr.Regressor(), numbers(), pd.DataFrame({"u": y, "v": X2 - NOISE})),
        "quantile": (mr.Regressor(loss=mr.Quantile(0.8), regularizer=mr.L1(0.01)), numbers(), y),
        "huber": (mr.Regressor(loss=mr.Huber(0.5), regularizer=mr.L2(radius=1)), numbers(), y),
        "own_loss": (mr.Regressor(loss=lopsided, solver=mr.Adam(0.1, epochs=9)), numbers(), y),
        "selected": (mr.Regressor(max_columns=1, refit=True), numbers(), y),
        "unencoded": (mr.Regressor(mr.Linear(False), encoder=None), numbers().to_numpy(), y),
        "numbered": (mr.Regressor(), pd.DataFrame(numbers().to_numpy()), y),
        "sparse": (mr.Classifier(), sparse.csr_array(numbers().clip(lower=0)), STEP % 3),
        "rate": (mr.Classifier(threshold=rate), numbers(), good),
        "value": (mr.Classifier(threshold=0.3), numbers(), good == "good"),
        "hinge": (mr.Classifier(loss="hinge", regularizer=ridge, threshold=0.2), numbers(), good),
        "one_vs_all": (mr.Classifier(multiclass="ova"), numbers(), np.round(y).clip(0, 2)),
    }


def files():
    """By name: what writes the file that `minrisk fit` is given, whose target is y."""
    zoned = pl.from_pandas(pd.DataFrame({"when": ZONED, "x": X1, "y": BY_CLOCK}))
    offsets = zoned.with_columns(when=pl.Series([moment.isoformat() for moment in ZONED]))
    spelt = pl.DataFrame(
        {
            "day": [f"{1 + step % 28:02}/{1 + step % 12:02}/2023" for step in STEP],
            "price": [f"{1000 + 37.5 * step:.2f} €".replace(".", ",") for step in STEP],
            "paid": cycle("yes", "no", "no"),
            "opens": cycle("08:00", "09:30", "11:15", "12:00"),
            "quarter": cycle("2023-10", "2024-01", "2024-04"),
            "y": X1 + STEP / 50,
        }
    )
    return {
        "file_offsets": in_a_file(offsets, ".csv"),
        "file_zoned": in_a_file(zoned, ".parquet"),
        "file_spelt": in_a_file(spelt, ".csv"),
    }


def since_format_2():
    X, labels = np.column_stack([X1, X2]), 1 * np.column_stack([X1 > NOISE, X2 + X1 > NOISE])
    amounts = EXPOSURE * np.exp(X1 + NOISE)
    shops = pd.DataFrame({"shop": pd.Categorical(STEP % 50), "x": X1.round(1)})
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=120, freq="9D"), "x": X1})
    bounds = [mr.Bounds(lower=0), mr.L2(0.01)]
    prior, grades = mr.L2(0.1, center={0: 1.0}), np.take(GRADES, np.digitize(amounts, [2, 6]))
    arms = pd.DataFrame({"a": X1, "b": X2 + 2, "arm": cycle("placebo", "low", "high")})
    rising = [mr.L1(rule="1se", factors={"b": 0.5}), mr.Monotone("a")]
    terms = mr.TableEncoder(splines="a", interactions=[("b", "arm")], reference={"arm": "placebo"})
    return {
        "gamma": (mr.Regressor(loss="gamma"), X, amounts, {"exposure": EXPOSURE}),
        "bounds": (mr.Regressor(regularizer=bounds), X, X1 - X2 + NOISE),
        "tweedie": (mr.Regressor(loss=mr.Tweedie(1.3)), X, amounts.round(), {"offset": X2 / 2}),
        "negative_binomial": (mr.Regressor(loss="negative_binomial"), X, amounts.round()),
        "shares": (mr.Regressor(loss="logistic", regularizer=prior), X, amounts / (3 + amounts)),
        "ordinal": (mr.Classifier(loss=mr.Ordinal(GRADES)), X, grades, {"offset": X2 / 2}),
        "fan": (mr.Regressor(loss=mr.Quantile([0.2, 0.5, 0.8])), X, amounts),
        "terms": (mr.Regressor(regularizer=rising, encoder=terms), arms, amounts + X2 * (STEP % 3)),
        "seasons": (mr.Regressor(encoder=mr.TableEncoder(holidays="US")), days, X1 + STEP / 50),
        "multi_label": (mr.Classifier(), X, labels),
        "blend": (mr.Regressor("mlp", effort=4, max_iter=1, intervals=True), shops, X1 + STEP % 50),
    }


def described_rows():
    """Models of rows with weights, groups, dates or named columns, and of ordered classes."""
    y, amounts = 2 * X1 + NOISE, np.floor(EXPOSURE * np.exp(X1 + NOISE / 2))
    policies = numbers().assign(years=EXPOSURE, base=X2 / 2)
    named = {"exposure": "years", "offset": "base"}
    grades = pd.Categorical.from_codes(np.digitize(y, [-1, 1]), GRADES, ordered=True)
    passed = pd.Categorical.from_codes(1 * (y > 0), ["low", "high"], ordered=True)
    days = pd.DataFrame({"day": pd.date_range("2018-09-01", periods=120, freq="4D"), "x": X1})
    weeks = days.assign(day=pd.date_range("2018-01-07", periods=120, freq="7D"))
    mails = pd.DataFrame({"mail": [f"u{int(step**1.5) % 90}@x" for step in STEP], "x": X1})
    pooling, walk = mr.TableEncoder(max_levels=5), np.cumsum(NOISE)
    small = {"hypothesis": mr.MLP(3), "solver": mr.Adam(0.05, epochs=9)}
    return {
        "named_columns": (mr.Regressor(loss="poisson"), policies, amounts, named),
        "count_weights": (mr.Regressor(), numbers(), y, {"sample_weight": EXPOSURE}),
        "sampling_weights": (mr.Regressor(), numbers(), y, {"sample_weight": np.exp(X2)}),
        "groups": (mr.Regressor(), numbers(), y + STEP // 3 % 2, {"groups": STEP // 3}),
        "series": (mr.Regressor(), days, walk + STEP / 30),
        "two_ordered": (mr.Classifier(), numbers(), passed),
        "two_ordered_cut": (mr.Classifier(threshold=0.3), numbers(), passed),
        "two_ordinal": (mr.Classifier(loss="ordinal"), numbers(), passed),
        "ordered_softmax": (mr.Classifier(loss="softmax"), numbers(), grades),
        "ordinal_network": (mr.Classifier(loss="ordinal", **small), numbers(), grades),
        "pooled": (mr.Regressor(encoder=pooling), mails, y + STEP % 2),
        "substituted": (mr.Regressor(encoder=mr.TableEncoder(holidays="CN")), days, y),
        "other_weekend": (mr.Regressor(encoder=mr.TableEncoder(holidays="AE")), days, y),
        "weekly_holidays": (mr.Regressor(encoder=mr.TableEncoder(holidays="US")), weeks, y),
    }


def since_format_3():
    """Models of the time to an event, with Firth's method, of text, and with a kernel."""
    # Rounding makes ties.
    times, ended = (10 * np.exp(NOISE - X1)).round(), STEP % 5 != 0
    patients = numbers().assign(ward=cycle("east", "west", "north"), joined=times * (STEP % 2) / 4)
    patients = patients.assign(status=np.where(ended, "dead", "alive"))
    follow_up = {"event": {"status": "dead"}, "strata": "ward", "entry": "joined"}
    small = {"hypothesis": mr.MLP(3), "solver": mr.Adam(0.05, epochs=9)}
    arms = numbers().assign(arm=cycle("placebo", "low", "high"))
    cured, counts = (X1 > NOISE) & (STEP % 3 > 0), np.floor(EXPOSURE * np.exp(X1 + NOISE / 2))
    dishes, verdicts = cycle("soup", "fish", "cake", "tea", "pie"), cycle("fine", "awful", "good")
    reviews = [f"the {dish} was {word}" for dish, word in zip(dishes, verdicts, strict=True)]
    strings = pd.DataFrame({"review": reviews, "dna": cycle("ACG", "GTA", "ATA", "CCG")})
    roles, y = mr.TableEncoder(text="review", sequence="dna"), np.sin(3 * X1) + NOISE / 4
    return {
        "survival": (mr.Survival(), numbers(), times, {"event": ended, "offset": X2 / 2}),
        "survival_strata": (mr.Survival(regularizer=None), patients, times, follow_up),
        "survival_network": (mr.Survival(**small), numbers(), times, {"event": ended}),
        "firth": (mr.Classifier(regularizer=mr.Firth()), arms, cured),
        "firth_counts": (
            mr.Regressor(loss="poisson", regularizer=mr.Firth()),
            arms,
            counts * (STEP % 3 > 0),
            {"exposure": EXPOSURE},
        ),
        "strings": (mr.Regressor(encoder=roles), strings, STEP % 3 + STEP % 4 + NOISE),
        "kernel": (mr.Regressor("kernel"), numbers(), y),
        "stated_kernel": (mr.Classifier(mr.Kernel("laplace", 2.0)), numbers(), y > 0),
    }


def files_with_roles():
    """By name: what writes the file, and further options of `minrisk fit`."""
    counts = np.floor(EXPOSURE * np.exp(X1 + NOISE / 2))
    table = pl.from_pandas(numbers().assign(y=counts, years=EXPOSURE, n=1 + STEP % 3))
    days = pl.Series(pd.date_range("2020-01-01", periods=120, freq="3D"))
    roles = "--loss poisson --exposure years --offset b --weight n"
    return {
        "file_roles": (in_a_file(table, ".csv"), roles),
        "file_groups": (
            in_a_file(table.with_columns(firm=STEP // 2), ".csv"),
            "--group firm --loss squared",
        ),
        "file_time": (in_a_file(table.with_columns(day=days), ".csv"), "--time day --loss squared"),
    }


def every_file():
    return {name: (write, "") for name, write in files().items()} | files_with_roles()


def every_case():
    return cases() | since_format_2() | described_rows() | since_format_3()


def rows_for(name, model, folder):
    """X, and the further arguments of a prediction."""
    if name in every_file():
        return mr.read_table(every_file()[name][0](folder), like=model), {}
    _, X, _, *extras = every_case()[name]
    if name == "series":
        X = X.assign(day=X["day"] + pd.Timedelta(days=240))  # Half of them are later rows.
    given = (extras or [{}])[0]
    return X, {role: given[role] for role in given.keys() & {"exposure", "offset"}}


def answers(model, X, extras):
    if isinstance(model, mr.Survival):
        curves = model.predict_survival(X, [3, 10, 25], **extras)
        return np.column_stack([model.predict(X, **extras), curves])
    if isinstance(model, mr.Regressor):
        bounds = model.predict_interval(X, 0.8, **extras)
        return np.column_stack([model.predict(X, **extras), *bounds])
    scores = getattr(model, "predict_proba", model.decision_function)(X, **extras)
    # The answers are kept in the model's own order of classes, which may be a declared one.
    own = model.model_.target.classes
    scores = scores[:, np.searchsorted(model.classes_, own)] if scores.ndim == 2 else scores
    return np.column_stack([scores, model.predict(X, **extras) == own[0]])


def save(name, path, scratch):
    if name in every_file():
        write, further = every_file()[name]
        options = "--target", "y", "--hypothesis", "linear", "--output", path, *further.split()
        command = sys.executable, "-m", "minrisk", "fit", write(scratch), *options
        subprocess.run(command, check=True)
    else:
        model, X, y, *extras = every_case()[name]
        fitted = model.set_params(random_state=0).fit(X, y, **(extras or [{}])[0]).model_
        if fitted.is_ensemble:
            # The two smallest shapes keep the file small.
            by_size = {member.flattened().size: member for member in fitted.members}
            members = tuple(by_size[size] for size in sorted(by_size)[:2])
            model = model.with_model(replace(fitted, members=members, progress=None))
        mr.save(model, path)
    model = mr.load(path)
    np.savetxt(path.with_suffix(".txt"), answers(model, *rows_for(name, model, scratch))[::4])


if __name__ == "__main__":
    warnings.simplefilter("ignore", mr.DataWarning)
    for name in [*every_case(), *every_file()]:
        if not (path := HERE / f"v{FORMAT_VERSION}" / f"{name}.minrisk").exists():
            with tempfile.TemporaryDirectory() as scratch:
                save(name, path, scratch)
