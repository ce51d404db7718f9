"""Sparse-matrix views of sets, and embeddings of them."""

import numpy as np
from scipy import sparse

from hyperset_core.data.ragged import Floats, Ints, Ragged
from hyperset_core.features.tfidf import compute_idf

OVERSAMPLING = 10  # basis vectors beyond the requested dimension
SUBSPACE_ITERATIONS = 5
GRAM_CHUNK_ROWS = 4_096  # converted to float64 at a time
MIN_RELATIVE_EIGENVALUE = 1e-14  # smaller ones are rounding noise


def build_incidence_matrix(sets: Ragged, columns: int | None = None) -> sparse.csr_array:
    """Return the binary [sets, columns] matrix of `sets`. `columns` defaults to the max id + 1."""
    column_count = int(sets.values.max(initial=-1)) + 1 if columns is None else columns
    ones = np.ones(len(sets.values), np.float32)
    return sparse.csr_array((ones, sets.values, sets.offsets), (len(sets), column_count))


def to_compact_csr(matrix: sparse.sparray) -> sparse.csr_array:
    """Return `matrix` in CSR format, with float32 values and int32 indices."""
    csr = sparse.csr_array(matrix, dtype=np.float32)
    return sparse.csr_array((csr.data, *sparse.safely_cast_index_arrays(csr)), csr.shape)


def normalize_sparse_rows(matrix: sparse.sparray) -> sparse.csr_array:
    """Return a copy of the float `matrix` whose nonzero rows have an L2 norm of 1."""
    csr = sparse.csr_array(matrix, copy=True)
    rows = np.arange(csr.shape[0]).repeat(np.diff(csr.indptr))
    norms = np.sqrt(np.bincount(rows, csr.data**2))
    csr.data /= np.where(norms > 0, norms, 1)[rows]
    return csr


def compute_tf_idf(matrix: sparse.csr_array) -> tuple[sparse.csr_array, Floats]:
    """Return `matrix` with IDF-weighted columns and L2-normalized rows, and the [columns] IDF."""
    idf = compute_idf(matrix.sum(0), matrix.shape[0]).astype(np.float32)
    return normalize_sparse_rows(matrix @ sparse.diags_array(idf)), idf


def compute_truncated_svd(matrix: sparse.csr_array, dim: int, seed: int) -> tuple[Floats, Floats]:
    """Return up to `dim` singular values of `matrix`, and the [columns, values] right vectors."""
    # scikit-learn takes a second to import, and most refreshes do not call this.
    from sklearn.utils.extmath import randomized_svd

    _, singular_values, right_vectors = randomized_svd(
        matrix, min(dim, *matrix.shape), n_iter=4, random_state=seed
    )
    return singular_values, np.ascontiguousarray(right_vectors.T)


def compute_spectral_embedding(
    matrix: sparse.csr_array, dim: int, seed: int, initial_rows: Ints | None = None
) -> Floats:
    """Return the right singular vectors of `matrix` times their singular values, [columns, dim].

    Dimensions beyond the rank are zero. Uses subspace iteration, and orthonormalizes each basis
    through its small Gram matrix. That is several times as fast as `compute_truncated_svd`, and
    loses precision only in directions whose singular values are negligible here.

    Column `i` starts from row `initial_rows[i]`, by default `i`, of the random basis of `seed`.
    """
    basis_size = min(dim + OVERSAMPLING, *matrix.shape)
    matrix = to_compact_csr(matrix)
    row_count = matrix.shape[1] if initial_rows is None else initial_rows.max() + 1
    basis = np.random.default_rng(seed).standard_normal((row_count, basis_size), np.float32)
    if initial_rows is not None:
        basis = basis[initial_rows]
    for _ in range(SUBSPACE_ITERATIONS):
        basis = matrix.T @ (matrix @ basis)
        singular_values, axes = _compute_principal_axes(basis)
        basis = basis @ (axes / singular_values)
    singular_values, axes = _compute_principal_axes(matrix @ basis)
    embeddings = basis @ (axes[:, :dim] * singular_values[:dim])
    return np.pad(embeddings, [(0, 0), (0, dim - embeddings.shape[1])])


def _compute_principal_axes(matrix: Floats) -> tuple[Floats, Floats]:
    """Return the singular values of the tall `matrix`, descending, and its right vectors.

    The vectors are [columns, values]. Values at the level of rounding noise are dropped.
    """
    chunk_count = len(matrix) // GRAM_CHUNK_ROWS + 1
    chunks = (chunk.astype(float) for chunk in np.array_split(matrix, chunk_count))
    eigenvalues, eigenvectors = np.linalg.eigh(sum(chunk.T @ chunk for chunk in chunks))
    threshold = MIN_RELATIVE_EIGENVALUE * eigenvalues.max(initial=0)
    indices = np.flatnonzero(eigenvalues > threshold)[::-1]
    singular_values = np.sqrt(eigenvalues[indices], dtype=np.float32)
    return singular_values, eigenvectors[:, indices].astype(np.float32)


def compute_leave_one_out_r2(kernel: Floats, targets: Floats, penalty: float) -> float:
    """Return the leave-one-out R² of a kernel ridge regression with the L2 weight `penalty`.

    `kernel` is [samples, samples], and `targets` is [samples, outputs].
    """
    inverse = np.linalg.inv(kernel + penalty * np.eye(len(kernel)))
    centered_targets = targets - targets.mean(0)
    residuals = inverse @ centered_targets / inverse.diagonal()[:, None]
    return 1 - np.square(residuals).sum() / (np.square(centered_targets).sum() or 1)
