"""The identity of a stored event: its id, sets, time and label, and its occurrence index.

The occurrence index is not stored. It is the event's rank, by `number`, among equal events.
"""

import zlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, partial
from itertools import batched
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from hyperset_core.data.hypergraph import PairHypergraph
from hyperset_core.data.schema import FeatureSchema
from hyperset_core.data.times import ExactTime, parse_exact_time
from hyperset_core.store import tables
from hyperset_core.store.hypergraphs import HypergraphEntry, compute_digest, select_rows_in

type EventKey = tuple[str | None, bytes, ExactTime, int]  # id, packed members, time and label

FIELD_HASH_BITS = 32
FIELD_HASH_MASK = 2**FIELD_HASH_BITS - 1
MAX_DIGEST_RANGES = 200  # per query; SQLite limits a UNION to 500 terms
SCAN_CHUNK_SIZE = 20_000  # events
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


def compute_event_digests(graph: PairHypergraph, packed_members: Sequence[bytes]) -> list[int]:
    """Return a 63-bit hash for each event of `graph`, whose node numbers are `packed_members`.

    The high bits hash the members, so the events of one pair are one range of the index. The low
    `FIELD_HASH_BITS` hash the id, time and label, so a lookup reads no other event of that pair.
    """
    event_count = len(packed_members)
    member_hashes = np.fromiter(map(compute_digest, packed_members), np.int64, event_count)
    id_hashes = np.fromiter(
        (zlib.crc32(event_id.encode()) if event_id else 0 for event_id in graph.ids),
        np.int64,
        event_count,
    )
    time_bits = (np.nan_to_num(graph.time_values) + 0.0).view(np.uint64)  # -0.0 + 0.0 is 0.0
    time_hashes = (time_bits * _HASH_MULTIPLIER >> FIELD_HASH_BITS).astype(np.int64)
    field_hashes = id_hashes ^ time_hashes ^ graph.labels
    digests: list[int] = (member_hashes << FIELD_HASH_BITS | field_hashes).tolist()
    return digests


def find_stored_events(
    connection: sa.Connection,
    entry: HypergraphEntry,
    graph: PairHypergraph,
    packed_members: Sequence[bytes],
    digests: Sequence[int],
) -> dict[int, int]:
    """Return the stored `number` of each event of `graph` that `entry` has, by index in `graph`.

    The n-th of several equal events matches the n-th stored one. `packed_members` and `digests`
    have one element per event.
    """
    time_schema = entry.schema.time or FeatureSchema()
    parse_time = cache(partial(parse_exact_time, date_order=time_schema.date_order))
    query = _build_event_query().filter_by(hypergraph_id=entry.key)
    lookup_digests = set(digests)
    if _has_migrated_events(connection, entry):
        lookup_digests |= {digest & ~FIELD_HASH_MASK for digest in digests}
    rows = select_rows_in(connection, query, tables.pairs.c.digest, sorted(lookup_digests))
    numbers_by_key: dict[EventKey, list[int]] = defaultdict(list)
    for number, event_id, members, time, label in sorted(map(tuple, rows), reverse=True):
        numbers_by_key[event_id, members, parse_time(time), label].append(number)

    stored_numbers: dict[int, int] = {}
    stored_members = {members for _, members, _, _ in numbers_by_key}
    events = zip(graph.ids, packed_members, graph.times, graph.labels.tolist(), strict=True)
    for index, (event_id, members, time, label) in enumerate(events):
        if members not in stored_members:
            continue
        if descending_numbers := numbers_by_key.get((event_id, members, parse_time(time), label)):
            stored_numbers[index] = descending_numbers.pop()
    return stored_numbers


def read_events_with_ids(
    connection: sa.Connection, hypergraph_id: int, event_ids: Collection[str]
) -> list[Any]:
    """Return the events of `hypergraph_id` that have one of `event_ids`."""
    query = _build_event_query().filter_by(hypergraph_id=hypergraph_id)
    return list(select_rows_in(connection, query, tables.pairs.c.name, event_ids))


def read_events_with_members(
    connection: sa.Connection, hypergraph_id: int, packed_members: Collection[bytes]
) -> list[Any]:
    """Return the events of `hypergraph_id` whose members are one of `packed_members`."""
    min_digests = {compute_digest(members) << FIELD_HASH_BITS for members in packed_members}
    query = _build_event_query().filter_by(hypergraph_id=hypergraph_id)
    rows: list[Any] = []
    for chunk in batched(min_digests, MAX_DIGEST_RANGES, strict=False):
        range_queries = (
            query.where(tables.pairs.c.digest.between(digest, digest | FIELD_HASH_MASK))
            for digest in chunk
        )
        rows += connection.execute(sa.union_all(*range_queries)).all()
    return [row for row in rows if row.members in packed_members]


def find_unused_nodes(
    connection: sa.Connection, hypergraph_id: int, node_numbers: NDArray[np.int32]
) -> list[int]:
    """Return the distinct `node_numbers` that no event of `hypergraph_id` has.

    Members have no index, so this scans the events until it has seen all of `node_numbers`.
    """
    number_column = tables.pairs.c.number
    query = sa.select(number_column, tables.pairs.c.members).filter_by(hypergraph_id=hypergraph_id)
    query = query.order_by(number_column).limit(SCAN_CHUNK_SIZE)
    unused_numbers = np.unique(node_numbers)
    last_number = -1
    while len(unused_numbers):
        rows = connection.execute(query.where(number_column > last_number)).all()
        if not rows:
            break
        used_numbers = np.frombuffer(b"".join(members for _, members in rows), "<i4")
        unused_numbers = unused_numbers[~np.isin(unused_numbers, used_numbers)]
        last_number = rows[-1].number
    numbers: list[int] = unused_numbers.tolist()
    return numbers


def _build_event_query() -> Any:
    return sa.select(*tables.pairs.c["number", "name", "members", "time", "label"])


def _has_migrated_events(connection: sa.Connection, entry: HypergraphEntry) -> bool:
    """Return whether `entry` has events of an earlier release, which precede all others."""
    query = sa.select(tables.pairs.c.revision).filter_by(hypergraph_id=entry.key)
    first_revision = connection.scalar(query.order_by(tables.pairs.c.number).limit(1))
    return first_revision == tables.MIGRATED_REVISION
