"""The matched protocol: hold out pairs, and build their negatives from the held-out sets only.

If held-out negatives used training sets, the rule "a set that was matched in training means
negative" would reach an AUC above 0.9 without any information about matching.

A split by time never separates pairs with equal times. Its training indices are newest first, and
its holdout indices are shuffled, so that a prefix is the latest pairs or a random sample.
"""

from itertools import pairwise

import numpy as np

from hyperset_core.data.hypergraph import PairHypergraph, Pairs
from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.errors import InputError, Option
from hyperset_core.options import SplitBy

MIN_PAIRS = 50
TEST_FRACTION = 0.1
VALIDATION_FRACTION = 0.15
MIN_HOLDOUT_PAIRS = 10
MAX_HOLDOUT_PAIRS = 5_000

NO_SHARED_NODES_MESSAGE = (
    "Held-out pairs share almost no nodes with the other pairs, so there is nothing to learn from. "
    "Import more pairs, and check that members are split correctly and spelled alike."
)

type Split = tuple[Ints, Ints]  # training indices and holdout indices


def resolve_split_times(
    graph: PairHypergraph, split_by: SplitBy | None, notes: list[str]
) -> Floats | None:
    """Return the time of each of `graph`'s pairs for a split by time, or None for a random split.

    If the times cannot be split, `split_by` time raises `InputError`. `split_by` None selects a
    random split instead, and appends the reason to `notes` unless no pair has a time.
    """
    if split_by == SplitBy.RANDOM or (split_by is None and not any(graph.times)):
        return None
    times = graph.time_values
    if missing_count := int(np.isnan(times).sum()):
        requirement = f"a valid time on every pair, and {missing_count:,} have none"
    elif graph.labels.sum() >= MIN_PAIRS and not _find_tail_size(times[graph.labels], 0):
        requirement = (
            f"a time after which there are at least {MIN_HOLDOUT_PAIRS} matches and at most half "
            "of them, but too many have the same time"
        )
    elif split_by is None and _has_constant_test_side(graph, times):
        requirement = "different sets among the latest matches, but on one side they are all equal"
    else:
        return times
    if split_by == SplitBy.TIME:
        raise InputError(
            t"{Option('split', 'time')} needs {requirement}. Correct the times, or use "
            t"{Option('split', 'random')}."
        )
    notes.append(f"The split is random and ignores times: a split by time needs {requirement}.")
    return None


def split_pairs(
    graph: PairHypergraph,
    times: Floats | None,
    rng: np.random.Generator,
    test_fraction: float = TEST_FRACTION,
) -> Split:
    """Return the indices of `graph`'s training pairs and of its test pairs.

    The test pairs are the latest by `times` [pairs]. If that is None, they are a random sample, and
    the training pairs are shuffled.
    """
    if len(graph.pairs) < MIN_PAIRS:
        raise InputError(
            f"Training needs at least {MIN_PAIRS} pairs that match, so that some can be held out, "
            f"and there are {len(graph.pairs)}. Import more."
        )
    order = rng.permutation(len(graph.pairs))
    train_indices, test_indices = split_tail(order, test_fraction, times)
    if times is None:
        train_indices = rng.permutation(train_indices)
    return train_indices, test_indices


def split_tail(indices: Ints, fraction: float, times: Floats | None = None) -> Split:
    """Return the head of `indices` and their last `fraction`, clamped to the holdout limits.

    With `times` [pairs] that can be split, the tail is the latest pairs, in their order in
    `indices`, and at most `MAX_HOLDOUT_PAIRS` of them are returned.
    """
    tail_size = min(max(round(fraction * len(indices)), MIN_HOLDOUT_PAIRS), MAX_HOLDOUT_PAIRS)
    if times is None or not (latest_count := _find_tail_size(times[indices], tail_size)):
        return sort_newest_first(indices[:-tail_size], times), indices[-tail_size:]
    head = sort_newest_first(indices, times)[latest_count:]
    return head, indices[times[indices] > times[head[0]]][:MAX_HOLDOUT_PAIRS]


def split_folds(
    indices: Ints, times: Floats | None, fold_count: int, rng: np.random.Generator
) -> list[Split]:
    """Return up to `fold_count` cross-fitting splits of `indices`.

    They are forward-chaining if `times` [pairs] can be split, and then never hold out the earliest
    block. Otherwise the holdouts partition `indices`, and each split trains on the other holdouts.
    """
    if times is not None:
        holdout_fraction = fold_count / (fold_count + 1)
        if splits := split_rolling_origin(indices, times, fold_count, holdout_fraction, rng):
            return splits
    return [
        (indices[~np.isin(indices, holdout_indices)], holdout_indices)
        for holdout_indices in np.array_split(indices, fold_count)
    ]


def split_rolling_origin(
    indices: Ints,
    times: Floats,
    fold_count: int,
    holdout_fraction: float,
    rng: np.random.Generator,
) -> list[Split]:
    """Return up to `fold_count` splits of `indices` by `times` [pairs], the latest holdout first.

    The holdouts are consecutive blocks that cover about the latest `holdout_fraction` of `indices`.
    Each split trains on all pairs before its holdout. There are fewer splits, or none, where equal
    times or few pairs would leave a block with fewer than `MIN_HOLDOUT_PAIRS`.
    """
    ordered = sort_newest_first(indices, times)
    candidates = _find_time_boundaries(times[indices])
    candidates = candidates[candidates <= len(indices) - MIN_HOLDOUT_PAIRS]
    boundaries = [0]
    for target in np.linspace(0, holdout_fraction * len(indices), fold_count + 1)[1:]:
        if len(candidates):
            boundary = int(candidates[np.abs(candidates - target).argmin()])
            if boundary - boundaries[-1] >= MIN_HOLDOUT_PAIRS:
                boundaries.append(boundary)
    return [
        (ordered[stop:], rng.permutation(ordered[start:stop]))
        for start, stop in pairwise(boundaries)
    ]


def sort_newest_first(indices: Ints, times: Floats | None) -> Ints:
    """Return `indices` in stable descending order of `times` [pairs], if that is not None."""
    if times is None:
        return indices
    return indices[np.argsort(-times[indices], kind="stable")]


def compute_record_ages(indices: Ints, times: Floats | None) -> Floats | None:
    """Return how many of `indices` are later than each, by `times`, or None if that is None."""
    if times is None:
        return None
    negated_times = -times[indices]
    return np.sort(negated_times).searchsorted(negated_times).astype(np.float32)


def find_latest_time(times: Floats) -> float | None:
    """Return the maximum of `times` that are not NaN, or None if there is none."""
    return None if np.isnan(times).all() else float(np.nanmax(times))


def has_constant_side(pairs: Pairs) -> bool:
    """Return whether all `pairs` have the same left set, or the same right set.

    Every mismatch of their sets would equal one of them, so no metric can be measured on them.
    """
    return any(np.ptp(sets.factorize_rows()) == 0 for sets in pairs.sides)


def _has_constant_test_side(graph: PairHypergraph, times: Floats) -> bool:
    """Return `has_constant_side` of the test matches in a split of `graph` by `times` [pairs]."""
    match_indices = np.flatnonzero(graph.labels)
    if len(match_indices) < MIN_PAIRS:
        return False
    _, test_indices = split_tail(match_indices, TEST_FRACTION, times)
    return has_constant_side(graph.pairs.take(test_indices))


def _find_time_boundaries(times: Floats) -> Ints:
    """Return, ascending, each count n for which the n latest `times` are after all the others."""
    return np.flatnonzero(np.diff(np.sort(times)[::-1])) + 1


def _find_tail_size(times: Floats, target_size: int) -> int:
    """Return the valid size of a holdout of the latest `times` nearest to `target_size`, or 0."""
    sizes = _find_time_boundaries(times)
    sizes = sizes[(sizes >= MIN_HOLDOUT_PAIRS) & (sizes <= len(times) / 2)]
    return int(sizes[np.abs(sizes - target_size).argmin()]) if len(sizes) else 0
