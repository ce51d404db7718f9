"""An export imports as the same hypergraph, or is rejected with a format that can hold it."""

import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import Phase, given, reject, settings
from hypothesis import strategies as st

import hyperset
from hyperset_core.errors import InputError
from hyperset_core.io.export import export_hypergraph, get_import_keywords
from hyperset_core.io.hypergraph_reader import HypergraphReader
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.source import Source
from hyperset_core.options import ColumnType, LabelMode
from hyperset_core.store.database import open_database

IDS = st.sampled_from(
    [
        *("a", "b", "2", "2.0", "2.5", "007", "-5", "1,234", "1.2E+17", "1 2", "NA", "null", "\\N"),
        *("a|b", "a;b", "Li, B", "[Na+]", "['a']", "{x}", "c(1)", "=1+1", "'=x", "#x", 'a "b"'),
        *("two\nlines", "a\tb", "猫", "😀", "id", "left", "source", "Total", "true", "True"),
    ]
)
SETS = st.lists(IDS, min_size=1, max_size=3, unique=True)
DATES = st.sampled_from(["2019-03-04", "1949-12-31", "2020-02-29T23:30:00+09:00"])
WEIGHTS = st.sampled_from([1, 0.1, 1.25, 1e-7])
PAIRS = st.lists(
    st.fixed_dictionaries(
        {"left": SETS, "right": SETS},
        optional={"id": IDS, "time": DATES, "label": st.sampled_from([0, 1]), "weight": WEIGHTS},
    ),
    min_size=1,
    max_size=4,
)
FEATURE_TYPES = {"category": "categorical", "flag": "categorical", "day": "date", "size": "numeric"}
FEATURES = st.fixed_dictionaries(
    {},
    optional={
        "category": IDS,
        "flag": st.booleans(),
        "day": DATES,
        "size": st.sampled_from([0, -1.234, 1e-9, 1e20]),
        "image": st.just([0.1, 2]),
    },
)


@st.composite
def generate_node_inputs(draw):
    ids = draw(st.lists(IDS, min_size=2, max_size=4, unique=True))
    labels = st.none() | draw(st.sampled_from([IDS, st.booleans(), st.integers(-1, 10)]))
    members = st.lists(st.sampled_from(ids), min_size=2, max_size=3, unique=True)
    source, target, *_ = draw(members)
    return {
        "nodes": [{"id": id_, "label": draw(labels), "features": draw(FEATURES)} for id_ in ids],
        "edges": [{"source": source, "target": target, "weight": draw(WEIGHTS), "type": draw(IDS)}],
        "hyperedges": [{"id": draw(IDS), "nodes": draw(members)}],
    }


def read_graph(inputs, options=None, **source_options):
    sources = {name: Source(data, **source_options) for name, data in inputs.items()}
    return HypergraphReader().read_graph(sources, options or ImportOptions()).graph


def list_records(graph):
    if graph.graph_type == "pairs":
        sets = [(set(p["left"]), set(p["right"])) for p in graph.decode_pairs(graph.pairs)]
        return sets, graph.ids, graph.times, graph.labels.tolist(), graph.weights.tolist()
    attributes = graph.resolved_edge_attributes
    edge_types = [attributes.type_names[code] for code in attributes.types]
    hyperedges = list(zip(graph.hyperedge_names, map(set, graph.hyperedges), strict=True))
    edges = graph.edges.tolist(), attributes.weights.tolist(), edge_types
    return graph.nodes, get_import_keywords(graph).get("types", {}), edges, hyperedges


def assert_schema_is_kept(graph, imported_graph):
    """Every determined field has the same value. The import may determine others."""
    assert (
        graph.schema.fill_from(imported_graph.schema).to_json() == imported_graph.schema.to_json()
    )


def assert_round_trips(inputs, options):
    try:
        graph = read_graph(inputs, options)
    except InputError:
        reject()
    if graph.graph_type == "nodes":
        options = ImportOptions(get_import_keywords(graph).get("types", {}), labels=LabelMode.EXACT)
    with tempfile.TemporaryDirectory() as directory:
        for suffix in ("jsonl", "csv", "tsv", "parquet"):
            paths = {name: Path(directory, f"{name}.{suffix}") for name in inputs}
            try:
                export_hypergraph(graph, paths)
            except InputError as error:
                assert suffix != "jsonl"
                assert "Write .jsonl" in str(error)  # noqa: PT017
                assert not any(path.exists() for path in paths.values())
            else:
                assert list_records(read_graph(paths, options, decimal=".")) == list_records(graph)
        paths = {"hif": Path(directory, "hif.json")}
        export_hypergraph(graph, paths)
        imported_graph = read_graph(paths)
    assert list_records(imported_graph) == list_records(graph)
    assert_schema_is_kept(graph, imported_graph)


@settings(max_examples=20, phases=[Phase.generate])
@given(PAIRS)
def test_generated_pairs_round_trip(pairs):
    assert_round_trips({"pairs": pairs}, ImportOptions())


@settings(max_examples=20, phases=[Phase.generate])
@given(generate_node_inputs())
def test_generated_nodes_round_trip(inputs):
    names = {name for node in inputs["nodes"] for name in node["features"]}
    types = {name: ColumnType(FEATURE_TYPES[name]) for name in names & FEATURE_TYPES.keys()}
    assert_round_trips(inputs, ImportOptions(types, labels=LabelMode.EXACT))


def test_csv_holds_members_that_end_in_point_zero(tmp_path):
    pairs = [{"left": ["2.0", "a"], "right": ["3.0"]}, {"left": ["2"], "right": ["3"]}]
    graph = read_graph({"pairs": pairs})
    paths = {"pairs": tmp_path / "pairs.csv"}
    export_hypergraph(graph, paths)
    assert list_records(read_graph(paths)) == list_records(graph)


def test_labels_of_a_store_without_a_label_type_are_exported(tmp_path):
    graph = read_graph({"nodes": [{"id": "a"}]})
    for label in ("1", "True"):
        graph.nodes[0].label = label
        export_hypergraph(graph, {"nodes": tmp_path / "nodes.csv"})
        assert (tmp_path / "nodes.csv").read_text().splitlines()[1] == f"a,{label},"


def test_rejection_names_the_record_and_a_format(tmp_path):
    graph = read_graph({"nodes": [{"id": "a"}, {"id": "\\N"}, {"id": "7.0"}]})
    with pytest.raises(InputError, match=r"nodes\.csv would not import unchanged.*Write \.jsonl"):
        export_hypergraph(graph, {"nodes": tmp_path / "nodes.csv"})


@pytest.mark.parametrize(
    ("input_name", "content", "source_options"),
    [
        (
            "pairs",
            "cast,crew\na;b,c\n",
            {"columns": {"left": "cast", "right": "crew"}, "separator": ";"},
        ),
        (
            "nodes",
            "key;y;price;day;flag\n7.0;1;1,250 €;03.04.2020;true\n8.0;0;2,5 €;30.04.2020;false\n",
            {"columns": {"id": "key", "label": "y"}, "decimal": ","},
        ),
    ],
)
def test_hif_keeps_the_schema(tmp_path, input_name, content, source_options):
    (tmp_path / "input.csv").write_text(content, "utf-8")
    graph = read_graph({input_name: tmp_path / "input.csv"}, **source_options)
    paths = {"hif": tmp_path / "hif.json"}
    export_hypergraph(graph, paths)
    imported_graph = read_graph(paths)
    assert list_records(imported_graph) == list_records(graph)
    assert_schema_is_kept(graph, imported_graph)


def test_export_does_not_overwrite_the_database(local, tmp_path, monkeypatch):
    monkeypatch.setenv("HYPERSET_HOME", str(local.home))
    hyperset.import_data("data", pairs=pd.DataFrame({"left": ["a"], "right": ["b"]}))
    database_path = Path(open_database(local).location)
    (tmp_path / "link.csv").symlink_to(database_path)
    for paths in ({"hif": database_path}, {"pairs": tmp_path / "link.csv"}):
        with pytest.raises(InputError, match="is the store's database"):
            hyperset.export_data("data", **paths)
    assert hyperset.show_data("data")["revision"] == 1
