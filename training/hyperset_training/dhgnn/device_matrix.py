"""Constant matrices on a device, with sparse products that are fast forward and backward."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from hyperset_training.run import TrainingRun

DENSITY_THRESHOLD = 0.1  # from this fraction of nonzero entries, a dense product is faster

type CsrIndices = tuple[Tensor, Tensor]  # row offsets and column indices


class _SparseProduct(torch.autograd.Function):
    """`matrix @ rows`, given the transpose, which torch would otherwise build at every step."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, transpose: Tensor, rows: Tensor) -> Tensor:
        context.transpose = transpose
        return matrix @ rows

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, context.transpose @ gradient


class DeviceMatrix:
    """A constant `matrix`, either a NumPy array or a CSR array, on `run.device`."""

    def __init__(self, matrix: Any, run: TrainingRun) -> None:
        self._run = run
        self._matrix = matrix
        is_csr = sparse.issparse(matrix)
        self._is_dense = not is_csr or matrix.nnz >= DENSITY_THRESHOLD * np.prod(matrix.shape)
        if self._is_dense:
            self._values = run.to_tensor(matrix.toarray() if is_csr else matrix)
        else:
            self._values = run.to_tensor(matrix.data)
            self._indices = self._to_csr_indices(matrix)
            self._tensor = _build_csr_tensor(self._indices, self._values, matrix.shape)

    def _to_csr_indices(self, matrix: sparse.csr_array) -> CsrIndices:
        return self._run.to_tensor(matrix.indptr).int(), self._run.to_tensor(matrix.indices).int()

    @cached_property
    def _transpose_layout(self) -> tuple[CsrIndices, Tensor]:
        """The indices of the transpose, and the permutation that gives its values."""
        matrix = self._matrix
        entry_indices = sparse.csr_array(
            (np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape
        )
        transpose = entry_indices.T.tocsr()
        return self._to_csr_indices(transpose), self._run.to_tensor(transpose.data)

    def _build_transpose(self, values: Tensor) -> Tensor:
        indices, permutation = self._transpose_layout
        return _build_csr_tensor(indices, values[permutation], self._matrix.shape[::-1])

    @cached_property
    def _transpose(self) -> Tensor:
        return self._build_transpose(self._values)

    def multiply_rows(self, rows: Tensor, dropout: float = 0) -> Tensor:
        """Return the matrix times `rows` [columns, dim], with `dropout` on the matrix's entries."""
        values = apply_dropout(self._values, dropout)
        if self._is_dense:
            return values @ rows
        if dropout:
            matrix = _build_csr_tensor(self._indices, values, self._matrix.shape)
            return _SparseProduct.apply(matrix, self._build_transpose(values), rows)
        if rows.requires_grad and torch.is_grad_enabled():
            return _SparseProduct.apply(self._tensor, self._transpose, rows)
        return self._tensor @ rows


def _build_csr_tensor(indices: CsrIndices, values: Tensor, shape: tuple[int, int]) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # torch warns that CSR tensors are in beta
        return torch.sparse_csr_tensor(*indices, values, shape)


def apply_dropout(values: Tensor, rate: float) -> Tensor:
    """Return `values` after dropout at `rate`. They must not require a gradient.

    On a CPU this is several times faster than torch's dropout.
    """
    if not rate:
        return values
    return torch.rand_like(values).ge_(rate).mul_(values).div_(1 - rate)
