import numpy as np
import pytest

from hyperset_core.data.hypergraph import LinkedNode, Node, NodeHypergraph
from hyperset_core.data.ragged import Ragged
from hyperset_core.errors import InputError
from hyperset_core.features.vectors import to_features
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.nodes import load_nodes, lookup_linked_nodes
from hyperset_core.store.pairs import load_pairs
from tests.synthetic_graphs import make_node_graph


def to_comparable(graph):
    return graph.nodes, graph.edges.tolist(), list(graph.hyperedges), graph.hyperedge_names


@pytest.mark.parametrize("has_links", [True, False])
def test_node_hypergraphs_round_trip(database, has_links):
    graph = make_node_graph(30, edges=has_links, hyperedges=has_links)
    graph.nodes[1].features |= to_features({"words": [0] * 60})
    save_hypergraph(database, "a", graph)
    assert to_comparable(load_nodes(database, "a")[0]) == to_comparable(graph)
    with pytest.raises(InputError, match=r"holds nodes.*train dhgnn"):
        load_pairs(database, "a")


def test_lookup_returns_a_node_with_its_links(database):
    features = to_features({"v": [1, 0]})
    nodes = [Node("a"), Node("b", features=features), Node("c")]
    hyperedges = Ragged.from_rows([[0, 1], [1, 2], [0, 1, 2], [0, 2]])
    graph = NodeHypergraph(
        nodes, np.array([[0, 1], [1, 2]]), hyperedges, ["old", "new", None, "other"]
    )
    save_hypergraph(database, "decoy", make_node_graph(30))
    uid = save_hypergraph(database, "g", graph).uid
    linked_nodes = lookup_linked_nodes(database, uid, ["b", "n1", "nul\0"], {"old"})
    expected_edges = [
        {"id": name, "type": "", "weight": 1, "direction": direction}
        for name, direction in (("c", "out"), ("a", "in"))
    ]
    assert linked_nodes == {
        "b": LinkedNode(features, expected_edges, ["old", ["b", "c"], ["a", "b", "c"]])
    }
    assert lookup_linked_nodes(database, "absent", ["b"], set()) == {}
