"""Products with a constant matrix, against dense ones."""

import pytest
import torch
from scipy import sparse

from hyperset_core.options import Device
from hyperset_training.dhgnn.device_matrix import DeviceMatrix
from hyperset_training.run import TrainingRun


@pytest.mark.parametrize("density", [0.05, 0.5])
def test_product_matches_dense_values_and_gradients(density):
    matrix = sparse.random_array((30, 20), density=density, format="csr", dtype="f", rng=0)
    rows = torch.randn(20, 3, requires_grad=True)
    output_gradient = torch.randn(30, 3)
    device_matrix = DeviceMatrix(matrix, TrainingRun.from_seed(0, Device.CPU))
    dense = torch.tensor(matrix.toarray())
    torch.testing.assert_close(device_matrix.multiply_rows(rows), dense @ rows)
    [gradient] = torch.autograd.grad(device_matrix.multiply_rows(rows), rows, output_gradient)
    torch.testing.assert_close(gradient, dense.T @ output_gradient)

    identity = torch.eye(20, requires_grad=True)
    after_dropout = device_matrix.multiply_rows(identity, dropout=0.5)
    assert 0 < after_dropout.count_nonzero() < matrix.nnz
    torch.testing.assert_close(after_dropout, 2 * dense * (after_dropout != 0))
    [gradient] = torch.autograd.grad(after_dropout, identity, dense)
    torch.testing.assert_close(gradient, after_dropout.T @ dense)
