"""Ids and sets are read by the `IdSchema` that their import inferred."""

import json
from itertools import count

import pandas as pd
import pyarrow as pa
import pytest

from hyperset_core.batch.request_readers import PairRequestReader, SetQueryReader
from hyperset_core.data.schema import TableSchema
from hyperset_core.errors import InputError
from hyperset_core.io.hypergraph_reader import HypergraphReader
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.pairs import WIDE_FORMAT_ROLES, read_wide_pairs
from hyperset_core.io.set_lists import read_set_list
from hyperset_core.io.source import Source
from hyperset_core.io.table import InputTable

FILLER_CELLS = ["n" * 400] * 6_000  # more than one block


@pytest.fixture
def create_source(tmp_path):
    """Return a function that gives a source with a copy of `schema` and the specified columns."""
    file_numbers = count()

    def create(schema=None, file_format="csv", separator=None, **columns):
        location = pd.DataFrame(columns)
        path = tmp_path / f"{next(file_numbers)}.{file_format}"
        if file_format == "csv":
            location.to_csv(path, index=False)
        elif file_format == "jsonl":
            records = location.map(lambda cell: [cell]).to_dict("records")
            path.write_text("\n".join(map(json.dumps, records)))
        schema = TableSchema.model_validate(schema.to_json() if schema else {})
        location = location if file_format == "frame" else path
        return Source(location, separator=separator, schema=schema)

    return create


def import_graph(**sources):
    return HypergraphReader().read_graph(sources, ImportOptions()).graph


def read_left_sets(source):
    return [pair["left"] for _, pairs in PairRequestReader(source) for pair in pairs]


@pytest.mark.parametrize("file_format", ["csv", "frame", "jsonl"])
@pytest.mark.parametrize("node_id", ["[Na+]", "2.0", "Kay, A."])
def test_imported_id_is_read_as_itself_among_any_rows(create_source, file_format, node_id):
    cells = [node_id, "2.1", *(f"n{index}" for index in range(20))]
    schema = import_graph(pairs=create_source(None, file_format, left=cells, right="x")).schema
    for other_cells in ([], ["2.5"], ["a", "b"]):
        source = create_source(schema, left=[node_id, *other_cells], right="x")
        assert read_left_sets(source)[0] == [node_id]


@pytest.mark.parametrize(
    ("file_format", "cells"), [("csv", ["2.0"]), ("jsonl", [2]), ("frame", [2.0, 2.5])]
)
def test_integer_id_is_read_from_a_float_among_fractions(create_source, file_format, cells):
    schema = import_graph(pairs=create_source(None, file_format, left=cells, right="x")).schema
    assert read_left_sets(create_source(schema, left=["2.0", "3.5"], right="x"))[0] == ["2"]


def test_float_column_matches_ids_with_a_fraction(create_source):
    schema = import_graph(pairs=create_source(left=["2.0", "2.1"], right="x")).schema
    assert read_left_sets(create_source(schema, "frame", left=[2.0], right="x")) == [["2.0"]]


def test_quoted_members_are_exact(create_source):
    graph = import_graph(pairs=create_source(left=["['2.0', 'a|b']", "c|d"], right="x"))
    assert graph.node_names[0] == ["2.0", "a|b", "c", "d"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2.0", *FILLER_CELLS, "2.0", "2.1"], ["2.0"]),
        (["2.0", *FILLER_CELLS, "2.0", "3"], ["2"]),
        (["[a]", *FILLER_CELLS, "[a]", "[b]"], ["[a]"]),
        (["{a,b}", "{a,b}", "{c}"], ["a", "b"]),
    ],
)
def test_undetermined_format_is_inferred_from_the_whole_file(create_source, cells, expected):
    sets = read_left_sets(create_source(left=cells, right="x"))
    assert sets[0] == sets[-2] == expected


def test_separator_applies_to_appends_queries_and_candidates(create_source):
    schema = import_graph(pairs=create_source(separator=";", left=["a;b"], right="x;y")).schema
    assert read_left_sets(create_source(schema, "frame", left=["a;c"], right="x")) == [["a", "c"]]
    table = InputTable.open(create_source(schema, left=["c;d"], right="x"), WIDE_FORMAT_ROLES)
    assert read_wide_pairs(table).graph.node_names[0] == ["c", "d"]
    source = create_source(schema, left=["a"], exclude="x;y")
    [(_, queries)] = SetQueryReader(source, ["left", "right", "exclude"], None)
    assert queries == [{"left": ["a"], "exclude": ["x", "y"]}]
    for name in ("candidates", "right", "member", "node", "id"):
        source = create_source(schema, **{name: ["x;y"]})
        assert read_set_list(source, "candidates", ["right"]).sets == [["x", "y"]]
    with pytest.raises(InputError, match=r"line 2: .*separator={'left': '\|'}"):
        read_left_sets(create_source(schema, left=["a|b"], right="x"))
    source = create_source(schema, separator="|", left=["a|b"], right="x")
    assert read_left_sets(source) == [["a", "b"]]
    assert source.schema.id_columns["left"].separator == ";"


def test_unknown_separator_is_rejected_after_an_import_of_lists(create_source):
    schema = import_graph(pairs=create_source(None, "jsonl", left=["a", "b"], right="x")).schema
    assert read_left_sets(create_source(schema, left=["a|b"], right="x")) == [["a", "b"]]
    with pytest.raises(InputError, match=r"line 22: .*separator={'left': ';'}"):
        read_left_sets(create_source(schema, left=[*["c"] * 20, "a;b"], right="x"))


def test_edges_use_the_spelling_of_the_nodes(create_source):
    nodes = create_source(id=["1.0", "1.1", "2.0", "1", "2"])
    graph = import_graph(nodes=nodes, edges=create_source(source=["1.0"], target="2.0"))
    assert graph.edges.tolist() == [[0, 2]]


def test_null_list_hides_its_values():
    null_mask = pa.array([False, True, False])
    lists = pa.ListArray.from_arrays([0, 1, 3, 4], ["a", "b", "c", "d"], mask=null_mask)
    source = Source(pa.table({"left": lists, "right": ["x"] * 3}))
    assert read_left_sets(source) == [["a"], [], ["d"]]


def test_pair_named_like_a_total_is_imported(create_source):
    source = create_source(
        left=["a", "b", "Total", "Total"], right=[*"xyz", ""], weight=[1, 1, 2, 4]
    )
    assert import_graph(pairs=source).node_names == (["a", "b", "Total"], ["x", "y", "z"])


def test_long_format_column_names_apply_to_a_wide_table(create_source):
    left = create_source(record=[1, 1], cast=["a", "b"])
    schema = import_graph(left=left, right=create_source(record=[1], crew=["x"])).schema
    assert read_left_sets(create_source(schema, cast=["a|b"], crew="x")) == [["a", "b"]]
    assert read_left_sets(create_source(schema, left=["a"], right="x")) == [["a"]]
