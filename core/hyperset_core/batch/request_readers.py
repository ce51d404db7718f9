"""Reading the rows of a table as requests, one Arrow batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hyperset_core.data.hypergraph import SIDES, Side
from hyperset_core.errors import Option
from hyperset_core.inference.chunks import Chunked
from hyperset_core.io.id_columns import inherit_id_schema
from hyperset_core.io.pairs import WIDE_FORMAT_ROLES, read_pair_labels
from hyperset_core.io.readers import RowBatch
from hyperset_core.io.set_columns import SetReader, read_sets
from hyperset_core.io.source import Source
from hyperset_core.io.table import InputTable, build_missing_header_error
from hyperset_core.io.time_columns import read_times

CHUNK_ROWS = 1_000

type RequestBatch = tuple[RowBatch, list[Any]]  # some input rows, and the request of each


class RequestReader(ABC):
    """An iterable of input rows with their requests."""

    table: InputTable | None  # None for stored nodes, whose only input column is their id

    @abstractmethod
    def __iter__(self) -> Iterator[RequestBatch]: ...

    def prepare_rows(self) -> Chunked[None]:
        """Do any work on the whole table that must precede the first batch."""
        yield from ()

    @property
    def missing_features(self) -> list[str]:
        """The model's features that no row had."""
        return []


class SetRequestReader(RequestReader):
    """Reads each row as a dict with a list of members, possibly empty, for each of `roles`."""

    table: InputTable

    def __init__(self, source: Source, roles: Sequence[str]) -> None:
        self._roles = roles
        aliases_by_role = {role: WIDE_FORMAT_ROLES.get(role, ()) for role in roles}
        self.table = InputTable.open(source, aliases_by_role)

    def __iter__(self) -> Iterator[RequestBatch]:
        set_readers = [SetReader(self.table, role) for role in self._roles]
        for batch in self.table.iter_batches():
            requests: list[dict[str, Any]] = [{} for _ in range(len(batch))]
            for role, column in zip(self._roles, read_sets(set_readers, batch), strict=True):
                for request, members in zip(requests, column.group_by_row(len(batch)), strict=True):
                    request[role] = members
            yield batch, requests


class PairRequestReader(SetRequestReader):
    """Reads each row as a pair, `{"left": [...], "right": [...]}`."""

    def __init__(self, source: Source) -> None:
        super().__init__(source, SIDES)

    def iter_labeled_pairs(self) -> Iterator[dict[str, Any]]:
        """Yield each pair that has members on both sides, with its `label` and `time`."""
        for batch, pairs in self:
            labels = read_pair_labels(self.table, batch).tolist()
            times = read_times(self.table, batch)
            for pair, label, time in zip(pairs, labels, times, strict=True):
                if pair["left"] and pair["right"]:
                    yield pair | {"label": label, "time": time}


class SetQueryReader(RequestReader):
    """Reads each row as a dict of its non-empty sets, by role. The columns are optional."""

    table: InputTable

    def __init__(self, source: Source, roles: Sequence[str], target_side: Side | None) -> None:
        """`target_side` is the side to predict. If it is None, no row may have both sides."""
        self._sides = [role for role in roles if role in SIDES]
        self._target_side = target_side
        self.table = InputTable.open(source, {}, any_of_roles=self._sides)
        target_sides = [target_side] if target_side else self._infer_target_sides()
        for role in roles:
            if role not in SIDES:
                inherit_id_schema(source.schema, role, target_sides)
        self._set_readers = [SetReader(self.table, role) for role in roles]

    def _infer_target_sides(self) -> Sequence[str]:
        """Return the side that has no column, or else both sides."""
        return [side for side in SIDES if self.table.find_column_index(side) is None] or SIDES

    def __iter__(self) -> Iterator[RequestBatch]:
        table = self.table
        for batch in table.iter_batches():
            if all(table.find_column_index(side) is None for side in self._sides):
                raise build_missing_header_error(table.source, {self._sides[0]: ()}, [table.header])
            queries = self._read_queries(batch)
            if not self._target_side:
                table.reject_invalid_rows(
                    batch.line_numbers,
                    np.array([query.keys() >= set(SIDES) for query in queries]),
                    lambda _: (
                        t"both sets are given. Say which to find, as in {Option('side', 'right')}."
                    ),
                )
            yield batch, queries

    def _read_queries(self, batch: RowBatch) -> list[dict[str, Any]]:
        set_readers = [
            reader
            for reader in self._set_readers
            if self.table.find_column_index(reader.role) is not None
        ]
        columns = batch.columns
        if self.table.is_json:  # a JSON record may omit a set
            columns = [[[] if cell is None else cell for cell in column] for column in columns]
        set_columns = read_sets(set_readers, RowBatch(batch.line_numbers, columns))
        queries: list[dict[str, Any]] = [{} for _ in range(len(batch))]
        for reader, column in zip(set_readers, set_columns, strict=True):
            for query, members in zip(queries, column.group_by_row(len(batch)), strict=True):
                if members:
                    query[reader.role] = members
        return queries
