"""Two baselines of the CATSETMAT paper. They take the same inputs as the `paper` model."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hyperset_training.catsetmat.models.paper import PaddedInputs, PaddedModel

FSPOOL_PIECE_COUNT = 20


class HyperSagnn(PaddedModel):
    """Hyper-SAGNN (Zhang et al.): logit = meanᵢ(w · (dynamicᵢ - staticᵢ)² + b).

    The mean is over the members of both sets. dynamicᵢ is member i's attention over all the other
    members, and staticᵢ is a function of its embedding only.
    """

    def __init__(self, initial_embeddings: list[Tensor], heads: int, dropout: float) -> None:
        super().__init__(initial_embeddings)
        dim = initial_embeddings[0].shape[1]
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 3 * heads * dim, False))
        self.dynamic, self.static = (
            nn.Sequential(nn.Linear(width, dim), nn.Tanh(), nn.Dropout(dropout), nn.LayerNorm(dim))
            for width in (heads * dim, dim)
        )
        self.head = nn.Linear(dim, 1)

    def forward(self, inputs: PaddedInputs) -> Tensor:
        left, right = self.embed_padded_sets(inputs)
        members = torch.cat([left.embeddings, right.embeddings], 1)
        mask = torch.cat([left.mask, right.mask], 1)
        attention_mask = mask[:, None, None] & ~torch.eye(
            mask.shape[1], dtype=torch.bool, device=mask.device
        )
        query, key, value = (
            self.project(members).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        aggregated = (
            F.scaled_dot_product_attention(query, key, value, attention_mask)
            .transpose(1, 2)
            .flatten(2)
        )
        scores = self.head((self.dynamic(aggregated) - self.static(members)).square())[..., 0]
        return (scores * mask).sum(1) / mask.sum(1).clamp(min=1)


def apply_sort_pooling(members: Tensor, mask: Tensor, knots: Tensor) -> Tensor:
    """Return the [B, D] FSPool of `members`: sorted features, weighted by a function of rank.

    `members` is [B, N, D], with the padding last, and `mask` is [B, N]. `knots` is [pieces + 1, D],
    and defines the piecewise linear weight function.
    """
    sorted_features = members.masked_fill(~mask[..., None], -1e9).sort(1, descending=True).values
    relative_ranks = torch.arange(mask.shape[1], device=mask.device) / (
        mask.sum(1, True) - 1
    ).clamp(min=1)
    knot_distances = relative_ranks[..., None] * (len(knots) - 1) - torch.arange(
        len(knots), device=mask.device
    )
    return (sorted_features * mask[..., None] * ((1 - knot_distances.abs()).relu() @ knots)).sum(1)


class FsPool(PaddedModel):
    """FSPool: logit = MLP([l, r, l * r]), where l and r are the sort-pooled sets."""

    def __init__(self, initial_embeddings: list[Tensor], heads: int, dropout: float) -> None:
        super().__init__(initial_embeddings)
        dim = initial_embeddings[0].shape[1]
        self.knots = nn.Parameter(0.3 + 0.05 * torch.randn(2, FSPOOL_PIECE_COUNT + 1, dim))
        self.head = nn.Sequential(
            nn.Linear(3 * dim, heads * dim),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(heads * dim, 1),
        )

    def forward(self, inputs: PaddedInputs) -> Tensor:
        left, right = (
            apply_sort_pooling(*side, self.knots[side_index])
            for side_index, side in enumerate(self.embed_padded_sets(inputs))
        )
        return self.head(torch.cat([left, right, left * right], 1))[:, 0]
