"""HIF, the Hypergraph Interchange Format of XGI and HyperNetX: its schema, and writing it."""

from collections import Counter
from collections.abc import Container, Sequence
from typing import Any, Literal, NotRequired, TypedDict

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from hyperset_core.data.groups import to_raw_group_cell
from hyperset_core.data.hypergraph import Node, NodeHypergraph, PairHypergraph
from hyperset_core.data.ids import RawId, format_validation_error
from hyperset_core.data.labels import parse_node_label
from hyperset_core.errors import InputError, TooLargeError
from hyperset_core.features.vectors import to_raw_feature
from hyperset_core.io.source import Source

MAX_HIF_CHARACTERS = 2**30

_strict = with_config(ConfigDict(extra="forbid", strict=True))


class _Entry(TypedDict):
    weight: NotRequired[float]
    attrs: NotRequired[dict[str, Any]]


@_strict
class HifNode(_Entry):
    node: RawId


@_strict
class HifEdge(_Entry):
    edge: RawId


@_strict
class Incidence(_Entry):
    edge: RawId
    node: RawId
    direction: NotRequired[Literal["head", "tail"]]


Hif = TypedDict(
    "Hif",
    {
        "network-type": NotRequired[Literal["undirected", "directed", "asc"]],
        "metadata": NotRequired[dict[str, Any]],
        "incidences": list[Incidence],
        "nodes": NotRequired[list[HifNode]],
        "edges": NotRequired[list[HifEdge]],
    },
)
_strict(Hif)


def read_hif(source: Source) -> Hif:
    with source.open("rt") as file:
        text = file.read(MAX_HIF_CHARACTERS + 1)
    if len(text) > MAX_HIF_CHARACTERS:
        raise TooLargeError(
            f"{source} is over {MAX_HIF_CHARACTERS:,} characters, which is the limit. Use tables."
        )
    try:
        return TypeAdapter(Hif).validate_json(text)
    except ValidationError as error:
        raise InputError(f"{source} is not valid HIF. {format_validation_error(error)}") from None


def generate_unique_ids(names: Sequence[str | None]) -> list[str]:
    """Return `names`, with a generated id in place of each missing or duplicate one."""
    counts = Counter(names)
    prefix = "_"
    while any(name and name.startswith(prefix) for name in counts):
        prefix += "_"
    return [
        name if name and counts[name] == 1 else f"{prefix}{index}"
        for index, name in enumerate(names)
    ]


def _build_edges(
    names: Sequence[str | None], attrs: Sequence[dict[str, Any]], weights: Sequence[float]
) -> list[HifEdge]:
    """Return HIF edges. An edge with a generated id keeps its name as `hyperset_id`."""
    edges: list[HifEdge] = []
    for key, name, extra, weight in zip(
        generate_unique_ids(names), names, attrs, weights, strict=True
    ):
        edges.append(
            {"edge": key, "attrs": extra if key == name else extra | {"hyperset_id": name}}
        )
        if weight != 1:
            edges[-1]["weight"] = weight
    return edges


def convert_pairs_to_hif(graph: PairHypergraph) -> Hif:
    fields = zip(graph.times, graph.labels.tolist(), strict=True)
    attrs = [
        ({"time": time} if time else {}) | ({} if label else {"label": 0}) for time, label in fields
    ]
    edges = _build_edges(graph.ids, attrs, graph.weights.tolist())
    directions: tuple[Literal["tail", "head"], ...] = "tail", "head"
    return {
        "network-type": "directed",
        "metadata": {"hyperset_sides": graph.side_names, "hyperset_schema": graph.schema},
        "edges": edges,
        "incidences": [
            {"edge": edge["edge"], "node": names[node], "direction": direction}
            for edge, *sets in zip(edges, *graph.pairs.sides, strict=True)
            for direction, names, members in zip(directions, graph.node_names, sets, strict=True)
            for node in members
        ],
    }


def to_raw_features(node: Node, group_columns: Container[str]) -> dict[str, Any]:
    """Return the features of `node` as JSON values, with lists of ids in `group_columns`."""
    return {
        name: to_raw_group_cell(str(value)) if name in group_columns else to_raw_feature(value)
        for name, value in node.features.items()
    }


def convert_nodes_to_hif(graph: NodeHypergraph) -> Hif:
    relations = graph.resolved_edge_attributes
    hyperedge_count = len(graph.hyperedges)
    hyperedge_attrs: list[dict[str, Any]] = [
        {"type": name} if name else {} for name in graph.list_hyperedge_types()
    ]
    attrs_by_type = [
        {"hyperset_edge": True} | ({"type": name} if name else {}) for name in relations.type_names
    ]
    edges = _build_edges(
        [*graph.hyperedge_names, *[None] * len(graph.edges)],
        hyperedge_attrs + [attrs_by_type[code] for code in relations.types.tolist()],
        [1] * hyperedge_count + relations.weights.tolist(),
    )
    nodes: list[HifNode] = []
    for node in graph.nodes:
        features = to_raw_features(node, graph.schema.group_columns)
        label = node.label and parse_node_label(node.label, graph.schema)
        attrs = {"label": label, "split": node.split, "features": features or None}
        attrs = {key: value for key, value in attrs.items() if value is not None}
        nodes.append({"node": node.name, "attrs": attrs})
    return {
        "network-type": "undirected",
        "metadata": {
            "hyperset_kinds": graph.column_types,
            "hyperset_schema": graph.schema,
            "hyperset_directed": relations.is_directed,
        },
        "nodes": nodes,
        "edges": edges,
        "incidences": [
            {"edge": edge["edge"], "node": graph.nodes[node].name}
            for edge, members in zip(edges, [*graph.hyperedges, *graph.edges.tolist()], strict=True)
            for node in members
        ],
    }
