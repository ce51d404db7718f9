"""The default model's input features, computed from per-node tables with no trained weights.

A node has an embedding in each of up to four views: a trained one, one predicted from its content
by ridge regression, one of its character trigrams, and one from the sentence encoder. The features
are cosines, norms and counts. They are invariant to the basis of the embeddings, so one network
serves any fit of the tables.

Shapes: B pairs, S = 2B sets, M members, E member pairs, N nodes, V views, D embedding dimensions.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hyperset_training.catsetmat.models.base import PairInputs
from hyperset_training.operators import compute_segment_ids, gather_elements, scatter_add_rows

MAX_ATTENDED_MEMBERS = 48  # a member is paired with this many of a set's most frequent members
NODE_STATISTIC_COUNT = 5
COSINE_SCALE = 3  # brings cosines near the standard deviation of the other features
DECAYED_DEGREE_SMOOTHING = 0.1
MAX_NODE_COUNT = 2**31


@dataclass(frozen=True)
class PairFeatureModelConfig:
    """The architecture of `PairFeatureModel`, which determines the features that it reads."""

    layers: str  # attention layers in order: "s" within a set, "x" across the two
    view_count: int = 1  # in the tables
    scored_view_count: int = 1  # the leading views that a pair's score reads
    channel_count: int = 1  # of co-occurrence counts: matches, and optionally labeled non-matches
    reads_decayed_counts: bool = False  # and decayed degrees; the counts are one more channel
    reads_shared_ids: bool = False  # whether a member's id is also in the other set of its pair

    @property
    def member_view_count(self) -> int:
        """The leading views in which single members are compared with sets.

        The ridge regression's view is included only with later ones: alone it gains nothing.
        """
        return 1 if self.scored_view_count == 2 else self.scored_view_count

    @property
    def pair_feature_count(self) -> int:
        """The width of `PairFeatures.pairs`."""
        count = 4 * self.scored_view_count**2 + 2 * (self.scored_view_count + 2)
        if self.reads_shared_ids:
            count += 4
        return count

    @property
    def member_feature_count(self) -> int:
        """The width of `PairFeatures.members`."""
        count = NODE_STATISTIC_COUNT + 2 * self.member_view_count
        if self.reads_decayed_counts:
            count += 1
        if self.reads_shared_ids:
            count += 1
        return count

    @property
    def member_pair_feature_count(self) -> int:
        """The width of `MemberPairs.features`."""
        count = self.channel_count + 4
        if self.reads_decayed_counts:
            count += 3
        return count


class NodeTables(NamedTuple):
    """Per-node tables, left nodes first. `catsetmat.cooccurrence` describes the hash table."""

    embeddings: Tensor  # [N, scored views, D]
    extra_embeddings: Tensor  # [N, other views, D] float16, read only by candidate retrieval
    cosine_scales: Tensor  # [N, member views] `COSINE_SCALE` over the embedding's norm
    statistics: Tensor  # [N, NODE_STATISTIC_COUNT]
    degrees: Tensor  # [N] total weight of the node's pairs
    first_slots: Tensor  # [N] start of the node's first range in the hash table
    second_slots: Tensor  # [N] start of its second range
    slot_nodes: Tensor  # [slots] the node whose count a slot holds, or N if the slot is empty
    slot_counts: Tensor  # [slots, channels] float16
    decayed_degrees: Tensor | None = None  # [N] as `degrees`, with weights decayed by age
    shared_rows: Tensor | None = None  # [N] the same id's row within the other side, or -1


class MemberPairs(NamedTuple):
    """The pairs of members in a batch that co-occur in the training data."""

    endpoints: Tensor  # [2E] member indices, where 2e and 2e + 1 form member pair e
    features: (
        Tensor  # [E, member pair features] log counts, log degrees, and count over each degree
    )


class PairFeatures(NamedTuple):
    """The input of `PairFeatureNetwork`."""

    pairs: Tensor  # [B, pair features] cosines between set views, log norms and log sizes
    members: Tensor  # [M, member features] statistics, and cosines with both sets of the pair
    segment_ids: Tensor  # [M] index of each member's set
    pooling_divisors: Tensor  # [S, 1] sqrt(1 + known member count)
    cross_set_pairs: MemberPairs | None  # None without an "x" layer
    within_set_pairs: MemberPairs | None  # None without an "s" layer


def compute_pair_features(
    inputs: PairInputs[NodeTables], config: PairFeatureModelConfig
) -> PairFeatures:
    """Return the features of `inputs` that a network with `config` reads.

    They depend on no trained weight, so training computes them once for each minibatch.
    """
    sets, tables = inputs
    view_count = config.scored_view_count
    dim = int(tables.embeddings.shape[2])
    embeddings = tables.embeddings.index_select(0, sets.members)
    sums = scatter_add_rows(sets.content_embeddings, sets.segment_ids, embeddings)
    norms = ((sums * sums).sum(2, keepdim=True) + 1e-6).sqrt()
    pooled = sums / norms  # [S, V, D]
    pair_views = pooled.view(-1, 2 * view_count, dim)
    cosines = (pair_views @ pair_views.transpose(1, 2)).view(-1, 4 * view_count**2) * COSINE_SCALE
    smoothed_counts = sets.known_counts.float().unsqueeze(1) + 1
    sizes = torch.cat([norms.view(-1, view_count), sets.sizes.unsqueeze(1), smoothed_counts], 1)
    log_sizes = (sizes + 0.1).log().view(-1, 2 * (view_count + 2))

    if config.member_view_count < view_count:
        embeddings = embeddings[:, : config.member_view_count]
        pooled = pooled[:, : config.member_view_count]
    cosine_scales = tables.cosine_scales.index_select(0, sets.members)
    member_cosines = [
        (embeddings * pooled.index_select(0, set_indices)).sum(2) * cosine_scales
        for set_indices in (sets.segment_ids, sets.partner_ids)
    ]
    pair_columns = [cosines, log_sizes]
    member_columns = [tables.statistics.index_select(0, sets.members), *member_cosines]
    pooling_divisors = smoothed_counts.sqrt()
    if config.reads_decayed_counts:
        member_columns.append(_gather_decayed_degrees(inputs).log().unsqueeze(1) / 2)
    if config.reads_shared_ids:
        is_shared = _find_shared_members(inputs).float().unsqueeze(1)
        overlaps = scatter_add_rows(torch.zeros_like(smoothed_counts), sets.segment_ids, is_shared)
        overlap_features = [(overlaps + 1).log(), COSINE_SCALE * overlaps / smoothed_counts]
        pair_columns.append(torch.cat(overlap_features, 1).view(-1, 4))
        member_columns.append(is_shared)

    cross_set_pairs = None
    if "x" in config.layers:  # each left member with the right set's members
        partner_counts = gather_elements(sets.known_counts, sets.partner_ids)
        is_left = sets.segment_ids < sets.partner_ids
        cross_set_pairs = _find_member_pairs(
            inputs, sets.partner_ids, partner_counts * is_left.long(), config
        )
    within_set_pairs = None
    if "s" in config.layers:  # each member with the preceding members of its set
        member_indices = torch.arange(sets.members.shape[0], device=sets.members.device)
        preceding_counts = member_indices - gather_elements(sets.starts, sets.segment_ids)
        within_set_pairs = _find_member_pairs(inputs, sets.segment_ids, preceding_counts, config)
    return PairFeatures(
        torch.cat(pair_columns, 1),
        torch.cat(member_columns, 1),
        sets.segment_ids,
        pooling_divisors,
        cross_set_pairs,
        within_set_pairs,
    )


def _gather_decayed_degrees(inputs: PairInputs[NodeTables]) -> Tensor:
    """Return the smoothed decayed degree of each member in `inputs`, [M]."""
    sets, tables = inputs
    assert tables.decayed_degrees is not None
    return gather_elements(tables.decayed_degrees, sets.members) + DECAYED_DEGREE_SMOOTHING


def _find_shared_members(inputs: PairInputs[NodeTables]) -> Tensor:
    """Return 1 for each member in `inputs` whose id is in both sets of its pair, else 0, [M].

    A right member takes the row of the left node with its id. Sorted by pair and row, a shared id's
    two members are then adjacent.
    """
    sets, tables = inputs
    assert tables.shared_rows is not None
    shared_rows = gather_elements(tables.shared_rows, sets.members)
    has_left_row = (sets.segment_ids > sets.partner_ids) & (shared_rows >= 0)
    rows = torch.where(has_left_row, shared_rows, sets.members)
    keys = torch.minimum(sets.segment_ids, sets.partner_ids) * MAX_NODE_COUNT + rows
    sorted_keys, order = keys.sort()
    sentinel = keys.new_full((1,), -1)
    equals_previous = sorted_keys == torch.cat([sentinel, sorted_keys])[:-1]
    equals_next = sorted_keys == torch.cat([sorted_keys, sentinel])[1:]
    return torch.zeros_like(keys).scatter(0, order, (equals_previous | equals_next).long())


def _find_member_pairs(
    inputs: PairInputs[NodeTables],
    target_sets: Tensor,
    target_counts: Tensor,
    config: PairFeatureModelConfig,
) -> MemberPairs:
    """Return the member pairs that have a co-occurrence count in the hash table.

    Member m is looked up with the first `target_counts[m]` members of the set `target_sets[m]`, up
    to `MAX_ATTENDED_MEMBERS`. Both arguments are [M].
    """
    sets, tables = inputs
    members = sets.members
    target_counts = target_counts.clamp(max=MAX_ATTENDED_MEMBERS)
    stops = target_counts.cumsum(0)
    lookups = torch.arange(target_counts.sum(), device=members.device)  # type: ignore[call-overload]
    sources = compute_segment_ids(stops, lookups)
    target_offsets = gather_elements(sets.starts, target_sets) + target_counts - stops
    targets = lookups + gather_elements(target_offsets, sources)

    # Each lookup probes both of its candidate slots.
    range_starts = [
        gather_elements(gather_elements(node_starts, members), sources)
        for node_starts in (tables.first_slots, tables.second_slots)
    ]
    sources = torch.cat([sources, sources])
    targets = torch.cat([targets, targets])
    slots = torch.cat(range_starts) + gather_elements(members, targets)
    is_hit = gather_elements(tables.slot_nodes, slots) == gather_elements(members.int(), sources)
    hits = is_hit.nonzero().view(-1)

    hit_endpoints = [gather_elements(sources, hits), gather_elements(targets, hits)]
    endpoints = torch.stack(hit_endpoints, 1).view(-1)
    counts = tables.slot_counts.index_select(0, gather_elements(slots, hits)).float()
    degrees = gather_elements(gather_elements(tables.degrees, members), endpoints).view(-1, 2)
    has_one_channel = config.channel_count == 1 and not config.reads_decayed_counts
    match_counts = counts if has_one_channel else counts[:, :1]
    columns = [(torch.cat([counts, degrees], 1) + 1).log(), match_counts / degrees]
    if config.reads_decayed_counts:
        decayed_degrees = gather_elements(_gather_decayed_degrees(inputs), endpoints).view(-1, 2)
        columns.append(counts[:, config.channel_count :] / decayed_degrees)
    return MemberPairs(endpoints, torch.cat(columns, 1))
