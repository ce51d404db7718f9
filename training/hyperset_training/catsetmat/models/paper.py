"""CATSETMAT as published (Sharma et al., arXiv 2111.00243), on padded sets.

Shapes: B pairs, N and M members of a padded set, D embedding dimensions, H heads.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hyperset_core.bundle.manifest import PairCostModel
from hyperset_training.catsetmat.models.base import (
    CrossAttention,
    MatchingModel,
    PairInputs,
    SetEmbeddings,
)
from hyperset_training.operators import normalize_vectors, sum_segments

MAX_PADDED_MEMBERS = 512  # a larger set is truncated to its most frequent members

# The table is [nodes, D] embeddings that replace the model's parameter, as a bundle's do, or None.
type PaddedInputs = PairInputs[Tensor | None]


@dataclass(frozen=True)
class PaperModelConfig:
    """The architecture of `PaperModel`."""

    layers: str  # attention layers in order: "s" (SAT) or "x" (CAT), with at least one "x"
    head_count: int
    dropout: float


class PaddedSets(NamedTuple):
    """The sets on one side of a batch of pairs."""

    embeddings: Tensor  # [B, N, D]
    mask: Tensor  # [B, N], false at padding


class PaddedModel(MatchingModel[Tensor | None]):
    """Base of the models that train one embedding per node and read sets as padded matrices.

    Args:
        initial_embeddings: [left nodes, D] and [right nodes, D].
    """

    cost_model = PairCostModel(0, 4, 0.15, MAX_PADDED_MEMBERS, padded=True)

    def __init__(self, initial_embeddings: list[Tensor]) -> None:
        super().__init__()
        self.embeddings = nn.Parameter(torch.cat(initial_embeddings))

    def embed_padded_sets(self, inputs: PaddedInputs) -> list[PaddedSets]:
        """Return the left and the right sets of `inputs`, each padded to its side's largest."""
        sets = inputs.sets
        table = self._get_embedding_table(inputs)
        # Padding reads index 0, which must exist even if every set is empty.
        members = torch.cat([sets.members, sets.starts[:1]])
        starts = sets.starts.view(-1, 2)
        counts = sets.known_counts.view(-1, 2)
        sides = []
        for side in (slice(0, 1), slice(1, 2)):
            width = counts[:, side].max().clamp(1, MAX_PADDED_MEMBERS)
            positions = torch.arange(width, device=members.device)  # type: ignore[call-overload]
            mask = positions < counts[:, side]
            rows = members[(starts[:, side] + positions) * mask]
            sides.append(PaddedSets(F.embedding(rows, table), mask))
        return sides

    def embed_sets(self, inputs: PaddedInputs) -> SetEmbeddings:
        """Return the normalized sum of each set's member embeddings, as its only view."""
        sets = inputs.sets
        embeddings = F.embedding(sets.members, self._get_embedding_table(inputs))
        sums = sum_segments(embeddings, sets.segment_ids, sets.known_counts.shape[0])
        pooled = normalize_vectors(sums)
        # The product is a copy: each output of an exported graph must be a distinct tensor.
        return SetEmbeddings(retrieval=pooled, views=pooled.unsqueeze(1), content=pooled * 1)

    def _get_embedding_table(self, inputs: PaddedInputs) -> Tensor:
        return self.embeddings if inputs.tables is None else inputs.tables


class SetAttention(nn.Module):
    """Multi-head attention of a set X over a set Y: SAT if Y is X, and CAT if it is X's partner.

        A_h = softmax(LN(X) Wq_h (LN(Y) Wk_h)ᵀ / √D)
        Z   = X + concat_h(A_h LN(Y) Wv_h) Wo
        X'  = LN(Z + FFN(Z))

    Args:
        dim: D, which is also the width of each head.
        head_count: H.
        dropout: Probability, after Wo and within FFN.
    """

    def __init__(self, dim: int, head_count: int, dropout: float) -> None:
        super().__init__()
        self.dim = dim
        self.head_count = head_count
        self.query_norm = nn.LayerNorm(dim)
        self.context_norm = nn.LayerNorm(dim)
        self.query = nn.Linear(dim, head_count * dim, bias=False)
        self.key = nn.Linear(dim, head_count * dim, bias=False)
        self.value = nn.Linear(dim, head_count * dim, bias=False)
        self.output = nn.Sequential(
            nn.Linear(head_count * dim, dim, bias=False), nn.Dropout(dropout)
        )
        self.feed_forward = build_feed_forward(dim, dropout)
        self.output_norm = nn.LayerNorm(dim)

    def forward(
        self, states: Tensor, context: Tensor, context_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return X', [B, N, D], and the attention weights A, [B, H, N, M].

        Args:
            states: X, [B, N, D].
            context: Y, [B, M, D].
            context_mask: [B, M], false at the padding of `context`.
        """
        query = self._split_heads(self.query(self.query_norm(states))) * self.dim**-0.5
        context = self.context_norm(context)
        key = self._split_heads(self.key(context))
        value = self._split_heads(self.value(context))
        padding_bias = torch.where(context_mask, 0.0, -1e9)[:, None, None, :]
        weights = (query @ key.transpose(2, 3) + padding_bias).softmax(-1)
        aggregated = states + self.output((weights @ value).transpose(1, 2).flatten(2))
        return self.output_norm(aggregated + self.feed_forward(aggregated)), weights

    def _split_heads(self, states: Tensor) -> Tensor:
        """Reshape `states` from [B, N, H * D] to [B, H, N, D]."""
        return states.unflatten(2, (self.head_count, self.dim)).transpose(1, 2)


def build_feed_forward(dim: int, dropout: float) -> nn.Module:
    """Return FFN(x) = W2 dropout(tanh(W1 x + b1)) + b2, with every width equal to `dim`."""
    return nn.Sequential(nn.Linear(dim, dim), nn.Tanh(), nn.Dropout(dropout), nn.Linear(dim, dim))


class SideEncoder(nn.Module):
    """The attention layers and the scoring head of one side, whose embeddings have width `dim`."""

    def __init__(self, dim: int, config: PaperModelConfig) -> None:
        super().__init__()
        self.attention = nn.ModuleList(
            SetAttention(dim, config.head_count, config.dropout) for _ in config.layers
        )
        self.static = nn.Sequential(build_feed_forward(dim, config.dropout), nn.LayerNorm(dim))
        self.dynamic = nn.LayerNorm(dim)
        self.score = nn.Linear(dim, 1)

    def sum_member_scores(self, sets: PaddedSets, states: Tensor) -> Tensor:
        """Return each set's sum of member scores, [B], given `states` [B, N, D] after attention."""
        squared_differences = (self.dynamic(states) - self.static(sets.embeddings)).square()
        return (self.score(squared_differences).squeeze(2) * sets.mask).sum(1)


class PaperModel(PaddedModel):
    """Scores a pair (L, R) by how far attention moves its members from their static embeddings.

        logit = mean over i in L and R of  w · (LN(h_i) − LN(FFN(x_i)))² + b

    x_i is member i's embedding, and h_i its state after the `SetAttention` layers. The two sides
    have separate weights.

    Args:
        initial_embeddings: [left nodes, D] and [right nodes, D].
        config: The attention layers, head count and dropout.
    """

    def __init__(self, initial_embeddings: list[Tensor], config: PaperModelConfig) -> None:
        super().__init__(initial_embeddings)
        self.layers = config.layers
        left_embeddings, right_embeddings = initial_embeddings
        self.left = SideEncoder(left_embeddings.shape[1], config)
        self.right = SideEncoder(right_embeddings.shape[1], config)

    def forward(self, inputs: PaddedInputs) -> Tensor:
        """Return the logit of each pair in `inputs`, [B]."""
        logits, _, _ = self._compute_logits_and_attention(inputs)
        return logits

    def compute_attention(self, inputs: PaddedInputs) -> CrossAttention:
        """Return the last CAT layer's weights for `inputs`, which must hold exactly one pair."""
        _, left_weights, right_weights = self._compute_logits_and_attention(inputs)
        return CrossAttention(left_weights[0].mean(0), right_weights[0].mean(0))

    def _compute_logits_and_attention(self, inputs: PaddedInputs) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits [B], and the CAT weights, left [B, H, N, M] and right [B, H, M, N]."""
        left, right = self.embed_padded_sets(inputs)
        left_states = left.embeddings
        right_states = right.embeddings
        layers = zip(self.layers, self.left.attention, self.right.attention, strict=True)
        for layer_type, left_layer, right_layer in layers:
            if layer_type == "x":
                next_left_states, left_weights = left_layer(left_states, right_states, right.mask)
                right_states, right_weights = right_layer(right_states, left_states, left.mask)
                left_states = next_left_states
            else:
                left_states, _ = left_layer(left_states, left_states, left.mask)
                right_states, _ = right_layer(right_states, right_states, right.mask)
        score_sums = self.left.sum_member_scores(left, left_states)
        score_sums = score_sums + self.right.sum_member_scores(right, right_states)
        member_counts = left.mask.float().sum(1) + right.mask.float().sum(1)
        return score_sums / member_counts.clamp(min=1), left_weights, right_weights
