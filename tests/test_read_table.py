import datetime
import gzip

import polars as pl
import pytest

import minrisk as mr

CLEAN = 'size,town,day\n1.5,"Bath, UK",2024-02-01\n,Köln,2024-02-03\n'
EXPECTED = {
    "size": [1.5, None],
    "town": ["Bath, UK", "Köln"],
    "day": [datetime.date(2024, 2, 1), datetime.date(2024, 2, 3)],
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return mr.read_table(path, **options).to_dict(as_series=False)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        "\n" + CLEAN.replace("\n", "\n,,\n\n").rstrip(),
        CLEAN.replace("\n,", "\nN/A,"),
        'size , town,day\n 1.5, "Bath, UK",2024-02-01 \nNA,Köln ,2024-02-03\n',
        "size;town;day\n1.5;Bath, UK;2024-02-01\n;Köln;2024-02-03\n",
        "size\ttown\tday\n1.5\tBath, UK\t2024-02-01\n\tKöln\t2024-02-03\n",
    ],
)
def test_ways_of_saving_give_the_same_table(content, read):
    assert read(content) == EXPECTED


def test_another_encoding_is_asked_for_and_not_guessed(read):
    with pytest.raises(ValueError, match=r"table\.csv: This is not utf-8 text.*cp1252"):
        read(CLEAN.encode("cp1252"))
    assert read(CLEAN.encode("utf-16"), encoding="utf-16") == EXPECTED


def test_a_type_is_judged_from_every_row(read):
    assert read("x\n" + "1\n" * 60_000 + "2.7\n")["x"][-1] == 2.7


def test_codes_stay_text(read):
    table = read("zip,country,id\n01234,NA,1\n99999,DE,2\n10115,FR,3\n", text=["id"])
    assert table == {
        "zip": ["01234", "99999", "10115"],
        "country": ["NA", "DE", "FR"],
        "id": ["1", "2", "3"],
    }


def test_truth_values_and_times(read):
    table = read("ok,at\nTRUE,2024-01-01 12:00\nfalse,2024-01-01T14:00:00+02:00\n")
    noon = datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.UTC)
    assert table == {"ok": [True, False], "at": [noon, noon]}


def test_parquet(tmp_path):
    pl.DataFrame(EXPECTED).write_parquet(tmp_path / "table.parquet")
    assert mr.read_table(tmp_path / "table.parquet").to_dict(as_series=False) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3\n", "Line 3 has 1 field, but the header has 2"),
        ("a,b\n1,2,3\n", "Line 2 has 3 fields"),
        ("who,n\nAl,1\nBo,2\nCy,4\nTotal,7\n", "last row is a total: it sums column 'n'"),
        ("a,a\n1,2\n", "More than one column is named 'a'"),
        (",a\n0,5\n1,6\n", "Column 1 has values but no name"),
        ('a,b\n1,"open\n2,3\n', "cannot be read"),
        (b"PK\x03\x04\x00\x00", "not a plain text file"),
    ],
)
def test_a_broken_file_is_named_with_its_fault(content, message, read):
    with pytest.raises(ValueError, match=rf"table\.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize("last", ["Summer,7", ",7"])
def test_a_last_row_that_happens_to_be_the_sum_is_kept(last, read):
    assert read(f"when,n\nWinter,1\nSpring,2\nAutumn,4\n{last}\n")["n"] == [1, 2, 4, 7]


def test_gzip(tmp_path):
    path = tmp_path / "table.csv.gz"
    path.write_bytes(gzip.compress(CLEAN.encode()))
    assert mr.read_table(path).to_dict(as_series=False) == EXPECTED
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"table\.csv\.gz"):
        mr.read_table(path)


def test_the_index_that_pandas_saves_is_no_column(tmp_path):
    pl.DataFrame({"a": [1], "__index_level_0__": [7]}).write_parquet(tmp_path / "table.parquet")
    assert mr.read_table(tmp_path / "table.parquet").columns == ["a"]


def test_rows_to_predict_for_are_all_kept_and_read_as_in_training(read):
    model = mr.Regressor().fit(pl.DataFrame({"land": ["NA", "DE"], "n": [1, 2]}), [1, 2])
    assert read("land,n\nNA,1\n,\n\nn/a,3\n", like=model) == {
        "land": ["NA", None, None],
        "n": [1, None, 3],
    }
    assert read('n\n1\n""\n\n3\n\n', like=model) == {"n": [1, None, None, 3]}
