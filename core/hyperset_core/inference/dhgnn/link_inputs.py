"""The graph inputs that describe the links of new nodes."""

from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hyperset_core.data.ragged import Arrays, Floats, Ints, Ragged, compute_offsets
from hyperset_core.inference.dhgnn.label_history import (
    HyperedgeQueries,
    LabelHistory,
    MemberQueries,
)
from hyperset_core.inference.dhgnn.timeline import (
    TimedHyperedges,
    Timeline,
    compute_hyperedge_weight,
)

if TYPE_CHECKING:
    from hyperset_core.inference.dhgnn.new_nodes import Link, NewNode


class LinkColumns(NamedTuple):
    """Links of the nodes of a batch. Each field is [links]."""

    node_indices: Ints
    rows: Ints
    relations: Ints
    weights: Floats
    groups: Ints  # 0 for an edge, then 1, 2, ... for the node's hyperedges


class MembershipColumns(NamedTuple):
    """The `HyperedgeMembership`s of the nodes of a batch. Each field is [memberships]."""

    node_indices: Ints
    groups: Ints
    sizes: Ints
    rows: Ints
    relations: Ints
    members: Ragged


class LinkInputBuilder:
    """Builds link inputs from a bundle's `arrays`, which have `stored_count` nodes.

    `relation_count` is the number of the model's relations.
    """

    def __init__(self, arrays: Arrays, stored_count: int, relation_count: int) -> None:
        self.timeline = Timeline.from_arrays(arrays)
        self._history = LabelHistory.from_arrays(arrays)
        self._stored_count = stored_count
        self._relation_count = relation_count
        self._table_row_count = stored_count
        hyperedge_count = len(arrays["hyperedge_sizes"])
        if self.timeline is None:
            self._table_row_count += hyperedge_count
        else:
            members = Ragged(arrays["members_starts"], arrays["members"])
            self._timed_hyperedges = TimedHyperedges(members, arrays["member_time_keys"])
        # The last element is the default relation of a new hyperedge. An older bundle has one
        # relation for all hyperedges: its last, or its first if it was trained on edges alone.
        default_relation = relation_count - 1 if hyperedge_count else 0
        default_relations = np.broadcast_to(default_relation, hyperedge_count + 1)
        self._hyperedge_relations = arrays.get("hyperedge_relations", default_relations)
        self.new_hyperedge_relation = int(self._hyperedge_relations[-1])

    def get_stored_relation(self, hyperedge_row: int) -> int:
        """Return the relation of the stored hyperedge at `hyperedge_row`."""
        return int(self._hyperedge_relations[hyperedge_row])

    def build_inputs(self, nodes: list[NewNode]) -> Arrays:
        """Return the link inputs for `nodes`, in CSR layout, and `label_sums` if the model has it.

        `links` indexes the stored nodes, then the stored hyperedges, and then `nodes`. A timed
        model has no rows for hyperedges, because a node reads their earlier members individually.
        """
        edges = _stack_links([node.neighbors for node in nodes], [0] * len(nodes))
        memberships = self._stack_memberships(nodes)
        if self.timeline is None:
            time_ranks = np.ones(len(nodes), np.int64)  # see `LabelHistory`
            blocks = [edges, self._link_all_members(memberships)]
        else:
            time_ranks = self.timeline.compute_ranks(np.array([node.time for node in nodes]))
            member_links = self._link_recent_members(memberships, time_ranks, self.timeline)
            blocks = [self._merge_links(_concatenate_links([edges, *member_links]))]
        in_batch_edges = _stack_links(
            [node.in_batch_neighbors for node in nodes],
            [len(node.hyperedges) + 1 for node in nodes],
        )
        blocks.append(in_batch_edges._replace(rows=in_batch_edges.rows + self._table_row_count))
        links = _concatenate_links(blocks)
        order = links.node_indices.argsort(kind="stable")
        inputs: Arrays = {
            "links": links.rows[order],
            "link_offsets": compute_offsets(np.bincount(links.node_indices, minlength=len(nodes))),
            "link_relations": links.relations[order],
            "link_weights": links.weights[order].astype(np.float32),
            "link_groups": links.groups[order],
        }
        if self._history is not None:
            queries = self._build_label_queries(edges, memberships)
            inputs["label_sums"] = self._history.compute_sums(
                time_ranks, self._relation_count, *queries
            )
        return inputs

    def _stack_memberships(self, nodes: list[NewNode]) -> MembershipColumns:
        fields = [
            (index, group, hyperedge.size, hyperedge.row, hyperedge.relation)
            for index, node in enumerate(nodes)
            for group, hyperedge in enumerate(node.hyperedges, 1)
        ]
        node_indices, groups, sizes, rows, relations = _stack_tuples(fields, 5).astype(np.int64).T
        members = Ragged.from_rows([entry.members for node in nodes for entry in node.hyperedges])
        relations = np.where(rows < 0, relations, self._hyperedge_relations[rows])
        return MembershipColumns(node_indices, groups, sizes, rows, relations, members)

    def _link_all_members(self, memberships: MembershipColumns) -> LinkColumns:
        """Return a link to each listed member of a hyperedge, or else to the hyperedge's mean."""
        member_counts = memberships.members.sizes
        is_listed = member_counts > 0
        link_counts = member_counts.clip(1)
        indices = np.arange(len(link_counts)).repeat(link_counts)
        rows = self._stored_count + memberships.rows[indices]
        rows[is_listed[indices]] = memberships.members.values
        weights = compute_hyperedge_weight(memberships.sizes + 1.0) / link_counts
        return LinkColumns(
            memberships.node_indices[indices],
            rows,
            memberships.relations[indices],
            np.where(is_listed, weights, 1)[indices],
            memberships.groups[indices],
        )

    def _link_recent_members(
        self, memberships: MembershipColumns, time_ranks: Ints, timeline: Timeline
    ) -> Iterable[LinkColumns]:
        """Yield the links to recent earlier members: of stored, and then of listed hyperedges."""
        stored_indices = np.flatnonzero(memberships.rows >= 0)
        listed_indices = np.flatnonzero(memberships.rows < 0)
        sources = [(self._timed_hyperedges, memberships.rows[stored_indices], stored_indices)]
        if len(listed_indices):
            listed_hyperedges = TimedHyperedges.from_sets(memberships.members, timeline.ranks)
            sources.append((listed_hyperedges, listed_indices, listed_indices))
        for hyperedges, hyperedge_rows, indices in sources:
            node_indices = memberships.node_indices[indices]
            query_indices, rows, weights = hyperedges.select_recent_members(
                hyperedge_rows, time_ranks[node_indices], timeline.window_size
            )
            relations = memberships.relations[indices[query_indices]]
            groups = np.zeros_like(relations)
            yield LinkColumns(node_indices[query_indices], rows, relations, weights, groups)

    def _merge_links(self, links: LinkColumns) -> LinkColumns:
        """Return `links` in order of node, relation and row, with repeats' weights summed."""
        slots = links.node_indices * max(1, self._relation_count) + links.relations
        _, first_indices, link_indices = np.unique(
            slots * self._stored_count + links.rows, return_index=True, return_inverse=True
        )
        distinct_links = LinkColumns._make(column[first_indices] for column in links)
        return distinct_links._replace(weights=np.bincount(link_indices, links.weights))

    def _build_label_queries(
        self, edges: LinkColumns, memberships: MembershipColumns
    ) -> tuple[HyperedgeQueries, MemberQueries]:
        """Return the arguments of `LabelHistory.compute_sums` for `edges` and `memberships`."""
        members = memberships.members
        is_stored = members.sizes == 0
        hyperedges = HyperedgeQueries(
            memberships.node_indices[is_stored],
            memberships.relations[is_stored],
            memberships.rows[is_stored],
        )
        indices = members.segment_ids
        edge_set_ids = len(members) + edges.node_indices * self._relation_count + edges.relations
        # The listed members of a stored hyperedge are a sample, which stands for all its members.
        member_weights = memberships.sizes[indices] / members.sizes[indices]
        return hyperedges, MemberQueries(
            node_indices=np.append(edges.node_indices, memberships.node_indices[indices]),
            relations=np.append(edges.relations, memberships.relations[indices]),
            set_ids=np.append(edge_set_ids, indices),
            rows=np.append(edges.rows, members.values),
            weights=np.append(edges.weights, member_weights),
        )


def _stack_tuples(tuples: Iterable[Iterable[float]], width: int) -> Floats:
    return np.fromiter(chain.from_iterable(tuples), float).reshape(-1, width)


def _stack_links(links_by_node: list[list[Link]], groups: list[int]) -> LinkColumns:
    """Return the links of all nodes. Each link has its node's entry in `groups`."""
    node_indices = np.arange(len(groups)).repeat([len(links) for links in links_by_node])
    rows, relations, weights = _stack_tuples(chain.from_iterable(links_by_node), 3).T
    link_groups = np.array(groups, np.int64)[node_indices]
    return LinkColumns(
        node_indices, rows.astype(np.int64), relations.astype(np.int64), weights, link_groups
    )


def _concatenate_links(blocks: list[LinkColumns]) -> LinkColumns:
    return LinkColumns._make(map(np.concatenate, zip(*blocks, strict=True)))
