"""The Python API for stored hypergraphs, which the command also calls."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, Unpack

from hyperset.arguments import (
    DataImportKwargs,
    FileInput,
    FilePath,
    LinkInput,
    ReadKwargs,
    TableInput,
)
from hyperset.inputs import build_import_options, check_keywords, to_source, to_sources
from hyperset_core.data.hypergraph import Hypergraph
from hyperset_core.data.statistics import compute_statistics
from hyperset_core.errors import InputError, Option
from hyperset_core.options import DeletionTarget
from hyperset_core.settings import load_settings
from hyperset_core.store import hypergraphs
from hyperset_core.store.catalog import Listed, list_hypergraph_summaries, load_graph
from hyperset_core.store.database import Database, open_database
from hyperset_core.store.deleter import DeletionResult, delete_selection


class DataDescription(TypedDict):
    """A hypergraph's summary. It also has the other statistics that `hyperset show` prints."""

    name: str
    kind: Literal["pairs", "nodes"]
    revision: int | None  # None after a dry run
    schema: dict[str, Any]  # how appends and predictions read each column
    pairs: NotRequired[int]  # one per event
    events: NotRequired[int]  # after an append, this and `distinct_pairs` are of its input only
    distinct_pairs: NotRequired[int]
    nodes: NotRequired[int]
    edges: NotRequired[int]
    hyperedges: NotRequired[int]


class DataImportResult(DataDescription):
    changes: dict[str, Any]  # counts of merged, updated and dropped records
    notes: list[str]  # such as the columns that were not used


def import_data(
    name: str,
    *,
    pairs: TableInput | None = None,
    left: TableInput | None = None,
    right: TableInput | None = None,
    nodes: TableInput | None = None,
    edges: LinkInput | None = None,
    hyperedges: LinkInput | None = None,
    hif: FileInput | None = None,
    append: bool = False,
    upsert: bool = False,
    replace: bool = False,
    dry_run: bool = False,
    **options: Unpack[DataImportKwargs],
) -> DataImportResult:
    """Store frames, records or files as hypergraph `name`, atomically, and return its summary.

    `append` adds to the stored hypergraph, `replace` replaces it, and `dry_run` stores nothing.
    With `append` and `upsert`, pairs replace the stored ones that have their ids. `options` are
    those of `hyperset import`.
    """
    inputs: dict[str, Any] = {"pairs": pairs, "left": left, "right": right, "hif": hif}
    inputs |= {"nodes": nodes, "edges": edges, "hyperedges": hyperedges}
    result, _ = run_import(name, inputs, options, append, replace, dry_run, upsert)
    return result


def run_import(
    name: str,
    inputs: dict[str, Any],
    options: Any,
    append: bool,
    replace: bool,
    dry_run: bool,
    upsert: bool = False,
) -> tuple[DataImportResult, dict[str, Any]]:
    """Return the result of `import_data`, and the statistics of only the records in `inputs`."""
    from hyperset_core.io.importer import HypergraphImporter

    check_keywords(options, DataImportKwargs.__optional_keys__)
    importer = HypergraphImporter(_open_store(), name, append, replace, upsert)
    graph, changes = importer.read_graph(to_sources(inputs, options), build_import_options(options))
    total_counts = importer.save_graph(graph, dry_run)
    input_statistics = _describe_graph(graph)
    result: Any = {
        "name": name,
        "revision": importer.revision,
        **input_statistics,
        "changes": asdict(changes),
    }
    # The counts include previously stored records. All other statistics are of `inputs` only.
    if total_counts and graph.graph_type == "pairs":
        result["pairs"] = total_counts["hyperedges"]
    elif total_counts:
        result |= total_counts
    return result | {"notes": importer.notes}, input_statistics


def export_data(
    name: str,
    *,
    pairs: FilePath | None = None,
    nodes: FilePath | None = None,
    edges: FilePath | None = None,
    hyperedges: FilePath | None = None,
    hif: FilePath | None = None,
) -> int:
    """Write hypergraph `name` to files that `import_data` reads, and return its revision."""
    paths = {"pairs": pairs, "nodes": nodes, "edges": edges, "hyperedges": hyperedges, "hif": hif}
    _, revision = run_export(name, {key: Path(path) for key, path in paths.items() if path})
    return revision


def run_export(name: str, paths: dict[str, Path]) -> tuple[Hypergraph, int]:
    """Write hypergraph `name` to `paths`, keyed by input name. Return it and its revision."""
    from hyperset_core.io.export import export_hypergraph

    if not paths:
        raise InputError(
            t"Pass an output file as {Option('pairs')}, {Option('nodes')}, {Option('edges')}, "
            t"{Option('hyperedges')} or {Option('hif')}."
        )
    database = _open_store()
    graph, entry = load_graph(database, name)
    export_hypergraph(graph, paths, database)
    return graph, entry.revision


def list_data() -> list[Listed]:
    """Return each stored hypergraph's name, kind, revision and sizes."""
    return list_hypergraph_summaries(_open_store())


def show_data(name: str) -> DataDescription:
    """Return the sizes, degrees, labels and features of the stored hypergraph `name`."""
    graph, entry = load_graph(_open_store(), name)
    description: Any = {"name": name, "revision": entry.revision, **_describe_graph(graph)}
    return description


def delete_data(name: str) -> None:
    """Permanently delete the stored hypergraph `name`, but not the models trained on it."""
    hypergraphs.delete_stored_hypergraph(_open_store(), name)


def delete_records(
    name: str,
    records: TableInput,
    *,
    record_type: str | None = None,
    ignore: str | Iterable[str] = (),
    dry_run: bool = False,
    **options: Unpack[ReadKwargs],
) -> DeletionResult:
    """Atomically delete what `records` lists from hypergraph `name`, and return the counts.

    `record_type` is pairs, nodes, edges or hyperedges, and is inferred from the columns by default.
    With labels, the listed nodes lose only their labels. `ignore` names columns not to match on,
    `dry_run` deletes nothing, and `options` say how to read a file.
    """
    from hyperset_core.io.selections import read_selection

    check_keywords(options, ReadKwargs.__optional_keys__)
    if record_type is not None and record_type not in tuple(DeletionTarget):
        raise InputError(
            f"record_type must be one of {', '.join(DeletionTarget)}, got {record_type!r}."
        )
    target = DeletionTarget(record_type) if record_type else None
    ignored_columns = [ignore] if isinstance(ignore, str) else list(ignore)
    database = _open_store()
    with database.begin_read() as connection:
        entry = hypergraphs.find_entry(connection, name)
    source = to_source(records, "records", options)
    selection = read_selection(database, entry, source, target, ignored_columns)
    return delete_selection(database, entry, selection, dry_run)


def _describe_graph(graph: Hypergraph) -> dict[str, Any]:
    """Return the statistics of `graph`, and its table schema under `schema`."""
    return compute_statistics(graph) | {"schema": graph.schema.to_json()}


def _open_store() -> Database:
    return open_database(load_settings())
