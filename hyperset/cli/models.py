"""`hyperset models`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hyperset.cli import options
from hyperset.cli.output import print_json, print_table, stdout_console
from hyperset_core.evaluation.task_summaries import TASK_SUMMARIES
from hyperset_core.options import Task

if TYPE_CHECKING:
    from hyperset_core.registry import Registry
    from hyperset_core.store.database import Database

PAIR_COUNT_NOUNS = {"hyperedges": "pair", "nodes": "id"}
NODE_COUNT_NOUNS = {"nodes": "node", "labels": "label", "edges": "edge", "hyperedges": "hyperedge"}

app = typer.Typer(help="Manage model versions.", no_args_is_help=True)

ModelNameArgument = Annotated[str, typer.Argument(help="The model's name.")]


def open_registry(database: Database | None = None) -> Registry:
    """Return the registry of `database`, or of the database that the settings select."""
    from hyperset_core.registry import Registry
    from hyperset_core.settings import load_settings

    return Registry(database or options.open_store(), load_settings())


@app.command("list")
def list_models(as_json: options.JsonFlag = False) -> None:
    """List the models, with their live versions."""
    models = open_registry().list_models()
    if as_json:
        print_json({"models": models})
    elif not models:
        stdout_console.print("There is no model. Start with `hyperset train`.")
    else:
        print_models(models)


@app.command("show")
def show_model(name: ModelNameArgument, as_json: options.JsonFlag = False) -> None:
    """Show a model's versions, their metrics, and how the data has changed since each."""
    model = open_registry().get_details(name)
    if as_json:
        print_json(model)
        return
    stdout_console.print(f"{name} is a {model['kind']} model. {_format_live_status(model)}")
    headlines = [_get_headline(model["kind"], entry["manifest"]) for entry in model["details"]]
    metric_names = list(dict.fromkeys(metric_name for metric_name, _ in headlines))
    rows = [
        _format_version_row(
            entry, model["live"], [text if name == metric_name else "" for name in metric_names]
        )
        for entry, (metric_name, text) in zip(model["details"], headlines, strict=True)
    ]
    header = ["version", "created, UTC", "data", "since then", "split", *metric_names, "MB"]
    print_table(header, rows, text_column_count=5)


def _get_headline(model_type: str, manifest: Mapping[str, Any]) -> tuple[str, str]:
    """Return the name of the main metric of `manifest`, and its value as text, or else ""."""
    metrics = manifest["metrics"]
    metric_name, field = "AUC", "auc"
    if model_type == "dhgnn":
        summary = TASK_SUMMARIES.get(str(metrics.get("task")), TASK_SUMMARIES[Task.MULTICLASS])
        metric_name, field = summary.headline_metric, summary.headline_field
    model_metrics = metrics.get("model")
    value = model_metrics.get(field) if isinstance(model_metrics, dict) else None
    return metric_name, f"{100 * value:.1f}" if isinstance(value, float) else ""


def _format_version_row(
    entry: Mapping[str, Any], live_version: int | None, metric_cells: list[str]
) -> list[str]:
    """Return the table cells for `entry`, one version in a model's details."""
    from pydantic import ValidationError

    from hyperset_core.bundle.manifest import MANIFEST_ADAPTER

    manifest = entry["manifest"]
    graph_name = manifest["hypergraph"]
    if entry["moved"] is None:
        data_changes = "gone" if graph_name else ""
    else:
        data_changes = _format_data_changes(manifest["kind"], entry["moved"])
    try:
        validated_manifest = MANIFEST_ADAPTER.validate_python(manifest)
        split_name = validated_manifest.split_name
        source_version = validated_manifest.source_version
    except ValidationError:  # one unreadable manifest must not hide the other versions
        split_name, source_version = "", None
    live_suffix = " (live)" if entry["version"] == live_version else ""
    refresh_suffix = f", refresh of {source_version}" if source_version else ""
    return [
        f"{entry['version']}{live_suffix}{refresh_suffix}",
        f"{entry['created_at']:%Y-%m-%d %H:%M}",
        f"{graph_name} r{manifest['revision']}" if graph_name else "not stored",
        data_changes,
        split_name,
        *metric_cells,
        f"{entry['size'] / 1e6:,.1f}",
    ]


def _format_data_changes(model_type: str, count_changes: Mapping[str, int]) -> str:
    """Return `count_changes`, the `moved` field of a version, as text like "328 new pairs"."""
    phrases = []
    nouns = PAIR_COUNT_NOUNS if model_type == "catsetmat" else NODE_COUNT_NOUNS
    for key, noun in nouns.items():
        if change := count_changes.get(key):
            adjective = "new" if change > 0 else "fewer"
            plural_suffix = "" if abs(change) == 1 else "s"
            phrases.append(f"{abs(change):,} {adjective} {noun}{plural_suffix}")
    return ", ".join(phrases) or ("changed" if count_changes["revision"] else "unchanged")


@app.command("promote")
def promote_version(
    name: ModelNameArgument, version: int, as_json: options.JsonFlag = False
) -> None:
    """Make a version live, and clear a rollback's hold. Servers switch within seconds."""
    _print_model_status(open_registry().promote(name, version), as_json)


@app.command("rollback")
def roll_back_version(name: ModelNameArgument, as_json: options.JsonFlag = False) -> None:
    """Restore the previous live version, and hold it until the next manual promotion."""
    _print_model_status(open_registry().roll_back(name), as_json)


@app.command("prune")
def prune_versions(
    name: ModelNameArgument,
    keep: Annotated[
        int, typer.Option(min=0, metavar="N", help="The number of newest versions to keep.")
    ] = 3,
    as_json: options.JsonFlag = False,
) -> None:
    """Delete old versions, but never the live one or the one that a rollback needs."""
    result = open_registry().prune(name, keep)
    deleted_versions = ", ".join(map(str, result["deleted"]))
    message = f"Deleted versions {deleted_versions}. " if deleted_versions else "Deleted nothing. "
    _print_model_status(result, as_json, message)


@app.command("delete")
def delete_model(
    name: ModelNameArgument, yes: options.YesFlag = False, as_json: options.JsonFlag = False
) -> None:
    """Delete a model with all its versions. Servers stop serving it."""
    registry = open_registry()
    registry.get_summary(name)  # rejects an unknown name before the prompt
    if not yes:
        options.confirm_deletion(f"the model {name}")
    registry.delete(name)
    if as_json:
        print_json({"deleted": name})
    else:
        stdout_console.print(f"Deleted {name}.")


@app.command("export")
def export_model(
    name: ModelNameArgument,
    file: Annotated[Path, typer.Argument(help="A zip file or, with --onnx, a new directory.")],
    onnx: Annotated[
        bool, typer.Option("--onnx", help="Write a graph for plain ONNX Runtime or Triton.")
    ] = False,
    version: options.ModelVersion = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Write a version's bundle to a zip file, or its model to a directory."""
    from hyperset_core.io.atomic_write import open_atomic

    if onnx:
        version = open_registry().export_onnx(name, version, file)
    else:
        with open_atomic(file, "wb") as bundle_file:
            version = open_registry().export_bundle(name, version, bundle_file)
    if as_json:
        print_json({"name": name, "version": version, "file": file})
    else:
        stdout_console.print(f"Wrote version {version} of {name} to {file}.")


@app.command("import")
def import_bundle(
    name: ModelNameArgument,
    file: Annotated[Path, typer.Argument(help="A zip file from `models export`.")],
    hypergraph: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The stored hypergraph that the model was trained on."),
    ] = None,
    promote: options.PromoteFlag = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Store an exported bundle as a model's next version."""
    from hyperset_core.evaluation.acceptance import format_promote_hint
    from hyperset_core.io.source import Source

    with Source(file).open("rb") as bundle_file:
        result = open_registry().import_bundle(name, bundle_file, promote, hypergraph)
    _print_model_status(result, as_json, f"Stored {name}, version {result['version']}. ")
    if as_json:
        return
    for warning in result["warnings"]:
        stdout_console.print(f"Warning: {warning}")
    if result["reasons"]:
        stdout_console.print(f"Version {result['version']} is not live.", *result["reasons"])
        stdout_console.print(format_promote_hint(name, result["version"]))
    if result["kind"] == "dhgnn" and not result["hypergraph"]:
        stdout_console.print(
            "It is linked to no hypergraph here, so by id it knows only the nodes that it trained "
            "on. If its data is stored here, import it with --hypergraph NAME."
        )


def print_models(models: list[Any]) -> None:
    """Print a table of `models`, as `Registry.list_models` returns them."""
    rows = []
    for model in models:
        live_version = str(model["live"] or "none")
        if model["held"]:
            live_version += " (held)"
        rows.append([model["name"], model["kind"], live_version, str(len(model["versions"]))])
    print_table(["model", "kind", "live version", "versions"], rows, text_column_count=2)


def _format_live_status(model: Mapping[str, Any]) -> str:
    if model["live"] is None:
        return "No version is live."
    hold_suffix = ", and holds until someone promotes" if model["held"] else ""
    return f"Version {model['live']} is live{hold_suffix}."


def _print_model_status(model: Mapping[str, Any], as_json: bool, prefix: str = "") -> None:
    """Print `model` as JSON, or else `prefix` and which version is live."""
    if as_json:
        print_json(model)
    else:
        stdout_console.print(prefix + _format_live_status(model))
