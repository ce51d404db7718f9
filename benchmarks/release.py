"""This version beside an earlier release, in alternating runs. Each ratio is a median."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.commands import NEW_NODES_ROW, Column, measure_new_nodes
from benchmarks.installation import Installation, ResultTable
from benchmarks.load import (
    RUN_COUNT,
    measure,
    measure_alternating_rates,
    measure_rate_under_load,
    start_server,
)
from benchmarks.queries import (
    QUERY_COUNT,
    group_into_requests,
    make_one_sided_queries,
    sample_mismatched_pairs,
    sample_new_nodes,
)
from benchmarks.serving import EMPTY_SERVER, SERVERS, WORKERS
from hyperset_core.inference.requests import MAX_BATCH_SIZE
from hyperset_core.settings import Settings
from hyperset_core.store.database import open_database
from hyperset_core.store.nodes import load_nodes


def _format_row(title: str, rounds: Sequence[Sequence[float]], is_rate: bool = False) -> list[str]:
    """Return a table row. Each round has this version's time or rate, then the release's."""
    current, released = (median(values[index] for values in rounds) for index in (0, 1))
    ratio = median(new / old if is_rate else old / new for new, old in rounds)
    return [
        title,
        *(f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in (current, released)),
        f"{ratio:.1f}×",
    ]


def measure_at_scale(
    installation: Installation, kind: str, files: list[object], directory: Path
) -> Column:
    """Return a subset of the rows of `commands`, for the generated data in `directory`."""
    column = {
        "`import`, SQLite": str(installation.run_hyperset("import", kind, "--replace", *files))
    }
    column["`train`"] = str(
        installation.run_hyperset("train", "catsetmat" if kind == "pairs" else "dhgnn", kind)
    )
    if kind == "nodes":
        column["`classify` the unlabelled"] = str(
            installation.run_hyperset("classify", kind, "-o", installation.directory / "output.csv")
        )
        return column | {
            NEW_NODES_ROW: measure_new_nodes(installation, kind, directory, files[-1:])
        }
    scores = (
        "score",
        kind,
        "--pairs",
        directory / "output.csv",
        "-o",
        installation.directory / "scores.csv",
    )
    column["`score` every pair"] = str(installation.run_hyperset(*scores))
    [times] = _time_calls(
        installation,
        [
            (
                kind,
                "rank",
                make_one_sided_queries(
                    sample_mismatched_pairs(directory / "pairs.jsonl", QUERY_COUNT)
                ),
            )
        ],
    )
    return column | {"rank": " / ".join(f"{1_000 * time:.1f}" for time in times) + " ms"}


def _time_calls(installation: Installation, jobs: list[Any]) -> list[list[float]]:
    (file := installation.directory / "calls.json").write_text(json.dumps(jobs))
    script = Path(__file__).with_name("calls.py")
    return installation.run(
        Path(installation.command).with_name("python"), "-P", script, file
    ).result


def compare(
    installations: Sequence[Installation], pairs: Path, large: Path, nodes: list[object], rows: int
) -> ResultTable:
    table = [["", "now", "the release", "speed"]]
    for name, kind, files in (
        ("pairs", "catsetmat", ["--pairs", pairs]),
        ("large", "catsetmat", ["--pairs", large]),
        ("nodes", "dhgnn", nodes),
    ):
        times = []
        for installation in installations:
            if not (seconds_path := installation.directory / f"{name}.seconds").exists():
                installation.run_hyperset("import", name, "--replace", *files)
                seconds_path.write_text(str(installation.run_hyperset("train", kind, name).seconds))
            times.append(float(seconds_path.read_text()))
        table.append(_format_row(f"`train` on {name.replace('large', 'large pairs')}, s", [times]))
    database = open_database(Settings(home=installations[0].directory, database_url=None))
    sampled_pairs, new = (
        sample_mismatched_pairs(pairs, max(rows, 60_000)),
        sample_new_nodes(load_nodes(database, "nodes")[0].nodes, max(rows // 5, 4_000)),
    )
    loads = {
        "1 pair": ("pairs", group_into_requests("pairs", sampled_pairs[:30_000], 1)),
        "100 pairs": ("pairs", group_into_requests("pairs", sampled_pairs[:60_000], 100)),
        "10 large pairs": (
            "large",
            group_into_requests("pairs", sample_mismatched_pairs(large, 10_000), 10),
        ),
        "1 new node": ("nodes", group_into_requests("nodes", new[:4_000], 1)),
        "100 new nodes": ("nodes", group_into_requests("nodes", new[:4_000], 100)),
    }
    return [
        *table,
        *_measure_python(installations, loads, sampled_pairs),
        *_measure_http(
            installations,
            loads,
            group_into_requests("pairs", sampled_pairs[:MAX_BATCH_SIZE], MAX_BATCH_SIZE),
        ),
        *_measure_files(installations, sampled_pairs[:rows], new),
    ]


type Loads = dict[str, tuple[str, list[dict[str, Any]]]]


def _measure_python(
    installations: Sequence[Installation], loads: Loads, pairs: list[Any]
) -> Iterator[list[str]]:
    jobs: dict[str, Any] = {
        title: (
            model,
            "classify" if model == "nodes" else "score",
            bodies[: 300 if title[1] == " " else 30],
        )
        for title, (model, bodies) in loads.items()
    }
    jobs["1,000 pairs"] = "pairs", "score", group_into_requests("pairs", pairs[:8_000], 1_000)
    jobs |= {
        m: ("pairs", m, [{"left": p["left"]} for p in pairs[:40]]) for m in ("rank", "suggest")
    }
    rounds = [
        [_time_calls(installation, list(jobs.values())) for installation in installations]
        for _ in range(RUN_COUNT)
    ]
    for n, title in enumerate(jobs):
        yield _format_row(
            f"Python, {title}, ms", [[1_000 * times[n][0] for times in both] for both in rounds]
        )


def _measure_http(
    installations: Sequence[Installation], loads: Loads, largest: list[Any]
) -> Iterator[list[str]]:
    with ExitStack() as stack:
        current_address, release_address, empty_address = (
            stack.enter_context(start_server(*server)).address
            for server in (
                *(
                    (
                        f"{installation.command} serve --workers {WORKERS} --port {{port}}",
                        "/health/ready",
                        installation.env,
                    )
                    for installation in installations
                ),
                (*SERVERS[EMPTY_SERVER], installations[0].env),
            )
        )
        for title, (model, bodies) in loads.items():
            path = "/classify/nodes" if model == "nodes" else "/predict/bipartite"
            urls = [
                current_address + path,
                release_address + path,
                *[f"{empty_address}/predict"] * (title == "1 pair"),
            ]
            rounds = measure_alternating_rates(urls, [{"model": model, **body} for body in bodies])
            yield _format_row(f"HTTP, {title}, requests/s", rounds, is_rate=True)
            if len(urls) > 2:
                yield _format_row(
                    "the same, beside an empty FastAPI handler",
                    [r[::2] for r in rounds],
                    is_rate=True,
                )
        medium, large_requests = (
            [{"model": "pairs", **b} for b in bodies] for bodies in (loads["100 pairs"][1], largest)
        )
        urls = [address + "/predict/bipartite" for address in (current_address, release_address)]
        yield _format_row(
            "HTTP, 100 pairs, one caller's p99, ms", [[measure(u, medium, 1).p99_ms for u in urls]]
        )
        rates = [measure_rate_under_load(url, medium, 1, large_requests) for url in urls]
        if any(rate.failed for both in rates for rate in both):
            print("Some requests failed beside the large ones:", rates, file=sys.stderr)
        loaded_p99_ms = [rate.p99_ms for rate, _ in rates]
        yield _format_row(
            f"the same, beside four callers of {MAX_BATCH_SIZE:,} pairs", [loaded_p99_ms]
        )


def _measure_files(
    installations: Sequence[Installation], pairs: list[Any], nodes: list[Any]
) -> Iterator[list[str]]:
    named_nodes = [{"id": f"new {n}", **node} for n, node in enumerate(nodes)]
    for command, model, records in (("score", "pairs", pairs), ("classify", "nodes", named_nodes)):
        (file := installations[0].directory / "rows.jsonl").write_text(
            "".join(json.dumps(r) + "\n" for r in records)
        )
        arguments = command, model, f"--{model}", file, "--output", file.with_suffix(".parquet")
        rounds = [
            [installation.run_hyperset(*arguments).seconds for installation in installations]
            for _ in range(RUN_COUNT)
        ]
        yield _format_row(f"`{command}` on {len(records):,} rows, s", rounds)
