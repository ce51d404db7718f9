"""A hypergraph prepared for training: shuffled, with encoded features and link operators."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from hyperset_core.data.hypergraph import NodeHypergraph
from hyperset_core.data.ragged import Arrays, Bools, Floats, Ints, Ragged, compute_offsets
from hyperset_core.errors import InputError
from hyperset_core.inference.dhgnn.timeline import (
    TimedHyperedges,
    Timeline,
    compute_hyperedge_weight,
)
from hyperset_core.inference.nearest_neighbors import l2_normalize
from hyperset_core.inference.vocabulary import pack_strings
from hyperset_core.options import Task
from hyperset_training.dhgnn.links import (
    LinkPropagator,
    RelationMeanOperator,
    build_relation_mean_operator,
)
from hyperset_training.dhgnn.projection import ProjectionBasis, fit_projection_basis
from hyperset_training.dhgnn.relation_types import RelationTypes, fit_relation_types
from hyperset_training.dhgnn.timed_links import (
    build_timeline,
    build_window_adjacency,
    compute_rank_differences,
    filter_entries,
)
from hyperset_training.features import FittedFeatures
from hyperset_training.matrices import (
    build_incidence_matrix,
    compute_spectral_embedding,
    to_compact_csr,
)

STRUCTURE_DIM = 64
MAX_FEATURELESS_FRACTION = 0.2  # of the nodes; above it, the link structure is embedded too


def shuffle_nodes(graph: NodeHypergraph, rng: np.random.Generator) -> NodeHypergraph:
    """Return `graph` with its nodes in random order, and its named hyperedges first.

    Any prefix of the nodes is then a random sample.
    """
    return reorder_nodes(graph, rng.permutation(len(graph.nodes)))


def reorder_nodes(graph: NodeHypergraph, node_order: Ints) -> NodeHypergraph:
    """Return `graph` with the nodes at the rows `node_order`, and its named hyperedges first."""
    new_rows = np.argsort(node_order)
    hyperedge_order = np.argsort([name is None for name in graph.hyperedge_names], kind="stable")
    sets = graph.hyperedges.take(hyperedge_order)
    return replace(
        graph,
        nodes=[graph.nodes[row] for row in node_order],
        edges=new_rows[graph.edges],
        hyperedges=Ragged.from_entries(sets.segment_ids, new_rows[sets.values], len(sets)),
        hyperedge_names=[graph.hyperedge_names[index] for index in hyperedge_order],
        hyperedge_types=graph.resolved_hyperedge_types[hyperedge_order],
    )


class TrainingGraph:
    """The features and links of `graph`, in the forms that training reads. It exposes no label.

    If the nodes have times, no operator lets a node read a later one. `hyperedges` is then empty,
    and each hyperedge type is among the `adjacencies`, with links to recent earlier members.

    Args:
        graph: The nodes, in random order, and their links.
        seed: The seed of the truncated SVD and the spectral embedding.
        excluded_column: A feature column that the model must not read.
        features: The encoded features of `graph`. By default their encoder is fitted on it.
        relation_types: The relation of each link type. By default they are fitted on `graph`.
    """

    def __init__(
        self,
        graph: NodeHypergraph,
        seed: int,
        excluded_column: str = "",
        features: FittedFeatures | None = None,
        relation_types: RelationTypes | None = None,
    ) -> None:
        self._graph = graph
        self.seed = seed
        self.node_count = len(graph.nodes)
        self.features = features or FittedFeatures(graph, excluded_column)
        self.relation_types = relation_types or fit_relation_types(graph)
        self.times = self.features.times  # [nodes], NaN where missing; None without a time column
        self.stored_hyperedges = graph.hyperedges
        self.hyperedges = graph.hyperedges  # those that pass the mean of all their members
        self.adjacencies: list[sparse.csr_array] = []
        self.relations: list[str] = []
        self.timeline: Timeline | None = None
        self.has_same_time_links = False
        self._build_edge_relations()
        self._build_hyperedge_relations()
        if self.times is not None:
            self._order_links_in_time(self.times)
        zero_matrix = sparse.csr_array((self.node_count, self.node_count))
        self.adjacency = to_compact_csr(sum(self.adjacencies, zero_matrix))
        self.propagator = LinkPropagator(self.adjacency, self.hyperedges)
        if not self.has_links:  # such a model has at most one relation
            self.relations = self.relations[:1]
            self.adjacencies = self.adjacencies[:1]
            self.hyperedge_relations[:] = 0
        if not self.predictable_mask.any():
            raise InputError(
                "The nodes have no features, edges or hyperedges in common, so there is nothing "
                "to learn from. Import some."
            )

    @property
    def has_features(self) -> Bools:
        """[nodes]. It is not cached, because `features` can gain sentence embeddings."""
        return self.features.encoded.has_features

    @property
    def predictable_mask(self) -> Bools:
        """[nodes]: true where a node has a feature or a link."""
        return self.has_features | (self.propagator.degrees > 0)

    @cached_property
    def has_links(self) -> bool:
        return bool(self.propagator.degrees.any())

    @property
    def is_timed(self) -> bool:
        return self.timeline is not None

    @property
    def uses_label_sums(self) -> bool:
        """Whether models read the labels of each relation through a `LabelHistory`."""
        graph = self._graph
        has_types = any(graph.hyperedge_type_names)
        is_multiclass = graph.schema.task in (None, Task.MULTICLASS)
        return self.has_links and (self.is_timed or has_types or not is_multiclass)

    @property
    def cold_start_mask(self) -> Bools:
        """[nodes]: true where a node reads no link, in a graph that `uses_label_sums`."""
        return (self.propagator.degrees == 0) & self.uses_label_sums

    @property
    def has_only_group_links(self) -> bool:
        """Whether every relation comes from a group column."""
        return set(self.relations) <= set(self._graph.schema.group_columns)

    def _build_edge_relations(self) -> None:
        """Make a relation of each edge type, in each direction if directed."""
        graph = self._graph
        attributes = graph.resolved_edge_attributes
        relation_types = self.relation_types
        edge_ranks = relation_types.get_edge_ranks(attributes)
        shape = (self.node_count, self.node_count)
        for rank, name in enumerate(relation_types.edge_relation_names):
            edge_mask = edge_ranks == rank
            weights = attributes.weights[edge_mask] / relation_types.mean_edge_weight
            coordinates = tuple(graph.edges[edge_mask].T)
            outgoing = to_compact_csr(sparse.coo_array((weights, coordinates), shape))
            if relation_types.is_directed:
                self.adjacencies += [outgoing, to_compact_csr(outgoing.T)]
                self.relations += [f"{name} out", f"{name} in"]
            else:
                self.adjacencies.append(to_compact_csr(outgoing + outgoing.T))
                self.relations.append(name)
        self._edge_relation_count = len(self.relations)

    def _build_hyperedge_relations(self) -> None:
        """Make a relation of each hyperedge type."""
        ranks = self.relation_types.get_hyperedge_ranks(self._graph)
        self.hyperedge_relations: Ints = self._edge_relation_count + ranks
        self.relations += self.relation_types.hyperedge_relation_names

    def _order_links_in_time(self, times: Floats) -> None:
        """Drop the edges to later nodes, and replace the hyperedges by links to earlier members."""
        timeline = build_timeline(times, len(self.stored_hyperedges.values))
        self.timeline = timeline
        for relation, adjacency in enumerate(self.adjacencies):
            differences = compute_rank_differences(adjacency, timeline.ranks)
            self.has_same_time_links |= bool((differences == 0).any())
            self.adjacencies[relation] = filter_entries(adjacency, differences >= 0)
        for relation in range(self._edge_relation_count, len(self.relations)):
            sets = self.stored_hyperedges.take(np.flatnonzero(self.hyperedge_relations == relation))
            self.adjacencies.append(build_window_adjacency(sets, timeline))
        self.hyperedges = Ragged.from_rows([])

    @cached_property
    def label_propagator(self) -> LinkPropagator:
        """`propagator`, without the links between nodes that have the same time."""
        if self.timeline is None or not self.has_same_time_links:
            return self.propagator
        is_earlier = compute_rank_differences(self.adjacency, self.timeline.ranks) > 0
        return LinkPropagator(filter_entries(self.adjacency, is_earlier), self.hyperedges)

    @cached_property
    def relation_mean_operator(self) -> RelationMeanOperator:
        if self.is_timed:
            return build_relation_mean_operator(self.adjacencies, self.hyperedges, self.node_count)
        relations = range(len(self.adjacencies), len(self.relations))
        return build_relation_mean_operator(
            self.adjacencies, self.hyperedges, self.node_count, self.hyperedge_relations, relations
        )

    @cached_property
    def neighbors(self) -> Ragged:
        """Each node's neighbors, ascending. Timed ones are by relation first, as in serving."""
        adjacency = self.adjacency
        if self.is_timed and self.adjacencies:
            adjacency = sparse.hstack(self.adjacencies, "csr")
        adjacency.sort_indices()
        rows = adjacency.indices.astype(np.int64) % self.node_count
        return Ragged(adjacency.indptr.astype(np.int64), rows)

    @cached_property
    def memberships(self) -> Ragged:
        """Each node's rows in `stored_hyperedges`, ascending."""
        sets = self.stored_hyperedges
        return Ragged.from_entries(sets.values, sets.segment_ids, self.node_count)

    def stack_edges(self) -> sparse.csr_array:
        """Return the edges as [nodes, edge relations * nodes], with the weights of the input."""
        zero_matrix = sparse.csr_array((self.node_count, self.node_count), dtype=np.float32)
        adjacencies = self.adjacencies[: self._edge_relation_count] or [zero_matrix]
        edges = sparse.hstack(adjacencies, "csr").sorted_indices()
        return edges * np.float32(self.relation_types.mean_edge_weight)

    @cached_property
    def has_sufficient_features(self) -> bool:
        """Whether all but `MAX_FEATURELESS_FRACTION` of the nodes have a feature that varies."""
        dense_columns, sparse_columns, _ = self.features.encoded
        has_nonzero_feature = dense_columns.any(1) | (np.diff(sparse_columns.indptr) > 0)
        return bool(np.mean(has_nonzero_feature) >= 1 - MAX_FEATURELESS_FRACTION)

    @cached_property
    def structure_embeddings(self) -> Floats:
        """A spectral embedding of the links, [nodes, dim]. dim is 0 with sufficient features.

        It is also 0 with times, because each node's embedding would depend on later links.
        """
        if self.is_timed or self.has_sufficient_features or not self.has_links:
            return np.empty((self.node_count, 0), np.float32)
        return self._embed_structure()

    def _embed_structure(self, initial_rows: Ints | None = None) -> Floats:
        """Return [nodes, STRUCTURE_DIM]. `initial_rows` is as in `compute_spectral_embedding`."""
        edges = self._graph.undirected_edges
        sets = self.hyperedges.concat(Ragged(2 * np.arange(len(edges) + 1), edges.ravel()))
        incidence = build_incidence_matrix(sets, self.node_count)
        # Adding 3 to each degree keeps small components from taking all leading eigenvectors.
        node_scale = sparse.diags_array((incidence.sum(0) + 3) ** -0.5)
        normalized = sparse.diags_array(sets.sizes**-0.5) @ incidence @ node_scale
        embeddings = compute_spectral_embedding(normalized, STRUCTURE_DIM, self.seed, initial_rows)
        return l2_normalize(embeddings)

    @cached_property
    def projection_basis(self) -> ProjectionBasis:
        """The projection of the features. Label means stand in for most group ids."""
        return fit_projection_basis(self.features, self.uses_label_sums, self.seed)

    @cached_property
    def projected_features(self) -> Floats:
        """The encoded features in `projection_basis`, [nodes, projected features]."""
        dense_columns, sparse_columns, _ = self.features.encoded
        basis = self.projection_basis.matrix
        dense_width = dense_columns.shape[1]
        return dense_columns @ basis[:dense_width] + sparse_columns @ basis[dense_width:]

    def build_bundle_arrays(self) -> Arrays:
        """Return the arrays of node ids, features and links that every classifier bundle has."""
        graph = self._graph
        node_count = self.node_count
        hyperedges = self.stored_hyperedges
        memberships = self.memberships
        edges = self.stack_edges()
        arrays = self.features.arrays
        if self.timeline is not None:
            hyperedges, member_keys = TimedHyperedges.from_sets(hyperedges, self.timeline.ranks)
            arrays = arrays | self.timeline.to_arrays() | {"member_time_keys": member_keys}
        # A weight for each stored node, for each hyperedge with one more member, and for new nodes.
        row_weights = np.concatenate(
            [np.ones(node_count), compute_hyperedge_weight(self.hyperedges.sizes + 1.0), [1.0]]
        )
        relation_weights = np.ones(max(len(self.relations), self._edge_relation_count + 1))
        relation_weights[: self._edge_relation_count] = 1 / self.relation_types.mean_edge_weight
        # The last element is for new hyperedges.
        default_relation = self._edge_relation_count if self.relation_types.hyperedge_ranks else 0
        hyperedge_relations = np.append(self.hyperedge_relations, default_relation).astype(np.int8)
        return arrays | {
            **pack_strings("node", (node.name for node in graph.nodes)),
            **pack_strings("hyperedge", filter(None, graph.hyperedge_names)),
            "hyperedge_sizes": hyperedges.sizes,
            "hyperedge_relations": hyperedge_relations,
            "edges": (edges.indices % node_count).astype(np.int32),
            "edge_relations": (edges.indices // node_count).astype(np.int8),
            "edge_weights": edges.data,
            "edges_starts": compute_offsets(np.diff(edges.indptr).astype(np.int64)),
            "memberships": memberships.values.astype(np.int32),
            "memberships_starts": memberships.offsets,
            "members": hyperedges.values.astype(np.int32),
            "members_starts": hyperedges.offsets,
            "row_weights": row_weights.astype(np.float32),
            "relation_weights": relation_weights.astype(np.float32),
            "table_rows": np.array([node_count + len(self.hyperedges)]),
        }
