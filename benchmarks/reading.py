"""Seconds to read 1,000,000 rows of 20 columns, and the peak memory of `minrisk predict`.

    python benchmarks/reading.py

The yardstick is polars reading every column as text, and then casting those that allow it.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import minrisk as mr
from peak_memory import measured


def table(rows):
    rng = np.random.default_rng(0)
    columns = {f"real{j}": rng.normal(scale=100, size=rows).round(4) for j in range(10)}
    columns |= {f"count{j}": rng.integers(10_000, size=rows) for j in range(5)}
    columns |= {f"town{j}": rng.choice(["Bath", "Köln", "Oslo", "Rome"], rows) for j in range(3)}
    columns["day"] = np.datetime64("2020-01-01") + rng.integers(1500, size=rows)
    columns["member"] = rng.random(rows) < 0.5
    return pl.DataFrame(columns)


def yardstick(path):
    def typed(cells):
        for dtype in (pl.Int64, pl.Float64):
            if (values := cells.cast(dtype, strict=False)).null_count() == cells.null_count():
                return values
        return cells

    return pl.DataFrame([typed(cells) for cells in pl.read_csv(path, infer_schema=False)])


def seconds(read, path):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        read(path)
        times.append(time.perf_counter() - start)
    return np.median(times)


def main(folder):
    frame = table(1_000_000)
    frame.write_csv(plain := folder / "plain.csv")
    european = folder / "european.csv"
    frame.write_csv(european, separator=";", decimal_comma=True, date_format="%d.%m.%Y")
    print(f"polars, as text and then cast {seconds(yardstick, plain):5.1f} s")
    for path in (plain, european):
        print(f"minrisk, {path.name:20} {seconds(mr.read_table, path):5.1f} s", flush=True)

    X, y = frame[:5000].drop("real0"), frame[:5000]["real0"]
    mr.save(mr.Regressor().fit(X, y), model := folder / "model")
    for rows in (250_000, 1_000_000, 4_000_000):
        for suffix in ("csv", "parquet"):
            source, output = folder / f"rows.{suffix}", folder / f"output.{suffix}"
            getattr(pl.concat([frame] * 4)[:rows], f"write_{suffix}")(source)
            taken, peak, _ = measured("predict", model, source, "-o", output)
            print(f"predict, {rows:9,} rows of {suffix:7} {taken:5.1f} s {peak:5.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
