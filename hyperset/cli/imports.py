"""`hyperset import`."""

from typing import Annotated, Any

import typer

from hyperset.cli import options
from hyperset.cli.data import format_graph_size, print_hypergraph
from hyperset.cli.output import print_json, stdout_console
from hyperset_core.errors import InputError, Note
from hyperset_core.evaluation.summary import format_count
from hyperset_core.options import ColumnType, LabelMode, Task

MAX_PRINTED_DROPPED_RECORDS = 5


def _create_file_option(help_text: str) -> Any:
    return typer.Option(metavar="FILE", help=help_text, rich_help_panel="Input files")


def _create_column_option(help_text: str) -> Any:
    return typer.Option(metavar="COLUMN", help=help_text, rich_help_panel="Node features")


def import_files(
    name: Annotated[str, typer.Argument(help="A name for the hypergraph.")],
    pairs: Annotated[
        str | None, _create_file_option("Pairs of sets: left, right and an optional label.")
    ] = None,
    left: Annotated[
        str | None, _create_file_option("Left sets, with columns record and member.")
    ] = None,
    right: Annotated[
        str | None, _create_file_option("Right sets, with columns record and member.")
    ] = None,
    nodes: Annotated[
        str | None, _create_file_option("Nodes, with columns id, label and features.")
    ] = None,
    edges: Annotated[
        str | None, _create_file_option("Edges: source, target, optional weight and type.")
    ] = None,
    hyperedges: Annotated[
        str | None, _create_file_option("Hyperedges: hyperedge, node and optional type.")
    ] = None,
    hif: Annotated[str | None, _create_file_option("A HIF file, as from XGI or HyperNetX.")] = None,
    text: Annotated[list[str] | None, _create_column_option("A column of free text.")] = None,
    numeric: Annotated[list[str] | None, _create_column_option("A column of numbers.")] = None,
    categorical: Annotated[
        list[str] | None, _create_column_option("A column of categories.")
    ] = None,
    date: Annotated[list[str] | None, _create_column_option("A column of dates.")] = None,
    ignore: Annotated[
        list[str] | None, _create_column_option("A column to ignore, in any table.")
    ] = None,
    group: Annotated[
        list[str] | None,
        _create_column_option("A column of keys or lists. Each value is a hyperedge."),
    ] = None,
    task: Annotated[
        Task | None,
        typer.Option(
            help="Whether a label is one class, a list of classes or a number.",
            show_default="multiclass",
            rich_help_panel="Node features",
        ),
    ] = None,
    positive_class: Annotated[
        str | None,
        typer.Option(
            metavar="LABEL",
            help="Of two classes, the one that precision and recall refer to.",
            rich_help_panel="Node features",
        ),
    ] = None,
    labels: Annotated[
        LabelMode | None,
        typer.Option(
            help="exact makes each distinct label a class; fold ignores letter case.",
            rich_help_panel="Node features",
        ),
    ] = None,
    directed: Annotated[
        bool, typer.Option("--directed", help="Edges are directed from source to target.")
    ] = False,
    unlabelled: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABEL",
            help="A label value that marks a node as unlabelled.",
            rich_help_panel="Node features",
        ),
    ] = None,
    vectors: options.Vectors = None,
    column: options.Columns = None,
    separator: options.Separator = None,
    decimal: options.DecimalSeparator = None,
    date_order: options.DateOrderOption = None,
    encoding: options.Encoding = "utf-8-sig",
    database: options.DatabaseUrl = None,
    append: Annotated[
        bool, typer.Option("--append", help="Append to the stored hypergraph.")
    ] = False,
    upsert: Annotated[
        bool,
        typer.Option("--upsert", help="With --append, replace the stored pairs with these ids."),
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the stored hypergraph.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Validate the input, but store nothing.")
    ] = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Import .jsonl, .csv, .tsv, .parquet or .xlsx files into the store, in one transaction."""
    from hyperset.data_store import run_import

    create_source = options.create_source_factory(
        column, separator, decimal, date_order, encoding, database
    )
    locations = {"pairs": pairs, "left": left, "right": right, "hif": hif}
    locations |= {"nodes": nodes, "edges": edges, "hyperedges": hyperedges}
    column_types = _collect_column_types(
        {
            ColumnType.TEXT: text,
            ColumnType.NUMERIC: numeric,
            ColumnType.CATEGORICAL: categorical,
            ColumnType.DATE: date,
        }
    )
    sources = {
        input_name: create_source(location)
        for input_name, location in locations.items()
        if location
    }
    import_options = {
        "types": column_types,
        "ignore": ignore or [],
        "unlabelled": unlabelled or [],
        "vectors": options.parse_assignments("--vectors", vectors),
        "labels": labels,
        "directed": directed,
        "groups": group or [],
        "task": task,
        "positive_class": positive_class,
    }
    result: Any
    result, input_statistics = run_import(
        name, sources, import_options, append, replace, dry_run, upsert
    )
    result["notes"] = [
        note.format_message(options.format_flag) if isinstance(note, Note) else note
        for note in result["notes"]
    ]
    if as_json:
        print_json(result)
        return
    _print_changes(result["kind"], result["changes"])
    for note in result["notes"]:
        stdout_console.print(note)
    graph_size = format_graph_size(result)
    if dry_run:
        stdout_console.print(f"Nothing was stored. {name} would hold {graph_size}.")
    else:
        stdout_console.print(f"Stored {graph_size} as {name}, revision {result['revision']}.")
    if append:
        stdout_console.print("In the records that were read:")
    print_hypergraph(input_statistics)
    if not dry_run:
        model_type = "dhgnn" if "nodes" in result else "catsetmat"
        stdout_console.print(f"Next: hyperset train {model_type} {name}")


def _collect_column_types(
    columns_by_type: dict[ColumnType, list[str] | None],
) -> dict[str, ColumnType]:
    """Return the type of each column in `columns_by_type`. Raises `InputError` if one has two."""
    column_types: dict[str, ColumnType] = {}
    for column_type, columns in columns_by_type.items():
        for column in columns or ():
            first_type = column_types.setdefault(column, column_type)
            if first_type != column_type:
                raise InputError(
                    f"Column {column!r} is passed to both --{first_type} and --{column_type}. "
                    "Remove one."
                )
    return column_types


def _print_changes(graph_type: str, changes: dict[str, Any]) -> None:
    """Print the nonzero counts in `changes`, the import's summary, grouped by action."""

    def print_counts(action: str, **nouns_by_key: str) -> None:
        counts = [
            format_count(changes[key], noun) for key, noun in nouns_by_key.items() if changes[key]
        ]
        if counts:
            stdout_console.print(f"{action} {', '.join(counts)}.")

    if graph_type == "nodes":
        print_counts("Merged", repeated_nodes="repeated node", repeated_edges="repeated edge")
        print_counts("Updated", updated_nodes="stored node", updated_weights="weight")
        print_counts("Dropped", loops="self-loop", empty_hyperedges="empty hyperedge")
        return
    print_counts("Read", records="record")
    if stored_count := changes["already_stored"]:
        stdout_console.print(f"Skipped {format_count(stored_count, 'event')} already stored.")
    print_counts("Replaced", replaced="stored event")
    print_counts("Merged", repeated_members="repeated member")
    print_counts("Updated", updated_weights="weight")
    if dropped_records := changes["one_sided"]:
        locations = ", ".join(dropped_records[:MAX_PRINTED_DROPPED_RECORDS])
        if len(dropped_records) > MAX_PRINTED_DROPPED_RECORDS:
            locations += ", ..."
        record_count = format_count(len(dropped_records), "record")
        stdout_console.print(f"Dropped {record_count} with an empty side ({locations}).")
