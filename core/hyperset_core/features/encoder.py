"""Scaling of raw modality blocks into the feature columns that a model reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hyperset_core.data.ragged import Bools, Floats, Ints, compute_offsets
from hyperset_core.features.blocks import ModalityBlock

MAX_Z_SCORE = 6  # standard deviations


@dataclass(frozen=True)
class Modality:
    """A group of columns. A dense one is standardized, and a sparse one is L2-normalized."""

    name: str
    start: int  # the index of its first raw column
    dim: int
    dense: bool
    weight: float = 1  # its L2 norm after scaling; for a dense modality, on average

    @property
    def raw_column_slice(self) -> slice:
        """A dense modality ends with a presence column, to distinguish missing from average."""
        width = self.dim + 1 if self.dense else self.dim
        return slice(self.start, self.start + width)


class EncodedFeatures(NamedTuple):
    dense: Floats  # [nodes, the dense modalities' columns]
    sparse: Any  # [nodes, the sparse modalities' columns], as CSR
    has_features: Bools  # [nodes], whether a node has any usable feature

    @property
    def matrix(self) -> Any:
        """The dense and then the sparse columns, as one CSR matrix."""
        return sparse.hstack([sparse.csr_array(self.dense), self.sparse], "csr")


class FeatureEncoder:
    """Applies the scaling that was fitted in training."""

    def __init__(
        self, modalities: Sequence[Modality], shift: NDArray[np.float64], scale: NDArray[np.float64]
    ) -> None:
        """`shift` and `scale` are [raw columns]. A column whose scale is 0 is dropped."""
        self.modalities = {modality.name: modality for modality in modalities}
        self.shift = shift
        self.scale = scale
        self.column_slices: dict[str, slice] = {}  # output columns by modality, dense ones first
        self.width = 0
        self.dense_width = 0
        for modality in sorted(modalities, key=lambda modality: not modality.dense):
            column_count = int(np.count_nonzero(scale[modality.raw_column_slice]))
            self.column_slices[modality.name] = slice(self.width, self.width + column_count)
            self.width += column_count
            if modality.dense:
                self.dense_width += column_count
        # For each raw column, its index among the retained columns of its modality.
        self._output_indices = {
            modality.name: np.cumsum(scale[modality.raw_column_slice] != 0) - 1
            for modality in modalities
        }

    def encode(self, blocks: Mapping[str, ModalityBlock]) -> EncodedFeatures:
        """Return the scaled features of `blocks`, which has one entry for each modality."""
        node_count = len(next(iter(blocks.values())).presence_mask)
        dense = np.zeros((node_count, self.dense_width), np.float32)
        has_dense_features = np.zeros(node_count, bool)
        entries = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))]
        for name, modality in self.modalities.items():
            if modality.dense:
                dense[:, self.column_slices[name]] = self._scale_dense(modality, blocks[name])
                has_dense_features |= blocks[name].presence_mask
            else:
                entries.append(self._scale_sparse(modality, sparse.csr_array(blocks[name].values)))
        rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
        order = rows.argsort(kind="stable")
        row_sizes = np.bincount(rows, minlength=node_count)
        sparse_matrix = sparse.csr_array(
            (values[order], columns[order], compute_offsets(row_sizes)),
            (node_count, self.width - self.dense_width),
        )
        return EncodedFeatures(dense, sparse_matrix, has_dense_features | (row_sizes > 0))

    def _scale_dense(self, modality: Modality, block: ModalityBlock) -> Floats:
        """Return the clipped z-scores of `block` and its presence column, zero where absent."""
        scale = self.scale[modality.raw_column_slice]
        shift = self.shift[modality.raw_column_slice]
        columns = np.flatnonzero(scale[:-1])
        values = block.values.toarray() if sparse.issparse(block.values) else block.values
        z_scores = (values[:, columns] - shift[columns]) * scale[columns]
        scaled = z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        scaled /= np.sqrt(len(columns) or 1) / modality.weight
        presence_scale = scale[-1]
        if presence_scale:
            scaled = np.column_stack([scaled, np.full(len(scaled), presence_scale)])
        return scaled * block.presence_mask[:, None]

    def _scale_sparse(self, modality: Modality, matrix: Any) -> tuple[Ints, Ints, Floats]:
        """Return the row, sparse output column and normalized value of each entry of `matrix`."""
        values = matrix.data * self.scale[modality.raw_column_slice][matrix.indices]
        keep_mask = values != 0
        rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))[keep_mask]
        values = values[keep_mask]
        values /= np.sqrt(np.bincount(rows, values**2))[rows] / modality.weight
        first_column = self.column_slices[modality.name].start - self.dense_width
        columns = self._output_indices[modality.name][matrix.indices[keep_mask]] + first_column
        return rows, columns, values.astype(np.float32)
