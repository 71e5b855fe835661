"""Categories: the order that a frame declares, other types at prediction, and too many levels."""

import datetime
import json
import re
from decimal import Decimal

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minrisk as mr
from commands import run
from minrisk.runtime.partitions import LocalPartitions

DECLARED = ["unheard of", "placebo", "low", "medium", "high", "lethal"]
DOSES = ["high", "placebo", "low"] * 10
MEANS = {"placebo": 1.0, "low": 3.0, "high": 8.0}
Y = np.array([MEANS[dose] for dose in DOSES]) + np.repeat([-0.5, 0.5], 15)


def frame(values):
    return pd.DataFrame({"c": values})


def doses(ordered, values=DOSES, levels=DECLARED):
    return frame(pd.Categorical(values, levels, ordered=ordered))


def names(encoder):
    return encoder.get_feature_names_out().tolist()


@pytest.mark.parametrize("regularizer", [None, mr.L2(1e-9)])
@pytest.mark.parametrize(
    ("X", "steps"),
    [
        (doses(False), {"c=low": 2, "c=high": 7}),
        (doses(True), {"c>=low": 2, "c>=high": 5}),
        (pa.table(doses(True)), {"c>=low": 2, "c>=high": 5}),
        (
            pl.DataFrame({"c": pl.Series(DOSES, dtype=pl.Enum(DECLARED))}),
            {"c>=low": 2, "c>=high": 5},
        ),
    ],
)
def test_coefficients_are_differences_of_the_levels_that_have_rows(X, steps, regularizer):
    table = mr.coefficient_table(mr.Regressor(regularizer=regularizer).fit(X, Y), X, Y)
    found = dict(table["term", "estimate"].rows())
    assert found == pytest.approx({"(intercept)": 1} | steps, abs=1e-5)
    assert table["std_error"].null_count() == 0
    assert set(table["against"].drop_nulls()) == ({"placebo"} if "c=low" in steps else set())


def test_a_declared_order_outlasts_a_role_weights_and_pooling():
    assert names(mr.TableEncoder(nominal="c").fit(doses(True))) == ["c=placebo", "c=low", "c=high"]
    weights = [dose != "placebo" for dose in DOSES]
    assert names(mr.TableEncoder().fit(doses(True), sample_weight=weights)) == ["c>=low", "c>=high"]
    rare_first = doses(False, ["placebo", "low", "low", "high", "high", "high"])
    assert names(mr.TableEncoder(max_levels=2).fit(rare_first))[:2] == ["c=placebo", "c=high"]


def test_a_given_order_loses_its_unused_levels_only_where_columns_must_be_independent():
    X, order = frame(DOSES), {"c": DECLARED}
    assert len(names(mr.TableEncoder(ordinal=order).fit(X))) == len(DECLARED)
    assert names(mr.TableEncoder(ordinal=order, drop_reference=True).fit(X)) == [
        "c>=low",
        "c>=high",
    ]


def exported(model, labels):
    session = onnxruntime.InferenceSession(mr.to_onnx(model).SerializeToString())
    return session.run(None, {"c": np.array(labels, dtype=object)[:, None]})[0].ravel()


def test_a_level_that_had_no_rows_counts_as_its_neighbour(tmp_path):
    mr.save(mr.Regressor(regularizer=None).fit(doses(True), Y), tmp_path / "m")
    model = mr.load(tmp_path / "m")
    with pytest.warns(mr.DataWarning, match=r"'medium' \(1 row\).*nearest below"):
        assert_allclose(model.predict(frame(DECLARED)), [1, 1, 3, 3, 8, 8])
    assert_allclose(exported(model, DECLARED), [1, 1, 3, 3, 8, 8], rtol=1e-6)


def streamed(*parts):
    source = LocalPartitions.of(lambda: (part.assign(y=np.arange(len(part))) for part in parts))
    return mr.Regressor(regularizer=mr.L2(0.1)).fit(source, "y").encoder_


@pytest.mark.parametrize("ordered", [False, True])
def test_parts_give_the_levels_of_the_whole(ordered):
    whole = names(mr.TableEncoder().fit(doses(ordered)))
    late = doses(ordered, ["low", "placebo"])
    assert names(streamed(doses(ordered, ["high"] * 2), late)) == whole
    assert names(streamed(doses(ordered, ["high", "low"], ["low", "high"]), late)) == whole
    found = streamed(*(doses(ordered, levels, levels) for levels in ([9, 30], [2, 10])))
    assert found.columns_[0].levels == ("2", "9", "10", "30")


def test_parts_that_contradict_each_others_order_are_refused():
    with pytest.raises(ValueError, match="Give them one order"):
        streamed(doses(True), doses(True, levels=DECLARED[::-1]))


DAYS = [datetime.date(2024, 1, 1), datetime.date(2024, 2, 1)]
NOONS = pd.to_datetime(["2024-01-01 12:00Z", "2024-01-02 12:00Z"])
ALIKE = [
    [[7, 80], [7.0, 80.0], [Decimal("7.00"), Decimal("8E+1")], ["007", "080"], [b"7", b"80"]],
    [[0.1, 2.5], np.float32([0.1, 2.5]), [Decimal("0.10"), Decimal("2.50")], [".1", "2.50"]],
    [[False, True], [0, 1], [Decimal("0.00"), Decimal("1.00")], ["No", "Yes"]],
    [DAYS, pd.to_datetime(DAYS), pd.PeriodIndex(DAYS, freq="M"), ["2024-01-01T00:00", "2024-02"]],
    [NOONS, NOONS.tz_convert("Asia/Tokyo"), ["2024-01-01T12:00Z", "2024-01-02T12:00Z"]],
    [[datetime.time(8), datetime.time(9)], pd.to_timedelta([8, 9], "h"), ["08:00", "9:00"]],
    [["Köln", "Rome"], ["Köln".encode(), b"Rome"], pd.Categorical(["Köln", "Rome"])],
    [pd.cut([1, 7], [0, 5, 9]), pd.cut([1, 7], [0.0, 5.0, 9.0]), ["(0,5]", "(5,9]"]],
]


@pytest.mark.parametrize("forms", ALIKE)
def test_a_category_is_matched_in_another_type(forms):
    for trained in forms:
        encoder = mr.TableEncoder(nominal="c").fit(frame(trained))
        for later in forms:
            assert_array_equal(encoder.transform(frame(later)), encoder.transform(frame(trained)))


@pytest.mark.parametrize(
    ("trained", "later"),
    [
        (["007", "008"], "7"),
        (["1.10", "2.5"], "1.1"),
        (["007", "07"], 7),
        ([2**53 + 1, 5], float(2**53)),
        ([0.1, 0.2], 0.10000001),
        (DAYS, pd.Timestamp("2024-01-01 09:00")),
        (pd.cut([1, 7], [0, 5, 9]), pd.Interval(0, 5, closed="left")),
    ],
)
def test_a_doubtful_match_is_named_instead(trained, later):
    encoder = mr.TableEncoder(nominal="c").fit(frame(trained))
    with pytest.warns(mr.DataWarning, match=f"not seen in training: '{re.escape(str(later)[:9])}"):
        assert not encoder.transform(frame([later])).any()


def test_codes_that_float32_confuses_are_refused():
    codes = [20_000_000, 20_000_001]
    encoder = mr.TableEncoder(nominal="c").fit(frame(codes))
    with pytest.raises(ValueError, match="cannot tell its codes apart"):
        encoder.transform(frame(np.float32(codes)))


def test_an_array_of_bytes_is_text():
    encoder = mr.TableEncoder().fit([["Köln"], ["Rome"]])
    assert_array_equal(encoder.transform(np.array([["Köln".encode()]])), [[1, 0]])


def test_numbers_that_their_name_makes_codes_are_pooled_and_matched_like_others():
    with pytest.warns(mr.DataWarning, match="The rarest 2, in 25% of the rows"):
        encoder = mr.TableEncoder(max_levels=1).fit(pd.DataFrame({"shop_id": [1] * 6 + [2, 3]}))
    assert_array_equal(encoder.transform(pd.DataFrame({"shop_id": ["001", "003"]})), np.eye(2))


def test_an_exported_model_knows_the_plain_spelling_of_a_value():
    X, encoder = frame(np.float32([0.1, 0.7] * 2)), mr.TableEncoder(nominal="c")
    model = mr.Regressor(regularizer=mr.L2(1e-9), encoder=encoder).fit(X, [1, 5] * 2)
    assert_allclose(exported(model, ["0.1", "0.7"]), [1, 5], rtol=1e-6)


TOWNS = [f"town{k % 600}" for k in range(1200)] + [f"town{k}" for k in range(500)] * 2


def test_pooled_levels_are_counted_and_the_advice_keeps_them():
    message = r"600 levels. The rarest 100, in 9% of the rows.*TableEncoder\(max_levels=600\)"
    with pytest.warns(mr.DataWarning, match=message):
        mr.TableEncoder().fit(frame(TOWNS))
    assert len(names(mr.TableEncoder(max_levels=600).fit(frame(TOWNS)))) == 600


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("more", ["", "--memory 20kB"])
def test_the_command_line_says_once_what_it_cuts_and_its_advice_works(more):
    def kept():
        town, note = mr.load("m").encoder_.columns_
        return len(town.levels), sum(term.isalnum() for term in note.vocabulary.terms)

    rows = range(300)
    towns, notes = [f"town{k % 30}" for k in rows], [f"w{k % 7} v{k % 5}" for k in rows]
    pl.DataFrame({"town": towns, "note": notes, "y": np.sin(rows)}).write_csv("t.csv")
    command = f"fit t.csv --target y --text note --hypothesis linear --regularizer l2:1 {more}"
    command += " --interval 0 --json -o m"
    done = run(f"{command} --max-levels 10 --max-words 4")
    assert ("streamed" in done.stderr) == bool(more)
    advice = re.findall(r"give (--max-\w+ \d+)", " ".join(json.loads(done.stdout)["warnings"]))
    assert advice == ["--max-levels 30", "--max-words 12"]
    assert kept() == (10, 4)
    assert "--max-" not in run(f"{command} {' '.join(advice)}").stderr
    assert kept() == (30, 12)
