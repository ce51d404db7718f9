"""The initial embeddings and the contrastive gradient, against dense references."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import sparse

from hyperset_core.data.ragged import Ragged
from hyperset_core.options import Device
from hyperset_training.catsetmat.embeddings import compute_contrastive_gradient
from hyperset_training.matrices import build_incidence_matrix, compute_spectral_embedding
from hyperset_training.run import TrainingRun


def test_contrastive_gradient_matches_autograd():
    run = TrainingRun.from_seed(0, Device.CPU)
    sets = Ragged.from_rows([[0, 3], [3], [1, 0, 4], [5], [6, 5], [8]])
    idf = run.rng.random(9, np.float32) + 1
    weights = np.array([0.5, 1, 2], np.float32)
    table = torch.randn(9, 4, requires_grad=True)
    pooled = torch.as_tensor(build_incidence_matrix(sets).toarray() * idf) @ table
    left, right = F.normalize(pooled).chunk(2)
    logits = left @ right.T / 0.8
    targets = torch.arange(3)
    losses = sum(
        F.cross_entropy(matrix, targets, reduction="none") for matrix in (logits, logits.T)
    )
    (losses @ torch.as_tensor(weights)).backward()
    rows, gradient = compute_contrastive_gradient(table.detach(), sets, idf, weights, 0.8, run)
    assert rows.tolist() == [0, 1, 3, 4, 5, 6, 8]
    torch.testing.assert_close(gradient, table.grad[rows])


@pytest.mark.parametrize("rank", [0, 3, 30])
def test_spectral_embedding_matches_dense_svd(rank):
    rng = np.random.default_rng(0)
    matrix = (rng.normal(size=(50, rank)) * 0.8 ** np.arange(rank)) @ rng.normal(size=(rank, 40))
    _, singular_values, vectors = np.linalg.svd(matrix)
    expected = vectors[:6].T * singular_values[:6]
    embeddings = compute_spectral_embedding(sparse.csr_array(matrix), 6, 0)
    assert embeddings.shape == (40, 6)
    assert embeddings @ embeddings.T == pytest.approx(expected @ expected.T, abs=0.02)


def test_spectral_embedding_keeps_small_singular_values_beside_a_large_one():
    singular_values = np.append(300, np.linspace(2, 1, 19))
    embeddings = compute_spectral_embedding(sparse.diags_array(singular_values).tocsr(), 20, 0)
    assert np.linalg.norm(embeddings, axis=0) == pytest.approx(singular_values, rel=0.01)
