"""Converting sets of ids to a `PairBatch`, for any `SetMatcher`."""

from collections.abc import Sequence

from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.inference.catsetmat.interface import Members, SetMatcher
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.vocabulary import look_up_sets_in_chunks

type EncodedSets = tuple[PairBatch, list[list[str]]]  # with each set's unknown ids


def look_up_batch(matcher: SetMatcher, sets: Sequence[Members]) -> Chunked[EncodedSets]:
    """Return the batch of `sets`, with no content embeddings, and each set's unknown ids.

    `sets` alternate between left and right.
    """
    vocabularies = list(matcher.vocabularies.values())
    rows, unknown_ids = yield from look_up_sets_in_chunks(vocabularies, sets)
    sizes = rows.sizes
    if any(unknown_ids):
        sizes = sizes + list(map(len, unknown_ids))
    return PairBatch(rows, sizes), unknown_ids


def encode_sets(matcher: SetMatcher, sets: Sequence[Members]) -> Chunked[EncodedSets]:
    """Return the result of `look_up_batch`, with the content embeddings that scoring reads."""
    batch, unknown_ids = yield from look_up_batch(matcher, sets)
    if any(unknown_ids):
        embeddings = yield from matcher.compute_content_embeddings(unknown_ids)
        batch = PairBatch(batch.sets, batch.sizes, embeddings)
    return batch, unknown_ids


def pad_with_empty_sets(side: int, sets: Sequence[Members]) -> list[Members]:
    """Return alternating left and right sets: each of `sets` on `side`, opposite an empty set."""
    padded_sets: list[Members] = [()] * (2 * len(sets))
    padded_sets[side::2] = sets
    return padded_sets


def has_usable_input(matcher: SetMatcher, query: PairBatch, side: int) -> bool:
    """Return whether `side` of the one pair in `query` has a known node or usable content."""
    if len(query.sets.get_row(side)):
        return True
    if query.content_embeddings is None or not matcher.cold_start_mask[side]:
        return False
    return bool(query.content_embeddings[side].any())
