"""`hyperset audit`."""

from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Annotated, Any

import typer

from hyperset.cli import options
from hyperset.cli.output import (
    format_float,
    format_names,
    print_table,
    stdout_console,
    try_print_json,
)
from hyperset.cli.prediction_output import format_value
from hyperset_core.evaluation.summary import format_count
from hyperset_core.options import Device

DEFAULT_ROW_COUNT = 10
CHUNK_ROWS = 10_000


def audit(
    model: options.ModelName = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .csv, .tsv, .jsonl or .parquet file.")
    ] = None,
    k: Annotated[
        int | None,
        typer.Option(
            "-k",
            min=1,
            max=2**31,
            help="How many.",
            show_default=f"{DEFAULT_ROW_COUNT}, or all to a file",
        ),
    ] = None,
    version: options.ModelVersion = None,
    as_json: options.JsonFlag = False,
) -> None:
    """List the training pairs or labelled nodes that are least believable, to find wrong rows."""
    from hyperset.api import Model

    loaded_model = Model(model, version, Device.CPU)
    if k is None and not output:
        k = DEFAULT_ROW_COUNT
    examples: Sequence[Mapping[str, Any]] = loaded_model.audit(k)
    columns: dict[str, type] = {"id": str, "score": float}
    for name, value in examples[0].items():  # the two sets, or the label and the prediction
        columns.setdefault(name, type(value))
    if output:
        _write_examples(output, examples, columns)
        if not try_print_json(loaded_model, {"rows": len(examples), "output": output}, as_json):
            stdout_console.print(
                f"Wrote {format_count(len(examples), 'row')} to {output}, least believable first."
            )
    elif not try_print_json(loaded_model, {"examples": examples}, as_json):
        _print_examples(examples, columns)


def _write_examples(
    output: Path, examples: Sequence[Mapping[str, Any]], columns: Mapping[str, type]
) -> None:
    from hyperset_core.io.writer import write_table

    column_chunks = (
        [[example[name] for example in chunk] for name in columns]
        for chunk in batched(examples, CHUNK_ROWS, strict=False)
    )
    write_table(output, list(columns), column_chunks, list(columns.values()))


def _print_examples(examples: Sequence[Mapping[str, Any]], columns: Mapping[str, type]) -> None:
    """Print `examples` as a table of the non-empty text `columns`, and then the score."""
    text_columns = [
        name
        for name in columns
        if name != "score" and any(example[name] is not None for example in examples)
    ]
    rows = (
        [*(_format_cell(example[name]) for name in text_columns), format_float(example["score"])]
        for example in examples
    )
    print_table([*text_columns, "score"], rows, text_column_count=len(text_columns))


def _format_cell(value: list[str] | str | float | None) -> str:
    if isinstance(value, float):
        return format_value(value)
    if isinstance(value, list):
        return format_names(value)
    return value or ""
