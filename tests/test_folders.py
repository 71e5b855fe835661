"""A folder of Parquet files is one table."""

import polars as pl
import pytest

import minrisk as mr


@pytest.fixture
def read_files(tmp_path):
    def read_files(files):
        for name, columns in files.items():
            pl.LazyFrame(columns).sink_parquet(tmp_path / f"{name}.parquet", mkdir=True)
        return mr.read_table(tmp_path).to_dict(as_series=False)

    return read_files


def test_numbered_files_come_in_their_order(read_files):
    assert read_files({f"part.{i}": {"x": [i]} for i in range(12)}) == {"x": list(range(12))}


def test_numbers_may_differ_in_type_and_columns_in_order(read_files):
    files = {
        "year=2023/a": {"x": [None], "y": [1]},
        "year=2024/a": {"y": [2], "x": [1]},
        "year=2025/a": {"x": [2.5], "y": [3]},
    }
    assert read_files(files) == {"x": [None, 1, 2.5], "y": [1, 2, 3], "year": [2023, 2024, 2025]}


def test_a_code_in_a_folders_name_keeps_its_zeros(read_files):
    table = read_files({"n=1/zip=01234/a": {"x": [1]}, "n=2/zip=1234/a": {"x": [2]}})
    assert table == {"x": [1, 2], "n": [1, 2], "zip": ["01234", "1234"]}


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("b", {"x": [1], "y": [2]}, "Only one of a.parquet and b.parquet has 'y'"),
        ("shop=1/b", {"x": [1]}, "has 'shop'"),
        ("b", {"x": ["one"]}, "'x' holds numbers in a.parquet, but String in b.parquet"),
    ],
)
def test_files_that_are_not_one_table_are_named(name, columns, message, read_files):
    with pytest.raises(ValueError, match=message):
        read_files({"a": {"x": [1]}, name: columns})
