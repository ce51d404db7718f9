"""The encoding of group columns and of the time column as features."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import TypeAdapter

from hyperset_core.errors import InputError
from hyperset_core.features.columns import GROUP_PREFIX, NUMERIC_MODALITY, ColumnVectorizer
from hyperset_core.features.stored import deserialize_feature_row
from hyperset_core.features.vectors import to_features
from hyperset_core.inference.requests import NodesRequest, parse_request
from hyperset_training.features import FittedFeatures
from tests.event_table import make_event_graph

REQUEST_ADAPTER = TypeAdapter(NodesRequest)


def fit_features(graph):
    fitted = FittedFeatures(graph)
    columns = ColumnVectorizer(
        graph.column_types, {}, fitted.vocabularies, fitted.arrays, graph.schema
    )
    return fitted, columns


@pytest.fixture(scope="module")
def columns():
    return fit_features(make_event_graph())[1]


def parse_cell(columns, name, cell_json):
    body = f'{{"nodes": [{{"features": {{"{name}": {cell_json}}}}}]}}'
    [query] = parse_request(REQUEST_ADAPTER, body.encode())["nodes"]
    return columns.parse_row(to_features(query["features"], columns.group_columns))


@pytest.mark.parametrize(
    ("cell_json", "expected_ids"),
    [
        ('["b", " a", "b", 7]', ["7", "a", "b"]),
        ("[2, 1, 0]", ["0", "1", "2"]),
        ("[9007199254740993]", ["9007199254740993"]),
        ("[]", []),
        ("7", ["7"]),
        ('"b|a"', ["a", "b"]),
        ('["b|a"]', ["b|a"]),
    ],
)
def test_a_group_cell_is_read_as_sorted_ids(columns, cell_json, expected_ids):
    assert columns.get_group_ids(parse_cell(columns, "tags", cell_json)) == {"tags": expected_ids}


def test_a_list_of_strings_is_rejected_outside_a_group_column(columns):
    with pytest.raises(InputError, match=r"features\.size: .* not a group column"):
        parse_cell(columns, "size", '["a"]')


@pytest.mark.parametrize(
    ("cell_json", "is_unseen"), [('["x", "y"]', True), ('["x", 1]', False), ("[]", False)]
)
def test_a_group_column_is_unseen_only_without_any_known_id(columns, cell_json, is_unseen):
    issues = columns.check_row(parse_cell(columns, "tags", cell_json))
    assert list(issues.unseen_categories) == (["tags"] if is_unseen else [])
    assert issues.missing_features == ["size", "team"]


def test_a_long_list_has_a_fixed_norm_and_is_stored_exactly():
    graph = make_event_graph()
    for index, node in enumerate(graph.nodes):
        node.features["tags"] = "|".join(f"Tag{index + offset}" for offset in range(50))
    fitted, columns = fit_features(graph)
    assert fitted.notes == []
    tags = fitted.matrix[:, fitted.encoder.column_slices[GROUP_PREFIX + "tags"]].toarray()
    assert np.square(tags).sum(1) == pytest.approx(0.5, abs=1e-5)
    stored_ids = columns.get_group_ids(deserialize_feature_row(columns, fitted.arrays, 0))
    assert stored_ids["tags"] == sorted(f"Tag{offset}" for offset in range(50))


def test_a_late_or_missing_time_is_encoded_as_the_latest_labeled_one(columns):
    cells = '"2021-01-13"', '"2021-01-14"', '"2090-01-01"', "null"  # labels end on 2021-01-14
    rows = [parse_cell(columns, "time", cell) for cell in cells]
    positions = columns.build_blocks(rows)[NUMERIC_MODALITY].values[:, columns.time_index]
    assert positions[0] < positions[1] == positions[2] == positions[3]
    for row in rows:
        issues = columns.check_row(row)
        assert "time" not in issues.out_of_range + issues.missing_features


@pytest.mark.parametrize(("node_count", "has_year_phase"), [(100, False), (400, True)])
def test_the_year_phase_is_encoded_only_after_a_year_of_labels(node_count, has_year_phase):
    graph = make_event_graph()
    _, columns = fit_features(replace(graph, nodes=graph.nodes[:node_count]))
    cells = '"2022-01-03"', '"2022-07-04"', '"2022-07-05"'  # two Mondays and a Tuesday
    rows = [parse_cell(columns, "time", cell) for cell in cells]
    january, july, next_day = columns.build_blocks(rows)[NUMERIC_MODALITY].values
    assert (january != july).any() == has_year_phase
    assert (july != next_day).any()
