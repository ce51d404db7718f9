"""The links among new nodes, such as the rows of one file or frame."""

import math
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hyperset_core.data.ids import normalize_id
from hyperset_core.data.ragged import (
    Floats,
    Ragged,
    compute_offsets,
)
from hyperset_core.inference.dhgnn.new_nodes import NewNode, NewNodeEncoder
from hyperset_core.inference.dhgnn.timeline import compute_hyperedge_weight, compute_recency_weights

MAX_IN_BATCH_MEMBERS = 64  # read from each hyperedge of new nodes


class NewHyperedge(NamedTuple):
    members: tuple[int, ...]  # indices of new nodes, ascending
    stored_count: int  # of its other members
    relation: int


class InBatchGraph:
    """The links among `nodes`. A link that either endpoint declares applies to both.

    In a timed model, a node reads no later node, and only the strictly earlier members of a
    hyperedge.

    A hyperedge is expanded into links for one run at a time. Until then a node has entries, each
    with a relation, a weight and a set of source nodes. Set `i < len(nodes)` holds only node `i`.
    """

    def __init__(self, encoder: NewNodeEncoder, nodes: list[NewNode]) -> None:
        self._encoder = encoder
        self._nodes = nodes
        self._node_indices: dict[str, int] = {}
        self._named_hyperedges = defaultdict[str, list[int]](list)
        self._entries = array("d")  # rows of node index, set index, relation and weight
        self._set_members = array("q", range(len(nodes)))
        self._set_sizes = array("q", [1]) * len(nodes)

    def build(self) -> Iterator[None]:
        """Read the links, yielding after each node or hyperedge. Exhaust it before other calls."""
        for index, node in enumerate(self._nodes):
            if node.id and node.id not in self._encoder.nodes:  # a stored id means the stored node
                self._node_indices[node.id] = index
            for name in node.unknown_hyperedges:
                self._named_hyperedges[name].append(index)
            yield
        edge_weights: dict[tuple[int, int, int], float] = {}
        declaration_times: dict[NewHyperedge, float] = {}  # of listed hyperedges
        for index, node in enumerate(self._nodes):
            for key, weight in self._read_edges(index):
                edge_weights[key] = max(weight, edge_weights.get(key, 0))
            for hyperedge in self._read_listed_hyperedges(index):
                previous_time = declaration_times.get(hyperedge, math.inf)
                declaration_times[hyperedge] = min(node.time, previous_time)
            yield
        for key, weight in edge_weights.items():
            self._entries.extend((*key, weight))
            yield
        for hyperedge, start_time in declaration_times.items():
            yield from self._add_hyperedge(hyperedge, start_time)
        for named_members in self._named_hyperedges.values():
            hyperedge = NewHyperedge(tuple(named_members), 0, self._encoder.hyperedge_relation)
            yield from self._add_hyperedge(hyperedge, -math.inf)

    def _read_edges(self, index: int) -> Iterator[tuple[tuple[int, int, int], float]]:
        """Yield `(node, source, relation), weight` for each readable direction of its edges."""
        raw_node = self._nodes[index].raw_node
        for entry in raw_node.neighbors if raw_node else ():
            name, relation, weight = self._encoder.parse_edge(entry)
            neighbor_index = self._node_indices.get(name, index)
            if neighbor_index == index:
                continue
            if self._nodes[neighbor_index].time <= self._nodes[index].time:
                yield (index, neighbor_index, relation), weight
            if self._nodes[index].time <= self._nodes[neighbor_index].time:
                yield (neighbor_index, index, self._encoder.invert_relation(relation)), weight

    def _read_listed_hyperedges(self, index: int) -> Iterator[NewHyperedge]:
        """Yield each hyperedge that the node at `index` gives as a list of members."""
        raw_node = self._nodes[index].raw_node
        if raw_node is None:
            return
        for position, entry in enumerate(raw_node.hyperedges):
            if isinstance(entry, list):
                names = set(map(normalize_id, entry))
                members = {index, *(self._node_indices.get(name, index) for name in names)}
                yield NewHyperedge(
                    tuple(sorted(members)),
                    sum(name in self._encoder.nodes for name in names),
                    self._encoder.get_hyperedge_relation(raw_node.hyperedge_types.get(position)),
                )

    def _add_hyperedge(self, hyperedge: NewHyperedge, start_time: float) -> Iterator[None]:
        """Add `hyperedge`. In a timed model, only its members from `start_time` onward read it."""
        members, stored_count, relation = hyperedge
        if len(members) < 2:
            return
        members_by_id = sorted(members, key=lambda index: self._nodes[index].id or "")
        if (timeline := self._encoder.timeline) is not None:
            yield from self._link_recent_members(
                members_by_id, relation, start_time, timeline.window_size
            )
            return
        sources = set(members_by_id[: MAX_IN_BATCH_MEMBERS + 1])
        set_index = len(self._set_sizes)
        total_weight = compute_hyperedge_weight(len(members) + stored_count)
        self._set_members.extend(sorted(sources))
        self._set_sizes.append(len(sources))
        for index in members:
            source_count = len(sources) - 1 if index in sources else len(sources)
            weight = total_weight / (source_count + stored_count)
            self._entries.extend((index, set_index, relation, weight))
            yield

    def _link_recent_members(
        self, members: list[int], relation: int, start_time: float, window_size: int
    ) -> Iterator[None]:
        """Link each of `members` from `start_time` onward to `window_size` earlier ones at most."""
        members = sorted(members, key=lambda index: self._nodes[index].time)
        times = [self._nodes[index].time for index in members]
        for position in range(bisect_left(times, start_time), len(members)):
            stop = bisect_left(times, times[position])
            sources = members[max(0, stop - window_size) : stop]
            for age, source in enumerate(reversed(sources)):
                weight = compute_recency_weights(age, len(sources))
                self._entries.extend((members[position], source, relation, weight))
            yield

    def resolve_unknown(self, node: NewNode) -> NewNode:
        """Return a copy of `node` whose unknown ids exclude those that other new nodes supply."""
        return replace(
            node,
            unknown_neighbors=[
                name for name in node.unknown_neighbors if name not in self._node_indices
            ],
            unknown_hyperedges=[
                name for name in node.unknown_hyperedges if len(self._named_hyperedges[name]) < 2
            ],
        )

    def get_arrays(self) -> tuple[Floats, Ragged]:
        """Return the entries as `[entries, 4]`, sorted by node index, and the source sets."""
        entries = np.array(self._entries).reshape(-1, 4)
        sets = Ragged(compute_offsets(np.array(self._set_sizes)), np.array(self._set_members))
        return entries[entries[:, 0].argsort(kind="stable")], sets
