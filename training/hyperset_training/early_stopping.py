"""Early stopping."""

import numpy as np
import torch


class EarlyStopping:
    """Tracks the best validation score of `network`, and keeps a copy of its weights.

    `patience` is the number of checks without improvement after which training stops.
    """

    def __init__(self, network: torch.nn.Module, patience: int) -> None:
        self._network = network
        self._patience = patience
        self._best_weights: dict[str, torch.Tensor] = {}
        self._best_score = -np.inf
        self._check_count = 0
        self.best_check_number = 0  # counts from 1

    def should_stop(self, score: float) -> bool:
        """Record `score`, where higher is better, and return whether training should stop."""
        self._check_count += 1
        if score > self._best_score or not self._best_weights:
            self._best_score = score
            self.best_check_number = self._check_count
            self._best_weights = {
                name: tensor.clone() for name, tensor in self._network.state_dict().items()
            }
        return self._check_count - self.best_check_number >= self._patience

    def restore_best_weights(self) -> None:
        """Load the best weights, if a score was recorded, and set evaluation mode."""
        self._network.load_state_dict(self._best_weights or self._network.state_dict())
        self._network.eval()
