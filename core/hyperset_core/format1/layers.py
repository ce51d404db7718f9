"""The inputs of a format 1 classifier's hypergraph layers, for stored and new nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special

from hyperset_core.bundle.manifest import HyperedgeLayout
from hyperset_core.data.ragged import Arrays, Floats, Ints
from hyperset_core.format1.hyperedges import Hyperedges, View, construct_dynamic_hyperedges
from hyperset_core.inference.nearest_neighbors import InvertedFileIndex

MAX_RUN_FLOATS = 2**22
MIN_NODE_FLOATS = 1_024  # the minimum that a node counts toward `MAX_RUN_FLOATS`
LABEL_HOPS = 3  # training labels are aggregated at one hop, two hops, and beyond

type RunGraph = Callable[[Arrays], Arrays]


@dataclass(frozen=True)
class NodeBatch:
    """Nodes after the input layer."""

    rows: Ints  # the rows of new nodes follow those of the stored nodes
    static_hyperedges: dict[str, Hyperedges]  # by type
    # `sums` [nodes, dim] is the state before its ReLU. The default model's other heads read `alone`
    # [nodes, dim], `labels` [nodes, LABEL_HOPS, classes] and `degree` [nodes].
    inputs: Arrays
    message_weights: sparse.csr_array  # [nodes, rows of the bundle's `messages`]

    def take(self, indices: Ints) -> NodeBatch:
        """Return the batch of the nodes at `indices`."""
        static_hyperedges = {
            hyperedge_type: hyperedges.take(indices)
            for hyperedge_type, hyperedges in self.static_hyperedges.items()
        }
        inputs = {name: table[indices] for name, table in self.inputs.items()}
        message_weights = self.message_weights[indices]
        return NodeBatch(self.rows[indices], static_hyperedges, inputs, message_weights)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Return the batch of all stored nodes, from a bundle's `arrays`."""
        inputs = {
            name.removeprefix("stored_"): table
            for name, table in arrays.items()
            if name.startswith("stored_")
        }
        static_hyperedges = {
            prefix: Hyperedges(
                arrays[f"{prefix}_members"], arrays[f"{prefix}_choice"], arrays[f"{prefix}_present"]
            )
            for prefix in ("neighbours", "hyperedges")
            if f"{prefix}_members" in arrays
        }
        node_count = len(inputs["sums"])
        message_weights = sparse.csr_array(
            (arrays["reads_data"], arrays["reads_indices"], arrays["reads_indptr"]),
            (node_count, len(arrays["messages"])),
        )
        return cls(np.arange(node_count), static_hyperedges, inputs, message_weights)


class Layers:
    """Gathers the states of hyperedge members for each hypergraph layer in `layout`."""

    def __init__(self, layout: HyperedgeLayout, arrays: Arrays) -> None:
        self._layout = layout
        self._stored_states = [arrays[f"states{layer}"] for layer in range(layout.layers)]
        self._views = [
            [_load_view(arrays, f"{layer}_{view}") for view in range(len(layout.views))]
            for layer in range(layout.layers)
        ]
        member_count = sum(slot_count * k for slot_count, k in layout.sizes_by_type.values())
        self.floats_per_node = member_count * sum(table.shape[1] for table in self._stored_states)
        self.max_run_nodes = max(1, MAX_RUN_FLOATS // max(self.floats_per_node, MIN_NODE_FLOATS))

    def gather_inputs(
        self, batch: NodeBatch, run_graph: RunGraph
    ) -> tuple[Arrays, dict[str, Hyperedges]]:
        """Return the graph's inputs for `batch`, and the last layer's hyperedges by type.

        A layer's hyperedges depend on the previous layer, so `run_graph` is called for each layer
        after the first. In those runs, later layers get the current one's inputs as placeholders.
        """
        layout = self._layout
        inputs = dict(batch.inputs)
        state = np.maximum(inputs.pop("sums"), 0)
        inputs["state"] = state
        hyperedges: dict[str, Hyperedges] = {}
        for layer, stored_states in enumerate(self._stored_states):
            dynamic = construct_dynamic_hyperedges(layout, self._views[layer], state, batch.rows)
            hyperedges = batch.static_hyperedges | dynamic
            slot_masks = [hyperedges[name].slot_mask for name in layout.sizes_by_type]
            layer_inputs = {"present": np.hstack(slot_masks)}
            for name in layout.sizes_by_type:
                member_rows = hyperedges[name].members[hyperedges[name].slot_indices]
                member_states = stored_states.take(member_rows, 0, mode="clip")
                is_new = member_rows >= len(stored_states)
                member_states[is_new] = state[member_rows[is_new] - len(stored_states)]
                layer_inputs[name] = member_states
            for later_layer in range(layer, layout.layers):
                for name, array in layer_inputs.items():
                    inputs[f"layer{later_layer}_{name}"] = array
            if layer + 1 < layout.layers:
                state = run_graph(inputs)[f"state{layer + 1}"]
        return inputs, hyperedges


def _load_view(arrays: Arrays, suffix: str) -> View:
    return View(
        InvertedFileIndex.from_arrays(arrays, f"nearest{suffix}").to_float64(),
        arrays[f"centres{suffix}"].astype(float),
        arrays[f"clusters{suffix}"],
    )


def combine_heads(logits: Floats, head_weights: ArrayLike) -> Floats:
    """Return class probabilities as [nodes, classes]: the softmax of the weighted sum of heads.

    `logits` is [nodes, heads, classes], and `head_weights` is [heads] or [nodes, heads].
    """
    return special.softmax((np.expand_dims(head_weights, -1) * logits).sum(1), 1)
