"""Reading a clean CSV of orders, beside pyarrow's bare parse, and at a tenth of the size."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import Measure, Race, peak_gigabytes, timed
from tillwise.data.read import read_table
from tillwise.data.schema import Column, Table

ROWS = 5_000_000
ORDERS = Table(
    "orders",
    "Order lines.",
    (
        Column("order_id", "id"),
        Column("customer_id", "id"),
        Column("product_id", "id"),
        Column("ordered_at", "date"),
        Column("price", "number", low=0),
        Column("quantity", "number", low=0),
        Column("returned", "flag"),
    ),
)


def write_orders(path: Path, rows: int) -> str:
    random = np.random.default_rng(0)
    products = pa.array([f"SKU-{number:05d}" for number in range(20_000)])
    orders = {
        "order_id": 1_000_000 + np.arange(rows) // 3,
        "customer_id": random.integers(10_000, 300_000, rows),
        "product_id": products.take(random.integers(0, len(products), rows)),
        "ordered_at": np.datetime64("2023-01-01", "s") + np.sort(random.integers(0, 60_000_000, rows)),
        "price": random.integers(100, 30_000, rows) / 100,
        "quantity": random.integers(1, 6, rows),
        "returned": (random.random(rows) < 0.1).astype(int),
    }
    bare = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
    pyarrow.csv.write_csv(pa.table(orders), path, bare)
    return str(path)


def memory_to_read(path: str, warm_up: str) -> float:
    read_table(warm_up, ORDERS)
    before = peak_gigabytes()
    read_table(path, ORDERS)
    return peak_gigabytes() - before


def in_fresh_process(path: str, warm_up: str) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(memory_to_read, path, warm_up).result()


def run() -> Iterator[Race | Measure]:
    with tempfile.TemporaryDirectory() as folder:
        tiny, small, large = (write_orders(Path(folder, f"{n}.csv"), n) for n in (100, ROWS // 10, ROWS))
        theirs, parsed = timed(lambda: pyarrow.csv.read_csv(large), repeats=5)
        ours, reading = timed(lambda: read_table(large, ORDERS), repeats=5)
        for name in ("ordered_at", "price", "returned"):
            np.testing.assert_array_equal(reading.frame[name], parsed[name])
        assert pa.chunked_array(reading.frame["customer_id"]).cast("int64").equals(parsed["customer_id"])
        workload = f"{ROWS:,} order lines of 7 columns, {Path(large).stat().st_size / 2**20:.0f} MiB"
        yield Race("reading_csv", "pyarrow.csv.read_csv, which checks nothing", ours, theirs, workload)

        growth = f"{ROWS:,} rows over {ROWS // 10:,}"
        yield Measure("reading_time_growth", ours / timed(lambda: read_table(small, ORDERS))[0], "×", growth)
        memory = in_fresh_process(large, tiny)
        yield Measure("reading_memory", memory, "GB", workload)
        yield Measure("reading_memory_growth", memory / in_fresh_process(small, tiny), "×", growth)
