"""In-memory hypergraphs: vocabularies, and packed arrays of node indices."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from hyperset_core.data.ids import Pair
from hyperset_core.data.ragged import Bools, Floats, Ints, Ragged
from hyperset_core.data.schema import TableSchema
from hyperset_core.data.times import parse_event_times
from hyperset_core.options import ColumnType

type Side = Literal["left", "right"]

SIDES: tuple[Side, Side] = "left", "right"


@dataclass(frozen=True, slots=True)
class Pairs:
    """Pairs of sets: row `i` of `left` with row `i` of `right`. Node indices are per side."""

    left: Ragged
    right: Ragged

    def __len__(self) -> int:
        return len(self.left)

    @property
    def sides(self) -> tuple[Ragged, Ragged]:
        return self.left, self.right

    def take(self, rows: Ints) -> Pairs:
        """Return the pairs at the indices `rows`."""
        return Pairs(self.left.take(rows), self.right.take(rows))

    def concat(self, other: Pairs) -> Pairs:
        """Return these pairs followed by those of `other`."""
        return Pairs(self.left.concat(other.left), self.right.concat(other.right))


@dataclass(frozen=True)
class PairHypergraph:
    """Events: pairs of sorted sets, each with an id, time, label and weight. Pairs may recur."""

    graph_type: ClassVar = "pairs"

    node_names: tuple[list[str], list[str]]
    pairs: Pairs
    ids: list[str | None]
    times: list[str | None]
    labels: Bools  # false for a known non-match
    weights: Floats
    side_names: list[str] = field(default_factory=lambda: list(SIDES))  # the user's column names
    has_explicit_weights: bool = False  # if true, `weights` replace the stored weights on append
    schema: TableSchema = field(default_factory=TableSchema)
    revisions: Ints | None = None  # the store revision that added each event; None if not stored

    @cached_property
    def time_values(self) -> Floats:
        """`times` as sortable numbers, with NaN for a missing or unparseable one."""
        return parse_event_times(self.times)

    def take(self, rows: Ints) -> PairHypergraph:
        """Return a hypergraph of the pairs at the indices `rows`, with unchanged node indices."""
        row_indices = rows.tolist()
        return PairHypergraph(
            node_names=self.node_names,
            pairs=self.pairs.take(rows),
            ids=[self.ids[index] for index in row_indices],
            times=[self.times[index] for index in row_indices],
            labels=self.labels[rows],
            weights=self.weights[rows],
            side_names=self.side_names,
            has_explicit_weights=self.has_explicit_weights,
            schema=self.schema,
            revisions=None if self.revisions is None else self.revisions[rows],
        )

    def decode_pairs(self, pairs: Pairs) -> list[Pair]:
        """Return `pairs` in the request format, with node ids in place of node indices."""
        left_names, right_names = self.node_names
        return [
            {
                "left": [left_names[node] for node in left],
                "right": [right_names[node] for node in right],
            }
            for left, right in zip(*pairs.sides, strict=True)
        ]


@dataclass(frozen=True, slots=True, eq=False)
class Vector:
    """One node's features in one modality. `indices` is None for a dense vector."""

    dim: int
    indices: NDArray[np.int32] | None
    values: Floats

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Vector)
            and self.dim == other.dim
            and np.array_equal(self.column_indices, other.column_indices)
            and np.array_equal(self.values, other.values)
        )

    @property
    def column_indices(self) -> NDArray[np.int32]:
        """The column index of each element of `values`, for sparse and dense vectors."""
        return np.arange(self.dim, dtype=np.int32) if self.indices is None else self.indices


type Feature = Vector | float | str


@dataclass(slots=True)
class Node:
    name: str
    label: str | None = None
    split: str | None = None  # train, val or test
    features: dict[str, Feature] = field(default_factory=dict)


@dataclass(frozen=True)
class EdgeAttributes:
    """The weight and the type of each edge, both of shape [edges]."""

    weights: Floats
    types: Ints  # indices into `type_names`
    type_names: list[str]  # "" denotes an untyped edge
    is_directed: bool
    has_explicit_weights: bool = False  # if true, `weights` replace the stored weights on append


@dataclass(frozen=True)
class NodeHypergraph:
    """Nodes with labels and features, linked by edges and hyperedges of node indices."""

    graph_type: ClassVar = "nodes"

    nodes: list[Node]
    edges: Ints  # [edges, 2]: distinct within a type. Unless directed, the lower index is first.
    hyperedges: Ragged
    hyperedge_names: list[str | None]
    column_types: dict[str, ColumnType] = field(default_factory=dict)  # of non-vector features
    edge_attributes: EdgeAttributes | None = None
    schema: TableSchema = field(default_factory=TableSchema)
    hyperedge_types: Ints | None = None  # indices into `hyperedge_type_names`; None means all 0
    hyperedge_type_names: list[str] = field(default_factory=lambda: [""])  # "" denotes no type
    # Per node, the last store revision that changed its features or links, and its label.
    revisions: Ints | None = None  # both are None for a graph that is not stored
    label_revisions: Ints | None = None

    @property
    def resolved_hyperedge_types(self) -> Ints:
        """The index in `hyperedge_type_names` of each hyperedge's type, [hyperedges]."""
        if self.hyperedge_types is None:
            return np.zeros(len(self.hyperedges), np.int64)
        return self.hyperedge_types

    def list_hyperedge_types(self) -> list[str]:
        """Return the name of each hyperedge's type, which is "" if it has none."""
        return [self.hyperedge_type_names[code] for code in self.resolved_hyperedge_types.tolist()]

    @property
    def resolved_edge_attributes(self) -> EdgeAttributes:
        """`edge_attributes`, or the default: undirected, untyped edges of weight 1."""
        edge_count = len(self.edges)
        return self.edge_attributes or EdgeAttributes(
            weights=np.ones(edge_count),
            types=np.zeros(edge_count, np.int64),
            type_names=[""],
            is_directed=False,
        )

    @property
    def undirected_edges(self) -> Ints:
        """The distinct node pairs that any edge connects, as [pairs, 2], lower index first."""
        attributes = self.resolved_edge_attributes
        may_have_duplicates = attributes.is_directed or len(attributes.type_names) > 1
        return np.unique(np.sort(self.edges), axis=0) if may_have_duplicates else self.edges


type Hypergraph = PairHypergraph | NodeHypergraph


@dataclass(slots=True)
class LinkedNode:
    """One node with its links, by id. A hyperedge is an id, or the ids of its other members."""

    features: dict[str, Feature]
    neighbors: list[Any]  # each an id, or a dict of its `id`, `type`, `weight` and `direction`
    hyperedges: list[str | int | list[str | int]]
    hyperedge_types: dict[int, str] = field(default_factory=dict)  # by index in `hyperedges`
