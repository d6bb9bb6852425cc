"""The forecaster at the size of M5: `python -m benchmarks.forecast_m5 [--copies N] [--till] [COLUMN...]`.

Each copy of the M5 sample has its own product ids and rate of sale, and its units are drawn around the
sample's. 109 copies make 30,520 daily series of 1,913 days.
"""

import argparse
import os
import tempfile
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import peak_gigabytes, timed
from tillwise import StoreForecast


def write_copies(path: Path, copies: int, till: bool, further: list[str]) -> None:
    sample = pd.read_parquet(Path(os.environ["TILLWISE_TEST_DATA"], "m5_sample", "sales.parquet"))
    if further:
        sample = sample[["store_id", "product_id", "date", "units", *further]]
    rng, schema = np.random.default_rng(0), pa.Schema.from_pandas(sample, preserve_index=False)
    with pq.ParquetWriter(path, schema) as writer:
        for copy in range(copies):
            units = rng.poisson(sample["units"] * rng.lognormal(0, 0.5)).astype(float)
            rows = sample.assign(product_id=sample["product_id"] + f"_{copy}", units=units)
            writer.write_table(pa.Table.from_pandas(rows[units > 0] if till else rows, schema))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("further", nargs="*", help="the further columns to keep; by default all six")
    parser.add_argument("--copies", type=int, default=109)
    parser.add_argument("--till", action="store_true", help="leave out the rows that sold nothing")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_copies(sales := Path(folder, "sales.parquet"), given.copies, given.till, given.further)
        seconds, model = timed(lambda: StoreForecast(horizon=28).fit(sales=sales), repeats=1)
        print(f"fit, {pq.read_metadata(sales).num_rows:,} rows: {seconds:.0f} s, {peak_gigabytes():.1f} GB")
        last = pc.max(pq.read_table(sales, columns=["date"])["date"]).as_py()
        latest = pd.read_parquet(sales, filters=[("date", ">", last - timedelta(28))])
    seconds, answer = timed(lambda: model.predict(sales=latest), repeats=1)
    print(f"predict, {len(answer):,} rows: {seconds:.0f} s")


if __name__ == "__main__":
    main()
