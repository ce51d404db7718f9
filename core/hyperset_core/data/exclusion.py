"""Subgraphs of a stored hypergraph that exclude the records written after a revision."""

from collections.abc import Container
from dataclasses import replace
from itertools import compress

import numpy as np

from hyperset_core.data.hypergraph import NodeHypergraph, PairHypergraph
from hyperset_core.data.ragged import Bools, Ragged


def exclude_newer_pairs(graph: PairHypergraph, revision: int) -> PairHypergraph:
    """Return `graph` without the events added after `revision`."""
    assert graph.revisions is not None
    return graph.take(np.flatnonzero(graph.revisions <= revision))


def exclude_newer_nodes(
    graph: NodeHypergraph, revision: int, known_ids: Container[str]
) -> NodeHypergraph:
    """Return `graph` without the nodes added and the labels written after `revision`.

    `known_ids` are the nodes that existed at `revision`. They retain their current features and
    their links to each other, as the store has no earlier values.
    """
    assert graph.revisions is not None
    assert graph.label_revisions is not None
    nodes = list(graph.nodes)
    for index in np.flatnonzero(graph.label_revisions > revision).tolist():
        nodes[index] = replace(nodes[index], label=None)
    keep_mask = graph.revisions <= revision
    for index in np.flatnonzero(~keep_mask).tolist():
        keep_mask[index] = nodes[index].name in known_ids
    subgraph = _select_nodes(replace(graph, nodes=nodes), keep_mask)
    return replace(
        subgraph,
        revisions=graph.revisions[keep_mask],
        label_revisions=graph.label_revisions[keep_mask],
    )


def _select_nodes(graph: NodeHypergraph, keep_mask: Bools) -> NodeHypergraph:
    """Return the subgraph that the nodes in `keep_mask` induce, without empty hyperedges."""
    new_indices = keep_mask.cumsum() - 1
    edge_mask = keep_mask[graph.edges].all(axis=1)
    attributes = graph.resolved_edge_attributes
    members = graph.hyperedges.filter_values(keep_mask[graph.hyperedges.values])
    hyperedge_rows = np.flatnonzero(members.sizes)
    return replace(
        graph,
        nodes=list(compress(graph.nodes, keep_mask)),
        edges=new_indices[graph.edges[edge_mask]],
        edge_attributes=replace(
            attributes, weights=attributes.weights[edge_mask], types=attributes.types[edge_mask]
        ),
        hyperedges=Ragged(members.offsets, new_indices[members.values]).take(hyperedge_rows),
        hyperedge_names=[graph.hyperedge_names[row] for row in hyperedge_rows.tolist()],
        hyperedge_types=graph.resolved_hyperedge_types[hyperedge_rows],
    )
