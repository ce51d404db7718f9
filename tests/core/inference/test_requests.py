import json

import pytest

from hyperset_core.errors import InputError
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.requests import RECORDS_PER_CHUNK, parse_request_in_chunks
from hyperset_core.operations import OPERATIONS

PAIRS = [{"left": [f"a{index}", index], "right": ["b"]} for index in range(100)]
INVALID_PAIR = {"left": ["a", None], "right": ["b"]}


def test_record_with_too_many_fields_is_rejected_before_validation():
    parse_request = OPERATIONS["classify_nodes"].parse_request
    fields = {f"f{index}": 1 for index in range(50_000)}
    for content in (fields, {"nodes": [{"id": 1}, fields]}):
        with pytest.raises(InputError, match="over 1,000 fields"):
            parse_request(json.dumps(content).encode())
    request = parse_request(json.dumps({"nodes": [{"features": fields}]}).encode())
    assert request["nodes"][0]["features"] == fields


@pytest.mark.parametrize(
    ("operation_name", "content"),
    [
        ("score_pairs", {"pairs": PAIRS, "prior": 0.1, "model": "m"}),
        ("rank_sets", {"left": ["a"], "candidates": [pair["left"] for pair in PAIRS]}),
        ("suggest_nodes", {"left": ["a"], "candidates": list(range(100))}),
        ("classify_nodes", {"nodes": [{"id": index} for index in range(100)]}),
    ],
)
def test_chunked_parsing_returns_the_same_request(operation_name, content):
    operation = OPERATIONS[operation_name]
    body = json.dumps(content).encode()
    request = run_to_completion(parse_request_in_chunks(operation.request_adapter, body))
    assert request == operation.parse_request(body)
    yield_count = len(list(parse_request_in_chunks(operation.request_adapter, body)))
    assert yield_count > 100 / RECORDS_PER_CHUNK


@pytest.mark.parametrize(
    ("content", "expected_prefix"),
    [
        ({"pairs": [*PAIRS, INVALID_PAIR, *PAIRS]}, "pairs[100].left[1]: "),
        ({"pairs": [*PAIRS, INVALID_PAIR], "prior": 2}, "pairs[100].left[1]: "),
        ({"pairs": [*PAIRS, INVALID_PAIR], "version": 0}, "version: "),
        ({"pairs": PAIRS, "prior": 2}, "prior: "),
        ({"pairs": PAIRS * 101}, "pairs: List should have at most 10000"),
        ({"nodes": PAIRS}, "pairs: Field required"),
    ],
)
def test_chunked_parsing_reports_the_same_error(content, expected_prefix):
    operation = OPERATIONS["score_pairs"]
    body = json.dumps(content).encode()
    with pytest.raises(InputError) as expected_error:
        operation.parse_request(body)
    with pytest.raises(InputError) as error:
        run_to_completion(parse_request_in_chunks(operation.request_adapter, body))
    assert str(error.value) == str(expected_error.value)
    assert str(error.value).startswith(expected_prefix)
