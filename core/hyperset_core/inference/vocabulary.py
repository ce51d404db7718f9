"""The mapping from ids to the row indices of a model's tables."""

import heapq
import unicodedata
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, batched, chain, cycle, islice, pairwise, repeat
from typing import Any

import numpy as np

from hyperset_core.data.ids import normalize_id
from hyperset_core.data.ragged import Arrays, Ints, Ragged, compute_offsets
from hyperset_core.inference.chunks import Chunked, run_to_completion

ID_CACHE_SIZE = 2**16  # the number of leading ids that each worker keeps in a dict, for speed
MIN_FUZZY_SCORE = 70  # out of 100, by edit distance
CACHED_IDS_PER_CHUNK = 2**16  # a lookup in the dict takes tens of nanoseconds
UNCACHED_IDS_PER_CHUNK = 512  # normalizing and searching for an id takes microseconds
SEARCHED_IDS_PER_CHUNK = 2_048
UNKNOWN_ROW = -1
ROW_BITS = 32  # a sort key holds the set index above these bits, and the row index in them

# Letters that NFKD normalization does not decompose.
_ASCII_EQUIVALENTS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "æ": "ae", "œ": "oe", "þ": "th"}
    | {"\N{LATIN SMALL LETTER DOTLESS I}": "i"}
)

type SearchMatch = tuple[Any, str]  # a sort key, lowest for the best match, and an id


def pack_strings(prefix: str, names: Iterable[str]) -> Arrays:
    """Return the arrays of a `StringTable` that holds `names`. Their keys start with `prefix`."""
    encoded_names = [name.encode() for name in names]
    lengths = np.array(list(map(len, encoded_names)), np.int64)
    hashes = np.array(list(map(zlib.crc32, encoded_names)), np.uint32)
    rows_by_hash = np.argsort(hashes, kind="stable")
    return {
        f"{prefix}_text": np.frombuffer(b"".join(encoded_names), np.uint8),
        f"{prefix}_starts": compute_offsets(lengths),
        f"{prefix}_hashes": hashes[rows_by_hash],
        f"{prefix}_by_hash": rows_by_hash,
    }


def check_string_tables(arrays: Arrays) -> None:
    """Raise `ValueError` if a string table in `arrays` is inconsistent, as in a forged bundle."""
    prefixes = [key.removesuffix("_hashes") for key in arrays if key.endswith("_hashes")]
    for prefix in prefixes:
        offsets = arrays[f"{prefix}_starts"]
        row_count = len(arrays[f"{prefix}_hashes"])
        if (
            offsets.dtype != np.int64
            or offsets.shape != (row_count + 1,)
            or (np.diff(offsets) < 0).any()
            or (arrays[f"{prefix}_by_hash"] >= row_count).any()
        ):
            raise ValueError(f"its list of {prefix} ids is damaged")


class StringTable:
    """A list of strings packed into arrays, so that workers share one memory-mapped copy."""

    def __init__(self, arrays: Arrays, prefix: str) -> None:
        self._text = arrays[f"{prefix}_text"].data
        self._offsets = arrays[f"{prefix}_starts"].data
        self._sorted_hashes = arrays[f"{prefix}_hashes"].data
        self._rows_by_hash = arrays[f"{prefix}_by_hash"].data

    def __len__(self) -> int:
        return len(self._sorted_hashes)

    def __getitem__(self, row: int) -> str:
        return str(self._text[self._offsets[row] : self._offsets[row + 1]], "utf-8")

    def __iter__(self) -> Iterator[str]:
        return (str(self._text[start:stop], "utf-8") for start, stop in pairwise(self._offsets))

    def get_first_strings(self, count: int) -> list[str]:
        """Return the first `count` strings, or all if there are fewer."""
        return list(islice(self, count))

    def find_row(self, name: str) -> int | None:
        """Return the row index of `name`, or None, by binary search on its CRC-32."""
        name_hash = zlib.crc32(name.encode(errors="surrogatepass"))
        hashes = self._sorted_hashes
        index = bisect_left(hashes, name_hash)
        while index < len(hashes) and hashes[index] == name_hash:
            row = self._rows_by_hash[index]
            if self[row] == name:
                return row
            index += 1
        return None


class Vocabulary:
    """The ids in the string table `prefix` of `arrays`, with exact lookup and text search."""

    def __init__(self, arrays: Arrays, prefix: str) -> None:
        self.names = StringTable(arrays, prefix)
        # Its keys are normalized ids, so only a cache miss needs normalizing.
        self.id_cache = {
            name: row for row, name in enumerate(self.names.get_first_strings(ID_CACHE_SIZE))
        }
        self._folded_names: list[str] | None = None

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.find_row(name) is not None

    def __len__(self) -> int:
        return len(self.names)

    def find_row(self, name: str) -> int | None:
        """Return the row index of the normalized id `name`, or None if it is unknown."""
        row = self.id_cache.get(name)
        if row is None and len(self.id_cache) == ID_CACHE_SIZE:
            return self.names.find_row(name)
        return row

    def look_up_ids(self, members: Sequence[Any]) -> tuple[list[int], list[str]]:
        """Return the distinct rows of `members`, ascending, and its distinct unknown ids."""
        rows: set[Any] = set(map(self.id_cache.get, members))
        if None not in rows:
            return sorted(rows), []
        rows.remove(None)
        unknown_ids: dict[str, None] = {}  # an ordered set
        for raw_id in members:
            if raw_id not in self.id_cache:
                name = normalize_id(raw_id)
                row = self.find_row(name)
                if row is None:
                    unknown_ids[name] = None
                else:
                    rows.add(row)
        return sorted(rows), list(unknown_ids)

    def search_substrings(self, text: str, k: int) -> Chunked[list[SearchMatch]]:
        """Return the best `k` ids that contain every word of `text`, ignoring case and accents.

        An exact match is first, then ids in which `text` starts a word, then the rest by row.
        """
        folded_names = yield from self._get_folded_names()
        query = _fold_text(text)
        best_keys: list[tuple[bool, bool, int]] = []
        for start in range(0, len(self), SEARCHED_IDS_PER_CHUNK):
            rows: Iterable[int] = range(start, min(start + SEARCHED_IDS_PER_CHUNK, len(self)))
            for word in query.split():
                rows = [row for row in rows if word in folded_names[row]]
                yield
            sort_keys = [
                (folded_names[row] != query, f" {query}" not in f" {folded_names[row]}", row)
                for row in rows
            ]
            best_keys = sorted(best_keys + sort_keys)[:k]
            yield
        return [(key, self.names[key[2]]) for key in best_keys]

    def search_fuzzy(self, text: str, k: int) -> Chunked[list[SearchMatch]]:
        """Return the `k` ids nearest to `text` by edit distance, down to `MIN_FUZZY_SCORE`."""
        from rapidfuzz import fuzz, process

        folded_names = yield from self._get_folded_names()
        query = _fold_text(text)
        sort_keys: list[tuple[float, int]] = []
        for start in range(0, len(self), SEARCHED_IDS_PER_CHUNK):
            chunk = folded_names[start : start + SEARCHED_IDS_PER_CHUNK]
            matches = process.extract(
                query, chunk, scorer=fuzz.ratio, limit=k, score_cutoff=MIN_FUZZY_SCORE
            )
            sort_keys += [(-similarity, start + index) for _, similarity, index in matches]
            yield
        return [(key, self.names[row]) for key, row in heapq.nsmallest(k, sort_keys)]

    def _get_folded_names(self) -> Chunked[list[str]]:
        """Return `_fold_text` of every id, computing it on the first search."""
        if self._folded_names is None:
            folded_names: list[str] = []
            for chunk in batched(self.names, SEARCHED_IDS_PER_CHUNK, strict=False):
                folded_names += map(_fold_text, chunk)
                yield
            self._folded_names = folded_names
        return self._folded_names


def look_up_sets(
    vocabularies: Sequence[Vocabulary], sets: Sequence[Sequence[Any]]
) -> tuple[Ragged, list[list[str]]]:
    """Return the result of `look_up_sets_in_chunks(vocabularies, sets)`, without yielding."""
    return run_to_completion(look_up_sets_in_chunks(vocabularies, sets))


def look_up_sets_in_chunks(
    vocabularies: Sequence[Vocabulary], sets: Sequence[Sequence[Any]]
) -> Chunked[tuple[Ragged, list[list[str]]]]:
    """Return the rows and the unknown ids of each of `sets`, as `Vocabulary.look_up_ids` does.

    Set `i` is looked up in `vocabularies[i % len(vocabularies)]`.
    """
    offsets = np.fromiter(accumulate(map(len, sets), initial=0), np.int64, len(sets) + 1)
    member_count = int(offsets[-1])
    # For each set, `map(id_cache.get, members, repeat(UNKNOWN_ROW))`, with no Python-level loop.
    cache_getters: Any = cycle([vocabulary.id_cache.get for vocabulary in vocabularies])
    cached_rows = chain.from_iterable(map(map, cache_getters, sets, repeat(repeat(UNKNOWN_ROW))))
    rows = np.fromiter(cached_rows, np.int64, min(member_count, CACHED_IDS_PER_CHUNK))
    if member_count > CACHED_IDS_PER_CHUNK:
        row_chunks = [rows]
        for _ in range(CACHED_IDS_PER_CHUNK, member_count, CACHED_IDS_PER_CHUNK):
            yield
            row_chunks.append(np.fromiter(islice(cached_rows, CACHED_IDS_PER_CHUNK), np.int64))
        rows = np.concatenate(row_chunks)

    set_indices = np.arange(len(sets)).repeat(offsets[1:] - offsets[:-1])
    miss_indices = (rows < 0).nonzero()[0]
    if len(miss_indices):
        unknown_ids = yield from _resolve_cache_misses(
            vocabularies, sets, set_indices, miss_indices, rows
        )
    else:
        unknown_ids = [[] for _ in sets]

    sort_keys = set_indices << ROW_BITS | rows  # -1 for an unknown id
    sort_keys.sort()
    if len(miss_indices) or (sort_keys[1:] == sort_keys[:-1]).any():
        sort_keys = sort_keys[np.diff(sort_keys, prepend=-1) > 0]  # known and distinct
        offsets = sort_keys.searchsorted(np.arange(len(sets) + 1) << ROW_BITS)
    return Ragged(offsets, sort_keys & (2**ROW_BITS - 1)), unknown_ids


def _resolve_cache_misses(
    vocabularies: Sequence[Vocabulary],
    sets: Sequence[Sequence[Any]],
    set_indices: Ints,
    miss_indices: Ints,
    rows: Ints,
) -> Chunked[list[list[str]]]:
    """Fill `rows` in place at `miss_indices`, and return each set's distinct unknown ids.

    `set_indices` and `rows` have one entry for each member of the concatenated `sets`.
    """
    members = list(chain.from_iterable(sets))
    unknown_ids: list[list[str]] = [[] for _ in sets]
    seen_ids: set[tuple[int, str]] = set()
    for start in range(0, len(miss_indices), UNCACHED_IDS_PER_CHUNK):
        if start:
            yield
        indices = miss_indices[start : start + UNCACHED_IDS_PER_CHUNK]
        for index, set_index in zip(indices.tolist(), set_indices[indices].tolist(), strict=True):
            name = normalize_id(members[index])
            row = vocabularies[set_index % len(vocabularies)].find_row(name)
            if row is not None:
                rows[index] = row
            elif (set_index, name) not in seen_ids:
                seen_ids.add((set_index, name))
                unknown_ids[set_index].append(name)
    return unknown_ids


def _fold_text(text: str) -> str:
    """Return `text` case-folded and without diacritics."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text)
    base_letters = "".join(letter for letter in decomposed if not unicodedata.combining(letter))
    return base_letters.casefold().translate(_ASCII_EQUIVALENTS)
