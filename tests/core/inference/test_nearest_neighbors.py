import numpy as np
import pytest

from hyperset_core.inference import nearest_neighbors
from hyperset_core.inference.nearest_neighbors import InvertedFileIndex, l2_normalize


@pytest.fixture(scope="module")
def points():
    """Too many unit vectors for an exact search."""
    return l2_normalize(np.random.default_rng(0).normal(size=(20_000, 12))).astype(np.float32)


def test_exact_search_spans_blocks_and_breaks_ties_by_lower_index(monkeypatch):
    monkeypatch.setattr(nearest_neighbors, "MAX_BLOCK_ELEMENTS", 100)
    distinct_points = l2_normalize(np.random.default_rng(0).normal(size=(20, 4)))
    queries = distinct_points[np.arange(50) % 20]
    pool = queries[:45]
    similarities = (queries @ pool.T).round(9)
    np.fill_diagonal(similarities, -2)
    expected = np.argsort(-similarities, kind="stable")[:, :6]
    actual = InvertedFileIndex.build(pool).find_nearest(3 * queries, 6, np.arange(50))
    assert (actual == expected).all()


def test_approximate_search_has_high_recall(points):
    index = InvertedFileIndex.build(points, 2 * np.arange(len(points)))
    assert 36 <= len(index.centres) <= 44
    approximate_ids = index.find_nearest(points[:300], 10, 2 * np.arange(300))
    exact_ids = 2 * np.argsort(-points[:300] @ points.T)[:, 1:11]
    hits = [
        np.isin(actual, expected)
        for actual, expected in zip(approximate_ids, exact_ids, strict=True)
    ]
    assert 0.9 < np.mean(hits) < 1


def test_approximate_neighbors_are_independent_of_the_batch(points):
    index = InvertedFileIndex.build(np.vstack([points, points])).to_float64()
    unbatched = np.vstack([index.find_nearest(query[None], 5) for query in points[:40]])
    assert (index.find_nearest(points[:40], 5) == unbatched).all()
    assert unbatched[:, :2].tolist() == [[row, row + len(points)] for row in range(40)]


def test_equal_vectors_form_one_list():
    index = InvertedFileIndex.build(np.full((9_000, 4), 0.5, np.float32)).to_float64()
    assert index.find_nearest(np.ones((1, 4)), 3, np.array([1])).tolist() == [[0, 2, 3]]


def test_scan_returns_the_nearest_lists_with_their_cosines(points):
    rows, cosines = InvertedFileIndex.build(points).scan_nearest_lists(points[7], 2_000)
    assert 2_000 <= len(set(rows)) == len(rows) < 3_000
    assert cosines == pytest.approx(points[rows] @ points[7], abs=1e-6)
    assert rows[cosines.argmax()] == 7
