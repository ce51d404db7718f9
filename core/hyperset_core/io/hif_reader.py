"""Reading a HIF document: as pairs where its edges have tails and heads, or else as nodes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ids import normalize_id
from hyperset_core.data.schema import TableSchema
from hyperset_core.errors import InputError
from hyperset_core.features.vectors import RawFeature
from hyperset_core.io.edge_lists import EDGE_ROLES
from hyperset_core.io.graph_builder import HYPEREDGE_ROLES
from hyperset_core.io.hif import read_hif
from hyperset_core.io.json_records import JsonRecord
from hyperset_core.io.nodes import REQUIRED_NODE_ROLES
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.pairs import WIDE_FORMAT_ROLES
from hyperset_core.io.source import Source
from hyperset_core.io.table import InputTable, RoleAliases, normalize_column_name
from hyperset_core.options import ColumnType, LabelMode, Task

_FEATURE = TypeAdapter[Any](RawFeature | None)


class HifDocument:
    """A HIF file as the tables of an import. Its stored schema is merged into `source.schema`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._hif = hif = read_hif(source)
        file_schema = self._get_metadata("hyperset_schema", TableSchema, TableSchema())
        self._new_feature_names = file_schema.features.keys() - source.schema.features.keys()
        self._file_schema = file_schema
        # `resolve_options` applies these fields, as the stored schema or an option may conflict.
        formats = file_schema.model_copy(
            update={"task": None, "positive_class": None, "time_column": None, "group_columns": []}
        )
        vars(source.schema).update(source.schema.fill_from(formats))
        self._group_keys: set[str] = set()
        self.notes: list[str] = []
        self._nodes = self._merge_entries(hif.get("nodes", []), "node")
        self._edges = self._merge_entries(hif.get("edges", []), "edge")
        # For each edge, its members by direction.
        self._members: dict[str, dict[str | None, list[str | int]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for incidence in hif["incidences"]:
            edge = normalize_id(incidence["edge"])
            self._edges.setdefault(edge, {})
            self._members[edge][incidence.get("direction")].append(incidence["node"])
        is_directed = hif.get("network-type", "directed") == "directed"
        has_pair = any(edge["tail"] and edge["head"] for edge in self._members.values())
        self.graph_type = "pairs" if is_directed and has_pair else "nodes"
        if self.graph_type == "nodes" and hif.get("network-type") == "directed":
            self.notes.append("No edge has both a tail and a head, so it is read as undirected.")
        entries: list[Any] = hif["incidences"]
        self._report_unused(
            "incidences", ({"weight": e.get("weight"), **e.get("attrs", {})} for e in entries)
        )
        self._report_unused("nodes", ({"weight": e.get("weight")} for e in hif.get("nodes", [])))

    @property
    def side_names(self) -> list[str]:
        return list(self._get_metadata("hyperset_sides", tuple[str, str], SIDES))

    def resolve_options(self, options: ImportOptions) -> ImportOptions:
        """Return `options`, with the types, roles and exact labels of an exported file."""
        group_columns = [
            *options.group_columns,
            *self._source.schema.group_columns,
            *self._file_schema.group_columns,
        ]
        self._group_keys = set(map(normalize_column_name, group_columns))
        types = self._get_metadata("hyperset_kinds", dict[str, ColumnType], None)
        if types is None:
            return options
        for name in self._new_feature_names & {
            *options.feature_types,
            *options.ignored_columns,
            *options.group_columns,
        }:
            del self._source.schema.features[name]  # the caller's option wins
        names = {name for attrs in self._nodes.values() for name in attrs.get("features") or ()}
        schema, file_schema = self._source.schema, self._file_schema
        unchanged_names = names - {*options.feature_types, *options.ignored_columns}
        if file_schema.time_column in unchanged_names and "time" not in self._source.columns:
            schema.time_column = schema.time_column or file_schema.time_column
        if options.task in (None, Task.MULTICLASS):
            schema.positive_class = schema.positive_class or file_schema.positive_class
        return replace(
            options,
            group_columns=[
                *options.group_columns,
                *unchanged_names.intersection(file_schema.group_columns),
            ],
            task=options.task or file_schema.task,
            feature_types={
                name: types[name]
                for name in types
                if name in names.difference(options.group_columns)
            }
            | {**options.feature_types},
            labels=options.labels or LabelMode.EXACT,
            directed=options.directed or self._get_metadata("hyperset_directed", bool, False),
        )

    def build_pair_table(self) -> InputTable:
        self._report_unused("nodes", self._nodes.values())
        records = {}
        for edge, attrs in self._edges.items():
            members = self._members[edge]
            if members[None]:
                raise InputError(
                    f"{self._source}, edge {edge!r}: {members[None][0]!r} has no direction. "
                    "Give head or tail."
                )
            name = attrs.pop("hyperset_id", edge)
            records[edge] = attrs | {"left": members["tail"], "right": members["head"], "id": name}
        return self._build_table("edge", records, WIDE_FORMAT_ROLES)

    def build_node_table(self) -> InputTable:
        for incidence in self._hif["incidences"]:
            self._nodes.setdefault(normalize_id(incidence["node"]), {})
        records = {}
        unused_attrs = []
        roles = [self._source.columns.get(role, role) for role in ("label", "split")]
        for name, attrs in self._nodes.items():
            record = {role: attrs.pop(role) for role in roles if role in attrs}
            if isinstance(attrs.get("features"), dict):
                attrs |= attrs.pop("features")
            unused_keys = [
                key
                for key, value in attrs.items()
                if not (_is_feature(value) or normalize_column_name(key) in self._group_keys)
            ]
            unused_attrs.append({key: attrs.pop(key) for key in unused_keys})
            records[name] = record | {"id": name, "features": attrs}
        self._report_unused("nodes", unused_attrs)
        return self._build_table("node", records, REQUIRED_NODE_ROLES)

    def build_link_tables(self) -> tuple[InputTable, InputTable]:
        """Return the table of the edges that an export marked as such, and that of hyperedges."""
        edges, hyperedges = {}, {}
        for edge, attrs in self._edges.items():
            members = [node for nodes in self._members[edge].values() for node in nodes]
            name = attrs.pop("hyperset_id", edge)
            if attrs.pop("hyperset_edge", False) and len(members) == 2:
                edges[edge] = attrs | dict(zip(EDGE_ROLES, members, strict=True))
            else:
                hyperedges[edge] = attrs | {"hyperedge": name, "node": members}
        edge_table = self._build_table("edge", edges, EDGE_ROLES)
        return edge_table, self._build_table("edge", hyperedges, HYPEREDGE_ROLES)

    def _merge_entries(self, entries: list[Any], key: str) -> dict[str, JsonRecord]:
        """Return the attributes of `entries` by the id under `key`, merging duplicate ids."""
        attrs_by_id: dict[str, JsonRecord] = {}
        id_types: dict[str, type] = {}
        for entry in entries + self._hif["incidences"]:
            name = normalize_id(entry[key])
            if id_types.setdefault(name, type(entry[key])) is not type(entry[key]):
                raise InputError(
                    f"{self._source} has both the number {name} and the text {name!r} as {key} "
                    "ids, which are one id in Hyperset. Rename one, or give both the same type."
                )
        for entry in entries:
            weight = {"weight": entry["weight"]} if key == "edge" and "weight" in entry else {}
            attrs = attrs_by_id.setdefault(normalize_id(entry[key]), {})
            attrs.update(entry.get("attrs", {}) | weight)
        return attrs_by_id

    def _build_table(
        self, entry_type: str, records: Mapping[str, JsonRecord], roles: RoleAliases
    ) -> InputTable:
        names = list(records)

        def build_error(row: int, message: object) -> InputError:
            return InputError(t"{self._source}, {entry_type} {names[row]!r}: {message}")

        return InputTable.from_records(self._source, list(records.values()), build_error, roles)

    def _report_unused(self, section: str, records: Iterable[JsonRecord]) -> None:
        if names := dict.fromkeys(
            key for attrs in records for key in attrs if attrs[key] is not None
        ):
            self.notes.append(f"In {self._source}, not used: the {section}' {', '.join(names)}.")

    def _get_metadata(self, key: str, schema: Any, default: Any) -> Any:
        try:
            return TypeAdapter(schema).validate_python(self._hif.get("metadata", {})[key])
        except KeyError, ValidationError:
            return default


def _is_feature(value: Any) -> bool:
    try:
        _FEATURE.validate_python(value)
    except ValidationError:
        return False
    return value != [] and not (isinstance(value, list) and str in map(type, value))
