"""Per-example data for the report's charts, which a bundle's metrics do not store."""

from dataclasses import dataclass

from hyperset_core.data.ragged import Bools, Floats, Ints
from hyperset_core.tasks.base import Targets
from hyperset_training.run import CurvePoint

MAX_PLOTTED_NODES = 1_200  # in the embedding plot
MAX_ANNOTATED_NODES = 10  # per side


@dataclass(frozen=True)
class EmbeddingSample:
    """The nodes of the embedding plot."""

    vectors: Floats  # [nodes, dimensions]
    groups: list[str]  # each node's side, or its predicted class
    names: list[str]  # annotations; empty for a node that is not annotated


@dataclass(frozen=True)
class PairDetails:
    """A matcher's results, with one array entry per test example."""

    labels: Bools
    scores: dict[str, Floats]  # by method, the model first; NaN for an unscored pair
    member_counts: Ints  # of the two sets together
    unknown_fractions: Floats  # fraction of the members that are absent from training
    embeddings: EmbeddingSample
    curve: list[CurvePoint]


@dataclass(frozen=True)
class NodeDetails:
    """A node model's results, with one array entry per held-out node."""

    class_names: list[str]
    targets: Targets
    outputs: dict[str, Floats]  # `NodeOutputs.values` by method, the model first
    link_counts: Ints  # number of incident edges and hyperedges
    unlabeled_neighbor_fractions: Floats  # fraction of neighbors with no training label, or NaN
    embeddings: Floats  # of the first `MAX_PLOTTED_NODES` nodes
    curve: list[CurvePoint]
