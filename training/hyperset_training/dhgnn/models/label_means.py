"""Label means from label sums, for stored nodes and for new nodes."""

from typing import NamedTuple

from torch import Tensor

PRIOR_WEIGHT = 1  # in labels


class LabelMeans(NamedTuple):
    deviations: Tensor  # [nodes, slots, label columns]: the mean less the prior; 0 with no label
    log_weights: Tensor  # [nodes, slots]


def compute_label_means(sums: Tensor, prior: Tensor) -> LabelMeans:
    """Return the means of `sums` [nodes, slots, label columns + 1], shrunk toward `prior`.

    The last column of `sums` is the total weight of the labels. `prior` is [label columns].
    """
    weights = sums[:, :, -1:]
    deviations = (sums[:, :, :-1] - weights * prior) / (weights + PRIOR_WEIGHT)
    return LabelMeans(deviations, (weights[:, :, 0] + 1).log())
