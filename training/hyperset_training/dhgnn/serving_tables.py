"""Conversion between the models' typed inputs and the named arrays of a bundle and its graph.

The names are stored in bundles, so they cannot change.
"""

import torch

from hyperset_training.dhgnn.models.cluster_pooling import (
    ClusterPooling,
    ClusterPoolingTables,
    ClusterTables,
)
from hyperset_training.dhgnn.models.dhgnn import DHGNN, DHGNNTables, LayerTables, ViewTables
from hyperset_training.dhgnn.models.ensemble import MemberTables
from hyperset_training.dhgnn.models.feature_propagation import (
    FeaturePropagation,
    FeaturePropagationTables,
    NeighborSearchTables,
)
from hyperset_training.dhgnn.models.inputs import (
    NewNodeBatch,
    NewNodeFeatures,
    PackedLinks,
    ProjectionTables,
    WeightedLinks,
)
from hyperset_training.dhgnn.models.linear import LinearModel, LinearTables
from hyperset_training.dhgnn.models.sampled_dhgnn import SampledDHGNN, SampledDHGNNTables
from hyperset_training.dhgnn.models.tabular_columns import FAR_HOP_COUNT
from hyperset_training.dhgnn.models.tabular_mlp import TabularMLP, TabularMLPTables
from hyperset_training.operators import Tensors, compute_segment_ids, gather_elements, sum_segments

CLUSTER_TABLE_NAMES = ("cluster_centroids", "cluster_logits")
HOP_TABLE_NAMES = ("near", *(f"far{index}" for index in range(FAR_HOP_COUNT)))


def flatten_tables(tables: MemberTables) -> Tensors:
    """Return one ensemble member's `tables` by their array names. See `unflatten_tables`."""
    match tables:
        case TabularMLPTables():
            tensors = _flatten_projection("summary", tables.projection)
            if tables.label_messages is not None:
                tensors["labels"] = tables.label_messages
            if tables.hop_tables:
                tensors.update(zip(HOP_TABLE_NAMES, tables.hop_tables, strict=True))
        case FeaturePropagationTables():
            tensors = _flatten_projection("own", tables.projection)
            if tables.messages is not None:
                tensors["passed"] = tables.messages
            if tables.neighbor_search is not None:
                tensors["keys"] = tables.neighbor_search.keys
                tensors |= _flatten_projection("summary", tables.neighbor_search.projection)
        case SampledDHGNNTables():
            tensors = _flatten_projection("summary", tables.projection)
            tensors |= {
                f"states{index}": table for index, table in enumerate(tables.message_tables)
            }
            tensors |= _flatten_layers("candidate_states", tables.search_tables)
        case LinearTables():
            tensors = _flatten_projection("linear", tables.projection)
        case ClusterPoolingTables():
            tensors = _flatten_projection("summary", tables.projection)
            tensors.update(zip(CLUSTER_TABLE_NAMES, tables.clusters, strict=True))
        case DHGNNTables():
            tensors = _flatten_projection("own", tables.projection)
            if tables.messages is not None:
                tensors["passed"] = tables.messages
            tensors["hyperedge_members"] = tables.hyperedge_members
            tensors |= _flatten_layers("states", tables.layers)
    return tensors


def unflatten_tables(model: torch.nn.Module, tensors: Tensors) -> MemberTables:
    """Return the tables of the ensemble member `model`, from the `tensors` of all members."""
    match model:
        case TabularMLP():
            projection = _unflatten_projection("summary", tensors)
            if not model.config.reads_neighbor_features:
                return TabularMLPTables(projection, label_messages=None, hop_tables=())
            hop_tables = tuple(tensors[name] for name in HOP_TABLE_NAMES)
            return TabularMLPTables(projection, tensors.get("labels"), hop_tables)
        case FeaturePropagation():
            search = None
            if model.config.neighbor_count:
                projection = _unflatten_projection("summary", tensors)
                search = NeighborSearchTables(projection, tensors["keys"])
            messages = tensors["passed"] if model.config.hop_count else None
            return FeaturePropagationTables(_unflatten_projection("own", tensors), messages, search)
        case SampledDHGNN():
            return _unflatten_sampled_dhgnn_tables(model, tensors)
        case LinearModel():
            return LinearTables(_unflatten_projection("linear", tensors))
        case ClusterPooling():
            clusters = ClusterTables(*(tensors[name] for name in CLUSTER_TABLE_NAMES))
            return ClusterPoolingTables(_unflatten_projection("summary", tensors), clusters)
        case DHGNN():
            return unflatten_dhgnn_tables(model, tensors)
    raise TypeError(f"`model` must be an ensemble member, got {type(model).__name__}.")


def unflatten_dhgnn_tables(model: DHGNN, tensors: Tensors) -> DHGNNTables:
    """Return the tables that `model` reads, from the named `tensors`."""
    layout = model.config.layout
    return DHGNNTables(
        projection=_unflatten_projection("own", tensors),
        messages=tensors["passed"] if model.config.uses_links else None,
        hyperedge_members=tensors["hyperedge_members"],
        layers=_unflatten_layers("states", tensors, layout.layers, len(layout.views)),
    )


def _unflatten_sampled_dhgnn_tables(model: SampledDHGNN, tensors: Tensors) -> SampledDHGNNTables:
    config = model.config
    linked_layer_count = config.layer_count if config.relation_count else 0
    dynamic_layer_count = config.layer_count if config.is_dynamic else 0
    return SampledDHGNNTables(
        projection=_unflatten_projection("summary", tensors),
        message_tables=tuple(tensors[f"states{index}"] for index in range(linked_layer_count)),
        search_tables=_unflatten_layers("candidate_states", tensors, dynamic_layer_count, 1),
    )


def build_new_node_batch(tensors: Tensors, relation_count: int) -> NewNodeBatch:
    """Return the batch that the graph inputs and link tables in `tensors` describe.

    `hyperset_core.inference.dhgnn.new_nodes` defines the inputs. `relation_count` is at least 1.
    """
    features = NewNodeFeatures(
        dense=tensors["dense"],
        has_features=tensors["dense"][:, -1:],
        node_indices=compute_segment_ids(tensors["column_offsets"][1:], tensors["columns"]),
        columns=tensors["columns"],
        values=tensors["values"],
    )
    targets = tensors["links"]
    relations = tensors["link_relations"]
    table_row_count = tensors["table_rows"]
    weights = tensors["link_weights"] * gather_elements(tensors["relation_weights"], relations)
    row_weights = gather_elements(tensors["row_weights"], torch.minimum(targets, table_row_count))
    weights = (weights * row_weights).unsqueeze(1)
    node_indices = compute_segment_ids(tensors["link_offsets"][1:], targets)
    slots = node_indices * relation_count + relations
    slot_totals = sum_segments(weights, slots, features.node_count * relation_count)
    normalized_weights = weights / (slot_totals.index_select(0, slots) + 1e-30)

    def select_links(mask: torch.Tensor, target_rows: torch.Tensor) -> WeightedLinks:
        indices = mask.nonzero().view(-1)
        links = WeightedLinks(target_rows, node_indices, slots, weights, normalized_weights)
        return WeightedLinks(*(field.index_select(0, indices) for field in links))

    return NewNodeBatch(
        features=features,
        degrees=slot_totals.view(-1, relation_count),
        relation_count=relation_count,
        stored_links=select_links(targets < table_row_count, targets),
        in_batch_links=select_links(targets >= table_row_count, targets - table_row_count),
        packed_links=PackedLinks(
            targets, node_indices, tensors.get("link_groups"), table_row_count
        ),
        label_sums=tensors.get("label_sums"),
    )


def _flatten_projection(prefix: str, projection: ProjectionTables) -> Tensors:
    return {f"{prefix}_dense": projection.dense, f"{prefix}_sparse": projection.sparse}


def _unflatten_projection(prefix: str, tensors: Tensors) -> ProjectionTables:
    return ProjectionTables(tensors[f"{prefix}_dense"], tensors[f"{prefix}_sparse"])


def _flatten_layers(states_prefix: str, layers: tuple[LayerTables, ...]) -> Tensors:
    tensors = {}
    for layer_index, layer in enumerate(layers):
        tensors[f"{states_prefix}{layer_index}"] = layer.states
        for view_index, view in enumerate(layer.views):
            tensors.update(zip(_get_view_names(layer_index, view_index), view, strict=True))
    return tensors


def _unflatten_layers(
    states_prefix: str, tensors: Tensors, layer_count: int, view_count: int
) -> tuple[LayerTables, ...]:
    layers = []
    for layer_index in range(layer_count):
        views = tuple(
            ViewTables(*(tensors[name] for name in _get_view_names(layer_index, view_index)))
            for view_index in range(view_count)
        )
        layers.append(LayerTables(tensors[f"{states_prefix}{layer_index}"], views))
    return tuple(layers)


def _get_view_names(layer_index: int, view_index: int) -> tuple[str, str, str]:
    """Return the array names of the fields of a `ViewTables`, in order."""
    suffix = f"{layer_index}_{view_index}"
    return f"pool{suffix}", f"centres{suffix}", f"clusters{suffix}"
