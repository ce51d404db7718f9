"""Attribution by ablation: the graph runs again without each feature, group and link of a node."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Literal

import numpy as np

from hyperset_core.data.groups import format_group_ids, format_group_name
from hyperset_core.data.ragged import Arrays
from hyperset_core.features.columns import ColumnVectorizer, FeatureRow
from hyperset_core.features.tokens import iter_word_ablations
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.dhgnn.backend import GraphBackend
from hyperset_core.inference.dhgnn.interface import (
    FeatureInfluence,
    Influence,
    NodeAttributions,
    Similar,
    WeightedHyperedge,
)
from hyperset_core.inference.dhgnn.new_nodes import HyperedgeMembership, NewNode
from hyperset_core.inference.dhgnn.pipeline import NodePipeline
from hyperset_core.inference.nearest_neighbors import l2_normalize
from hyperset_core.inference.retrieval.records import select_top_k
from hyperset_core.options import ColumnType
from hyperset_core.tasks.base import AblationEffects, ExplainedOutput

MAX_ABLATIONS = 200  # for each of: columns, group ids, neighbors (by weight) and hyperedges
MAX_ABLATED_WORDS = 40  # the first distinct words of a text
MAX_REPORTED_EFFECTS = 10
SIMILAR_NODE_COUNT = 5
MAX_COMPARED_NODES = 100_000
SIMILARITY_CHUNK_ROWS = 8_192


def compute_attributions(
    pipeline: NodePipeline, backend: GraphBackend, item: int | NewNode, label: str | None
) -> Chunked[NodeAttributions]:
    """Return what contributed to `label`, or by default to the main output, of `item`."""
    [output] = yield from pipeline.predict_outputs([item])
    explained = pipeline.task.select_explained_output(output, label)
    node = item if isinstance(item, NewNode) else pipeline.encoder.copy_stored_node(item)
    features = yield from _ablate_features(pipeline, node, explained)
    neighbors = yield from _ablate_links(pipeline, node, explained)
    similar_nodes = yield from _find_similar_nodes(pipeline, item)
    attention = yield from backend.compute_attention(node)
    return {
        "explained_label": explained.label,
        "features": features,
        "neighbors": neighbors,
        "similar": similar_nodes,
        "hyperedges": _list_attended_hyperedges(pipeline, node, attention) if attention else [],
    }


def _compute_effects(
    pipeline: NodePipeline, node: NewNode, ablations: Iterable[NewNode], explained: ExplainedOutput
) -> Chunked[AblationEffects]:
    """Return the decrease in the `explained` output of `node` for each of `ablations`."""
    task = pipeline.task
    rows = yield from pipeline.compute_output_rows(chain([node], ablations), task.output_name)
    return task.compute_effects(np.array(rows, float), explained)


def _iter_feature_ablations(
    columns: ColumnVectorizer, row: FeatureRow
) -> Iterator[tuple[str, str | None, FeatureRow]]:
    """Yield `(column name, word, ablated row)` for each column of `row`, then for each word.

    A number is ablated by replacing it with the center of its column. Group columns are omitted.
    """
    for name, numeric_slice in columns.numeric_slices.items():
        if not np.isnan(row.numbers[numeric_slice]).all():
            numbers = list(row.numbers)
            numbers[numeric_slice] = columns.numeric_centers[numeric_slice].tolist()
            yield name, None, row._replace(numbers=numbers)
    for name in row.vectors:
        vectors = {key: vector for key, vector in row.vectors.items() if key != name}
        yield name, None, row._replace(vectors=vectors)
    for name in row.texts:
        if name not in columns.group_columns:
            yield name, None, row._replace(texts=row.texts | {name: ""})
    for name, text in row.texts.items():
        if columns.column_types[name] == ColumnType.TEXT:
            for word, ablated_text in iter_word_ablations(text, MAX_ABLATED_WORDS):
                yield name, word, row._replace(texts=row.texts | {name: ablated_text})


def _find_group_rows(pipeline: NodePipeline, column: str, group_ids: list[str]) -> set[int]:
    """Return the rows of the stored hyperedges of `group_ids` in the group column `column`."""
    names = [format_group_name(column, group_id) for group_id in group_ids]
    return set(pipeline.hyperedges.look_up_ids(names)[0])


def _iter_group_ablations(
    pipeline: NodePipeline, node: NewNode
) -> Iterator[tuple[str, str | None, NewNode]]:
    """Yield `(column name, group id, ablated node)` for each group of `node`.

    An ablation removes both the feature and the hyperedge. A column with several ids is also
    ablated as a whole, with None as the id.
    """
    ids_by_column = pipeline.encoder.columns.get_group_ids(node.features)

    def remove_groups(name: str, removed_ids: list[str]) -> NewNode:
        text = format_group_ids(sorted(set(ids_by_column[name]).difference(removed_ids)))
        removed_rows = _find_group_rows(pipeline, name, removed_ids)
        return replace(
            node,
            features=node.features._replace(texts=node.features.texts | {name: text}),
            hyperedges=[entry for entry in node.hyperedges if entry.row not in removed_rows],
        )

    for name, group_ids in ids_by_column.items():
        if len(group_ids) > 1:
            yield name, None, remove_groups(name, group_ids)
        for group_id in group_ids[: MAX_ABLATIONS // len(ids_by_column) or 1]:
            yield name, group_id, remove_groups(name, [group_id])


def _ablate_features(
    pipeline: NodePipeline, node: NewNode, explained: ExplainedOutput
) -> Chunked[list[FeatureInfluence]]:
    """Return the columns, words and groups of `node` with the largest effect on `explained`."""
    names: list[str] = []
    words: list[str | None] = []

    def iter_ablated_nodes() -> Iterator[NewNode]:
        row_ablations = _iter_feature_ablations(pipeline.encoder.columns, node.features)
        feature_ablations = (
            (name, word, replace(node, features=row))
            for name, word, row in islice(row_ablations, MAX_ABLATIONS + MAX_ABLATED_WORDS)
        )
        for name, word, ablation in chain(feature_ablations, _iter_group_ablations(pipeline, node)):
            names.append(name)
            words.append(word)
            yield ablation

    effects = yield from _compute_effects(pipeline, node, iter_ablated_nodes(), explained)
    return [
        {
            "name": names[index],
            "word": words[index],
            "effect": float(effects.effects[index]),
            "log_odds": effects.get_log_odds(index),
        }
        for index in select_top_k(effects.magnitudes, MAX_REPORTED_EFFECTS)
        if effects.magnitudes[index] > effects.tolerance
    ]


def _ablate_links(
    pipeline: NodePipeline, node: NewNode, explained: ExplainedOutput
) -> Chunked[list[Influence]]:
    """Return the neighbors and hyperedges of `node` with the largest effect on `explained`.

    The hyperedges of group columns are omitted, as they are ablated with their features.
    """
    group_rows: set[int] = set()
    for name, group_ids in pipeline.encoder.columns.get_group_ids(node.features).items():
        group_rows |= _find_group_rows(pipeline, name, group_ids)
    hyperedge_indices = [
        index for index, entry in enumerate(node.hyperedges) if entry.row not in group_rows
    ]
    links_by_weight = sorted(node.neighbors, key=lambda link: -link.weight)
    neighbor_rows = list(dict.fromkeys(link.row for link in links_by_weight))[:MAX_ABLATIONS]
    neighbor_ablations = (
        replace(node, neighbors=[link for link in node.neighbors if link.row != row])
        for row in neighbor_rows
    )
    hyperedge_ablations = (
        replace(node, hyperedges=node.hyperedges[:index] + node.hyperedges[index + 1 :])
        for index in hyperedge_indices[:MAX_ABLATIONS]
    )
    ablations = chain(neighbor_ablations, hyperedge_ablations)
    effects = yield from _compute_effects(pipeline, node, ablations, explained)
    influences: list[Influence] = []
    link_type: Literal["node", "hyperedge"]
    link_id: str | None
    for index in select_top_k(effects.magnitudes, MAX_REPORTED_EFFECTS):
        if index < len(neighbor_rows):
            link_type = "node"
            link_id = pipeline.nodes.names[neighbor_rows[index]]
            link_label = pipeline.get_predicted_label(neighbor_rows[index])
        else:
            hyperedge = node.hyperedges[hyperedge_indices[index - len(neighbor_rows)]]
            link_type = "hyperedge"
            link_id = pipeline.get_hyperedge_id(hyperedge.row)
            link_label = _predict_hyperedge_label(pipeline, hyperedge)
        influences.append(
            {
                "kind": link_type,
                "id": link_id,
                "effect": float(effects.effects[index]),
                "log_odds": effects.get_log_odds(index),
                "label": link_label,
            }
        )
    return influences


def _predict_hyperedge_label(pipeline: NodePipeline, hyperedge: HyperedgeMembership) -> str | None:
    """Return the mean prediction for the members of `hyperedge`, as text."""
    arrays = pipeline.arrays
    member_rows = hyperedge.members
    if not member_rows:
        start, stop = arrays["members_starts"][hyperedge.row : hyperedge.row + 2]
        member_rows = arrays["members"][start:stop][:MAX_ABLATIONS].tolist()
    return pipeline.task.summarize_outputs(arrays[pipeline.task.output_name][member_rows])


def _find_similar_nodes(pipeline: NodePipeline, item: int | NewNode) -> Chunked[list[Similar]]:
    """Return the other stored nodes whose embeddings have the largest cosine with `item`'s."""
    if isinstance(item, NewNode):
        [embedding] = yield from pipeline.get_output_rows([item], "embedding")
    else:
        embedding = pipeline.arrays["embeddings"][item]
    embedding = embedding.astype(np.float32)
    candidates = pipeline.arrays["embeddings"][:MAX_COMPARED_NODES]
    similarity_chunks = []
    for start in range(0, len(candidates), SIMILARITY_CHUNK_ROWS):
        chunk = candidates[start : start + SIMILARITY_CHUNK_ROWS].astype(np.float32)
        similarity_chunks.append(l2_normalize(chunk) @ embedding)
        yield
    similarities = np.nan_to_num(np.concatenate(similarity_chunks), nan=-np.inf)
    nearest_rows = select_top_k(similarities, SIMILAR_NODE_COUNT + 1).tolist()
    own_row = item
    if isinstance(item, NewNode) and item.id in pipeline.stale_ids:
        own_row = pipeline.nodes.look_up_ids([item.id])[0][0]
    other_rows = [row for row in nearest_rows if row != own_row]
    return [
        {"id": pipeline.nodes.names[row], "label": pipeline.get_predicted_label(row)}
        for row in other_rows[:SIMILAR_NODE_COUNT]
    ]


def _list_attended_hyperedges(
    pipeline: NodePipeline, node: NewNode, attention: Arrays
) -> list[WeightedHyperedge]:
    """Return the hyperedges that the last layer reads for `node`, by descending weight.

    `attention` has `weights` as [1, all slots], and member rows as [1, slots, k] for each type.
    """
    weights = iter(attention.pop("weights")[0].tolist())
    stored_count = len(pipeline.nodes)
    hyperedges: list[WeightedHyperedge] = []
    for hyperedge_type, [slots] in attention.items():
        for slot, (member_rows, weight) in enumerate(zip(slots.tolist(), weights, strict=False)):
            if not weight:
                continue
            hyperedge_id = None
            if hyperedge_type == "hyperedges":
                hyperedge_id = pipeline.get_hyperedge_id(node.hyperedges[slot].row)
            stored_rows = (row for row in dict.fromkeys(member_rows) if row < stored_count)
            member_ids = (pipeline.nodes.names[row] for row in stored_rows)
            hyperedges.append(
                {
                    "kind": hyperedge_type.rstrip("0123456789"),
                    "id": hyperedge_id,
                    "nodes": [member_id for member_id in member_ids if member_id != node.id],
                    "weight": weight,
                }
            )
    return sorted(hyperedges, key=lambda hyperedge: -hyperedge["weight"])
