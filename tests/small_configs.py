"""Set matchers that train in a few seconds."""

from dataclasses import replace
from unittest.mock import patch

from hyperset_core.options import Device, MatchingPreset, Variant
from hyperset_training.catsetmat import pipeline, suggestion_training
from hyperset_training.catsetmat.config import EmbeddingConfig, build_matcher_config
from hyperset_training.run import TrainingRun

SMALL_QUERY_TYPES = [
    query_type._replace(max_count=max_count)
    for query_type, max_count in zip(
        suggestion_training.TRAINING_QUERY_TYPES, (150, 60, 30), strict=True
    )
]


def make_small_config(preset="default", variant=None, new_sets=False, **overrides):
    """Return the config of `preset` with a short schedule, and the fields in `overrides`."""
    config = build_matcher_config(MatchingPreset(preset), variant and Variant(variant), new_sets)
    if preset == "paper":
        fields = {"epochs": 20, "learning_rate": 0.005, "heads": 4}
    else:
        fields = {"embedding": EmbeddingConfig(dim=16, epochs=10), "folds": 3, "draws": 3}
    return replace(config, **(fields | overrides))


def train_matcher(graph, config=None, seed=0, **options):
    """Train on `graph`, with few queries for the suggestion ranker, which dominates the time."""
    run = TrainingRun.from_seed(seed, Device.CPU)
    with patch.multiple(
        suggestion_training, TRAINING_QUERY_TYPES=SMALL_QUERY_TYPES, TRAINING_STEPS=400
    ):
        return pipeline.train_matcher(graph, config or make_small_config(), run, **options)
