"""`hyperset samples`: small files to try Hyperset on."""

import tempfile
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from hyperset.cli.output import stdout_console
from hyperset.datasets import digits, synthetic_dishes, synthetic_tickets
from hyperset_core.errors import InputError


def write_samples(directory: Annotated[Path, typer.Argument(help="The output directory.")]) -> None:
    """Write sample files to try the other commands on."""
    directory.mkdir(parents=True, exist_ok=True)
    _write_pair_samples(directory)
    _write_ticket_samples(directory)
    if find_spec("sklearn"):
        _write_sample(
            directory / "digits.jsonl",
            "real handwritten digits, from scikit-learn",
            ["id", "label", "features"],
            (record.values() for record in digits()),
        )
    else:
        stdout_console.print("Install the `train` extra for digits.jsonl too.")


def _write_pair_samples(directory: Path) -> None:
    dishes = synthetic_dishes()
    pair_header = ["left", "right"]
    pair_rows = (dish.values() for dish in dishes)
    _write_sample(directory / "dishes.jsonl", "synthetic pairs", pair_header, pair_rows)
    for side, member_column in (("left", "ingredient"), ("right", "seasoning")):
        _write_sample(
            directory / f"{member_column}s.csv",
            f"their {side} sets, one member per row",
            ["dish", member_column],
            ((f"D{index}", member) for index, dish in enumerate(dishes) for member in dish[side]),
        )
    new_rows = (dish.values() for dish in synthetic_dishes(200, seed=1))
    _write_sample(directory / "new-dishes.csv", "more synthetic pairs", pair_header, new_rows)


def _write_ticket_samples(directory: Path) -> None:
    tickets = synthetic_tickets()
    for ticket in tickets[::3]:
        ticket["team"] = None
    new_tickets = synthetic_tickets(100, seed=1)
    header = ["ticket", "team", "subject", "plan", "minutes"]
    for file_name, records in (("tickets.csv", tickets), ("new-tickets.csv", new_tickets)):
        rows = (map(record.get, header) for record in records)
        _write_sample(directory / file_name, "synthetic support tickets", header, rows)
    _write_sample(
        directory / "customers.csv",
        "each ticket's customer",
        ["customer", "ticket"],
        ((ticket["customer"], ticket["ticket"]) for ticket in tickets),
    )


def _write_sample(
    path: Path, description: str, header: Sequence[str], rows: Iterable[Iterable[Any]]
) -> None:
    """Write `rows` to `path`. Raises `InputError` if `path` exists with different content."""
    from hyperset_core.io.writer import transpose_rows, write_table

    with tempfile.TemporaryDirectory() as temp_directory:
        temp_path = Path(temp_directory, path.name)
        write_table(temp_path, header, [transpose_rows(map(list, rows))])
        content = temp_path.read_bytes()
    if path.exists() and path.read_bytes() != content:
        raise InputError(f"{path} exists, and is not the sample. Pass another directory.")
    path.write_bytes(content)
    stdout_console.print(f"Wrote {path}: {description}.")
