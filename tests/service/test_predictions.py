import pytest
from pydantic_core import to_json

from hyperset_core.inference.chunks import run_to_completion
from hyperset_service.predictions import ENTRIES_PER_CHUNK, serialize_in_chunks


@pytest.mark.parametrize("entry_count", [0, 1, 128, 129, 256, 1_000])
def test_chunked_serialization_equals_serializing_at_once(entry_count):
    entries = [{"id": f"é{index}", "score": index / 7} for index in range(entry_count)]
    response = {"model": "m", "entries": entries, "missing": None, "more": entries[::2]}
    assert run_to_completion(serialize_in_chunks(response)) == to_json(response)
    yield_count = len(list(serialize_in_chunks(response)))
    assert yield_count >= (entry_count - 1) // ENTRIES_PER_CHUNK
