"""Selectors, which identify stored records by ids, and the lookup of the rows that they match."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.schema import FeatureSchema
from hyperset_core.data.times import ExactTime, parse_exact_time
from hyperset_core.store import tables
from hyperset_core.store.events import read_events_with_ids, read_events_with_members
from hyperset_core.store.hyperedges import compute_hyperedge_digest, read_packed_members
from hyperset_core.store.hypergraphs import (
    HypergraphEntry,
    compute_digest,
    get_hyperedge_type_names,
    select_rows_in,
)


class PairSelector(NamedTuple):
    """Matches the events that have every field that is not None. `id` or `sets` must be set."""

    id: str | None
    sets: Sequence[Sequence[str]] | None  # the left and the right node ids
    time: ExactTime | None
    label: bool | None


class EdgeSelector(NamedTuple):
    """Matches the edges from `source` to `target`, of any type if `type` is None."""

    source: str
    target: str
    type: str | None


class HyperedgeSelector(NamedTuple):
    """Matches the hyperedge `id`. If that is None, matches those with no id and these `members`."""

    id: str | None
    members: Sequence[str]
    type: str | None  # None matches any type


@dataclass(frozen=True)
class Selection:
    """The records to delete. `nodes` and `labels` are node ids."""

    pairs: Sequence[PairSelector] = ()
    nodes: Sequence[str] = ()
    edges: Sequence[EdgeSelector] = ()
    hyperedges: Sequence[HyperedgeSelector] = ()
    labels: Sequence[str] = ()


class RowFinder:
    """Looks up rows of the hypergraph `entry`, and counts the selectors that match none."""

    def __init__(self, connection: sa.Connection, entry: HypergraphEntry) -> None:
        self._connection = connection
        self._entry = entry
        self.unmatched_count = 0

    def find_nodes(self, node_ids: Collection[str]) -> list[Any]:
        """Return the `number` and `label` of each stored node among `node_ids`."""
        rows = self._read_nodes(node_ids)
        self.unmatched_count += len(set(node_ids)) - len(rows)
        return rows

    def find_events(self, selectors: Sequence[PairSelector]) -> dict[int, bytes]:
        """Return the packed members of each event that one of `selectors` matches, by number."""
        connection, hypergraph_id = self._connection, self._entry.key
        node_ids = (node for selector in selectors for ids in selector.sets or () for node in ids)
        node_numbers = {(row.side, row.name): row.number for row in self._read_nodes(node_ids)}
        keys = []
        for selector in selectors:
            members = None
            if selector.sets:
                sides = zip(SIDES, selector.sets, strict=True)
                node_keys = [(side, node) for side, ids in sides for node in ids]
                members = _pack_members(node_keys, node_numbers)
            keys.append((selector.id, members, selector.time, selector.label))

        event_ids = {event_id for event_id, *_ in keys if event_id}
        member_sets = {members for event_id, members, *_ in keys if members and not event_id}
        rows = read_events_with_ids(connection, hypergraph_id, event_ids)
        rows += read_events_with_members(connection, hypergraph_id, member_sets)
        date_order = (self._entry.schema.time or FeatureSchema()).date_order
        parse_time = cache(partial(parse_exact_time, date_order=date_order))
        # Each row is looked up once per combination of fields that any selector sets.
        field_masks = {tuple(field is not None for field in key) for key in keys}
        key_set, matched_keys = set(keys), set()
        members_by_number = {}
        for row in rows:
            fields = row.name, row.members, parse_time(row.time), bool(row.label)
            for mask in field_masks:
                masked_fields = zip(fields, mask, strict=True)
                key = tuple(field if is_set else None for field, is_set in masked_fields)
                if key in key_set:
                    matched_keys.add(key)
                    members_by_number[row.number] = row.members
        self.unmatched_count += len(key_set - matched_keys)
        return members_by_number

    def find_edges(self, selectors: Sequence[EdgeSelector]) -> set[tuple[int, int, int]]:
        """Return the source, target and type index of each edge that one of `selectors` matches."""
        details = self._entry.details
        node_ids = (node for selector in selectors for node in (selector.source, selector.target))
        node_numbers = {row.name: row.number for row in self._read_nodes(node_ids)}
        keys = []
        for selector in set(selectors):
            endpoints = [node_numbers.get(node, -1) for node in (selector.source, selector.target)]
            source, target = endpoints if details["directed"] else sorted(endpoints)
            keys.append((source, target, selector.type))

        stored_types = defaultdict(list)
        for row in self._select_rows(tables.edges.c.source, {source for source, *_ in keys}):
            stored_types[row.source, row.target].append(row.type)
        edges: set[tuple[int, int, int]] = set()
        for source, target, type_name in keys:
            matches = [
                (source, target, type_index)
                for type_index in stored_types[source, target]
                if type_name in (None, details["edge_types"][type_index])
            ]
            edges.update(matches)
            if not matches:
                self.unmatched_count += 1
        return edges

    def find_hyperedges(self, selectors: Sequence[HyperedgeSelector]) -> set[int]:
        """Return the number of each hyperedge that one of `selectors` matches."""
        node_ids = (node for selector in selectors for node in selector.members)
        node_numbers = {row.name: row.number for row in self._read_nodes(node_ids)}
        keys = {
            (selector.id or _pack_members(selector.members, node_numbers), selector.type)
            for selector in selectors
        }
        digests = {
            compute_hyperedge_digest(key) if isinstance(key, str) else compute_digest(key)
            for key, _ in keys
        }
        rows = self._select_rows(tables.hyperedges.c.digest, digests)
        unnamed_numbers = [row.number for row in rows if not row.name]
        members = read_packed_members(self._connection, self._entry.key, unnamed_numbers)
        type_names = get_hyperedge_type_names(self._entry.details)
        numbers_by_key = defaultdict(list)
        for row in rows:
            for type_name in (None, type_names[row.type]):
                numbers_by_key[row.name or members[row.number], type_name].append(row.number)
        self.unmatched_count += len(keys - numbers_by_key.keys())
        return {number for key in keys for number in numbers_by_key[key]}

    def _read_nodes(self, node_ids: Iterable[str]) -> list[Any]:
        columns = tables.nodes.c["number", "name", "side", "label"]
        query = sa.select(*columns).filter_by(hypergraph_id=self._entry.key)
        return list(select_rows_in(self._connection, query, tables.nodes.c.name, set(node_ids)))

    def _select_rows(self, column: sa.Column[int], values: set[int]) -> list[Any]:
        query = sa.select(column.table).filter_by(hypergraph_id=self._entry.key)
        return list(select_rows_in(self._connection, query, column, values))


def _pack_members[Key](node_keys: Iterable[Key], node_numbers: Mapping[Key, int]) -> bytes:
    """Return the packed `node_numbers` of `node_keys`. An unknown node is -1, which no row has."""
    return np.array(sorted({node_numbers.get(key, -1) for key in node_keys}), "<i4").tobytes()
