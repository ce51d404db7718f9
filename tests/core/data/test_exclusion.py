import numpy as np

from hyperset_core.data.exclusion import exclude_newer_nodes
from hyperset_core.data.hypergraph import EdgeAttributes, Node, NodeHypergraph
from hyperset_core.data.ragged import Ragged


def test_newer_nodes_and_labels_are_excluded_with_their_links():
    graph = NodeHypergraph(
        nodes=[Node(name, "x") for name in ("old", "new", "edited", "relabeled")],
        edges=np.array([[0, 1], [0, 2], [2, 3]]),
        hyperedges=Ragged.from_rows([[1], [0, 1, 3]]),
        hyperedge_names=["empty", "reduced"],
        edge_attributes=EdgeAttributes(np.array([1.0, 2, 3]), np.array([0, 1, 0]), ["", "t"], True),
        hyperedge_types=np.array([0, 1]),
        hyperedge_type_names=["", "team"],
        revisions=np.array([1, 3, 3, 2]),
        label_revisions=np.array([1, 3, 2, 3]),
    )
    subgraph = exclude_newer_nodes(graph, 2, {"old", "edited", "relabeled"})
    labels = [(node.name, node.label) for node in subgraph.nodes]
    assert labels == [("old", "x"), ("edited", "x"), ("relabeled", None)]
    assert subgraph.edges.tolist() == [[0, 1], [1, 2]]
    assert subgraph.edge_attributes.weights.tolist() == [2, 3]
    assert subgraph.edge_attributes.types.tolist() == [1, 0]
    assert list(subgraph.hyperedges) == [[0, 2]]
    assert (subgraph.hyperedge_names, subgraph.list_hyperedge_types()) == (["reduced"], ["team"])
    assert graph.nodes[3].label == "x"
