"""Hyperparameters of the set matchers, and the presets that select them.

The field names are stored in a bundle's manifest, so they must not change.
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar

from hyperset_core.errors import InputError, Option
from hyperset_core.options import MatchingPreset, Variant
from hyperset_training.tuner import SearchRange

PAIR_FEATURE_ARCHITECTURE = "evidence"  # in the manifest of a default or pooled model


@dataclass(frozen=True)
class EmbeddingConfig:
    """Contrastive training of the node embeddings of the default and pooled models."""

    dim: int = 128
    epochs: int = 128
    max_steps: int = 20_000
    batch_size: int = 256
    learning_rate: float = 2.5
    temperature: float = 0.8
    member_dropout: float = 0.93


@dataclass(frozen=True)
class PairFeatureConfig:
    """Training of the default and pooled models."""

    layers: str = "x"  # attention layers in order: "s" within a set, "x" across the two
    embedding: EmbeddingConfig = field(default_factory=EmbeddingConfig)
    folds: int = 6  # maximum number of cross-fitting folds
    examples: int = 20_000  # maximum number of positive pairs that the network trains on
    negatives_per_pair: int = 2
    draws: int = 8  # maximum number of times that each fold's examples are sampled
    members: int = 3_000_000  # budget of set members in all examples, which lowers `draws`
    batch_size: int = 192
    epochs: int = 24
    min_steps: int = 200
    max_steps: int = 4_000
    learning_rate: float = 0.01
    weight_decay: float = 0.05
    checks: int = 20  # number of evaluations of the validation loss

    search_space: ClassVar = {
        "learning_rate": SearchRange(0.003, 0.03, log=True),
        "weight_decay": SearchRange(0.003, 0.3, log=True),
        "embedding.epochs": SearchRange(40, 250, log=True),
        "embedding.learning_rate": SearchRange(0.5, 5.0, log=True),
        "embedding.temperature": SearchRange(0.15, 1.5, log=True),
        "embedding.member_dropout": SearchRange(0.3, 0.95),
    }


@dataclass(frozen=True)
class Node2VecConfig:
    """node2vec, which initializes the embeddings of the paper's model."""

    dim: int = 16
    walks: int = 10  # per node
    length: int = 40  # nodes per walk
    p: float = 2  # return parameter
    q: float = 0.25  # in-out parameter
    window: int = 10
    negatives: int = 5  # per walk
    batch_size: int = 128
    min_steps: int = 400
    learning_rate: float = 0.05


@dataclass(frozen=True)
class PaperConfig:
    """Training of the paper's model. The defaults are the authors', apart from `patience`."""

    layers: str = "sx"  # attention layers in order: "s" within a set, "x" across the two
    node2vec: Node2VecConfig = field(default_factory=Node2VecConfig)
    heads: int = 8
    dropout: float = 0.4
    learning_rate: float = 1e-3
    batch_size: int = 300
    epochs: int = 200
    patience: int = 25  # of early stopping, in epochs

    search_space: ClassVar = {
        "learning_rate": SearchRange(3e-4, 0.01, log=True),
        "dropout": SearchRange(0.0, 0.6),
        "heads": SearchRange(2, 8),
        "node2vec.dim": SearchRange(16, 64, log=True),
    }


type MatcherConfig = PairFeatureConfig | PaperConfig


def build_matcher_config(
    preset: MatchingPreset, variant: Variant | None = None, new_sets: bool = False
) -> MatcherConfig:
    """Return the config of `preset`, with the attention layers of `variant` if it is set.

    `new_sets` adds self-attention to the default preset, which then can detect an implausible set.
    """
    if preset == MatchingPreset.POOLED:
        if variant:
            raise InputError(
                t"{Option('preset', 'pooled')} has no attention. Leave out {Option('variant')}."
            )
        return PairFeatureConfig(layers="")
    config: MatcherConfig
    if preset == MatchingPreset.PAPER:
        config = PaperConfig()
    else:
        config = PairFeatureConfig(layers="sx" if new_sets else "x")
    return replace(config, layers=variant.value) if variant else config
