"""Fitting the weights of the ranking prior."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

from hyperset_core.bundle.manifest import Calibration
from hyperset_training.catsetmat import rank_weights
from hyperset_training.catsetmat.fitted_model import Fold
from tests.synthetic_graphs import make_pair_graph


def test_the_conditional_logit_recovers_planted_weights():
    rng = np.random.default_rng(0)
    expected = {"logit": 0.5, "votes_equal_short": 1.5, "other_bias": -1}
    weights = np.array([expected.get(name, 0) for name in rank_weights.TERM_NAMES])
    choices = []
    for _ in range(2_000):
        terms = rng.normal(size=(6, len(weights)))
        log_counts = 2 * terms[:, 0]  # a fit that ignored these would find a logit weight of 2.5
        observed_index = rng.choice(6, p=special.softmax(terms @ weights + log_counts))
        choices.append(rank_weights.Choice(terms, log_counts, observed_index))
    actual = rank_weights.fit_conditional_logit(choices)
    assert list(actual.values()) == pytest.approx(weights, abs=0.25)


@pytest.mark.parametrize(("set_count", "record_ages"), [(10, None), (100, np.arange(50))])
def test_no_weights_without_repeats_or_without_recurring_sets(set_count, record_ages):
    graph = make_pair_graph({"left": [f"a{n}"], "right": [f"b{n % set_count}"]} for n in range(100))
    fitted = SimpleNamespace(pair_indices=np.arange(50), record_ages=record_ages)
    folds = [Fold(fitted, np.arange(50, 100))]
    rng = np.random.default_rng(0)
    assert rank_weights.fit_rank_weights(folds, graph.pairs, Calibration(), rng) == {}
