import io

import numpy as np
import pytest
import torch

from hyperset_core.errors import HypersetError
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.options import Device, MatchingPreset
from hyperset_training.catsetmat import pipeline, queries
from hyperset_training.catsetmat.config import build_matcher_config
from hyperset_training.export import export_method
from hyperset_training.run import TrainingRun
from tests.core.inference.catsetmat.test_matcher import predict_scores
from tests.small_configs import make_small_config, train_matcher
from tests.support import ROOT
from tests.synthetic_graphs import make_pair_graph


def serialize_bundle(bundle):
    file = io.BytesIO()
    bundle.pack(file)
    return file.getvalue()


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_same_seed_gives_the_same_bytes(dishes, preset):
    config = make_small_config(preset, epochs=2)
    first, same_seed, other_seed = (
        serialize_bundle(train_matcher(dishes, config, seed, refit=False).bundle)
        for seed in (1, 1, 2)
    )
    assert first == same_seed
    assert first != other_seed
    assert str(ROOT).encode() not in first


def test_only_the_refit_sees_the_test_pairs(trained, dishes):
    refitted, _ = trained()
    not_refitted, metrics = trained("default", "sx")
    member_count = len(dishes.pairs.left.values) + len(dishes.pairs.right.values)
    assert refitted.arrays["degrees"].sum() == member_count
    assert metrics.test_pairs == round(len(dishes.pairs) / 10)
    assert not_refitted.arrays["degrees"].sum() <= member_count - 2 * metrics.test_pairs


def test_large_random_sets_score_low():
    """Each of 40 topics has its own nodes, so any two large sets share many topics."""
    rng = np.random.default_rng(0)
    records = [
        {side: [f"{n % 40 + 40 * k}" for k in rng.zipf(1.5, 6) % 12] for side in ("left", "right")}
        for n in range(800)
    ]
    fit = train_matcher(make_pair_graph(records))
    matcher = Matcher(fit.bundle, Device.CPU)
    occurrences = {side: [node for pair in records for node in pair[side]] for side in records[0]}
    distinct_nodes = {side: sorted(set(nodes)) for side, nodes in occurrences.items()}
    for pools in (occurrences, distinct_nodes):
        for size in (30, 200):
            pairs = [
                {side: rng.choice(nodes, size).tolist() for side, nodes in pools.items()}
                for _ in range(30)
            ]
            assert np.mean(predict_scores(matcher, pairs)) < 0.3
    assert fit.metrics.model.auc > 0.95
    assert fit.metrics.ranking.mrr > 0.6
    auc_by_query_type = {query_type: row.auc for query_type, row in fit.metrics.queries.items()}
    assert auc_by_query_type.pop(queries.RANDOM_SETS) is None
    query_types = queries.SINGLE_NODE, queries.PARTIAL_SET, queries.SEEN_SET
    assert min(auc_by_query_type[name] for name in query_types) > 0.85


def test_export_rejects_a_graph_that_is_wrong_at_another_shape():
    class ShapeDependent(torch.nn.Module):
        def forward(self, inputs):
            values = inputs["values"]
            return {"logits": values + 1 if values.shape[0] == 1 else values * 2}

    example, single = ({"values": np.full(n, 5, np.float32)} for n in (3, 1))
    with pytest.raises(HypersetError, match="disagrees with torch"):
        export_method(ShapeDependent(), "forward", {}, [example, single])


@pytest.mark.gpu
@pytest.mark.parametrize("preset", list(MatchingPreset))
def test_training_on_cuda(dishes, preset):
    fit = pipeline.train_matcher(
        dishes, build_matcher_config(preset), TrainingRun.from_seed(0, Device.CUDA)
    )
    assert fit.metrics.model.auc > 0.88
