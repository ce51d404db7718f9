"""The default model: CATSETMAT's attention over packed sets, on the features of `pair_features`.

Shapes: B pairs, S = 2B sets, M members, E member pairs, H heads, V views, D embedding dimensions.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hyperset_core.bundle.manifest import PairCostModel
from hyperset_training.catsetmat.models.base import (
    CrossAttention,
    MatchingModel,
    PairInputs,
    SetEmbeddings,
)
from hyperset_training.catsetmat.models.pair_features import (
    MAX_ATTENDED_MEMBERS,
    MemberPairs,
    NodeTables,
    PairFeatureModelConfig,
    PairFeatures,
    compute_pair_features,
)
from hyperset_training.operators import normalize_vectors, scatter_add_rows, sum_segments

STATE_DIM = 48
MEMBER_PAIR_DIM = 16
OUTPUT_HIDDEN_DIM = 64
HEAD_COUNT = 4
MAX_ATTENTION_LOGIT = 15  # clamping saves the pass that finds each member's maximum logit


def aggregate_attention(
    exp_logits: Tensor, values: Tensor, member_indices: Tensor, member_count: int
) -> Tensor:
    """Return each member's softmax-weighted sum of `values`, [`member_count`, H].

    `exp_logits` and `values` are [2E, H], and `member_indices` [2E] assigns each row to a member.
    The softmax's denominator is increased by 1, so that a member can attend to nothing.
    """
    terms = torch.cat([exp_logits * values, exp_logits], 1)
    numerators, denominators = sum_segments(terms, member_indices, member_count).split(
        HEAD_COUNT, 1
    )
    return numerators / (1 + denominators)


class MemberPairAttention(nn.Module):
    """Attention between co-occurring members. Each member of a pair (i, j) attends to the other.

        (a_ij, v_ij, a_ji, v_ji) = W2 relu(W1 f_ij + U relu([h_i, h_j]))
        h_i' = h_i + W3 Σ_j exp(a_ij) v_ij / (1 + Σ_j exp(a_ij))

    f_ij is the member pair's features, h a member's state, and each a and v is [H].

    Args:
        feature_count: The width of f_ij.
        is_first_layer: Whether to omit the term U relu([h_i, h_j]).
    """

    def __init__(self, feature_count: int, is_first_layer: bool) -> None:
        super().__init__()
        self.feature_projection = nn.Linear(feature_count, MEMBER_PAIR_DIM)
        self.state_projection = (
            None if is_first_layer else nn.Linear(2 * STATE_DIM, MEMBER_PAIR_DIM, bias=False)
        )
        self.head_projection = nn.Linear(MEMBER_PAIR_DIM, 4 * HEAD_COUNT)
        self.output_projection = nn.Linear(HEAD_COUNT, STATE_DIM)

    def forward(self, states: Tensor, member_pairs: MemberPairs) -> tuple[Tensor, Tensor]:
        """Return h', [M, STATE_DIM], and exp(a) for each endpoint, [2E, H].

        Args:
            states: h, [M, STATE_DIM].
            member_pairs: The endpoints (i, j) and the features f_ij.
        """
        endpoints = member_pairs.endpoints
        hidden = self.feature_projection(member_pairs.features)
        if self.state_projection is not None:
            endpoint_states = states.relu().index_select(0, endpoints).view(-1, 2 * STATE_DIM)
            hidden = hidden + self.state_projection(endpoint_states)
        head_outputs = self.head_projection(hidden.relu()).view(-1, 2 * HEAD_COUNT)
        logits, values = head_outputs.split(HEAD_COUNT, 1)
        exp_logits = logits.clamp(max=MAX_ATTENTION_LOGIT).exp()
        messages = aggregate_attention(exp_logits, values, endpoints, states.shape[0])
        return states + self.output_projection(messages), exp_logits


class EncodedMembers(NamedTuple):
    """The output of `PairFeatureNetwork.encode_members`."""

    states: Tensor  # [M, STATE_DIM] after the attention layers
    set_contexts: Tensor  # [S, STATE_DIM] the term that a set adds to its members' initial states
    cross_exp_logits: Tensor | None  # [2E, H] of the last "x" layer, if there is one


class PairFeatureNetwork(nn.Module):
    """The trained part of `PairFeatureModel`, which maps `PairFeatures` to logits.

        h_i   = Wm m_i + Wc_side(i) p,  followed by the `MemberPairAttention` layers
        z_X   = Σ_{i in X} relu(h_i) / √(1 + |X|)
        logit = MLP([p, z_L, z_R])

    p is the features of the pair (L, R), and m_i those of member i.

    Args:
        config: The attention layers and the feature widths.
    """

    def __init__(self, config: PairFeatureModelConfig) -> None:
        super().__init__()
        self.layers = config.layers
        self.member_projection = nn.Linear(config.member_feature_count, STATE_DIM)
        self.context_projection = nn.Linear(config.pair_feature_count, 2 * STATE_DIM)
        self.attention = nn.ModuleList(
            MemberPairAttention(config.member_pair_feature_count, is_first_layer=depth == 0)
            for depth in range(len(config.layers))
        )
        self.head = nn.Sequential(
            nn.Linear(config.pair_feature_count + 2 * STATE_DIM, OUTPUT_HIDDEN_DIM),
            nn.ReLU(),
            nn.Linear(OUTPUT_HIDDEN_DIM, 1),
        )

    def forward(self, features: PairFeatures) -> Tensor:
        """Return the logit of each pair in `features`, [B]."""
        states, set_contexts, _ = self.encode_members(features)
        sums = scatter_add_rows(torch.zeros_like(set_contexts), features.segment_ids, states.relu())
        pooled = sums / features.pooling_divisors
        return self.head(torch.cat([features.pairs, pooled.view(-1, 2 * STATE_DIM)], 1)).view(-1)

    def encode_members(self, features: PairFeatures) -> EncodedMembers:
        """Return the state h of each member in `features` after the attention layers."""
        set_contexts = self.context_projection(features.pairs).view(-1, STATE_DIM)
        states = self.member_projection(features.members)
        states = states + set_contexts.index_select(0, features.segment_ids)
        cross_exp_logits = None
        for layer_type, attention in zip(self.layers, self.attention, strict=True):
            if layer_type == "x":
                states, cross_exp_logits = attention(states, features.cross_set_pairs)
            else:
                states, _ = attention(states, features.within_set_pairs)
        return EncodedMembers(states, set_contexts, cross_exp_logits)


class PairFeatureModel(MatchingModel[NodeTables]):
    """logit = `PairFeatureNetwork`(`compute_pair_features`(sets, tables)).

    Args:
        config: The attention layers, and the numbers of views and of count channels.
    """

    def __init__(self, config: PairFeatureModelConfig) -> None:
        super().__init__()
        self.config = config
        self.layers = config.layers
        self.network = PairFeatureNetwork(config)
        self.cost_model = PairCostModel(
            3, 0.3 + 0.3 * config.scored_view_count, 0.05 * len(config.layers), MAX_ATTENDED_MEMBERS
        )

    def forward(self, inputs: PairInputs[NodeTables]) -> Tensor:
        """Return the logit of each pair in `inputs`, [B]."""
        return self.network(compute_pair_features(inputs, self.config))

    def compute_attention(self, inputs: PairInputs[NodeTables]) -> CrossAttention:
        """Return the last "x" layer's weights for `inputs`, which must hold exactly one pair."""
        features = compute_pair_features(inputs, self.config)
        exp_logits = self.network.encode_members(features).cross_exp_logits
        if exp_logits is None or features.cross_set_pairs is None:
            raise ValueError(f"Cross-attention needs an 'x' in layers, got {self.layers!r}.")
        endpoints = features.cross_set_pairs.endpoints
        member_count = inputs.sets.members.shape[0]
        denominators = 1 + sum_segments(exp_logits, endpoints, member_count)
        weights = exp_logits / denominators.index_select(0, endpoints)
        flat_indices = endpoints * member_count + endpoints.view(-1, 2).flip(1).reshape(-1)
        flat_weights = sum_segments(weights, flat_indices, member_count * member_count).mean(1)
        matrix = flat_weights.view(member_count, member_count)
        left_count = inputs.sets.known_counts[0]
        return CrossAttention(matrix[:left_count, left_count:], matrix[left_count:, :left_count])

    def embed_sets(self, inputs: PairInputs[NodeTables]) -> SetEmbeddings:
        """Return each set's embeddings. `inputs` must have content embeddings for all views."""
        sets, tables = inputs
        embeddings = tables.embeddings.index_select(0, sets.members)
        if self.config.view_count > self.config.scored_view_count:
            extra_embeddings = tables.extra_embeddings.index_select(0, sets.members).float()
            embeddings = torch.cat([embeddings, extra_embeddings], 1)
        sums = scatter_add_rows(sets.content_embeddings, sets.segment_ids, embeddings)
        views = normalize_vectors(sums)
        content_views = views[:, 2:] if self.config.view_count > 2 else views
        return SetEmbeddings(
            retrieval=normalize_vectors(views[:, :2].sum(1)),
            views=views,
            content=content_views.flatten(1),
        )
