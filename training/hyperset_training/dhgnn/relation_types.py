"""Assigning the types of edges and hyperedges to a model's relations."""

from dataclasses import dataclass, replace

import numpy as np

from hyperset_core.data.groups import add_group_hyperedges
from hyperset_core.data.hypergraph import EdgeAttributes, NodeHypergraph
from hyperset_core.data.ragged import Ints
from hyperset_core.inference.dhgnn.new_nodes import MAX_HYPEREDGE_TYPES, UNTYPED_RELATION

MAX_EDGE_TYPES = 12  # all rarer types are merged into the last
UNSEEN_RANK = -1


@dataclass(frozen=True)
class RelationTypes:
    """The rank of each link type by name, ascending. The rarest types share the last rank."""

    edge_ranks: dict[str, int]
    hyperedge_ranks: dict[str, int]
    is_directed: bool
    mean_edge_weight: float

    @property
    def edge_relation_names(self) -> list[str]:
        return [name or "edge" for name in self.edge_ranks][:MAX_EDGE_TYPES]

    @property
    def hyperedge_relation_names(self) -> list[str]:
        return [name or UNTYPED_RELATION for name in self.hyperedge_ranks][:MAX_HYPEREDGE_TYPES]

    def get_edge_ranks(self, attributes: EdgeAttributes) -> Ints:
        """Return the rank of each edge in `attributes`, or `UNSEEN_RANK`."""
        ranks = [self.edge_ranks.get(name, UNSEEN_RANK) for name in attributes.type_names]
        return np.array(ranks, np.int64)[attributes.types]

    def get_hyperedge_ranks(self, graph: NodeHypergraph) -> Ints:
        """Return the rank of each hyperedge of `graph`, or `UNSEEN_RANK`."""
        ranks = [self.hyperedge_ranks.get(name, UNSEEN_RANK) for name in graph.hyperedge_type_names]
        return np.array(ranks, np.int64)[graph.resolved_hyperedge_types]


def fit_relation_types(graph: NodeHypergraph) -> RelationTypes:
    """Return the link types of `graph`, most frequent first, but untyped hyperedges before all."""
    attributes = graph.resolved_edge_attributes
    edge_counts = np.bincount(attributes.types, minlength=len(attributes.type_names))
    edge_order = np.argsort(-edge_counts, kind="stable")[: np.count_nonzero(edge_counts)]
    names = graph.hyperedge_type_names
    member_counts = np.bincount(graph.resolved_hyperedge_types, graph.hyperedges.sizes, len(names))
    hyperedge_order = sorted(
        np.flatnonzero(member_counts), key=lambda index: (names[index] != "", -member_counts[index])
    )
    return RelationTypes(
        edge_ranks={
            attributes.type_names[index]: min(rank, MAX_EDGE_TYPES - 1)
            for rank, index in enumerate(edge_order)
        },
        hyperedge_ranks={
            names[index]: min(rank, MAX_HYPEREDGE_TYPES - 1)
            for rank, index in enumerate(hyperedge_order)
        },
        is_directed=attributes.is_directed and len(edge_order) > 0,
        mean_edge_weight=float(attributes.weights.mean()) if len(attributes.weights) else 1.0,
    )


def add_readable_groups(hypergraph: NodeHypergraph, excluded_column: str) -> NodeHypergraph:
    """Return `hypergraph` with the hyperedges of each group column but `excluded_column`."""
    schema = hypergraph.schema
    columns = [name for name in schema.group_columns if name != excluded_column]
    readable_schema = schema.model_copy(update={"group_columns": columns})
    return replace(add_group_hyperedges(replace(hypergraph, schema=readable_schema)), schema=schema)


def remove_unseen_links(
    graph: NodeHypergraph, relation_types: RelationTypes
) -> tuple[NodeHypergraph, list[str]]:
    """Return `graph` without the link types that `relation_types` lacks, and a text for each."""
    attributes = graph.resolved_edge_attributes
    edge_mask = relation_types.get_edge_ranks(attributes) != UNSEEN_RANK
    hyperedge_types = graph.resolved_hyperedge_types
    hyperedge_mask = relation_types.get_hyperedge_ranks(graph) != UNSEEN_RANK
    descriptions = [
        f"{noun} of type {names[index]!r}" if names[index] else f"untyped {noun}"
        for noun, names, types in (
            ("edges", attributes.type_names, attributes.types[~edge_mask]),
            ("hyperedges", graph.hyperedge_type_names, hyperedge_types[~hyperedge_mask]),
        )
        for index in np.unique(types)
    ]
    if not descriptions:
        return graph, []
    hyperedge_rows = np.flatnonzero(hyperedge_mask)
    filtered_graph = replace(
        graph,
        edges=graph.edges[edge_mask],
        edge_attributes=replace(
            attributes, weights=attributes.weights[edge_mask], types=attributes.types[edge_mask]
        ),
        hyperedges=graph.hyperedges.take(hyperedge_rows),
        hyperedge_names=[graph.hyperedge_names[row] for row in hyperedge_rows],
        hyperedge_types=hyperedge_types[hyperedge_rows],
    )
    return filtered_graph, descriptions
