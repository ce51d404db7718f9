"""Recomputing a classifier's tables and stored predictions from current data, without training."""

import re
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from hyperset_core.bundle.format import PORTABLE_GRAPH_NAME, Bundle
from hyperset_core.bundle.manifest import ClassifierManifest
from hyperset_core.data.hypergraph import NodeHypergraph
from hyperset_core.data.ragged import Arrays, Floats, Ints
from hyperset_core.errors import InputError
from hyperset_core.options import Task
from hyperset_core.tasks import create_task
from hyperset_training.dhgnn.member_trainers.task import TrainingTask
from hyperset_training.dhgnn.models.cluster_pooling import ClusterTables
from hyperset_training.dhgnn.models.ensemble import UNLINKED_ROW
from hyperset_training.dhgnn.objectives.factory import create_objective
from hyperset_training.dhgnn.refresh_graph import RefreshGraph, merge_node_order
from hyperset_training.dhgnn.refresh_labels import select_labels
from hyperset_training.dhgnn.refresh_state import (
    RefreshState,
    load_label_constants,
    load_member_states,
    load_refresh_state,
)
from hyperset_training.dhgnn.relation_types import add_readable_groups, remove_unseen_links
from hyperset_training.dhgnn.serving_tables import CLUSTER_TABLE_NAMES
from hyperset_training.dhgnn.trainer import build_table_arrays, get_trainer_factories
from hyperset_training.export import build_portable_graph
from hyperset_training.frozen_features import FrozenFeatures
from hyperset_training.run import TrainingRun

MIN_LABEL_COUNT = 2  # so that each label has another outside its fold
MAX_LISTED_NAMES = 5  # in a note
# The arrays of a vector feature, whose names differ between dense and sparse storage.
VECTOR_ARRAY_PATTERN = re.compile(r"raw\d+_\w+")


def refresh_classifier(bundle: Bundle, graph: NodeHypergraph, run: TrainingRun) -> Bundle:
    """Return `bundle` with the same weights, and the tables and predictions of `graph`.

    A class, link type or column that the model was not trained with is skipped, with a note in
    `run.notes`. Raise `InputError` if only a training can make `bundle` fit `graph`.
    """
    manifest = bundle.manifest
    assert isinstance(manifest, ClassifierManifest)
    state = load_refresh_state(bundle)
    _check_graph(graph, manifest)
    node_task = create_task(manifest.table_schema, bundle.vocabularies["classes"])
    with run.track_stage("Scaling and linking"):
        graph = add_readable_groups(_apply_schema(graph, manifest, run), state.excluded_column)
        graph, previous_rows = merge_node_order(graph, bundle.arrays, run.rng)
        features = FrozenFeatures(graph.nodes, bundle, manifest.settings, run)
        _add_skip_note(run, [f"the column {name!r}" for name in sorted(features.unseen_columns)])
        linked_graph = _link_nodes(graph, features, state, bundle.arrays, previous_rows, run)
    labels = select_labels(graph.nodes, linked_graph, node_task, bundle.arrays, previous_rows)
    _add_skip_note(run, [f"the class {name!r}" for name in labels.unseen_classes])
    if len(labels.train) < MIN_LABEL_COUNT:
        raise InputError(
            f"A refresh needs {MIN_LABEL_COUNT} training labels of the model's classes, and the "
            f"nodes have {len(labels.train)}. Label more nodes, or train the model again."
        )
    objective = create_objective(
        manifest.task, labels.train.targets, len(node_task.classes), state.config.balanced
    )
    objective.load_state(state.objective)
    constants = load_label_constants(bundle.arrays)
    task = TrainingTask(linked_graph, labels.train, labels.history, objective, run, constants)
    logits, member_arrays = _run_members(task, state, bundle.arrays)

    arrays = {
        name: array
        for name, array in bundle.arrays.items()
        if not VECTOR_ARRAY_PATTERN.fullmatch(name)
    }
    arrays |= linked_graph.build_bundle_arrays() | labels.arrays | member_arrays
    predictions = _compute_predictions(task, logits, arrays)
    if not linked_graph.has_links:
        arrays["passed_probabilities"] = linked_graph.propagator.scatter_matrix @ predictions
    predictions[~linked_graph.predictable_mask] = np.nan
    arrays[node_task.output_name] = predictions
    graphs = bundle.graphs | {PORTABLE_GRAPH_NAME: build_portable_graph(bundle.graph, arrays)}
    return Bundle(manifest.model_copy(deep=True), bundle.graph, bundle.vocabularies, arrays, graphs)


def _check_graph(graph: NodeHypergraph, manifest: ClassifierManifest) -> None:
    """Raise `InputError` if `graph` is empty, or has another task than `manifest`."""
    if not graph.nodes:
        raise InputError("The hypergraph has no nodes. Import some, and train the model again.")
    task = graph.schema.task or Task.MULTICLASS
    if task != manifest.task:
        raise InputError(
            f"The model's task is {manifest.task}, and the hypergraph's is {task}. Train it again."
        )


def _apply_schema(
    graph: NodeHypergraph, manifest: ClassifierManifest, run: TrainingRun
) -> NodeHypergraph:
    """Return `graph` with the schema of `manifest`, and only the group columns that both have."""
    trained_columns = manifest.table_schema.group_columns
    columns = graph.schema.group_columns
    _add_skip_note(
        run, [f"the groups in {name!r}" for name in columns if name not in trained_columns]
    )
    shared_columns = [name for name in columns if name in trained_columns]
    schema = manifest.table_schema.model_copy(update={"group_columns": shared_columns})
    return replace(graph, schema=schema)


def _add_skip_note(run: TrainingRun, descriptions: list[str]) -> None:
    """Add a note to `run` that the inputs in `descriptions`, if any, need a training."""
    if not descriptions:
        return
    listing = ", ".join(descriptions[:MAX_LISTED_NAMES])
    if len(descriptions) > MAX_LISTED_NAMES:
        listing += f" and {len(descriptions) - MAX_LISTED_NAMES:,} more"
    run.notes.append(f"Training is due: a refresh skips what the model has not learned: {listing}.")


def _link_nodes(
    graph: NodeHypergraph,
    features: FrozenFeatures,
    state: RefreshState,
    arrays: Arrays,
    previous_rows: Ints,
    run: TrainingRun,
) -> RefreshGraph:
    """Return the `RefreshGraph` of these arguments, with only the links that the model can read."""
    graph, descriptions = remove_unseen_links(graph, state.relation_types)
    linked_graph = RefreshGraph(graph, features, state, arrays, previous_rows)
    if not state.has_links and linked_graph.propagator.degrees.any():
        # In training these types linked no two nodes, as with groups of one member.
        no_types = replace(state.relation_types, edge_ranks={}, hyperedge_ranks={})
        graph, unlinked_descriptions = remove_unseen_links(graph, no_types)
        descriptions += unlinked_descriptions
        linked_graph = RefreshGraph(graph, features, state, arrays, previous_rows)
    _add_skip_note(run, descriptions)
    return linked_graph


@torch.no_grad()
def _run_members(task: TrainingTask, state: RefreshState, arrays: Arrays) -> tuple[Floats, Arrays]:
    """Return the [nodes, members, outputs] logits on `task` of the members in `arrays`.

    The second result has their serving tables, and the embeddings.
    """

    def get_clusters() -> ClusterTables:
        # They are kept like weights: the network whose logits they average is not stored.
        tables = (task.run.to_tensor(np.array(arrays[name])) for name in CLUSTER_TABLE_NAMES)
        return ClusterTables._make(tables)

    factories = get_trainer_factories(task, state.config, get_clusters)
    member_logits = []
    member_tables = []
    embeddings = None
    with threadpool_limits(1, "blas"):  # as in `fit_ensemble`
        for name, member_state in load_member_states(arrays, state).items():
            with task.run.track_stage(f"Refreshing: {name}"):
                trainer = factories[name](task)
                trainer.load_state(member_state)
                output, tables = trainer.compute_serving_outputs()
            member_logits.append(output.logits.cpu().numpy())
            member_tables.append(tables)
            if embeddings is None:
                embeddings = output.embeddings.half().cpu().numpy()
            del trainer, output  # frees its inputs before the next trainer builds its own
    assert embeddings is not None
    member_arrays = build_table_arrays(member_tables, task) | {"embeddings": embeddings}
    return np.stack(member_logits, 1), member_arrays


def _compute_predictions(task: TrainingTask, logits: Floats, arrays: Arrays) -> Floats:
    """Return the output rows for `logits` [nodes, members, outputs], calibrated as in `arrays`."""
    rows = np.where(task.graph.cold_start_mask, UNLINKED_ROW, 0)
    weights = arrays["mix_weights"][rows]
    combined_logits = np.einsum("nm,nmo->no", weights, logits) + arrays["mix_biases"][rows]
    parameters = None
    if "head_parameters" in arrays:
        parameters = torch.as_tensor(arrays["head_parameters"][rows], dtype=torch.float64)
    head = task.objective.create_head()
    return head(torch.as_tensor(combined_logits, dtype=torch.float64), parameters).float().numpy()
