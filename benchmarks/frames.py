"""Scoring a frame of synthetic pairs, and its Parquet file: `python -m benchmarks.frames [N]`."""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import polars as pl

import hyperset
from hyperset.datasets import synthetic_dishes

ROUND_COUNT = 3

if __name__ == "__main__":
    row_count = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    matcher = hyperset.SetMatcher.fit(synthetic_dishes(), text_encoder="none", device="cpu")
    polars = pl.DataFrame(synthetic_dishes(row_count, seed=1))
    arrow, pandas = polars.to_arrow(), polars.to_pandas()
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "pairs.parquet")
        polars.write_parquet(file)
        cases: dict[str, Callable[[], object]] = {
            "Parquet to Parquet": lambda: matcher.score_file(
                file, Path(directory, "scored.parquet")
            ),
            "pandas": lambda: matcher.score(pandas),
            "Polars": lambda: matcher.score(polars),
            "Arrow": lambda: matcher.score(arrow),
        }
        seconds: dict[str, list[float]] = {name: [] for name in cases}
        cpu_seconds: dict[str, list[float]] = {name: [] for name in cases}
        for name, score in [*cases.items()] * ROUND_COUNT:  # alternating
            start, cpu_start = time.perf_counter(), time.process_time()
            score()
            seconds[name].append(time.perf_counter() - start)
            cpu_seconds[name].append(time.process_time() - cpu_start)
    print(f"| {row_count:,} rows | seconds | CPU seconds |\n|---|---|---|")
    for name in cases:
        print(f"| {name} | {median(seconds[name]):.2f} | {median(cpu_seconds[name]):.2f} |")
