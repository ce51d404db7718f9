"""Matching appended hyperedges to the stored ones."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from hyperset_core.data.ragged import Ints, Ragged
from hyperset_core.errors import InputError
from hyperset_core.store import tables
from hyperset_core.store.hypergraphs import compute_digest, select_rows_in

type HyperedgeKey = str | tuple[bytes, int]  # an id, or else the packed members and the type index


def build_hyperedge_keys(
    names: Sequence[str | None], members: Ragged, types: Ints
) -> list[HyperedgeKey]:
    """Return the identity of each hyperedge: its id in `names`, or its `members` and `types`."""
    if all(names):
        return list(filter(None, names))
    unnamed_keys = zip(members.pack_rows(), types.tolist(), strict=True)
    return [name or key for name, key in zip(names, unnamed_keys, strict=True)]


def compute_hyperedge_digest(key: HyperedgeKey) -> int:
    """Return the digest of `key`, which does not depend on the type."""
    return compute_digest(key.encode() if isinstance(key, str) else key[0])


def read_hyperedge_numbers(
    connection: sa.Connection, hypergraph_id: int, rows: Sequence[Any]
) -> dict[HyperedgeKey, int]:
    """Return the number of each of `rows`, stored hyperedges of `hypergraph_id`, by its key."""
    numbers: dict[HyperedgeKey, int] = {row.name: row.number for row in rows if row.name}
    unnamed_types = {row.number: row.type for row in rows if not row.name}
    for number, members in read_packed_members(connection, hypergraph_id, unnamed_types).items():
        numbers[members, unnamed_types[number]] = number
    return numbers


def read_packed_members(
    connection: sa.Connection, hypergraph_id: int, numbers: Iterable[int]
) -> dict[int, bytes]:
    """Return the packed members of each nonempty hyperedge among `numbers`, keyed by number."""
    members_by_number = defaultdict(list)
    for row in read_memberships(connection, hypergraph_id, tables.members.c.hyperedge, numbers):
        members_by_number[row.hyperedge].append(row.node)
    members = Ragged.from_rows([sorted(nodes) for nodes in members_by_number.values()])
    return dict(zip(members_by_number, members.pack_rows(), strict=True))


def read_memberships(
    connection: sa.Connection, hypergraph_id: int, column: sa.Column[int], numbers: Iterable[int]
) -> list[Any]:
    """Return the `tables.members` rows of `hypergraph_id` whose `column` is in `numbers`."""
    query = sa.select(tables.members).filter_by(hypergraph_id=hypergraph_id)
    return list(select_rows_in(connection, query, column, numbers))


def update_hyperedge_types(
    connection: sa.Connection,
    hypergraph_id: int,
    rows: Sequence[Any],
    type_by_id: Mapping[str | None, int],
    type_names: Sequence[str],
) -> list[int]:
    """Set the type of each untyped one of the stored `rows`, and return those rows' numbers.

    `type_by_id` has indices into `type_names`. Raises `InputError` if a row has another type.
    """
    parameters = []
    for row in rows:
        new_type = type_by_id.get(row.name, 0) if row.name else 0
        if new_type in (0, row.type):
            continue
        if row.type:
            raise InputError(
                f"The hyperedge {row.name!r} is stored with the type {type_names[row.type]!r}, "
                f"not {type_names[new_type]!r}. Use a different id for each type."
            )
        parameters.append({"hyperedge_number": row.number, "new_type": new_type})
    if parameters:
        update = tables.hyperedges.update().filter_by(
            hypergraph_id=hypergraph_id, number=sa.bindparam("hyperedge_number")
        )
        connection.execute(update.values(type=sa.bindparam("new_type")), parameters)
    return [row["hyperedge_number"] for row in parameters]
