"""Encoding of new nodes as table rows and graph inputs. New nodes change no stored node."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hyperset_core.bundle.format import Bundle
from hyperset_core.bundle.manifest import ClassifierSettings
from hyperset_core.data.groups import format_group_name
from hyperset_core.data.hypergraph import LinkedNode
from hyperset_core.data.ids import normalize_id
from hyperset_core.data.ragged import Arrays, Bools
from hyperset_core.errors import InputError
from hyperset_core.features.blocks import EncodeTexts
from hyperset_core.features.columns import ColumnVectorizer, FeatureRow
from hyperset_core.features.encoder import EncodedFeatures, FeatureEncoder
from hyperset_core.features.stored import deserialize_feature_row
from hyperset_core.inference.dhgnn.link_inputs import LinkInputBuilder
from hyperset_core.inference.dhgnn.timeline import MISSING_NEW_TIME
from hyperset_core.inference.vocabulary import Vocabulary

MAX_HYPEREDGE_MEMBERS = 200  # copied from each hyperedge of a stored node, to explain it
MAX_COPIED_MEMBERS = 100_000  # over all hyperedges of one stored node
MAX_HYPEREDGE_TYPES = 12  # all rarer types are merged into the last
UNTYPED_RELATION = "hyperedge"  # the name of the relation of hyperedges that have no type


class Link(NamedTuple):
    row: int
    relation: int
    weight: float


class HyperedgeMembership(NamedTuple):
    size: int  # the number of other members
    row: int  # of a stored hyperedge, or -1
    members: list[int]  # rows to read individually; empty to read the stored hyperedge
    relation: int = 0  # of a hyperedge that is not stored


@dataclass(slots=True)
class NewNode:
    """A node that the graph computes outputs for. Its links are in a canonical order."""

    id: str | None
    features: FeatureRow
    neighbors: list[Link]
    hyperedges: list[HyperedgeMembership]  # smallest first
    unknown_neighbors: list[str] = field(default_factory=list)
    unknown_hyperedges: list[str] = field(default_factory=list)
    raw_node: LinkedNode | None = None  # set if it has an unknown id, which may be in its batch
    # Links to other nodes of the same run. Their `row` is an index into that run.
    in_batch_neighbors: list[Link] = field(default_factory=list)
    outputs: Arrays | None = None  # set once it has run with its in-batch neighbors
    time: float = MISSING_NEW_TIME  # it reads no later node
    group_count: int = 0  # of `hyperedges`, those that come from its group columns
    window_size: int = 1  # the maximum number of table rows gathered for a stored hyperedge

    @property
    def has_declared_links(self) -> bool:
        """Whether it has a link that does not follow from its features."""
        has_edges = bool(self.neighbors or self.in_batch_neighbors)
        return has_edges or len(self.hyperedges) > self.group_count

    @property
    def has_links(self) -> bool:
        return bool(self.neighbors or self.hyperedges or self.in_batch_neighbors)

    @property
    def stored_link_count(self) -> int:
        """The number of table rows that the graph gathers for this node."""
        link_count = len(self.neighbors)
        for hyperedge in self.hyperedges:
            link_count += len(hyperedge.members) or self.window_size
        return link_count


class NewNodeEncoder:
    """Resolves the features and links of new nodes against the vocabularies of `bundle`."""

    def __init__(self, bundle: Bundle, settings: ClassifierSettings) -> None:
        arrays = bundle.arrays
        self._arrays = arrays
        self._settings = settings
        self.uses_links = settings.hops > 0
        self.nodes = Vocabulary(arrays, "node")
        self.hyperedges = Vocabulary(arrays, "hyperedge")
        self.features = FeatureEncoder(settings.modalities, arrays["shift"], arrays["scale"])
        dims = {modality.name: modality.dim for modality in settings.modalities}
        self.columns = ColumnVectorizer(
            dict(settings.kinds),
            dims,
            bundle.vocabularies,
            arrays,
            bundle.manifest.table_schema,
        )
        relations = bundle.vocabularies.get("relations", [""])
        self._link_inputs = LinkInputBuilder(arrays, len(self.nodes), len(relations))
        self.timeline = self._link_inputs.timeline
        self.get_stored_relation = self._link_inputs.get_stored_relation
        # A model that was trained on only edges, or only hyperedges, reads the other type of link
        # as its first relation.
        self.hyperedge_relation = self._link_inputs.new_hyperedge_relation
        has_hyperedges = len(arrays["hyperedge_sizes"]) > 0
        self._hyperedge_types = relations[self.hyperedge_relation :] if has_hyperedges else []
        self._default_relation = self._get_relation("", is_incoming=False)
        self._default_edge_weight = 1 / float(arrays.get("relation_weights", [1])[0])

    def _get_relation(self, edge_type: str, is_incoming: bool) -> int:
        """Return the relation index. A directed model has two for each type: out, then in."""
        type_index = self._settings.edge_types.get(edge_type, 0)
        if not self._settings.directed:
            return type_index
        return 2 * type_index + 1 if is_incoming else 2 * type_index

    def get_hyperedge_relation(self, hyperedge_type: str | None) -> int:
        """Return the relation of a new hyperedge. An untyped model ignores `hyperedge_type`."""
        known_types = self._hyperedge_types
        if not hyperedge_type or known_types in ([], [UNTYPED_RELATION]):
            return self.hyperedge_relation
        if hyperedge_type in known_types:
            return self.hyperedge_relation + known_types.index(hyperedge_type)
        if len(known_types) == MAX_HYPEREDGE_TYPES:
            return self.hyperedge_relation + MAX_HYPEREDGE_TYPES - 1
        raise InputError(
            f"hyperedges: The model's hyperedge types are: {', '.join(known_types):.300}. "
            f"Not {hyperedge_type!r}."
        )

    def invert_relation(self, relation: int) -> int:
        """Return the relation of the same edge type as `relation` in the opposite direction."""
        return relation ^ 1 if self._settings.directed else relation

    def parse_edge(self, entry: str | int | Mapping[str, Any]) -> tuple[str, int, float]:
        """Return the neighbor id, relation and weight of `entry`, an id or an edge object."""
        if not isinstance(entry, Mapping):
            return normalize_id(entry), self._default_relation, self._default_edge_weight
        edge_types = self._settings.edge_types
        edge_type = entry.get("type")
        if edge_type and edge_types and edge_type not in edge_types:
            known_types = ", ".join(filter(None, edge_types)) or "none"
            raise InputError(
                f"neighbors: The model's edge types are: {known_types:.300}. Not {edge_type!r}."
            )
        relation = self._get_relation(edge_type or "", entry.get("direction") == "in")
        return normalize_id(entry["id"]), relation, entry.get("weight") or self._default_edge_weight

    def encode_node(self, node_id: str | None, node: LinkedNode) -> NewNode:
        """Return `node` with its features validated and its linked ids resolved to rows."""
        features = self.columns.parse_row(node.features)
        new_node = NewNode(node_id, features, [], [])
        if self.timeline is not None:
            time = self.columns.get_time(features)
            new_node.time = MISSING_NEW_TIME if math.isnan(time) else time
            new_node.window_size = self.timeline.window_size
        if not (node.neighbors or node.hyperedges or self.columns.group_columns):
            return new_node
        neighbors, unknown_ids = self._encode_edges(node)
        if (timeline := self.timeline) is not None:
            neighbors = [link for link in neighbors if timeline.get_time(link.row) <= new_node.time]
        hyperedge_ids = [entry for entry in node.hyperedges if not isinstance(entry, list)]
        rows, new_node.unknown_hyperedges = self.hyperedges.look_up_ids(hyperedge_ids)
        group_rows = self._find_group_rows(features)
        new_node.group_count = len(group_rows)
        rows = sorted({*rows, *group_rows})
        sizes = self._arrays["hyperedge_sizes"][rows].tolist() if rows else []
        hyperedges = [
            HyperedgeMembership(size, row, []) for size, row in zip(sizes, rows, strict=True)
        ]
        for index, entry in enumerate(node.hyperedges):
            if isinstance(entry, list):
                relation = self.get_hyperedge_relation(node.hyperedge_types.get(index))
                member_rows, unknown_members = self.nodes.look_up_ids(entry)
                unknown_ids += (member_id for member_id in unknown_members if member_id != node_id)
                if member_rows:
                    hyperedges.append(
                        HyperedgeMembership(len(member_rows), -1, member_rows, relation)
                    )
        if self.uses_links:
            new_node.neighbors = neighbors
            new_node.hyperedges = sorted(hyperedges)
        new_node.unknown_neighbors = list(dict.fromkeys(unknown_ids))
        if unknown_ids or new_node.unknown_hyperedges:
            new_node.raw_node = node
        return new_node

    def _find_group_rows(self, features: FeatureRow) -> list[int]:
        """Return the stored hyperedges of the group ids in `features`.

        An unknown id links nothing, not even rows of one file. They have no label to pass to each
        other, and linking them would hold almost every file with a group column in memory.
        """
        rows = (
            self.hyperedges.find_row(format_group_name(column, group_id))
            for column, group_ids in self.columns.get_group_ids(features).items()
            for group_id in group_ids
        )
        return [row for row in rows if row is not None]

    def _encode_edges(self, node: LinkedNode) -> tuple[list[Link], list[str]]:
        """Return the sorted edges of `node` to stored nodes, and its unknown neighbor ids.

        A repeated edge keeps its largest weight.
        """
        plain_ids = [entry for entry in node.neighbors if not isinstance(entry, dict)]
        rows, unknown_ids = self.nodes.look_up_ids(plain_ids)
        weights = {(row, self._default_relation): self._default_edge_weight for row in rows}
        for entry in node.neighbors:
            if isinstance(entry, dict):
                neighbor_id, relation, weight = self.parse_edge(entry)
                row = self.nodes.find_row(neighbor_id)
                if row is None:
                    unknown_ids.append(neighbor_id)
                else:
                    weights[row, relation] = max(weight, weights.get((row, relation), 0))
        return [Link(*key, weight) for key, weight in sorted(weights.items())], unknown_ids

    def copy_stored_node(self, row: int) -> NewNode:
        """Return a new node with the id, features and links of the stored node at `row`."""
        arrays = self._arrays
        features = deserialize_feature_row(self.columns, arrays, row)
        node = NewNode(self.nodes.names[row], features, [], [])
        if self.timeline is not None:
            node.time = self.timeline.get_time(row)
            node.window_size = self.timeline.window_size
        if self.uses_links:
            start, stop = arrays["edges_starts"][row : row + 2]
            names = "edges", "edge_relations", "edge_weights"
            edge_columns = (arrays[name][start:stop].tolist() for name in names)
            node.neighbors = list(map(Link, *edge_columns, strict=True))
            node.hyperedges = self.copy_memberships(row)
        return node

    def copy_memberships(self, row: int) -> list[HyperedgeMembership]:
        """Return the hyperedges of the stored node at `row`, with a sample of the other members.

        A timed model needs no sample, because a node is never among its own earlier members.
        """
        arrays = self._arrays
        start, stop = arrays["memberships_starts"][row : row + 2]
        hyperedge_rows = arrays["memberships"][start:stop].tolist()
        if self.timeline is not None:
            sizes = arrays["hyperedge_sizes"][hyperedge_rows].tolist()
            return sorted(
                HyperedgeMembership(size - 1, hyperedge_row, [])
                for size, hyperedge_row in zip(sizes, hyperedge_rows, strict=True)
            )
        members_per_hyperedge = MAX_COPIED_MEMBERS // max(len(hyperedge_rows), 1)
        max_members = min(MAX_HYPEREDGE_MEMBERS, max(members_per_hyperedge, 1))
        hyperedges = []
        for hyperedge_row in hyperedge_rows:
            start, stop = arrays["members_starts"][hyperedge_row : hyperedge_row + 2]
            member_rows = arrays["members"][start:stop][: max_members + 1].tolist()
            other_rows = [member_row for member_row in member_rows if member_row != row]
            if other_rows:
                size = int(arrays["hyperedge_sizes"][hyperedge_row]) - 1
                hyperedges.append(HyperedgeMembership(size, hyperedge_row, other_rows))
        return sorted(hyperedges)

    def build_inputs(self, nodes: list[NewNode], encode: EncodeTexts) -> tuple[Arrays, Bools]:
        """Return the graph's inputs for `nodes`, and whether each has a usable feature or link.

        `encode` returns the sentence embeddings of texts.
        """
        blocks = self.columns.build_blocks([node.features for node in nodes], encode)
        features = self.features.encode(blocks)
        link_inputs = self.build_link_inputs(nodes)
        has_links = np.diff(link_inputs["link_offsets"]) > 0
        return build_feature_inputs(features) | link_inputs, features.has_features | has_links

    def build_link_inputs(self, nodes: list[NewNode]) -> Arrays:
        """Return the link inputs of the graph for `nodes`. See `LinkInputBuilder`."""
        return self._link_inputs.build_inputs(nodes)


def build_feature_inputs(encoded: EncodedFeatures) -> Arrays:
    """Return `encoded` as graph inputs. The last column of `dense` is `has_features`."""
    dense = np.column_stack([encoded.dense, encoded.has_features])
    return {
        "dense": dense.astype(np.float32, copy=False),
        "columns": encoded.sparse.indices.astype(np.int64),
        "values": encoded.sparse.data.astype(np.float32, copy=False),
        "column_offsets": encoded.sparse.indptr.astype(np.int64),
    }
