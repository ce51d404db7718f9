"""The linear projection of the encoded features to the few columns that networks read."""

from typing import NamedTuple

import numpy as np

from hyperset_core.data.ragged import Floats
from hyperset_core.features.columns import GROUP_PREFIX, NUMERIC_MODALITY
from hyperset_training.feature_scaling import MAX_SHORT_VECTOR_DIM
from hyperset_training.features import FittedFeatures
from hyperset_training.matrices import compute_truncated_svd

MAX_NUMERIC_COLUMNS = 128  # that the projection copies unchanged
MAX_UNREDUCED_DIM = 2 * MAX_SHORT_VECTOR_DIM
SVD_COMPONENT_COUNT = 128  # to which the projection reduces the other columns
MAX_SVD_NODES = 20_000


class ProjectionBasis(NamedTuple):
    matrix: Floats  # [encoded columns, projected features], with orthonormal columns
    numeric_count: int  # the leading projected features, which are unchanged numeric columns


def fit_projection_basis(
    features: FittedFeatures, omits_group_ids: bool, seed: int
) -> ProjectionBasis:
    """Return a basis that copies the numeric columns, and reduces the others if they are many.

    Args:
        features: The encoded features of the stored nodes, which are in random order.
        omits_group_ids: Whether to omit each group column with many ids, which a network overfits.
        seed: The seed of the truncated SVD.
    """
    encoder = features.encoder
    numeric_mask = np.zeros(encoder.width, bool)
    keep_mask = np.ones(encoder.width, bool)
    for name, modality in encoder.modalities.items():
        if modality.dense and (name == NUMERIC_MODALITY or modality.dim <= MAX_UNREDUCED_DIM):
            numeric_mask[encoder.column_slices[name]] = True
        elif name.startswith(GROUP_PREFIX) and omits_group_ids:
            keep_mask[encoder.column_slices[name]] = False
    numeric_columns = np.flatnonzero(numeric_mask)[:MAX_NUMERIC_COLUMNS]
    other_columns = np.setdiff1d(np.flatnonzero(keep_mask), numeric_columns)
    if len(other_columns) <= MAX_UNREDUCED_DIM:
        components = np.eye(len(other_columns), dtype=np.float32)
    else:
        dense_columns, sparse_columns, _ = features.encoded
        matrix = features.matrix if sparse_columns.nnz else dense_columns
        sample = matrix[:MAX_SVD_NODES][:, other_columns]
        components = compute_truncated_svd(sample, SVD_COMPONENT_COUNT, seed)[1]
    numeric_count = len(numeric_columns)
    projected_dim = numeric_count + components.shape[1]
    basis = np.zeros((encoder.width, max(1, projected_dim)), np.float32)
    basis[numeric_columns, np.arange(numeric_count)] = 1
    basis[other_columns, numeric_count:projected_dim] = components
    return ProjectionBasis(basis, numeric_count)
