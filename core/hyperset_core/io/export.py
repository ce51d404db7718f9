"""Writing a hypergraph as files that `hyperset import` reads back as the same hypergraph."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from hyperset_core.data.hypergraph import Hypergraph, NodeHypergraph, PairHypergraph, Vector
from hyperset_core.data.labels import BOOLEAN_LABELS, parse_node_label
from hyperset_core.data.ragged import Floats
from hyperset_core.errors import InputError, Option
from hyperset_core.features.vectors import to_raw_feature
from hyperset_core.io.atomic_write import open_atomic
from hyperset_core.io.hif import (
    convert_nodes_to_hif,
    convert_pairs_to_hif,
    generate_unique_ids,
    to_raw_features,
)
from hyperset_core.io.hypergraph_reader import HypergraphReader
from hyperset_core.io.list_cells import DEFAULT_SEPARATOR
from hyperset_core.io.list_columns import DETECTED_SEPARATORS
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.source import JSON_SUFFIXES, Source, get_format_suffix
from hyperset_core.io.writer import check_writable, write_table
from hyperset_core.options import LabelMode, Task
from hyperset_core.store.database import Database

type ColumnsByName = dict[str, list[Any]]


def export_hypergraph(
    graph: Hypergraph, paths: Mapping[str, Path], database: Database | None = None
) -> None:
    """Write `graph` to `paths`, keyed by input name. No path may be a file of `database`.

    Every table is verified first, so a rejected export leaves all `paths` unchanged.
    """
    _check_paths(graph, paths, database)
    with tempfile.TemporaryDirectory() as temp_directory:
        for input_name, path in paths.items():
            _write_input(graph, input_name, Path(temp_directory, input_name), path)
        for input_name, path in paths.items():
            (temp_path,) = Path(temp_directory).glob(f"{input_name}.*")
            with temp_path.open("rb") as temp_file, open_atomic(path, "wb") as file:
                shutil.copyfileobj(temp_file, file)


def get_import_keywords(graph: NodeHypergraph) -> dict[str, Any]:
    """Return the keywords with which an import of the exported nodes restores those of `graph`."""
    schema = graph.schema
    names = {name for node in graph.nodes for name in node.features}  # others are not exported
    group_names = [name for name in schema.group_columns if name in names]
    typed_names = names.difference(group_names)
    keywords = {
        "types": {name: value for name, value in graph.column_types.items() if name in typed_names},
        "groups": group_names,
        "separator": _get_group_separator(graph, group_names),
        "columns": {"time": schema.time_column} if schema.time_column in names else None,
        "task": schema.task,
        "positive_class": schema.positive_class,
    }
    return {name: value for name, value in keywords.items() if value}


def _get_group_separator(graph: NodeHypergraph, group_names: list[str]) -> dict[str, str] | None:
    """Return the `separator` keyword for the columns `group_names`, or None if it is not needed."""
    for name in group_names:
        separator = graph.schema.features[name].separator or DEFAULT_SEPARATOR
        texts = {str(node.features.get(name, "")) for node in graph.nodes}
        characters = set().union(*(text for text in texts if not text.startswith("[")))
        if separator != DEFAULT_SEPARATOR or characters & DETECTED_SEPARATORS:
            return {"group": separator}
    return None


def _check_paths(graph: Hypergraph, paths: Mapping[str, Path], database: Database | None) -> None:
    table_names = ["pairs"] if graph.graph_type == "pairs" else ["nodes", "edges", "hyperedges"]
    for input_name, path in paths.items():
        for suffix in ("", "-wal", "-shm") if database and database.is_sqlite else ():
            with suppress(OSError):  # one of the two files does not exist
                if database and path.samefile(f"{database.location}{suffix}"):
                    raise InputError(f"{path} is the store's database. Write to another file.")
        if input_name in table_names:
            check_writable(path)
        elif input_name != "hif":
            raise InputError(
                t"This hypergraph has no {input_name}. Use "
                t"{Option(table_names[0])} or {Option('hif')}."
            )
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise InputError("Give each option a different file.")


def _write_input(graph: Any, input_name: str, temp_stem: Path, path: Path) -> None:
    """Write the input `input_name` of `graph` to `temp_stem`, in the format of `path`."""
    if input_name == "hif":
        convert = convert_pairs_to_hif if graph.graph_type == "pairs" else convert_nodes_to_hif
        with open_atomic(temp_stem.with_suffix(".json"), "wb") as file:
            file.write(to_json(convert(graph)))
        return
    temp_path = temp_stem.with_suffix(get_format_suffix(path))
    suffix = temp_path.suffix
    build_columns = _COLUMN_BUILDERS[input_name]
    columns = build_columns(graph, suffix)
    write_table(temp_path, list(columns), [list(columns.values())])
    if suffix in JSON_SUFFIXES or not any(columns.values()):  # JSON reinterprets no value
        return
    try:
        imported_columns = build_columns(_import_table(graph, input_name, temp_path), suffix)
        if input_name == "pairs":
            del columns["time"], imported_columns["time"]
        if imported_columns != columns:
            _check_records(columns, imported_columns)
    except InputError as error:
        reason = str(error).replace(str(temp_path), str(path))
        message = f"{path} would not import unchanged. Write .jsonl. The import's result: {reason}"
        raise InputError(message) from None


def _import_table(graph: Hypergraph, input_name: str, path: Path) -> Hypergraph:
    """Return the import of the table `path`, with the options that restore the types of `graph`."""
    sources = {input_name: Source(path, decimal=".")}
    if isinstance(graph, PairHypergraph):
        # A migrated time may be unparseable, and no table format changes the value of a time.
        options = ImportOptions(ignored_columns=["time"])
    elif input_name == "nodes":
        keywords = get_import_keywords(graph)
        sources["nodes"] = replace(sources["nodes"], separator=keywords.get("separator"))
        options = ImportOptions(
            keywords.get("types", {}),
            labels=LabelMode.EXACT,
            group_columns=keywords.get("groups", ()),
            task=graph.schema.task,
        )
    else:
        sources["nodes"] = Source([{"id": node.name} for node in graph.nodes])
        is_directed = input_name == "edges" and graph.resolved_edge_attributes.is_directed
        options = ImportOptions(directed=is_directed)
    imported_graph = HypergraphReader().read_graph(sources, options).graph
    return replace(imported_graph, schema=graph.schema)  # which only HIF keeps


def _check_records(columns: ColumnsByName, imported_columns: ColumnsByName) -> None:
    """Raise `InputError` for the first record of `columns` that `imported_columns` lacks."""
    imported_records = set(_iter_canonical_records(imported_columns))
    for record in _iter_canonical_records(columns):
        if record not in imported_records:
            raise InputError(f"it changes the record {record[:200]}.")


def _iter_canonical_records(columns: ColumnsByName) -> Iterator[str]:
    """Yield each row as JSON that is independent of the order of columns and of set members."""
    names = sorted(columns)
    for row in zip(*map(columns.__getitem__, names), strict=True):
        yield to_json(dict(zip(names, map(_canonicalize_value, row), strict=True))).decode()


def _canonicalize_value(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in BOOLEAN_LABELS:  # a store may spell one `True`
        return value.lower()
    return sorted(value) if isinstance(value, list) else value


def _build_pair_columns(graph: PairHypergraph, suffix: str) -> ColumnsByName:
    pairs = graph.decode_pairs(graph.pairs)
    columns: ColumnsByName = {
        "id": graph.ids,
        "left": [pair["left"] for pair in pairs],
        "right": [pair["right"] for pair in pairs],
        "time": graph.times,
    }
    if not graph.labels.all():
        columns["label"] = graph.labels.astype(int).tolist()
    return columns | _build_weight_column(graph.weights)


def _build_node_columns(graph: NodeHypergraph, suffix: str) -> ColumnsByName:
    columns: ColumnsByName = {
        "id": [node.name for node in graph.nodes],
        "label": _build_label_column(graph, suffix),
        "split": [node.split for node in graph.nodes],
    }
    features = [node.features for node in graph.nodes]
    if suffix in JSON_SUFFIXES:
        raw_features = [to_raw_features(node, graph.schema.group_columns) for node in graph.nodes]
        return columns | {"features": raw_features}
    for name in dict.fromkeys(name for row in features for name in row):
        if name in columns:
            raise InputError(f"A table cannot hold a feature named {name!r}. Write .jsonl.")
        columns[name] = [_format_feature(row.get(name)) for row in features]
    return columns


def _build_label_column(graph: NodeHypergraph, suffix: str) -> list[Any]:
    """Return each node's label: typed in Parquet, as are lists and numbers in JSON, or as text."""
    is_multiclass = graph.schema.task in (None, Task.MULTICLASS)
    if suffix == ".parquet" or (suffix in JSON_SUFFIXES and not is_multiclass):
        return [node.label and parse_node_label(node.label, graph.schema) for node in graph.nodes]
    return [node.label for node in graph.nodes]


def _format_feature(value: Any) -> Any:
    return to_json(to_raw_feature(value)).decode() if isinstance(value, Vector) else value


def _build_edge_columns(graph: NodeHypergraph, suffix: str) -> ColumnsByName:
    sources, targets = ([graph.nodes[i].name for i in end] for end in graph.edges.T.tolist())
    attributes = graph.resolved_edge_attributes
    columns = {"source": sources, "target": targets} | _build_weight_column(attributes.weights)
    types = [attributes.type_names[code] or None for code in attributes.types.tolist()]
    return columns | {"type": types} if any(types) else columns


def _build_hyperedge_columns(graph: NodeHypergraph, suffix: str) -> ColumnsByName:
    member_lists = [[graph.nodes[i].name for i in members] for members in graph.hyperedges]
    types = [name or None for name in graph.list_hyperedge_types()]
    columns: ColumnsByName = {"id": graph.hyperedge_names, "nodes": member_lists}
    if suffix not in JSON_SUFFIXES:
        ids = generate_unique_ids(graph.hyperedge_names)
        hyperedge_indices = graph.hyperedges.segment_ids.tolist()
        columns = {
            "hyperedge": [ids[index] for index in hyperedge_indices],
            "node": [node for members in member_lists for node in members],
        }
        types = [types[index] for index in hyperedge_indices]
    return columns | {"type": types} if any(types) else columns


def _build_weight_column(weights: Floats) -> ColumnsByName:
    return {} if (weights == 1).all() else {"weight": weights.tolist()}


_COLUMN_BUILDERS: dict[str, Any] = {
    "pairs": _build_pair_columns,
    "nodes": _build_node_columns,
    "edges": _build_edge_columns,
    "hyperedges": _build_hyperedge_columns,
}
