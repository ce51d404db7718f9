import itertools
import math
import random

import pytest
import torch

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.errors import UnavailableError
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.inference.session import CPU_PROVIDER, CUDA_PROVIDER
from hyperset_core.inference.vocabulary import StringTable
from hyperset_core.options import Device

POSITIVE_PAIR = {"left": ["tomato", "pasta"], "right": ["basil", "oregano"]}
NEGATIVE_PAIR = {"left": ["tomato", "pasta"], "right": ["miso", "wasabi"]}
PRESET_VARIANTS = [
    ("default", None),
    ("default", "sx"),
    ("default", "sxs"),
    ("pooled", None),
    ("paper", None),
    ("paper", "x"),
    ("paper", "sxs"),
]


def predict_scores(matcher, pairs, **options):
    return [prediction["score"] for prediction in matcher.predict({"pairs": pairs, **options})]


def sample_random_pairs(bundle, count):
    """Return `count` pairs of random sets of the ids in `bundle` and one unknown id."""
    rng = random.Random(0)
    ids_by_side = {side: [*StringTable(bundle.arrays, side), "unknown"] for side in SIDES}
    set_sizes = [1, 2, 3, 9, 38]
    return [
        {side: rng.sample(ids, rng.choice(set_sizes)) for side, ids in ids_by_side.items()}
        for _ in range(count)
    ]


@pytest.fixture(scope="module")
def matcher(trained):
    return Matcher(trained()[0], Device.CPU)


@pytest.mark.parametrize(("preset", "variant"), PRESET_VARIANTS)
def test_every_variant_separates_positive_from_negative_pairs(trained, preset, variant):
    bundle, report = trained(preset, variant)
    matcher = Matcher(bundle, Device.CPU)
    positive_score, negative_score = predict_scores(matcher, [POSITIVE_PAIR, NEGATIVE_PAIR])
    assert positive_score > 0.7
    assert negative_score < 0.2
    assert report.model.auc > 0.88


@pytest.mark.parametrize(("preset", "variant"), PRESET_VARIANTS)
def test_score_is_independent_of_batch_member_order_and_duplicates(trained, preset, variant):
    bundle = trained(preset, variant)[0]
    matcher = Matcher(bundle, Device.CPU)
    pairs = sample_random_pairs(bundle, 300)
    reordered_pairs = [{side: ids[::-1] + ids[:1] for side, ids in pair.items()} for pair in pairs]
    unbatched_scores = [predict_scores(matcher, [pair])[0] for pair in reordered_pairs]
    assert predict_scores(matcher, pairs) == pytest.approx(unbatched_scores, abs=1e-5)


def test_unknown_nodes_are_listed_and_an_unknown_set_has_no_score(matcher):
    partly_known, unscorable = matcher.predict(
        {
            "pairs": [
                {"left": [" tomato", 7, "7", "basil"], "right": ["basil"]},
                {"left": ["tomato"], "right": ["e\u0301"]},
            ]
        }
    )
    assert partly_known["score"] > 0.5
    assert (partly_known["unknown_left"], partly_known["unknown_right"]) == (["7", "basil"], [])
    assert unscorable == {
        "score": None,
        "unknown_left": [],
        "unknown_right": ["é"],
        "in_training": False,
    }
    assert predict_scores(matcher, [{"left": ["?"], "right": ["?"]}]) == [None]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_in_training_is_true_only_for_an_exact_training_pair(trained, dishes, preset):
    pairs = dishes.decode_pairs(dishes.pairs)
    training_pairs = [[set(members) for members in pair.values()] for pair in pairs]
    query_pairs = [
        {"left": left, "right": right}
        for pair, next_pair in itertools.pairwise(pairs[:100])
        for left in (pair["left"][::-1], pair["left"][:1], [*pair["left"], "unknown"])
        for right in (pair["right"], next_pair["right"])
    ]
    predictions = Matcher(trained(preset)[0], Device.CPU).predict({"pairs": query_pairs})
    expected = [
        [set(members) for members in pair.values()] in training_pairs for pair in query_pairs
    ]
    assert [prediction["in_training"] for prediction in predictions] == expected


def test_a_prior_multiplies_the_odds(matcher):
    [default_score] = predict_scores(matcher, [POSITIVE_PAIR])
    [low_prior_score] = predict_scores(matcher, [POSITIVE_PAIR], prior=0.1)
    default_odds = default_score / (1 - default_score)
    assert low_prior_score / (1 - low_prior_score) == pytest.approx(default_odds / 9)
    assert math.isfinite(predict_scores(matcher, [NEGATIVE_PAIR], prior=5e-324)[0])


@pytest.mark.skipif(torch.cuda.is_available(), reason="this host has a GPU")
def test_without_a_gpu_auto_selects_cpu_and_cuda_fails(trained):
    assert Matcher(trained()[0], Device.AUTO).session.provider == CPU_PROVIDER
    with pytest.raises(UnavailableError, match="cuda"):
        Matcher(trained()[0], Device.CUDA)


@pytest.mark.gpu
@pytest.mark.parametrize(("preset", "variant"), PRESET_VARIANTS)
def test_cuda_agrees_with_the_cpu(trained, preset, variant):
    bundle = trained(preset, variant)[0]
    gpu_matcher = Matcher(bundle, Device.CUDA)
    pairs = sample_random_pairs(bundle, 300)
    assert gpu_matcher.session.provider == CUDA_PROVIDER
    expected = predict_scores(Matcher(bundle, Device.CPU), pairs)
    assert predict_scores(gpu_matcher, pairs) == pytest.approx(expected, abs=1e-4)
