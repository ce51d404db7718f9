"""Attributions for the predictions of a format 1 classifier: link ablations and attention."""

from dataclasses import replace

import numpy as np

from hyperset_core.data.ragged import Floats
from hyperset_core.format1.backend import Format1Backend
from hyperset_core.format1.layers import NodeBatch, combine_heads
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.dhgnn.interface import Influence, NodeAttributions, WeightedHyperedge
from hyperset_core.inference.dhgnn.new_nodes import NewNode
from hyperset_core.inference.dhgnn.pipeline import NodePipeline

MAX_ABLATED_LINKS = 200  # those with the largest weights
MAX_REPORTED_LINKS = 10


def compute_attributions(
    pipeline: NodePipeline, backend: Format1Backend, item: int | NewNode
) -> Chunked[NodeAttributions]:
    """Return the links that affect the prediction for `item`, and its attention weights."""
    if isinstance(item, NewNode):
        batch, _ = backend.build_batch([item])
        head_weights = backend.get_head_weights(item)
        hyperedge_rows = [hyperedge.row for hyperedge in item.hyperedges]
    else:
        stored_batch = NodeBatch.from_arrays(pipeline.arrays)
        batch = stored_batch.take(np.array([item]))
        head_weights = backend.calibration.heads
        stored_hyperedges = stored_batch.static_hyperedges.get("hyperedges")
        hyperedge_rows = stored_hyperedges.slot_indices[item].tolist() if stored_hyperedges else []
    influences = yield from _ablate_links(pipeline, backend, batch, head_weights)
    hyperedges = _list_attended_hyperedges(pipeline, backend, batch, hyperedge_rows)
    outputs = yield from pipeline.predict_outputs([item])
    return {
        "explained_label": pipeline.task.summarize_outputs(outputs),
        "features": [],
        "neighbors": influences,
        "similar": [],
        "hyperedges": hyperedges,
    }


def _list_attended_hyperedges(
    pipeline: NodePipeline, backend: Format1Backend, batch: NodeBatch, hyperedge_rows: list[int]
) -> list[WeightedHyperedge]:
    """Return the last layer's hyperedges for the one node of `batch`, by descending weight.

    `hyperedge_rows` has the stored row of each of the node's own hyperedges, or -1.
    """
    layout = backend.layout
    if not layout.layers:
        return []
    run_graph = backend.session.compute_outputs
    inputs, hyperedges_by_type = backend.layers.gather_inputs(batch, run_graph)
    weights = iter(run_graph(inputs)[f"weights{layout.layers - 1}"][0].tolist())
    entries: list[WeightedHyperedge] = []
    for hyperedge_type in layout.sizes_by_type:
        hyperedges = hyperedges_by_type[hyperedge_type]
        for slot, index in enumerate(hyperedges.slot_indices[0]):
            weight = next(weights)
            if not hyperedges.slot_mask[0, slot]:
                continue
            hyperedge_id = None
            if hyperedge_type == "hyperedges":
                hyperedge_id = pipeline.get_hyperedge_id(hyperedge_rows[slot])
            member_rows = dict.fromkeys(hyperedges.members[index].tolist())
            member_ids = [pipeline.nodes.names[row] for row in member_rows if row != batch.rows[0]]
            entries.append(
                {
                    "kind": hyperedge_type.rstrip("0123456789"),
                    "id": hyperedge_id,
                    "nodes": member_ids,
                    "weight": weight,
                }
            )
    return sorted(entries, key=lambda entry: -entry["weight"])


def _ablate_links(
    pipeline: NodePipeline, backend: Format1Backend, batch: NodeBatch, head_weights: list[float]
) -> Chunked[list[Influence]]:
    """Return the links of the one node of `batch` with the largest effect on its class.

    A link is ablated by subtracting its message from the input layer.
    """
    stored_count = len(pipeline.nodes)
    node_row = batch.rows[0]
    message_weights = batch.message_weights.copy()
    message_weights.sum_duplicates()
    keep_mask = (message_weights.indices != node_row) | (node_row >= stored_count)
    order = np.argsort(-message_weights.data[keep_mask], kind="stable")[:MAX_ABLATED_LINKS]
    link_rows = message_weights.indices[keep_mask][order]
    link_weights = message_weights.data[keep_mask][order]
    messages = pipeline.arrays["messages"]
    link_messages = messages[link_rows]
    if node_row < stored_count:
        # A hyperedge's mean includes the node's own message, which the node never reads.
        is_hyperedge = link_rows >= stored_count
        sizes = pipeline.arrays["hyperedge_sizes"][link_rows[is_hyperedge] - stored_count]
        link_messages[is_hyperedge] -= messages[node_row] / sizes[:, None]

    baseline = _predict_without_message(backend, batch, head_weights, np.zeros_like(messages[0]))
    class_index = baseline.argmax()
    decreases = []
    # One run for each link, because the node must be the first of its batch.
    for message in link_weights[:, None] * link_messages:
        yield
        ablated = _predict_without_message(backend, batch, head_weights, message)
        decreases.append(baseline[class_index] - ablated[class_index])
    effects = np.array(decreases)
    top_indices = np.argsort(-abs(effects), kind="stable")[:MAX_REPORTED_LINKS]
    top_links = zip(link_rows[top_indices].tolist(), effects[top_indices].tolist(), strict=True)
    return [_build_influence(pipeline, link_row, effect) for link_row, effect in top_links]


def _predict_without_message(
    backend: Format1Backend, batch: NodeBatch, head_weights: list[float], message: Floats
) -> Floats:
    """Return the class probabilities of the one node of `batch`, less the weighted `message`."""
    inputs = dict(batch.inputs)
    dim = inputs["sums"].shape[1]
    inputs["sums"] = inputs["sums"] - message[:dim]
    if "labels" in inputs:
        inputs["labels"] = inputs["labels"] - message[dim:].reshape(inputs["labels"].shape)
    ablated_batch = replace(batch, inputs=inputs)
    graph_inputs, _ = backend.layers.gather_inputs(ablated_batch, backend.session.compute_outputs)
    return combine_heads(backend.session.run(graph_inputs), head_weights)[0]


def _build_influence(pipeline: NodePipeline, link_row: int, effect: float) -> Influence:
    """Return the response entry for `link_row` of `messages`: a stored node or a hyperedge."""
    stored_count = len(pipeline.nodes)
    if link_row < stored_count:
        node_id = pipeline.nodes.names[link_row]
        label = pipeline.get_predicted_label(link_row)
        return {"kind": "node", "id": node_id, "effect": effect, "log_odds": None, "label": label}
    return {
        "kind": "hyperedge",
        "id": pipeline.get_hyperedge_id(link_row - stored_count),
        "effect": effect,
        "log_odds": None,
        "label": None,
    }
