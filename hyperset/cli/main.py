"""The command's entry point."""

import gc
import os
import sys

import typer

from hyperset.cli import (
    administration,
    audit,
    compare,
    data,
    deletion,
    imports,
    models,
    monitor,
    predictions,
    queries,
    refresh,
    samples,
    train,
)
from hyperset.cli.declared_options import Command
from hyperset.cli.options import format_cli_error
from hyperset.cli.output import stderr_console
from hyperset_core.errors import HypersetError

DATA_COMMANDS: dict[str, Command] = {
    "import": imports.import_files,
    "list": data.list_store_contents,
    "show": data.show_hypergraph,
    "export": data.export_hypergraph,
    "delete": deletion.delete_data,
    "samples": samples.write_samples,
}
PREDICTION_COMMANDS: dict[str, Command] = {
    "score": predictions.score,
    "rank": queries.rank,
    "suggest": queries.suggest,
    "classify": predictions.classify,
    "explain": queries.explain,
    "search": queries.search,
    "evaluate": predictions.evaluate,
    "audit": audit.audit,
}
MODEL_COMMANDS: dict[str, Command] = {
    "refresh": refresh.refresh_models,
    "monitor": monitor.monitor_model,
    "compare": compare.compare_models,
    "serve": administration.serve_models,
}
ADMINISTRATION_COMMANDS: dict[str, Command] = {
    "doctor": administration.run_doctor,
    "keys": administration.create_keys,
    "backup": administration.write_backup,
}
DATABASE_COMMANDS: dict[str, Command] = {
    "upgrade": administration.upgrade_database,
    "seed": administration.seed_database,
}


def _register_commands(
    group: typer.Typer, commands: dict[str, Command], help_panel: str | None = None
) -> None:
    for name, command in commands.items():
        group.command(name, rich_help_panel=help_panel)(command)


app = typer.Typer(
    help="Train and serve hypergraph models for set matching and node classification.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
database_app = typer.Typer(help="Manage the database.", no_args_is_help=True)
_register_commands(app, DATA_COMMANDS, "Data")
_register_commands(app, PREDICTION_COMMANDS, "Predictions")
_register_commands(app, MODEL_COMMANDS)
_register_commands(app, ADMINISTRATION_COMMANDS, "Administration")
_register_commands(database_app, DATABASE_COMMANDS)
app.add_typer(train.app, name="train")
app.add_typer(models.app, name="models")
app.add_typer(database_app, name="db", rich_help_panel="Administration")


def main() -> None:
    """Run the command. An expected error prints its message and exits with status 1."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(100_000)  # imports allocate millions of rows, with no reference cycles
    # With OpenMP's default spin count, torch's threads make training very slow on a busy machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # Arrow's default allocator does not return freed memory to the operating system.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    try:
        app()
    except (HypersetError, OSError) as error:
        stderr_console.print(f"Error: {format_cli_error(error)}")
        sys.exit(1)
