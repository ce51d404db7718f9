"""Fitting the constants that scale an ensemble member's computed inputs.

Logarithms and neighbor means carry float32 rounding error, which differs between runtimes and batch
shapes. Dividing by the spread of a nearly constant column would amplify it into the prediction, so
every divisor has a lower bound.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hyperset_core.data.ragged import Ints
from hyperset_training.dhgnn.models.tabular_mlp import InputScaling

MIN_RELATIVE_SPREAD = 0.01
# A mean near 0 still has the rounding error of its terms, which are standardized.
MIN_MAGNITUDE = 0.25
BINS_PER_COLUMN = 8
MAX_BINNED_COLUMNS = 96


def compute_min_spread(values: Tensor) -> Tensor:
    """Return, elementwise, the smallest safe divisor for inputs of the magnitude of `values`."""
    return MIN_RELATIVE_SPREAD * values.abs().clamp(min=MIN_MAGNITUDE)


def compute_standard_scale(means: Tensor, spreads: Tensor) -> Tensor:
    """Return the factors that standardize columns with `means` and `spreads`; 0 if constant."""
    return (spreads > 1e-6) / spreads.maximum(compute_min_spread(means))


def fit_input_scaling(
    sample: Tensor, block_widths: list[int], numeric_flags: list[bool], exact_column_count: int
) -> InputScaling:
    """Return the scaling of a `TabularMLP`'s input.

    A numeric column is standardized and binned. The columns of any other block share one scale,
    which preserves their ratios.

    Args:
        sample: [nodes, columns].
        block_widths: The column count of each block.
        numeric_flags: Whether each block is numeric.
        exact_column_count: How many leading columns are copied from the graph's input, and so
            have no rounding error.
    """
    means = sample.mean(0)
    spreads = sample.std(0, correction=0)
    scales = []
    for block_means, block_spreads, is_numeric in zip(
        means.split(block_widths), spreads.split(block_widths), numeric_flags, strict=True
    ):
        if is_numeric:
            scales.append(compute_standard_scale(block_means, block_spreads))
        else:
            rms_spread = block_spreads.square().mean().sqrt()
            target_spread = min(1, 4 / len(block_means) ** 0.5)
            scales.append(target_spread / rms_spread.maximum(compute_min_spread(block_means)))
    binned_columns = np.flatnonzero(np.repeat(numeric_flags, block_widths))[:MAX_BINNED_COLUMNS]
    bins = _fit_bins(sample, binned_columns, exact_column_count)
    return InputScaling(means, torch.cat(scales), *bins)


def _fit_bins(
    sample: Tensor, columns: Ints, exact_column_count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the column, center and slope of a ramp between each two consecutive quantiles."""
    levels = np.linspace(0, 1, BINS_PER_COLUMN + 1)
    knots = np.quantile(sample.cpu().numpy()[:, columns], levels, 0)
    min_widths = 1e-4 * (knots[-1] - knots[0]) + 1e-6
    bin_indices, column_indices = np.nonzero(np.diff(knots, axis=0) > min_widths)
    lower = knots[bin_indices, column_indices]
    upper = knots[bin_indices + 1, column_indices]
    bin_columns = torch.as_tensor(columns[column_indices], device=sample.device)
    centers = sample.new_tensor((lower + upper) / 2)
    widths = sample.new_tensor(upper - lower)
    is_exact = bin_columns < exact_column_count
    slopes = 1 / torch.where(is_exact, widths, widths.maximum(compute_min_spread(centers)))
    padding = (0, 0 if len(bin_indices) else 1)  # a constant bin, so no exported axis is empty
    return F.pad(bin_columns, padding), F.pad(centers, padding), F.pad(slopes, padding)
