from dataclasses import astuple

import numpy as np
import pytest

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Ragged
from hyperset_core.evaluation.ranking import compute_candidate_logits, compute_rank_metrics


def test_hit_rates_and_mrr_match_expected_values():
    logits = np.zeros((4, 12))
    logits[0, 0] = 1  # first
    logits[1, :3] = 1, 2, 2  # third
    logits[2, :2] = 1, 1  # first or second
    logits[3, 0] = -1  # last
    expected_mrr = (1 + 1 / 3 + (1 + 1 / 2) / 2 + 1 / 12) / 4
    assert astuple(compute_rank_metrics(logits)) == pytest.approx(
        (4, 12, 1.5 / 4, 3 / 4, 3 / 4, expected_mrr)
    )


def test_candidates_exclude_other_positives_of_the_query():
    pairs = Pairs(Ragged.from_rows([[0], [0], [1], [2]]), Ragged.from_rows([[0], [1], [2], [2]]))

    def compute_logits(left_rows, right_rows):
        return 10.0 * (1 + pairs.left.values[left_rows]) + pairs.right.values[right_rows]

    logit_rows = sorted(
        compute_candidate_logits(pairs, compute_logits, np.random.default_rng(0)).tolist()
    )
    assert [[row[0], *sorted(row[1:])] for row in logit_rows] == [
        [10, -np.inf, 12],
        [11, -np.inf, 12],
        [22, 20, 21],
        [32, 30, 31],
    ]
