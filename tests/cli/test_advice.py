"""Each option that a message offers is taken from its text and tried, as a flag and in Python."""

import ast
import datetime
import inspect
import io
import json
import re
import shlex
import tempfile
import warnings
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import typer

import minrisk as mr
from commands import run
from minrisk import cli
from minrisk.cli.options import Reading, arguments
from minrisk.io.tables import delimited, source
from minrisk.io.tables.options import IMAGE_OPTIONS
from minrisk.runtime import errors

QUICK = "--hypothesis linear --regularizer l2:1 --holdout 0 --interval 0 --json -o m"
FIT = typer.main.get_command(cli.app).commands["fit"]
WORD = r"""(?:'[^']*'|"[^"]*"|[\w/?-]+(?:[,.]\w+)*)+"""
FLAG = rf"--(?:no-quotes|quotes|rename-duplicates|[a-z-]+ {WORD})"
ARGUMENT = r"""\b[a-z_]+=(?:\[[^\]]*\]|'[^']*'|\w+)"""


def offers(message, pattern):
    """Options that stand side by side, or have "with" between them, are one offer."""
    found = re.findall(rf"{pattern}(?:(?: with)? {pattern})*", message)
    return [re.findall(pattern, offer) for offer in found]


def arguments_of(offer):
    return {name: ast.literal_eval(value) for name, value in (a.split("=", 1) for a in offer)}


def arguments_from_flags(offer):
    """As `minrisk fit` parses them."""
    given = FIT.make_context("fit", ["t", *shlex.split(" ".join(offer))]).params
    reading = arguments(Reading(*map(given.get, Reading._fields)))
    reading = {name: value for name, value in reading.items() if name not in IMAGE_OPTIONS}
    return reading | {role: given[role] for role in ("real", "date", "nominal", "text")}


def outcome(path, **options):
    """The columns, or None; and all that was said."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            table = mr.read_table(path, **options).to_dict(as_series=False)
        except ValueError as error:
            return None, str(error)
    return table, " ".join(str(warning.message) for warning in caught)


def column(cells):
    return "a;b\n" + "".join(f"{cell};x\n" for cell in cells)


def zipped_spss(codes, labels):
    """The zip carries the suffix that names the format."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "t.sav")
        pyreadstat.write_sav(pd.DataFrame({"a": codes}), path, variable_value_labels={"a": labels})
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.write(path, path.name)
    return content.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, numbers in sheets.items():
        sheet = book.create_sheet(name)
        for row in [("a", "b"), *((number, "x") for number in numbers)]:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def day(*parts):
    return datetime.date(*parts)


NUMBERS = [k + 0.5 for k in range(30)]
WORDS = ["low", "k.A.", "…", "it's off", "groß", "-x", "n.d."]
SALES = "who,a,b\nAl,1,10\nBo,2,30\nCy,4,20\n"
GROUPS = "who,a\n" + "".join(f"x,1\ny,2\nTeam {k} total,3\n" for k in range(60))
# A file, what is given with it, and for each offer in turn some of the columns that it must give.
CASES = {
    "short row": ("a,b\n1,2\n3\n4,5\n", {}, [{"b": [2, None, 5]}, {"b": [2, 5]}]),
    "all rows short": (
        "a,b,c\n1,2\n3,4\n",
        {"header_row": 1},
        [{"b": [2, 4]}, {"column_2": [2, 4]}],
    ),
    "most rows short": ("a,b\n1,2\n" + "3\n" * 9, {}, [{"a": [1, *[3] * 9]}]),
    "short and long": ("a,b\n1,2\n3\n4,5,6\n7,8\n9,1\n", {}, [{"a": [1, 7, 9]}]),
    "footnote": (SALES + "Source: us\n", {}, [{"a": [1, 2, 4]}]),
    "all rows long": ("a,b\n1.5,2,3\n4.5,5,6\n", {"header_row": 1}, [{"column_3": [3, 6]}]),
    "all rows long, unaided": ("a,b\n1.5,2,3\n4.5,5,6\n", {}, [{"column_3": [3, 6]}]),
    "most rows long": ("a,b\n1,2\n3,4\n" + "5,x, y\n" * 3 + "6,7\n" * 4, {}, []),
    "gap between spaces": ("a b c\n1 2 3\n4  6\n7 8 9\n", {}, [{"b": [2, 8]}]),
    "late run of tabs": (
        "a\tb\n" + "1\t2\n" * 250 + "3\t\t4\n",
        {},
        [{"b": [2] * 250 + [4]}, {"b": [2] * 250}],
    ),
    "no header": ("1.5,7\n2.5,3\n", {}, [{"column_1": [1.5, 2.5]}, {"1.5": [2.5]}]),
    "title and no header": (
        "Tests\n1.5,7,1\n2.5,3,1\n",
        {},
        [{"column_1": [1.5, 2.5]}, {"1.5": [2.5]}],
    ),
    "words and no header": ("p,id1\nq,id2\np,id3\n", {}, [{"column_1": list("pqp")}]),
    "header below": ("a,b\nu,v\n\nx,y\n1,2\n3,4\n", {}, [{"a": ["u", "x", "1", "3"]}]),
    "short notes": ("Made,today\nBy,Ann\n" + SALES, {}, []),
    "units": (
        SALES.replace("b\n", "b\n,kg,m\n"),
        {},
        [{"a": [1, 2, 4]}, {"kg": [1, 2, 4]}, {"a": [None, 1, 2, 4]}],
    ),
    "one unit": (SALES.replace("b\n", "b\n,m,m\n"), {}, [{"a": [1, 2, 4]}, {"a": [None, 1, 2, 4]}]),
    "two more headers": (
        SALES.replace("b\n", "b\nName,Age,Size\n,years,cm\n"),
        {"text": ["a", "b"]},
        [{"a": ["1", "2", "4"]}, {"a": ["Age", "years", "1", "2", "4"]}],
    ),
    "padded note": (SALES + "Source: us,,\n", {}, [{"a": [1, 2, 4, None]}]),
    "duplicates": ("a,a\n1,2\n", {}, [{"a": [1], "a_2": [2]}]),
    "total": (SALES + "Total,7,60\n", {}, [{"a": [1, 2, 4]}, {"a": [1, 2, 4, 7]}]),
    "many subtotals": (GROUPS, {}, [{"a": [1, 2] * 60}, {"a": [1, 2, 3] * 60}]),
    "loose quote": ('a,b\n1,"Hi" he said\n', {}, [{"b": ['"Hi" he said']}]),
    "loose quote among true ones": ('a,b\n1,"x, y"\n2,"Hi" he said\n', {}, []),
    "quote over rows": ('a\tb\nx\t"Hi\ny\t6"\n', {}, [{"b": ['"Hi', '6"']}, {"b": ["Hi\ny\t6"]}]),
    "cp1250": ("a\nŁęka\n".encode("cp1250"), {}, [{"a": ["Łęka"]}]),
    "shift_jis": ("a\n東京、\n".encode("shift_jis"), {}, [{"a": ["東京、"]}]),
    "not utf-8": ("a\nKöln\n".encode("cp1252"), {"encoding": "utf-8"}, [{"a": ["Köln"]}]),
    "not cp1252": ("a\nŁódź\n".encode(), {"encoding": "cp1252"}, [{"a": ["Łódź"]}]),
    "decimal": (column(["1.234"]), {}, [{"a": [1.234]}, {"a": [1234]}]),
    "usual decimal": ('a,b\n"1,234",x\n', {}, [{"a": [1.234]}]),
    "date order": (
        column(["01/02/2024"]),
        {},
        [{"a": [day(2024, 2, 1)]}, {"a": [day(2024, 1, 2)]}],
    ),
    "number for a date": ("date,b\n45292,x\n", {}, [{"date": [45292]}]),
    "spellings": (
        column(["Bath", "BATH", "Bath", "York"]),
        {},
        [{"a": ["Bath", "BATH", "Bath", "York"]}],
    ),
    "one stray": (
        column([*NUMBERS, "oops"]),
        {},
        [{"a": [*NUMBERS, None]}, {"a": NUMBERS}, {"a": [*map(str, NUMBERS), "oops"]}],
    ),
    "many strays": (
        column(NUMBERS + WORDS),
        {},
        [{"a": NUMBERS + [None] * 7}, {"a": [*map(str, NUMBERS), *WORDS]}],
    ),
    "other unit": (
        column([f"{n} kg" for n in NUMBERS] + ["300 g"]),
        {},
        [{"a": [f"{n} kg" for n in NUMBERS] + ["300 g"]}],
    ),
    "other decimal mark": (column([*NUMBERS, "1,5"]), {}, [{"a": [*map(str, NUMBERS), "1,5"]}]),
    "other date order": (column([f"{d}/01/2024" for d in range(1, 29)] + ["01/13/2024"]), {}, []),
    "wrong date order": (
        column(f"01/{d}/2024" for d in range(1, 29)),
        {"date_order": "dmy"},
        [{"a": [day(2024, 1, d) for d in range(1, 29)]}],
    ),
    "both date orders": (
        column(f"{d}/{m}/2024" for k in range(1, 29) for n in (1, 2) for d, m in [(k, n), (n, k)]),
        {},
        [],
    ),
    "no dates at all": (column(["red", "blue"]), {"date": ["a"]}, []),
    "index 0": ("1 0:2\n", {"first_index": 1}, [{"features": [[{"index": 0, "value": 2}]]}]),
    "first index": (
        "1 1:2\n",
        {"like": "matrix"},
        [{"features": [[{"index": j, "value": 2}]]} for j in (1, 0)],
    ),
    "stray to predict for": (column([1, "oops", 3]), {"like": "frame"}, [{"a": [1, None, 3]}]),
    "one column or two": ("my phone\nMoto 5\nPixel 7\n", {}, [{"my phone": ["Moto 5", "Pixel 7"]}]),
    "labelled code": (
        zipped_spss([30, 41, 99], {99: "refused"}),
        {},
        [{"a": [30, 41, None]}, {"a": ["30", "41", "refused"]}, {"a": [30, 41, 99]}],
    ),
    "two sheets": (workbook(North=[1, 2], South=[3, 4]), {}, [{"a": [1, 2]}]),
    "formula": (workbook(North=[1, "=A2*2", 3]), {}, [{"a": [1, None, 3]}]),
    "new unit": (column(["5%", "20%"]), {"like": "file"}, [{"a": [0.05, 0.2]}]),
    "empty last row": ("a,b\n1,x\n,\n", {"like": "frame"}, [{"a": [1, None]}]),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    X = pl.DataFrame({"a": [1, 2, 4], "c": [0.0, 5.5, 1.0]})
    X.write_csv(file := tmp_path_factory.mktemp("models") / "t.csv")
    return {
        "file": mr.fit_file(
            file, "c", regularizer=None, hypothesis="linear", holdout=0, interval=0
        ).model,
        "matrix": mr.Regressor(regularizer=None).fit(X.to_numpy(), [1, 2, 3]),
        "frame": mr.Regressor(regularizer=None).fit(X[["a"]], [1, 2, 3]),
    }


def written(case, models):
    content, given, expected = CASES[case]
    Path("t").write_bytes(content.encode() if isinstance(content, str) else content)
    return given | {"like": models.get(given.get("like"))}, expected


@pytest.mark.parametrize("as_flags", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_each_offer_gives_the_right_table(case, as_flags, folder, models):
    given, expected = written(case, models)
    token = errors.ON_COMMAND_LINE.set(as_flags)
    message = outcome("t", **given)[1]
    errors.ON_COMMAND_LINE.reset(token)
    found = offers(message, FLAG if as_flags else ARGUMENT)
    assert message
    assert len(found) == len(expected), message
    for offer, columns in zip(found, expected, strict=True):
        stated = (arguments_from_flags if as_flags else arguments_of)(offer)
        stated = {k: v for k, v in stated.items() if v is not None and v != ()}
        table, said = outcome("t", **given | stated)
        assert table, f"{offer}: {said}"
        assert columns.items() <= table.items(), offer


def test_every_option_that_a_reader_offers_has_a_case(folder, models, monkeypatch):
    offered = set()

    def note():
        call = inspect.currentframe().f_back
        place = Path(call.f_back.f_code.co_filename).stem, call.f_back.f_code.co_name
        offered.update([(*place, call.f_locals["name"]), (*place, None)])

    monkeypatch.setattr(errors, "ON_COMMAND_LINE", SimpleNamespace(get=note))
    for case in CASES:
        outcome("t", **written(case, models)[0])
    in_source = {
        (path.stem, function.name, getattr(call.args[0], "value", None))
        for path in Path(source.__file__).parent.glob("*.py")
        # Their offers are options of a fit, and are followed further down.
        if path.stem not in ("parquet", "parts")
        for function in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(function, ast.FunctionDef)
        for call in ast.walk(function)
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "option"
    }
    assert in_source - offered == set()


DAYS = [f"{d}/01/2024" for d in range(1, 31)]
TEXTS = [f"one more note on {k}" for k in range(30)]
# Parquet columns, and for each offer in turn the task and the kind of column "a" that it must give.
FITS = {
    "dates and words": (
        {"a": [*DAYS[2:], "soon", "late"]},
        ["regression date", "regression nominal"],
    ),
    "dates with a tail": ({"a": [f"{d} noon" for d in DAYS]}, ["regression nominal"]),
    "numbers and words": (
        {"a": [*map(str, NUMBERS[7:]), *WORDS]},
        ["regression real", "regression nominal"],
    ),
    "identifier": ({"a": [f"k{k}" for k in range(30)]}, ["regression nominal"]),
    "free text": ({"a": TEXTS}, ["regression text"]),
    "whole target": ({"y": [1, 2, 3] * 10}, ["classification real", "regression real"]),
    "target as text": (
        {"y": [str(n * 7 % 15) for n in NUMBERS]},
        ["regression real", "classification real"],
    ),
    "target of labels": ({"y": TEXTS}, []),
}


@pytest.mark.parametrize("case", FITS)
def test_each_offer_of_the_fit_command_gives_the_right_model(case, folder, rng):
    columns, expected = FITS[case]
    pl.DataFrame({name: rng.normal(size=30) for name in "aby"} | columns).write_parquet("t")
    is_refused = case not in ("identifier", "free text")
    found = offers(run(f"fit t --target y {QUICK}", status=int(is_refused)).stderr, FLAG)
    fits = (run(f"fit t --target y {' '.join(offer)} {QUICK}").stdout for offer in found)
    assert [
        f"{fit['task']} {fit['columns'][0]['kind']}" for fit in map(json.loads, fits)
    ] == expected


def kinds_after(command):
    return {c["name"]: c["kind"] for c in json.loads(run(command).stdout)["columns"]}


def test_the_offer_to_drop_an_index_leaves_it_out(folder):
    pd.DataFrame({"k": NUMBERS, "a": [1, 5, 2] * 10, "y": NUMBERS}).set_index("k").to_parquet("t")
    (offer,) = offers(outcome("t")[1], ARGUMENT)
    assert arguments_of(offer) == {"drop": ["k"]}
    command = f"fit t --target y {QUICK}"
    offer = offers(run(command).stderr, FLAG)[0]
    assert kinds_after(f"{command} {' '.join(offer)}") == {"a": "real", "k": "dropped"}


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (["15", "25"] * 600 + ["007"], "somewhere after row"),
        (["US", "NA", "DE"] * 400 + ["France"], "like a code"),
    ],
)
def test_each_offer_for_a_streamed_file_gives_a_model(cells, said, folder, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1)
    pl.DataFrame({"a": cells, "y": np.arange(len(cells)) % 7 / 2}).write_csv("t")
    command = f"fit t --target y {QUICK} --memory 20kB"
    message = run(command, status=1).stderr.splitlines()[-1]
    assert said in message
    option, memory = (" ".join(offer) for offer in offers(message, FLAG))
    assert kinds_after(f"{command} {option}") == {"a": "nominal"}
    assert kinds_after(f"{command} {memory.replace('SIZE', '1GB')}") == {"a": "nominal"}


def test_the_offer_for_a_delta_table_names_its_folder(folder):
    Path("it's/_delta_log").mkdir(parents=True)
    (given,) = re.findall(r"scan_delta\((.*?)\)\.sink_parquet", outcome("it's")[1])
    assert Path(ast.literal_eval(given)).samefile("it's")


def test_rows_of_a_test_file_are_not_offered_for_dropping(folder):
    Path("train").write_text(SALES + "Di,3,5\nEd,9,1\n")
    Path("test").write_text(SALES + "Total,7,60\n")
    message = run("fit train --target b --task regression --drop who --test test", status=1).stderr
    assert "totals in row 5" in message
    assert not offers(message, FLAG)


def test_a_word_that_other_columns_have_too_is_pointed_out(read):
    with pytest.raises(ValueError, match=r"missing \(here and in 'b'\)"):
        read(column([*NUMBERS, "X"]))


def test_arguments_are_not_expanded_as_file_patterns(monkeypatch):
    """Typer does so on Windows alone, where it is not told otherwise."""
    given = {}
    monkeypatch.setattr("typer.core._main", lambda *_, **options: given.update(options))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("sys.excepthook", None)
    cli.main()
    assert given["windows_expand_args"] is False
