import pytest

from hyperset_core.errors import InputError
from hyperset_core.io.graph_builder import NodeSummary

NODES = """\
{"id": 7, "label": 1, "split": " Validation", "features": {"v": [0, 2.5, 1]}}

{"id": "b", "label": "", "features": {"v": {"dim": 3, "indices": [2, 1], "values": [1, 2.5]}}}
{"id": "007", "label": true, "split": null, "features": {"v": null}}
{"id": " b", "features": {"v": [0, 2.5, 1]}}
"""


@pytest.fixture
def read_graph(reader):
    def read_files(nodes=NODES, edges=None, hyperedges=None):
        is_csv = hyperedges and not hyperedges.startswith("{")
        names = "nodes.jsonl", "edges.csv", "groups.csv" if is_csv else "groups.jsonl"
        inputs = zip(
            ("nodes", "edges", "hyperedges"), names, (nodes, edges, hyperedges), strict=True
        )
        files = {input_name: (name, text) for input_name, name, text in inputs if text}
        return reader(**files), reader.summary

    return read_files


def test_dense_and_sparse_vectors_are_read_as_equal(read_graph):
    graph, summary = read_graph()
    fields = [(node.name, node.label, node.split) for node in graph.nodes]
    assert fields == [("7", "1", "val"), ("b", None, None), ("007", "true", None)]
    first, second, third = (node.features for node in graph.nodes)
    assert first == second
    assert (first["v"].column_indices.tolist(), first["v"].values.tolist()) == ([1, 2], [2.5, 1])
    assert third == {}
    assert summary == NodeSummary(repeated_nodes=1)


def test_edges_are_undirected_and_distinct(read_graph):
    graph, summary = read_graph(edges="Links\n\nTarget;Source\nb;7\n7; b\n007;007\n007;b\n")
    assert graph.edges.tolist() == [[0, 1], [1, 2]]
    assert (summary.repeated_edges, summary.loops) == (1, 1)


@pytest.mark.parametrize(
    "content",
    [
        '{"id": "e", "nodes": ["b", 7, "7"]}\n{"nodes": []}\n{"id": 2, "nodes": ["007"]}\n',
        "hyperedge,node\ne,b\n2,007\ne,7\ne,7\n",
        'id,nodes\ne,"{b,7}"\n2,{007}\n',
    ],
)
def test_hyperedges_come_from_lines_or_rows(read_graph, content):
    graph, _ = read_graph(hyperedges=content)
    assert (graph.hyperedge_names, list(graph.hyperedges)) == (["e", "2"], [[0, 1], [2]])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("e.txt", "# Directed graph\n# FromNodeId\tToNodeId\n7\tb\n# more\n007\tb\n"),
        ("e.edges", "% a comment\n7 b\n007  b\n"),
        ("e.csv", "7,b\n007,b\n"),
        ("e.csv", "SRC;Dst\n7;b\n007;b\n"),
        ("e.csv", "citing,cited\n7,b\n007,b\n"),
        ("e.json", '[{"source": 7, "target": "b"}, {"source": "007", "target": "b"}]'),
    ],
)
def test_common_edge_list_layouts_are_read(reader, name, content):
    graph = reader(None, {"directed": True}, nodes=("n.jsonl", NODES), edges=(name, content))
    assert graph.edges.tolist() == [[0, 1], [2, 1]]


def build_files_with_vector(vector):
    return {"nodes": NODES + f'{{"id": "z", "features": {{"v": {vector}}}}}'}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (build_files_with_vector("[1, 2]"), "line 6: features.v has 2 dimensions, but 3 on line 1"),
        (build_files_with_vector("[1, 2, NaN]"), "line 6: features.v.*finite"),
        (build_files_with_vector("[1, 2, 1e39]"), "line 6: features.v: Values should be within"),
        (build_files_with_vector('[1, 2, "3"]'), "line 6: features.v.*number"),
        (build_files_with_vector("[]"), "line 6: features.v: The vector is empty"),
        (
            build_files_with_vector('{"dim": 3, "indices": [3], "values": [1]}'),
            "indices from 0 to 2",
        ),
        (
            build_files_with_vector('{"dim": 3, "indices": [1, 1], "values": [1, 2]}'),
            "distinct indices",
        ),
        (build_files_with_vector('{"dim": 3, "indices": [1], "values": []}'), "one a value"),
        ({"nodes": NODES + '{"id": "7"}'}, "line 6: the node '7' differs .* on line 1"),
        ({"nodes": '{"id": "a", "split": "dev"}'}, "line 1: split is 'dev'"),
        ({"nodes": "\n"}, "holds no node"),
        ({"edges": "source,target\n7,b\nb,x\n"}, "edges.csv, line 3: the node 'x' is not in"),
        ({"edges": "source,target\n7,\n"}, "line 2: target is empty"),
        ({"edges": "x,y\n"}, "header row with the columns source and target"),
        ({"hyperedges": '{"nodes": ["b", "x"]}'}, "groups.jsonl, line 1: the node 'x' is not in"),
    ],
)
def test_invalid_input_raises_an_error_with_its_location(read_graph, files, message):
    with pytest.raises(InputError, match=message):
        read_graph(**files)
