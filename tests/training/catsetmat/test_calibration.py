import numpy as np
import pytest
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from hyperset_training.baselines.cooccurrence import score_cooccurrence
from hyperset_training.catsetmat.calibration import fit_platt_scaling


def test_calibration_recovers_equal_priors_from_imbalanced_examples():
    rng = np.random.default_rng(0)
    labels = np.arange(30_000) < 5_000
    true_logits = rng.normal(np.where(labels, 2, -2), 2)  # the log likelihood ratio is the value
    calibration = fit_platt_scaling(3 * true_logits - 4, labels)
    probabilities = expit(calibration.scale * (3 * true_logits - 4) + calibration.shift)
    assert probabilities == pytest.approx(expit(true_logits), abs=0.02)


def test_cooccurrence_baseline_matches_a_dense_reference(dishes):
    train_pairs = dishes.pairs.take(np.arange(200))
    query_pairs = dishes.pairs.take(np.arange(200, 260))
    profiles = []
    for train_sets, query_sets in zip(train_pairs.sides, query_pairs.sides, strict=True):
        vectorizer = TfidfVectorizer(analyzer=list)
        matrix = vectorizer.fit_transform(train_sets).toarray()
        profiles.append(normalize(vectorizer.transform(query_sets).toarray() @ matrix.T))
    assert score_cooccurrence(train_pairs, query_pairs) == pytest.approx(
        (profiles[0] * profiles[1]).sum(1), abs=1e-5
    )
