"""`hyperset refresh`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from hyperset.cli import options
from hyperset.cli.models import open_registry
from hyperset.cli.output import print_json, stderr_console, stdout_console
from hyperset_core.errors import HypersetError, InputError

if TYPE_CHECKING:
    from hyperset.refresher import RefreshResult


def refresh_models(
    name: Annotated[str | None, typer.Argument(help="The model's name.")] = None,
    all_models: Annotated[
        bool, typer.Option("--all", help="Refresh every live model that can be refreshed.")
    ] = False,
    keep: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Delete all but the newest N refreshed versions."),
    ] = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Publish the next version, with the same weights and the current data.

    Exits with status 1 if the new records are corrupt.
    """
    from hyperset.refresher import refresh

    if all_models == (name is not None):
        raise InputError("Pass either a model's name or --all.")
    results: list[Any]
    if name is None:
        results = _refresh_all_models(keep, as_json)
    else:
        results = [refresh(name, keep, progress=not as_json)]
        if not as_json:
            _print_result(results[0])
    if as_json:
        print_json({"models": results} if all_models else results[0])
    if any(result["status"] in ("corrupt", "failed") for result in results):
        raise typer.Exit(1)


def _refresh_all_models(keep: int | None, as_json: bool) -> list[Any]:
    """Return the result for each live model, and print it unless `as_json`.

    One model's error does not stop the others. Its status is "skipped" if it must be trained
    instead, and otherwise "failed".
    """
    from hyperset.refresher import refresh

    names = [model["name"] for model in open_registry().list_models() if model["live"]]
    if not (names or as_json):
        stdout_console.print("No model is live.")
    results: list[Any] = []
    for name in names:
        try:
            result = refresh(name, keep)
        except Exception as error:
            if not isinstance(error, HypersetError):
                stderr_console.print_exception()
            status = "skipped" if isinstance(error, InputError) else "failed"
            reason = options.format_cli_error(error)
            results.append({"model": name, "status": status, "reason": reason})
            if not as_json:
                stderr_console.print(f"{name}: {status}. {reason}")
            continue
        results.append(result)
        if not as_json:
            _print_result(result)
    return results


def _print_result(result: RefreshResult) -> None:
    name, live_version = result["model"], result["live"]
    match result["status"]:
        case "unchanged":
            lines = [f"{name}: nothing is new since version {live_version}."]
        case "refreshed":
            lines = [f"{name}: refreshed. Version {live_version} is live."]
        case "held":
            lines = [
                f"{name}: not refreshed, as a rollback holds version {live_version}. New records "
                f"and deletions take effect after `hyperset models promote {name} {live_version}` "
                "and a refresh."
            ]
        case "corrupt":
            lines = [
                f"{name}: the new records are corrupt, and are not live. {result['reason']}",
                "Correct or delete them and refresh again, or train to accept them.",
            ]
            if result["version"]:
                lines.append(f"Version {live_version} is live without them, and has the deletions.")
    lines += result["notes"]
    if result["training_due"]:
        lines.append(f"A full training is due. {result['training_due']}")
    if result["pruned"]:
        lines.append(f"Deleted versions {', '.join(map(str, result['pruned']))}.")
    stdout_console.print("\n".join(lines))
