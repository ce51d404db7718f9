import zlib

import numpy as np
import pytest

from hyperset_core.inference import vocabulary as vocabulary_module
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.vocabulary import (
    StringTable,
    Vocabulary,
    check_string_tables,
    look_up_sets,
    pack_strings,
)


def test_string_table_round_trips_and_resolves_hash_collisions():
    names = ["plumless", "é", "", "buckeroo", "日本"]
    assert zlib.crc32(b"plumless") == zlib.crc32(b"buckeroo")
    table = StringTable(pack_strings("x", names), "x")
    assert list(table) == [table[row] for row in range(5)] == names
    assert list(map(table.find_row, [*names, "other", "\ud800"])) == [0, 1, 2, 3, 4, None, None]


@pytest.mark.parametrize(
    "corrupt_arrays", [{"x_starts": [0, 1, 2, 2]}, {"x_starts": [0, 2, 0]}, {"x_by_hash": [0, 2]}]
)
def test_corrupt_string_table_is_rejected(corrupt_arrays):
    arrays = pack_strings("x", ["a", "b"])
    check_string_tables(arrays)
    with pytest.raises(ValueError, match="damaged"):
        check_string_tables(
            arrays | {key: np.array(value) for key, value in corrupt_arrays.items()}
        )


@pytest.mark.parametrize("chunk_size", [1, 3, 1_000])
def test_lookup_finds_ids_beyond_the_cache(monkeypatch, chunk_size):
    monkeypatch.setattr(vocabulary_module, "CACHED_IDS_PER_CHUNK", chunk_size)
    monkeypatch.setattr(vocabulary_module, "UNCACHED_IDS_PER_CHUNK", chunk_size)
    monkeypatch.setattr(vocabulary_module, "ID_CACHE_SIZE", 2)
    vocabulary = Vocabulary(pack_strings("x", ["a", "b", "7", "é"]), "x")
    assert vocabulary.look_up_ids(["e\u0301", 7, "a", "z", "7"]) == ([0, 2, 3], ["z"])
    sets = [["z", "e\u0301", 7, "z", "7"], [], ["a", "a"], ["y"]]
    rows, unknown_ids = look_up_sets([vocabulary], sets)
    assert list(zip(rows, unknown_ids, strict=True)) == list(map(vocabulary.look_up_ids, sets))
    assert ("é" in vocabulary, "z" in vocabulary) == (True, False)


@pytest.mark.parametrize("chunk_size", [1, 2, 1_000])
def test_search_order_does_not_depend_on_the_chunk_size(monkeypatch, chunk_size):
    monkeypatch.setattr(vocabulary_module, "SEARCHED_IDS_PER_CHUNK", chunk_size)
    names = ["unsalted", "sea salt", "malt", "Sált", "salt cod", "halt"]
    vocabulary = Vocabulary(pack_strings("x", names), "x")
    matches = run_to_completion(vocabulary.search_substrings("SALT", 3))
    assert [name for _, name in matches] == ["Sált", "sea salt", "salt cod"]
    matches = run_to_completion(vocabulary.search_fuzzy("salt", 2))
    assert [name for _, name in matches] == ["Sált", "malt"]
