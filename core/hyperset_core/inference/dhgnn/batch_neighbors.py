"""Graph runs for new nodes that link to each other, such as the rows of one file or frame."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

from hyperset_core.data.ragged import (
    Ints,
    compute_offsets,
    concat_ranges,
    split_by_budget,
)
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.dhgnn.budget import MAX_RUN_BYTES, RunBudget
from hyperset_core.inference.dhgnn.in_batch_graph import InBatchGraph
from hyperset_core.inference.dhgnn.new_nodes import Link, NewNode
from hyperset_core.inference.dhgnn.pipeline import ITEMS_PER_CHUNK, NodeBackend

IN_BATCH_HOPS = 3  # the receptive field among new nodes, unless the model has more layers
MAX_LINKED_RUN_BYTES = 128 * 2**20  # a connected component within this is never truncated
SHORT_RUN_RATIO = 3  # the maximum ratio of a short run's bytes to its targets'
CONTEXT_RATIOS = 1, 3, 6, 12  # of a long run's bytes to its targets', in the order they are tried


def compute_linked_outputs(
    backend: NodeBackend, nodes: list[NewNode], layer_count: int
) -> Chunked[list[NewNode]]:
    """Return copies of `nodes`, with `outputs` set on those that link to each other.

    `layer_count` is the number of message-passing layers of the model.
    """
    graph = InBatchGraph(backend.encoder, nodes)
    for step, _ in enumerate(graph.build()):
        if step % ITEMS_PER_CHUNK == 0:
            yield
    linked_nodes = []
    node_bytes = np.zeros(len(nodes), np.int64)
    for index, node in enumerate(nodes):
        linked_nodes.append(graph.resolve_unknown(node))
        node_bytes[index] = backend.budget.estimate_bytes(node)
        if index % ITEMS_PER_CHUNK == 0:
            yield
    planner = RunPlanner(graph, linked_nodes, node_bytes, backend.budget, layer_count)
    yield
    for targets, run_nodes in planner.iterate_runs():
        yield
        run_outputs = yield from backend.compute_outputs(run_nodes)
        # Copying the targets' rows frees those of the context nodes.
        outputs = {name: rows[: len(targets)].copy() for name, rows in run_outputs.items()}
        for position, index in enumerate(targets.tolist()):
            linked_nodes[index].outputs = {name: rows[position] for name, rows in outputs.items()}
            if position % ITEMS_PER_CHUNK == 0:
                yield
    return linked_nodes


class RunPlanner:
    """Splits linked nodes into runs of target nodes, each followed by their receptive field."""

    def __init__(
        self,
        graph: InBatchGraph,
        nodes: list[NewNode],
        node_bytes: Ints,
        budget: RunBudget,
        layer_count: int,
    ) -> None:
        entries, self._sets = graph.get_arrays()
        self._nodes = nodes
        self._weights = entries[:, 3]
        self._entry_nodes, self._entry_sets, self._relations = entries[:, :3].astype(np.int64).T
        self._entry_counts = np.bincount(self._entry_nodes, minlength=len(nodes))
        self._entry_offsets = compute_offsets(self._entry_counts)
        link_counts = np.bincount(self._entry_nodes, self._sets.sizes[self._entry_sets], len(nodes))
        # A hub's bytes are capped: a run has only the links whose sources it includes, and those
        # count toward the bytes of the sources.
        link_bytes = (link_counts * budget.gathered_link_bytes).clip(max=MAX_LINKED_RUN_BYTES // 8)
        self._node_bytes = node_bytes + link_bytes.astype(np.int64)
        self._depth = max(IN_BATCH_HOPS, layer_count) + 1  # one more gives the last hop its degrees

    def iterate_runs(self) -> Iterator[tuple[Ints, list[NewNode]]]:
        """Yield the indices of target nodes, and a run that starts with those nodes."""
        for pending in self._group_components():
            while len(pending):
                targets, run_indices = self._plan_run(pending)
                yield targets, self._build_run(run_indices)
                pending = pending[len(targets) :]

    def _group_components(self) -> Iterator[Ints]:
        """Yield the linked nodes in groups of whole components, each in breadth-first order."""
        node_count = len(self._nodes)
        # One member of each source set is enough to connect the nodes that read the set.
        endpoints = self._entry_nodes, self._sets.values[self._sets.offsets[self._entry_sets]]
        shape = node_count + 1, node_count + 1  # the last node is a root for all components
        graph = sparse.csr_array((np.ones(len(endpoints[0])), endpoints), shape)
        components = connected_components(graph, directed=False)[1]
        first_nodes = np.unique(components[:node_count], return_index=True)[1]
        root_links = np.full(len(first_nodes), node_count), first_nodes
        graph += sparse.csr_array((np.ones(len(first_nodes)), root_links), shape)
        order = breadth_first_order(graph, node_count, directed=False, return_predecessors=False)[
            1:
        ]
        order = order[self._entry_counts[order] > 0].astype(np.int64)
        order = order[components[order].argsort(kind="stable")]
        starts = np.append(np.unique(components[order], return_index=True)[1], len(order))
        component_bytes = np.diff(compute_offsets(self._node_bytes[order])[starts])
        for first, last in split_by_budget(component_bytes, MAX_RUN_BYTES // 2):
            yield order[starts[first] : starts[last]]

    def _plan_run(self, pending: Ints) -> tuple[Ints, Ints]:
        """Return the next targets among `pending`, and the indices of all nodes in their run.

        A short run holds the whole receptive field in a chain or a hyperedge. In a dense component
        a few targets reach most nodes, so it runs whole if it fits, and is otherwise truncated.
        """
        targets = self._take_within(pending, MAX_RUN_BYTES)
        max_bytes = min(SHORT_RUN_RATIO * MAX_RUN_BYTES, MAX_LINKED_RUN_BYTES)
        run_indices, hop_count = self._add_context(targets, max_bytes)
        if hop_count == self._depth:
            return targets, run_indices
        for ratio in CONTEXT_RATIOS:
            targets = self._take_within(pending, MAX_LINKED_RUN_BYTES // ratio)
            run_indices, hop_count = self._add_context(targets, MAX_LINKED_RUN_BYTES)
            if hop_count > 0:  # every target has all its direct neighbors
                break
        return targets, run_indices

    def _take_within(self, indices: Ints, max_bytes: int) -> Ints:
        """Return the longest prefix of `indices` that is under `max_bytes` without its last."""
        return indices[: self._node_bytes[indices].cumsum().searchsorted(max_bytes) + 1]

    def _add_context(self, targets: Ints, max_bytes: int) -> tuple[Ints, int]:
        """Return `targets` then their receptive field up to `max_bytes`, and the hops that fit."""
        run_indices = frontier = targets
        for hop_count in range(self._depth):
            source_sets = np.unique(self._entry_sets[self._get_entries(frontier)])
            frontier = np.setdiff1d(self._sets.take(source_sets).values, run_indices)
            if not len(frontier):
                break
            remaining_bytes = max_bytes - int(self._node_bytes[run_indices].sum())
            if self._node_bytes[frontier].sum() > remaining_bytes:
                truncated_frontier = self._take_within(frontier, remaining_bytes)
                return np.append(run_indices, truncated_frontier), hop_count
            run_indices = np.append(run_indices, frontier)
        return run_indices, self._depth

    def _get_entries(self, indices: Ints) -> Ints:
        """Return the entry indices of the nodes at `indices`."""
        return concat_ranges(self._entry_offsets[indices], self._entry_counts[indices])

    def _build_run(self, indices: Ints) -> list[NewNode]:
        """Return copies of the nodes at `indices`, with `in_batch_neighbors` among them."""
        run_positions = np.full(len(self._nodes), -1)
        run_positions[indices] = np.arange(len(indices))
        entries = self._get_entries(indices)
        source_sets = self._sets.take(self._entry_sets[entries])
        entries = entries[source_sets.segment_ids]
        destinations = run_positions[self._entry_nodes[entries]]
        sources = run_positions[source_sets.values]
        keep_mask = (sources >= 0) & (sources != destinations)
        entries = entries[keep_mask]
        columns = sources[keep_mask], self._relations[entries], self._weights[entries]
        links = map(Link, *(column.tolist() for column in columns), strict=True)
        link_counts = np.bincount(destinations[keep_mask], minlength=len(indices))
        return [
            replace(self._nodes[index], in_batch_neighbors=list(islice(links, link_count)))
            for index, link_count in zip(indices.tolist(), link_counts.tolist(), strict=True)
        ]
