"""A hypergraph gets an identity, a pair one row, and every record a digest to find it by."""

import struct
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

WINDOW = 50_000  # records at once


def upgrade() -> None:
    connection = op.get_bind()
    op.add_column("hypergraphs", sa.Column("uid", sa.Text))
    op.add_column("model_versions", sa.Column("hypergraph_uid", sa.Text))
    op.add_column("hyperedges", sa.Column("digest", sa.Integer))
    op.create_table(
        "set_pairs",
        *(sa.Column(name, sa.Integer, autoincrement=False) for name in ("hypergraph_id", "number")),
        sa.Column("name", sa.Text),
        sa.Column("digest", sa.Integer, nullable=False),
        sa.Column("time", sa.Text),
        sa.Column("members", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("hypergraph_id", "number", name="pk_set_pairs"),
        sqlite_with_rowid=False,
    )
    schema = sa.MetaData()
    names = "hypergraphs model_versions bundle_chunks nodes edges hyperedges members set_pairs"
    schema.reflect(connection, only=names.split())
    graphs = schema.tables["hypergraphs"]
    for graph in connection.execute(graphs.select()).all():
        uid = uuid.uuid4().hex
        connection.execute(graphs.update().filter_by(id=graph.id).values(uid=uid))
        _link_models(connection, schema.tables, graph, uid)
        (_move_pairs if graph.kind == "pairs" else _add_digests)(
            connection, schema.tables, graph.id
        )
    op.drop_column("hyperedges", "time")
    for table in ("set_pairs", "hyperedges"):
        op.create_index(f"ix_{table}_digest", table, ["hypergraph_id", "digest"])


def _link_models(connection: sa.Connection, tables: Any, graph: Any, uid: str) -> None:
    """By name, unless the revisions or the nodes show that it has since gone to other data."""
    versions = tables["model_versions"]
    counts = {
        name: connection.scalar(
            sa.select(sa.func.count()).where(tables[name].c.hypergraph_id == graph.id)
        )
        for name in ("nodes", "edges", "hyperedges")
    }
    kind = "catsetmat" if graph.kind == "pairs" else "dhgnn"
    for row in connection.execute(versions.select()).all():
        manifest = row.manifest
        if (manifest["hypergraph"], manifest["kind"]) != (graph.name, kind):
            continue
        same = all(manifest["counts"].get(name, count) == count for name, count in counts.items())
        untouched = same and graph.updated_at <= row.created_at
        grown = all(manifest["counts"].get(name, 0) <= count for name, count in counts.items())
        if manifest["revision"] < graph.revision:
            linked = _shares_nodes(connection, tables, graph.id, row) if kind == "dhgnn" else grown
        else:
            linked = manifest["revision"] == graph.revision and untouched
        if linked:
            update = versions.update().filter_by(model_id=row.model_id, version=row.version)
            connection.execute(update.values(hypergraph_uid=uid))


def _shares_nodes(connection: sa.Connection, tables: Any, key: int, version: Any) -> bool:
    """Are most of a classifier's nodes stored here? Its bundle has their ids' checksums."""
    chunks = sa.select(tables["bundle_chunks"].c.data).order_by("position")
    chunks = chunks.filter_by(model_id=version.model_id, version=version.version)
    with tempfile.TemporaryFile() as file:
        file.writelines(connection.scalars(chunks.execution_options(yield_per=1)))
        try:
            with zipfile.ZipFile(file) as bundle, bundle.open("node_hashes.npy") as entry:
                own = np.load(entry)
        except zipfile.BadZipFile, KeyError:
            return False
    names = connection.scalars(sa.select(tables["nodes"].c.name).filter_by(hypergraph_id=key))
    return bool(np.isin(own, [zlib.crc32(name.encode()) for name in names]).mean() > 0.5)


def _records(connection: sa.Connection, tables: Any, key: int) -> Iterator[list[tuple[Any, bytes]]]:
    """Each hyperedge's row, with its members packed."""
    hyperedges, members = tables["hyperedges"], tables["members"]
    last = connection.scalar(
        sa.select(sa.func.max(hyperedges.c.number)).filter_by(hypergraph_id=key)
    )
    for first in range(0, 0 if last is None else last + 1, WINDOW):
        ends = first, first + WINDOW - 1
        query = sa.select(*members.c["hyperedge", "node"]).filter_by(hypergraph_id=key)
        query = query.where(members.c.hyperedge.between(*ends)).order_by("hyperedge", "node")
        packed = {}
        for number, rows in groupby(connection.execute(query), lambda row: row[0]):
            nodes = [row[1] for row in rows]
            packed[number] = struct.pack(f"<{len(nodes)}i", *nodes)
        own = hyperedges.select().filter_by(hypergraph_id=key)
        found = connection.execute(own.where(hyperedges.c.number.between(*ends)))
        yield [(row, packed[row.number]) for row in found]


def _move_pairs(connection: sa.Connection, tables: Any, key: int) -> None:
    for records in _records(connection, tables, key):
        rows = [
            {**row._mapping, "digest": zlib.crc32(packed) >> 1, "members": packed}
            for row, packed in records
        ]
        connection.execute(tables["set_pairs"].insert(), rows)
    for name in ("members", "hyperedges"):
        connection.execute(tables[name].delete().filter_by(hypergraph_id=key))


def _add_digests(connection: sa.Connection, tables: Any, key: int) -> None:
    update = tables["hyperedges"].update().filter_by(hypergraph_id=key, number=sa.bindparam("own"))
    for records in _records(connection, tables, key):
        rows = [
            {
                "own": row.number,
                "digest": zlib.crc32(row.name.encode() if row.name else packed) >> 1,
            }
            for row, packed in records
        ]
        connection.execute(update, rows)
