"""What a classifier's bundle stores for a refresh, as JSON and plain arrays."""

from typing import Any

import numpy as np
from pydantic import BaseModel

from hyperset_core.bundle.format import Bundle
from hyperset_core.data.hypergraph import Node
from hyperset_core.data.ragged import Arrays, Floats
from hyperset_core.errors import InputError
from hyperset_training.dhgnn.config import ClassifierConfig
from hyperset_training.dhgnn.member_trainers.task import LabelConstants, TrainingTask
from hyperset_training.dhgnn.relation_types import RelationTypes
from hyperset_training.dhgnn.trainer import FEATURE_PROPAGATION, LINEAR, FittedEnsemble
from hyperset_training.dhgnn.training_graph import TrainingGraph

STATE_VOCABULARY_NAME = "refresh state"  # its only entry is the JSON of a `RefreshState`
INPUT_SPLITS = None, "train"  # of the labels that a model reads as inputs
# By member, the large weight that a serving table already holds, and the prefix of that table.
PROJECTION_WEIGHTS = {FEATURE_PROPAGATION: ("weight", "own"), LINEAR: ("feature_weight", "linear")}


class RefreshState(BaseModel):
    """The choices of a training that its weights and its exported graph depend on."""

    config: ClassifierConfig
    objective: dict[str, Any]  # from `Objective.get_state`
    state_names: dict[str, list[str]]  # by member, in ensemble order: the names of its arrays
    relation_types: RelationTypes
    has_links: bool
    uses_label_sums: bool
    numeric_count: int  # of the projection basis
    structure_dim: int
    seed: int  # of the structure embedding
    excluded_column: str


def collect_label_state(task: TrainingTask, nodes: list[Node]) -> Arrays:
    """Return the label constants of `task`, and the rows of `nodes` whose labels it holds out.

    `unread_label_rows` are not marked `val` or `test`, and yet are not trained on. Later nodes
    read the labels of `history_label_rows`, which are not trained on either.
    """
    is_input = np.array([node.label is not None and node.split in INPUT_SPLITS for node in nodes])
    input_rows = np.flatnonzero(is_input & task.graph.predictable_mask)
    return {f"label_{name}": array for name, array in task.label_constants._asdict().items()} | {
        "unread_label_rows": np.setdiff1d(input_rows, task.train.nodes),
        "history_label_rows": np.setdiff1d(task.history.nodes, task.train.nodes),
    }


def save_refresh_state(
    bundle: Bundle,
    graph: TrainingGraph,
    config: ClassifierConfig,
    ensemble: FittedEnsemble,
    label_state: Arrays,
    excluded_column: str,
) -> None:
    """Add to `bundle` what a refresh needs of `ensemble`, which was trained on `graph`.

    `label_state` is from `collect_label_state`, and `excluded_column` is the one that is not read.
    """
    state_names = {}
    for member_index, (member_name, member) in enumerate(ensemble.members.items()):
        member_state = dict(member.state)
        if member_name in PROJECTION_WEIGHTS:
            del member_state[PROJECTION_WEIGHTS[member_name][0]]
        state_names[member_name] = list(member_state)
        for index, array in enumerate(member_state.values()):
            bundle.arrays[f"member{member_index}_{index}"] = array
    # Only a member with the table `near` reads the structure embeddings.
    structure_dim = graph.structure_embeddings.shape[1] if "near" in bundle.arrays else 0
    if structure_dim:
        bundle.arrays["spectral_rows"] = np.arange(graph.node_count, dtype=np.int32)
    bundle.arrays.update(label_state)
    state = RefreshState(
        config=config,
        objective=ensemble.objective.get_state(),
        state_names=state_names,
        relation_types=graph.relation_types,
        has_links=graph.has_links,
        uses_label_sums=graph.uses_label_sums,
        numeric_count=graph.projection_basis.numeric_count,
        structure_dim=structure_dim,
        seed=graph.seed,
        excluded_column=excluded_column,
    )
    bundle.vocabularies[STATE_VOCABULARY_NAME] = [state.model_dump_json()]


def load_refresh_state(bundle: Bundle) -> RefreshState:
    """Return the state in `bundle`. Raise `InputError` if it has none."""
    if STATE_VOCABULARY_NAME not in bundle.vocabularies:
        raise InputError(
            "This version cannot be refreshed, as it has the paper preset or is from an earlier "
            "release. Train it once with another preset than paper, and then refresh."
        )
    return RefreshState.model_validate_json(bundle.vocabularies[STATE_VOCABULARY_NAME][0])


def load_member_states(arrays: Arrays, state: RefreshState) -> dict[str, Arrays]:
    """Return each member's `FittedMember.state` from a bundle's `arrays`, in ensemble order."""
    member_states = {}
    for member_index, (member_name, names) in enumerate(state.state_names.items()):
        member_states[member_name] = {
            name: arrays[f"member{member_index}_{index}"] for index, name in enumerate(names)
        }
        if member_name in PROJECTION_WEIGHTS:
            weight_name, prefix = PROJECTION_WEIGHTS[member_name]
            member_states[member_name][weight_name] = load_projection_weight(arrays, prefix)
    return member_states


def load_label_constants(arrays: Arrays) -> LabelConstants:
    """Return the constants that `collect_label_state` stored in a bundle's `arrays`."""
    return LabelConstants._make(
        np.array(arrays[f"label_{name}"]) for name in LabelConstants._fields
    )


def load_projection_weight(arrays: Arrays, prefix: str) -> Floats:
    """Return the [columns, dim] weight of the `ProjectionTables` named `prefix` in `arrays`."""
    return np.vstack([arrays[f"{prefix}_dense"][:-1], arrays[f"{prefix}_sparse"][:-1]])
