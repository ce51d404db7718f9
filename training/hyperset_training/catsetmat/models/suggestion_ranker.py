"""The network that ranks candidate members of a set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class SuggestionRankerConfig:
    """The architecture of `SuggestionRanker`."""

    hidden_dim: int = 48
    logit_offset: int = 4  # starts the probabilities low, as few candidates are positive
    uses_event_features: bool = False  # whether its input ends with the features of an event log


class SuggestionRanker(nn.Module):
    """Scores a candidate node with features x as a member of the left set and of the right set.

        logits = W2 relu(W1 (x − feature_mean) + b1) + b2 − logit_offset

    Args:
        feature_mean: [features], over the training candidates.
        config: The hidden width and the logit offset.
    """

    feature_mean: Tensor

    def __init__(self, feature_mean: Tensor, config: SuggestionRankerConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("feature_mean", feature_mean)
        self.layers = nn.Sequential(
            nn.Linear(len(feature_mean), config.hidden_dim),
            nn.ReLU(),
            nn.Linear(config.hidden_dim, 2),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return the logits [candidates, sides] of `features` [candidates, features]."""
        return self.layers(features - self.feature_mean) - self.config.logit_offset


def merge_rankers(rankers: Sequence[SuggestionRanker]) -> SuggestionRanker:
    """Return one wider ranker whose logits are the mean of those of `rankers`.

    They must have equal configs and feature means.
    """
    first = rankers[0]
    config = replace(first.config, hidden_dim=len(rankers) * first.config.hidden_dim)
    merged = SuggestionRanker(first.feature_mean, config)
    states = [ranker.layers.state_dict() for ranker in rankers]
    merged.layers.load_state_dict(
        {
            "0.weight": torch.cat([state["0.weight"] for state in states]),
            "0.bias": torch.cat([state["0.bias"] for state in states]),
            "2.weight": torch.cat([state["2.weight"] for state in states], 1) / len(states),
            "2.bias": torch.stack([state["2.bias"] for state in states]).mean(0),
        }
    )
    return merged
