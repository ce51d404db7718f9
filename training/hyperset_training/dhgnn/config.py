"""The presets, and the settings that are derived from the shape of the data."""

from dataclasses import dataclass, replace

from hyperset_core.options import ClassWeight, NodePreset
from hyperset_training.dhgnn.training_graph import TrainingGraph
from hyperset_training.tuner import SearchRange

MAX_DEEP_ELEMENTS = 7_000_000  # that the layers of a full-graph step read, which sets their count
MIN_DEEP_LAYERS = 2
MAX_DEEP_LAYERS = 8
MAX_DEEP_SCARCITY = 0.5
MAX_SAMPLE_SIZE = 16  # members that a node reads over all its relations, in one step
MIN_SAMPLE_SIZE = 4  # in each relation
MAX_SUBGRAPH_NODES = 60_000  # in a mini-batch, before repeated nodes are merged
MIN_DEEP_BATCH_SIZE = 64
MAX_DEEP_BATCH_SIZE = 512
DYNAMIC_STEP_COUNT = 60
MAX_DYNAMIC_LABELED_FRACTION = 0.25  # of the nodes; above it, the unlabeled ones add little
MEAN_FEATURE_CLUSTER_SIZE = 100
MIN_FEATURE_CLUSTERS = 100
MAX_FEATURE_CLUSTERS = 1_500
MAX_PROPAGATION_LINKS = 10_000_000  # that all hops of a step follow
MAX_PROPAGATION_HOPS = 10
MIN_PROPAGATION_SCARCITY = 0.05
NEAREST_NEIGHBOR_COUNT = 20  # in a node's dynamic hyperedge; each also links back to the node


@dataclass(frozen=True)
class ClassifierConfig:
    """The training settings. A bundle's manifest stores these field names."""

    published: bool = False  # whether to train the paper's DHGNN in place of the ensemble
    dynamic: bool = True  # whether there are kNN and k-means hyperedges
    layers: int | None = None  # of DHGNN or SampledDHGNN. With 0, no link is read.
    balanced: bool = False
    hidden: int = 64

    # FeaturePropagation and DHGNN.
    smoothing: bool = True  # whether to train FeaturePropagation
    epochs: int = 80
    learning_rate: float = 0.015
    weight_decay: float = 5e-4
    dropout: float = 0.3
    hops: int = 1
    hop_decay: float = 0.9
    feature_dropout: float = 0
    node_dropout: float = 0
    consistency: float = 0  # the weight of the consistency loss

    # TabularMLP.
    table_epochs: int = 12
    table_learning_rate: float = 0.025
    table_weight_decay: float = 0.3
    table_dropout: float = 0.15

    # SampledDHGNN.
    deep_hidden: int = 24
    deep_dropout: float = 0.2
    deep_sample_size: int = 16  # the members that a step reads of each hyperedge
    deep_batch_size: int | None = None  # in labels. None means half of them.
    deep_steps: int = 120
    deep_learning_rate: float = 0.02

    # ClusterPooling.
    feature_clusters: int = 0  # 0 omits that member

    # DHGNN only.
    mean_pooling: bool = False  # in place of both convolutions
    modality_hidden: int = 32  # for each of several modalities
    members: int = 64  # k, the size of a hyperedge
    neighbours: int = 128  # k for the graph-neighbor hyperedge
    hyperedges: int = 4  # stored hyperedges of a node that a layer reads
    clusters: int = 400
    node_clusters: int = 1  # clusters of a node that a layer reads
    graph_from: int = 5  # the epoch that enables the edges and stored hyperedges
    clusters_from: int = 10  # the epoch that enables the cluster hyperedges
    batch_size: int = 256


PRESETS = {
    NodePreset.DEFAULT: ClassifierConfig(),
    NodePreset.STATIC: ClassifierConfig(dynamic=False),
    NodePreset.PAPER: ClassifierConfig(
        published=True, hidden=256, epochs=25, learning_rate=0.01, dropout=0.5
    ),
}


def build_classifier_config(
    preset: NodePreset, layers: int | None = None, class_weight: ClassWeight = ClassWeight.NONE
) -> ClassifierConfig:
    """Return the config of `preset`, with the user's `layers` and `class_weight`."""
    return replace(PRESETS[preset], layers=layers, balanced=class_weight == ClassWeight.BALANCED)


def compute_hidden_dim(config: ClassifierConfig, class_count: int) -> int:
    """Return `config.hidden`, raised to twice `class_count`, but to no more than 128."""
    return max(config.hidden, min(128, 2 * class_count))


def build_search_space(config: ClassifierConfig) -> dict[str, SearchRange]:
    """Return the tuning range of each field that the ensemble members of `config` read."""
    space = {}
    if config.published or config.smoothing:
        space["learning_rate"] = SearchRange(0.003, 0.06, log=True)
        space["weight_decay"] = SearchRange(1e-6, 5e-3, log=True)
        space["dropout"] = SearchRange(0.0, 0.7)
    if config.published:
        return space | {"members": SearchRange(4, 64, log=True)}
    if config.smoothing:
        space["hops"] = SearchRange(1, 12)
        space["feature_dropout"] = SearchRange(0.0, 0.7)
        space["node_dropout"] = SearchRange(0.0, 0.7)
        space["consistency"] = SearchRange(0.0, 1.5)
    space["table_epochs"] = SearchRange(5, 80, log=True)
    space["table_learning_rate"] = SearchRange(0.002, 0.06, log=True)
    space["table_weight_decay"] = SearchRange(0.01, 3.0, log=True)
    space["table_dropout"] = SearchRange(0.0, 0.5)
    if config.layers:
        space["deep_learning_rate"] = SearchRange(0.005, 0.05, log=True)
    return space


def adapt_config(
    config: ClassifierConfig, graph: TrainingGraph, label_count: int
) -> ClassifierConfig:
    """Return `config` with the settings and ensemble members that suit `graph`.

    `label_count` is the number of training labels.
    """
    if graph.is_timed:
        # A nearest neighbor, a cluster or a consistency target could be a later node.
        config = replace(config, dynamic=False)
    if config.published:
        if graph.has_links:
            return config
        return replace(config, members=8, node_clusters=2)  # the paper's multimodal experiment
    column_count = graph.features.encoder.width
    link_count = graph.propagator.gather_matrix.nnz
    # Near 1 where there are far too few labels to determine a weight for each column.
    label_scarcity = 1 / (1 + label_count / (10 * column_count)) if column_count else 0
    if 2 * graph.projection_basis.numeric_count > column_count:
        # Most columns are numeric. Their bins overfit sooner, and are cheap to train.
        config = replace(config, table_epochs=50, table_weight_decay=1.5, table_dropout=0.05)
    # Enough hops for most nodes to reach a label.
    hop_count = min(MAX_PROPAGATION_HOPS, round(2 * (graph.node_count / label_count) ** 0.5))
    propagation_links = hop_count * (link_count + 2 * NEAREST_NEIGHBOR_COUNT * graph.node_count)
    config = _adapt_sampled_dhgnn(config, graph, label_count, label_scarcity)
    return replace(
        config,
        feature_clusters=config.feature_clusters
        or _select_cluster_count(config, graph, label_count),
        smoothing=(
            label_scarcity > MIN_PROPAGATION_SCARCITY and propagation_links <= MAX_PROPAGATION_LINKS
        ),
        hops=0 if config.layers == 0 else hop_count,
        weight_decay=min(2e-3, 1.2 / label_count),
        learning_rate=0.04 - 0.025 * label_scarcity,
        feature_dropout=0.1 + 0.4 * label_scarcity,
        node_dropout=0.5 * label_scarcity,
        consistency=0 if graph.is_timed else label_scarcity,
    )


def _select_cluster_count(config: ClassifierConfig, graph: TrainingGraph, label_count: int) -> int:
    """Return `ClassifierConfig.feature_clusters`, which is 0 unless many nodes are unlabeled."""
    if not config.dynamic or config.layers == 0 or not graph.has_sufficient_features:
        return 0
    if label_count > MAX_DYNAMIC_LABELED_FRACTION * graph.node_count:
        return 0
    cluster_count = min(MAX_FEATURE_CLUSTERS, graph.node_count // MEAN_FEATURE_CLUSTER_SIZE)
    return cluster_count if cluster_count >= MIN_FEATURE_CLUSTERS else 0


def _adapt_sampled_dhgnn(
    config: ClassifierConfig, graph: TrainingGraph, label_count: int, label_scarcity: float
) -> ClassifierConfig:
    """Return `config` with the depth, batch size and sample size of the `SampledDHGNN`.

    In the result, `layers` of None omits that member, and 0 also ignores all links.
    """
    if config.layers == 0:
        return config
    if not graph.has_links:
        if not config.dynamic:
            return replace(config, layers=None)
        layer_count = config.layers
        if label_count <= MAX_DYNAMIC_LABELED_FRACTION * graph.node_count:
            layer_count = layer_count or MIN_DEEP_LAYERS
        return replace(
            config,
            layers=layer_count,
            deep_steps=min(config.deep_steps, DYNAMIC_STEP_COUNT),
            deep_batch_size=MAX_DEEP_BATCH_SIZE,
        )
    # In a timed table, decayed label means predict later periods better than attention over a
    # group's latest members, although validation, which is near in time, can favor attention.
    is_timed_table = graph.is_timed and graph.has_only_group_links
    if config.layers is None and (is_timed_table or label_scarcity >= MAX_DEEP_SCARCITY):
        return config

    relation_count = len(graph.relations)
    link_count = graph.propagator.gather_matrix.nnz
    sample_size = max(MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE // relation_count)
    layer_elements = graph.node_count * (relation_count + 2) * config.deep_hidden + link_count
    full_graph_layer_count = min(MAX_DEEP_LAYERS, MAX_DEEP_ELEMENTS // layer_elements)
    if full_graph_layer_count >= MIN_DEEP_LAYERS:
        layer_count = config.layers or full_graph_layer_count
        return replace(config, layers=layer_count, deep_sample_size=sample_size)
    fan_out = 1 + min(relation_count * sample_size, link_count / graph.node_count)
    batch_size = round(MAX_SUBGRAPH_NODES / fan_out**MIN_DEEP_LAYERS)
    return replace(
        config,
        layers=config.layers or MIN_DEEP_LAYERS,
        deep_sample_size=sample_size,
        deep_batch_size=min(max(batch_size, MIN_DEEP_BATCH_SIZE), MAX_DEEP_BATCH_SIZE),
    )
