"""The output heads, from an ensemble's combined logits [nodes, outputs] to its predictions.

Each also takes `parameters`, the `head_parameters` of each node's calibration.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

MAX_EXPONENT = 30  # keeps sinh finite in float32


class SoftmaxHead(nn.Module):
    def forward(self, logits: Tensor, parameters: None) -> Tensor:
        return logits.softmax(1)


class SigmoidHead(nn.Module):
    def forward(self, logits: Tensor, parameters: None) -> Tensor:
        return logits.sigmoid()


@dataclass(frozen=True)
class TargetScale:
    """The map from a standardized value z to a target: origin + unit · g(mean + spread · z)."""

    origin: float
    unit: float
    is_skewed: bool  # whether g is sinh, and not the identity
    mean: float
    spread: float
    z_range: tuple[float, float]  # the bounds of z in a prediction
    minimum: float  # the lower bound of a prediction


class IntervalHead(nn.Module):
    """Gives [nodes, 3]: a value and the bounds of its interval, in the units of `scale`."""

    def __init__(self, scale: TargetScale) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, logits: Tensor, parameters: Tensor) -> Tensor:
        """`parameters` is [nodes, 3]: the value's factor after g, and the two offsets of z."""
        scale = self.scale
        standardized = torch.cat([logits, logits + parameters[:, 1:]], 1).clamp(*scale.z_range)
        values = scale.mean + scale.spread * standardized
        if scale.is_skewed:
            values = values.clamp(-MAX_EXPONENT, MAX_EXPONENT)
            values = (values.exp() - (-values).exp()) / 2  # ONNX Runtime has no float64 Sinh
        value = values[:, :1] * parameters[:, :1]
        columns = [value, values[:, 1:2].minimum(value), values[:, 2:].maximum(value)]
        return (scale.origin + scale.unit * torch.cat(columns, 1)).clamp(min=scale.minimum)
