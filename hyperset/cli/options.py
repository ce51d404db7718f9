"""Options that several commands share, and their parsing."""

import re
import shlex
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hyperset.cli.declared_options import create_typer_option
from hyperset.cli.output import escape_unprintable
from hyperset_core.errors import HypersetError, InputError, Option
from hyperset_core.options import DateOrder, Device, TrainingOptions, get_option_fields

if TYPE_CHECKING:
    from hyperset_core.io.source import Source
    from hyperset_core.store.database import Database

FLAG_NAMES_BY_KEYWORD = {"database": "from", "columns": "column", "groups": "group"}
SEPARATOR_PATTERN = re.compile(r"(?:(?P<role>[a-zA-Z]+)=)?(?P<separator>.*)", re.DOTALL)
TRAINING_FIELDS = get_option_fields(TrainingOptions)


def _create_read_option(*flags: str, **option_arguments: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="Input format", **option_arguments)


HypergraphName = Annotated[str, typer.Argument(help="The stored hypergraph's name.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
DeviceOption = Annotated[Device, create_typer_option(TRAINING_FIELDS["device"])]
Seed = Annotated[int, create_typer_option(TRAINING_FIELDS["seed"])]
ModelName = Annotated[
    str | None, typer.Argument(help="The model's name. Required if there are several.")
]
ModelVersion = Annotated[
    int | None,
    typer.Option(min=1, max=2**31 - 1, metavar="N", help="The model version.", show_default="live"),
]
PromoteFlag = Annotated[
    bool | None,
    typer.Option(
        "--promote/--no-promote",
        help="Whether to make the new version live.",
        show_default="if it is above chance level and not significantly below the live version",
    ),
]
YesFlag = Annotated[bool, typer.Option("--yes", "-y", help="Skip the confirmation prompt.")]
Members = Annotated[
    list[str] | None, typer.Option(metavar="IDS", help="A set's member ids, as 'a|b'. Repeatable.")
]
NodeOption = Annotated[str | None, typer.Option(help="A stored node's id, or a new node as JSON.")]
Prior = Annotated[
    float | None, typer.Option(help="The expected fraction of positive pairs.", show_default="0.5")
]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="A .csv, .tsv, .jsonl or .parquet file.")
]
Vectors = Annotated[
    list[str] | None,
    _create_read_option(metavar="NAME=FILE", help="A .npy matrix with one row per node."),
]
Columns = Annotated[
    list[str] | None,
    _create_read_option(
        "--column", metavar="ROLE=NAME", help="Map a role to a column name, as in left=cast."
    ),
]
Separator = Annotated[
    list[str] | None,
    _create_read_option(
        help="The separator of the members in a cell, as in ';' or 'left=;'.", show_default="|"
    ),
]
DecimalSeparator = Annotated[
    str | None, _create_read_option(help="The decimal separator, '.' or ',', if it is ambiguous.")
]
DateOrderOption = Annotated[
    DateOrder | None, _create_read_option(help="The field order of dates like 1/2/2024.")
]
Encoding = Annotated[str, _create_read_option(help="The text encoding.", show_default="UTF-8")]
DatabaseUrl = Annotated[
    str | None,
    _create_read_option(
        "--from", metavar="URL", help="Read from this database: each FILE is an SQL query."
    ),
]


def format_flag(option: Option) -> str:
    """Return `option` as shell-quoted command-line arguments."""
    name = FLAG_NAMES_BY_KEYWORD.get(option.name, option.name).replace("_", "-")
    arguments = []
    match option.value:
        case None | True:
            return f"--{name}"
        case False:
            return f"--no-{name}"
        case dict(column_types) if name == "types":
            for column, column_type in column_types.items():
                arguments += [f"--{column_type}", column]
        case dict(assignments):
            for key, value in assignments.items():
                arguments += [f"--{name}", escape_unprintable(f"{key}={value}")]
        case list(values):
            for value in values:
                arguments += [f"--{name}", escape_unprintable(value)]
        case value:
            arguments += [f"--{name}", escape_unprintable(str(value))]
    return shlex.join(arguments)


def format_cli_error(error: Exception) -> str:
    """Return the message of `error`, with any options in it formatted as flags."""
    return error.format_message(format_flag) if isinstance(error, HypersetError) else str(error)


def parse_assignments(flag: str, arguments: Iterable[str] | None) -> dict[str, str]:
    """Return the KEY=VALUE `arguments` of `flag` as a dict. Raises `InputError` for other forms."""
    assignments = {}
    for argument in arguments or ():
        key, _, value = map(str.strip, argument.partition("="))
        if not (key and value):
            raise InputError(f"{flag} must have the form KEY=VALUE, got {argument!r}. See --help.")
        assignments[key] = value
    return assignments


def create_source_factory(
    columns: list[str] | None,
    separators: list[str] | None,
    decimal: str | None,
    date_order: DateOrder | None,
    encoding: str,
    database: str | None,
) -> Callable[[str], Source]:
    """Return a function from a path or SQL query to a `Source` with these input format options."""
    from hyperset_core.io.source import Source

    column_names = parse_assignments("--column", columns)
    read_options: dict[str, Any] = {
        "columns": {role.lower(): name for role, name in column_names.items()},
        "separator": _parse_separators(separators or ()),
        "decimal": decimal,
        "date_order": date_order,
        "encoding": encoding,
        "database": database,
    }
    return partial(Source, **read_options)


def _parse_separators(arguments: Iterable[str]) -> str | dict[str, str] | None:
    """Return the separator for all columns or, if any of `arguments` is ROLE=TEXT, one per role."""
    from hyperset_core.io.source import SEPARATOR_ROLES

    separators_by_role = {}
    for argument in arguments:
        if match := SEPARATOR_PATTERN.fullmatch(argument):
            separators_by_role[(match["role"] or "").lower()] = match["separator"]
    default_separator = separators_by_role.pop("", None)
    if not separators_by_role:
        return default_separator
    if default_separator:
        return dict.fromkeys(SEPARATOR_ROLES, default_separator) | separators_by_role
    return separators_by_role


def confirm_deletion(description: str) -> None:
    """Prompt for confirmation to delete `description`, and abort the command unless confirmed."""
    prompt = f"Permanently delete {description}? (--yes skips this prompt)"
    typer.confirm(prompt, abort=True, err=True)


def open_store() -> Database:
    """Return the database that the settings select."""
    from hyperset_core.settings import load_settings
    from hyperset_core.store.database import open_database

    return open_database(load_settings())
