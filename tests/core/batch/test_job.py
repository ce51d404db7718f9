"""A job that writes a file runs in bounded steps, and can be cancelled between them."""

from itertools import pairwise

import pytest

from hyperset_core.batch import job, node_reader
from hyperset_core.batch.files import write_job_output
from hyperset_core.inference.loader import create_predictor
from hyperset_core.io.source import Source
from hyperset_core.operations import OPERATIONS
from hyperset_core.options import Device


@pytest.mark.parametrize("output_name", ["out.csv", "out.jsonl", "out.parquet"])
def test_closing_a_job_between_chunks_leaves_no_output(trained, tmp_path, monkeypatch, output_name):
    monkeypatch.setattr(job, "CHUNK_ROWS", 2)
    input_path = tmp_path / "in.csv"
    input_path.write_text("left,right\n" + "tomato,basil\n" * 10)
    matcher = create_predictor(trained()[0], Device.CPU)
    score_job = job.create_job(OPERATIONS["score_pairs"], matcher, Source(input_path), {})
    completed_row_counts = []
    steps = write_job_output(score_job, tmp_path / output_name, completed_row_counts.append)
    while not completed_row_counts:
        next(steps)
    steps.close()
    assert completed_row_counts == [2]
    assert list(tmp_path.iterdir()) == [input_path]


def test_linked_rows_are_encoded_in_bounded_steps(classifier, tmp_path, monkeypatch):
    chunk_rows = 20
    row_count = 5 * chunk_rows
    monkeypatch.setattr(node_reader, "CHUNK_ROWS", chunk_rows)
    input_path = tmp_path / "in.csv"
    lines = [f"r{index},g{index // 2}\n" for index in range(row_count)]
    input_path.write_text("id,hyperedges\n" + "".join(lines))
    predictor = create_predictor(classifier()[0], Device.CPU)
    queries = []
    encode_query = predictor.encode_query

    def record_query(query, *arguments):
        queries.append(query)
        return encode_query(query, *arguments)

    monkeypatch.setattr(predictor, "encode_query", record_query)
    reader = node_reader.NodeRequestReader(predictor, Source(input_path), {})
    query_counts = [0, *(len(queries) for _ in reader.prepare_rows()), len(queries)]
    assert query_counts[-1] >= 2 * row_count  # the scan for links, and then the encoding
    assert max(after - before for before, after in pairwise(query_counts)) <= chunk_rows
    linked_ids = [node.id for _, nodes in reader for node in nodes if node.outputs]
    assert linked_ids == [f"r{index}" for index in range(row_count)]
