"""`hyperset delete`."""

from typing import Annotated

import typer

from hyperset.cli import options
from hyperset.cli.output import print_json, stdout_console
from hyperset_core.errors import InputError
from hyperset_core.evaluation.summary import format_count
from hyperset_core.options import DeletionTarget


def delete_data(
    name: options.HypergraphName,
    records: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Delete only the records that this file lists."),
    ] = None,
    record_type: Annotated[
        DeletionTarget | None,
        typer.Option(
            help="What --records lists. labels retracts the labels of its nodes.",
            show_default="inferred from the columns",
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column of --records to ignore.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count the matching records, but delete nothing.")
    ] = False,
    column: options.Columns = None,
    separator: options.Separator = None,
    decimal: options.DecimalSeparator = None,
    date_order: options.DateOrderOption = None,
    encoding: options.Encoding = "utf-8-sig",
    database: options.DatabaseUrl = None,
    yes: options.YesFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Delete records of a stored hypergraph, or all of it. Its models are not deleted."""
    from hyperset.data_store import delete_records

    if records is None:
        read_options = column, separator, decimal, date_order, database, encoding != "utf-8-sig"
        if record_type or ignore or dry_run or any(read_options):
            raise InputError(
                "Every option but --yes and --json requires --records FILE. Nothing was deleted."
            )
        _delete_hypergraph(name, yes, as_json)
        return
    if not records:
        raise InputError("--records must name a file, got an empty value. Nothing was deleted.")
    create_source = options.create_source_factory(
        column, separator, decimal, date_order, encoding, database
    )
    result = delete_records(
        name, create_source(records), record_type=record_type, ignore=ignore or (), dry_run=dry_run
    )
    if as_json:
        print_json(result)
        return
    counts = [
        format_count(count, noun.removesuffix("s"))
        for noun, count in result["deleted"].items()
        if isinstance(count, int) and count
    ]
    action = "Would delete" if dry_run else "Deleted"
    stdout_console.print(
        f"{action} {', '.join(counts) or 'nothing'} from {name}, revision {result['revision']}."
    )
    if result["unmatched"]:
        stdout_console.print(f"Not stored: {format_count(result['unmatched'], 'listed record')}.")
    if result["changed"]:
        stdout_console.print("Its models keep these records until `hyperset refresh MODEL`.")


def _delete_hypergraph(name: str, is_confirmed: bool, as_json: bool) -> None:
    """Delete the whole hypergraph `name`, after a prompt unless `is_confirmed`."""
    from hyperset_core.store import hypergraphs

    database = options.open_store()
    with database.begin_read() as connection:
        hypergraphs.find_entry(connection, name)  # rejects an unknown name before the prompt
    if not is_confirmed:
        options.confirm_deletion(f"the hypergraph {name}")
    hypergraphs.delete_stored_hypergraph(database, name)
    if as_json:
        print_json({"deleted": name})
    else:
        stdout_console.print(f"Deleted {name}. Its models stay.")
