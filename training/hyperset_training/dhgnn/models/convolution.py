"""Hypergraph convolution: from members to hyperedges, and from hyperedges to the node."""

import torch
from torch import Tensor, nn

MAX_VERTEX_SCORE = 1.5
MIN_MEAN_GATE = 0.2  # below exp(-MAX_VERTEX_SCORE), so it bounds only an empty hyperedge's divisor


class VertexConvolution(nn.Module):
    """Reduces the k members X of a hyperedge to one vector.

        T_i = softmax(x_i W_i + b_i),    e = (wᵀ T) X

    T is a k×k transform, each of whose rows has its own linear map. The paper applies a 1-D
    convolution to T·X. That convolution is a weight vector w, so T·X is never materialized.

    Args:
        dim: The size of a member's state.
        member_count: k.
    """

    def __init__(self, dim: int, member_count: int) -> None:
        super().__init__()
        bound = dim**-0.5
        self.row_weights = nn.Parameter(
            torch.empty(member_count, dim, member_count).uniform_(-bound, bound)
        )
        self.bias = nn.Parameter(torch.zeros(member_count, 1, member_count))
        self.kernel_offsets = nn.Parameter(torch.zeros(member_count))

    @property
    def kernel(self) -> Tensor:
        """w, [k]. Weight decay moves it toward the uniform mean."""
        return (1 + self.kernel_offsets) / len(self.kernel_offsets)

    def forward(self, member_states: Tensor) -> Tensor:
        """Return [hyperedges, dim] for `member_states` [hyperedges, k, dim]."""
        logits = member_states.transpose(0, 1) @ self.row_weights + self.bias
        transform = logits.softmax(2)  # [k, hyperedges, k]
        weights = (self.kernel[:, None, None] * transform).sum(0)
        return (weights[:, None] @ member_states)[:, 0]


class VertexAttention(nn.Module):
    """A vertex convolution for weighted members in any order and number.

        e = Σ_i w_i g_i x_i / Σ_i w_i g_i,    g_i = exp(c tanh(x_i W + b)) for each head

    As in `VertexConvolution`, the weights are a softmax of scores of the members alone. So e is a
    ratio of two linear means, which a sparse product computes, and a sample estimates. The bound
    c = `MAX_VERTEX_SCORE` keeps one member's term from dominating the rounding error of a mean.

    Args:
        dim: The size of a member's state, a multiple of `head_count`.
        head_count: The number of slices of a state that have their own weights.
    """

    head_expansion: Tensor  # [heads, dim], 1 where a head owns a dimension

    def __init__(self, dim: int, head_count: int) -> None:
        super().__init__()
        self.scorer = nn.Linear(dim, head_count)
        nn.init.zeros_(self.scorer.weight)
        head_expansion = torch.eye(head_count).repeat_interleave(dim // head_count, 1)
        self.register_buffer("head_expansion", head_expansion)

    def compute_messages(self, states: Tensor) -> Tensor:
        """Return [g x, g], as [members, dim + heads], for `states` [members, dim]."""
        gates = (MAX_VERTEX_SCORE * self.scorer(states).tanh()).exp()
        return torch.cat([states * (gates @ self.head_expansion), gates], 1)

    def forward(self, mean_messages: Tensor) -> Tensor:
        """Return e, [nodes, slots, dim], from the weighted means of `compute_messages`."""
        head_count, dim = map(int, self.head_expansion.shape)
        gated_means, mean_gates = mean_messages.split([dim, head_count], 2)
        return gated_means * (
            mean_gates.clamp(min=MIN_MEAN_GATE).reciprocal() @ self.head_expansion
        )


class HyperedgeAttention(nn.Module):
    """Weights a node's hyperedges: a = softmax(MLP(e)) over the occupied slots.

    Args:
        dim: The size of a hyperedge's vector e.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.scorer = nn.Sequential(nn.Linear(dim, dim // 4), nn.ReLU(), nn.Linear(dim // 4, 1))

    def forward(self, vectors: Tensor, slot_mask: Tensor | None = None) -> Tensor:
        """Return the weights [nodes, slots], which are all 0 for a node with no hyperedge.

        Args:
            vectors: [nodes, slots, dim].
            slot_mask: [nodes, slots], true where a slot holds a hyperedge. None means all.
        """
        scores = self.scorer(vectors)[..., 0]
        if slot_mask is None:
            return scores.softmax(1)
        return scores.masked_fill(~slot_mask, -1e30).softmax(1) * slot_mask


class HypergraphLayer(nn.Module):
    """One DHGNN layer: h = relu(W Σ_j a_j e_j + b), where e_j is a vertex convolution.

    Args:
        dim: The size of the input and output states.
        sizes_by_type: The slot count and member count of each hyperedge type.
        is_last: Whether to omit W, b and relu. The last layer's linear map is the classifier.
        dropout: The dropout rate before W.
    """

    def __init__(
        self, dim: int, sizes_by_type: dict[str, tuple[int, int]], is_last: bool, dropout: float
    ) -> None:
        super().__init__()
        self.vertex_convolutions = nn.ModuleDict(
            {
                hyperedge_type: VertexConvolution(dim, member_count)
                for hyperedge_type, (_, member_count) in sizes_by_type.items()
            }
        )
        self.attention = HyperedgeAttention(dim)
        self.output_map = nn.Sequential()
        if not is_last:
            self.output_map.extend([nn.Dropout(dropout), nn.Linear(dim, dim), nn.ReLU()])

    def freeze_as_mean_pooling(self) -> None:
        """Fix both convolutions' parameters at 0, where every softmax is uniform."""
        for module in (self.vertex_convolutions, self.attention):
            for parameter in module.parameters():
                nn.init.zeros_(parameter).requires_grad_(False)

    def forward(self, vectors: Tensor, slot_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next states [nodes, dim] and the attention weights [nodes, slots].

        Args:
            vectors: [nodes, slots, dim], the outputs of `vertex_convolutions`.
            slot_mask: [nodes, slots], true where a slot holds a hyperedge.
        """
        weights = self.attention(vectors, slot_mask)
        return self.output_map((weights[:, None] @ vectors)[:, 0]), weights
