"""Importing million-row CSV files: `python -m benchmarks.imports [ANOTHER_HYPERSET_COMMAND]`."""

import random
import sys
import tempfile
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path

from benchmarks.installation import HYPERSET, CommandResult, Installation

ROW_COUNT = 1_000_000
NODE_COUNT = 100_000
MAX_ROUNDS = 5
MAX_TOTAL_SECONDS = 30  # a case is not repeated once it has taken this long
CASES = {
    "pairs, wide": "--pairs {0}/pairs.csv",
    "pairs, long": "--left {0}/left.csv --right {0}/right.csv",
    "nodes, six features": "--nodes {0}/nodes.csv",
    "edges": "--nodes {0}/ids.csv --edges {0}/edges.csv",
    "hyperedges": "--nodes {0}/ids.csv --hyperedges {0}/hyperedges.csv",
}


def write_files(directory: Path) -> None:
    rng = random.Random(0)

    def write(
        name: str, header: str, format_row: Callable[[int], str], row_count: int = ROW_COUNT
    ) -> None:
        with (directory / f"{name}.csv").open("w") as file:
            file.write(f"{header}\n")
            file.writelines(f"{format_row(n)}\n" for n in range(row_count))

    def draw_ids(count: int = 1, separator: str = "|") -> str:
        return separator.join(f"n{rng.randrange(NODE_COUNT)}" for _ in range(count))

    def format_node(n: int) -> str:
        numbers = f"{rng.randrange(90)},{100 * rng.random():.2f},{rng.gauss():.5f}"
        categories = f"city{rng.randrange(300)},{rng.choice('abc')}"
        return f"n{n},c{n % 7},{numbers},{categories},{draw_ids(6, ' ')}"

    write("pairs", "id,left,right", lambda n: f"p{n},{draw_ids(1 + n % 5)},{draw_ids(1 + n % 7)}")
    for side in ("left", "right"):
        write(side, "record,member", lambda n: f"p{n // 4},{draw_ids()}")
    write("nodes", "id,label,age,price,score,city,plan,note", format_node)
    write("ids", "id,label", lambda n: f"n{n},c{n % 7}", NODE_COUNT)
    write("edges", "source,target", lambda _: draw_ids(2, ","))
    write("hyperedges", "hyperedge,node", lambda n: f"h{n // 5},{draw_ids()}")


def measure_import(commands: list[str], files: list[str]) -> list[CommandResult]:
    """Import `files` with each of `commands`, alternating, and return each one's median run."""
    runs: list[list[CommandResult]] = [[] for _ in commands]
    while (
        len(runs[0]) < MAX_ROUNDS
        and sum(run.seconds for command_runs in runs for run in command_runs) < MAX_TOTAL_SECONDS
    ):
        for command, command_runs in zip(commands, runs, strict=True):
            with tempfile.TemporaryDirectory() as directory:
                installation = Installation(Path(directory))
                installation.run(command, "list")  # makes the store
                command_runs.append(installation.run(command, "import", "data", *files))
    return [
        sorted(command_runs, key=attrgetter("seconds"))[len(command_runs) // 2]
        for command_runs in runs
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data_directory:
        write_files(Path(data_directory))
        for title, options in CASES.items():
            results = measure_import(
                [HYPERSET, *sys.argv[1:]],
                [option.format(data_directory) for option in options.split()],
            )
            cells = (
                f"{result.seconds:.1f} s, {1e3 * result.gigabytes:.0f} MB" for result in results
            )
            print("|", " | ".join([title, *cells]), "|", flush=True)
