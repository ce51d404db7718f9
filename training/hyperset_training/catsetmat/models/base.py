"""The inputs, outputs and interface that the set-matching models share.

Shapes: B pairs, S = 2B sets, M members in all, V views, D embedding dimensions.
"""

from typing import NamedTuple

from torch import Tensor, nn

from hyperset_core.bundle.manifest import PairCostModel


class PackedSets(NamedTuple):
    """Sets concatenated without padding. Pair b has the left set 2b and the right set 2b + 1."""

    members: Tensor  # [M] table row of each known member, ascending within a set
    segment_ids: Tensor  # [M] index of each member's set
    partner_ids: Tensor  # [M] index of the other set of each member's pair
    starts: Tensor  # [S] index in `members` of each set's first member
    known_counts: Tensor  # [S] number of known members
    sizes: Tensor  # [S] float number of members, known or not
    content_embeddings: Tensor  # [S, V, D] sum over each set's unknown members


class PairInputs[TablesT](NamedTuple):
    """A batch of pairs, and the per-node tables that its members index."""

    sets: PackedSets
    tables: TablesT


class CrossAttention(NamedTuple):
    """One pair's attention weights, averaged over the heads."""

    left: Tensor  # [left members, right members]
    right: Tensor  # [right members, left members]


class SetEmbeddings(NamedTuple):
    """The embeddings of each set that candidate retrieval reads."""

    retrieval: Tensor  # [S, D] unit length
    views: Tensor  # [S, V, D] unit length in each view
    content: Tensor  # [S, width] the trigram and sentence views, or all views if there are none


class MatchingModel[TablesT](nn.Module):
    """A model whose `forward` maps `PairInputs` to an uncalibrated logit for each pair, [B]."""

    cost_model: PairCostModel
    layers: str  # attention layers in order: "s" within a set, "x" across the two

    def compute_attention(self, inputs: PairInputs[TablesT]) -> CrossAttention:
        """Return the cross-attention weights of `inputs`, which must hold exactly one pair."""
        raise NotImplementedError

    def embed_sets(self, inputs: PairInputs[TablesT]) -> SetEmbeddings:
        """Return the embeddings of each set in `inputs`, independent of the set's partner."""
        raise NotImplementedError
