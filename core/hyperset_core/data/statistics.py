"""Descriptive statistics of a hypergraph."""

from collections import Counter
from itertools import chain
from typing import Any

import numpy as np

from hyperset_core.data.groups import parse_group_ids
from hyperset_core.data.hypergraph import SIDES, Hypergraph, NodeHypergraph, PairHypergraph, Pairs
from hyperset_core.data.ids import format_scalar
from hyperset_core.data.labels import count_classes, parse_label_list
from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.data.times import parse_event_times
from hyperset_core.options import ColumnType, Task


def count_elements(graph: Hypergraph) -> dict[str, int]:
    """Return the element counts of `graph`, as the store's catalog defines them."""
    if isinstance(graph, PairHypergraph):
        return {"nodes": sum(map(len, graph.node_names)), "hyperedges": len(graph.pairs)}
    return {
        "nodes": len(graph.nodes),
        "edges": len(graph.edges),
        "hyperedges": len(graph.hyperedges),
        "labels": sum(node.label is not None for node in graph.nodes),
    }


def compute_statistics(graph: Hypergraph) -> dict[str, Any]:
    """Return the counts and the size, degree and weight distributions of `graph`."""
    return (
        _compute_pair_statistics(graph)
        if isinstance(graph, PairHypergraph)
        else _compute_node_statistics(graph)
    )


def _summarize_distribution(values: Ints) -> dict[str, float] | None:
    """Return the minimum, median, mean and maximum of `values`, or None if it is empty."""
    if not len(values):
        return None
    minimum, median, maximum = np.percentile(values, [0, 50, 100], method="lower").tolist()
    return {"min": minimum, "median": median, "mean": float(values.mean()), "max": maximum}


def _summarize_weights(weights: Floats) -> dict[str, float] | None:
    """Return the distribution of `weights`, or None if all are 1."""
    return None if (weights == 1).all() else _summarize_distribution(weights)


def _count_distinct_pairs(pairs: Pairs) -> int:
    """Return the number of distinct (left set, right set) combinations in `pairs`."""
    return len(set(zip(pairs.left.pack_rows(), pairs.right.pack_rows(), strict=True)))


def _summarize_times(graph: PairHypergraph) -> dict[str, Any] | None:
    """Return the time range of `graph` and its count of missing times, or None if it has none."""
    missing_count = int(np.isnan(graph.time_values).sum())
    if missing_count == len(graph.pairs):
        return None
    return {
        "first": graph.times[np.nanargmin(graph.time_values)],
        "last": graph.times[np.nanargmax(graph.time_values)],
        "missing": missing_count,
    }


def _compute_pair_statistics(graph: PairHypergraph) -> dict[str, Any]:
    statistics: dict[str, Any] = {
        "kind": "pairs",
        "pairs": len(graph.pairs),
        "events": len(graph.pairs),
        "distinct_pairs": _count_distinct_pairs(graph.pairs),
        "time": _summarize_times(graph),
        "non_matches": int((~graph.labels).sum()),
        "weight": _summarize_weights(graph.weights),
    }
    for side, side_name, node_names, sets in zip(
        SIDES, graph.side_names, graph.node_names, graph.pairs.sides, strict=True
    ):
        degrees = np.bincount(sets.values)
        statistics[side] = {
            "name": side_name,
            "nodes": len(node_names),
            "commonest": [node_names[node] for node in np.argsort(-degrees, kind="stable")[:3]],
            "set_size": _summarize_distribution(sets.sizes),
            "degree": _summarize_distribution(degrees),
        }
    return statistics


def _summarize_labels(graph: NodeHypergraph) -> dict[str, Any]:
    """Return the task of `graph`, its labeled node count, and its classes or its target values."""
    task = graph.schema.task or Task.MULTICLASS
    labels = [node.label for node in graph.nodes if node.label]
    summary = {
        "task": task,
        "labelled": len(labels),
        "labels": dict(count_classes(labels, task).most_common()),
    }
    if task == Task.REGRESSION:
        return summary | {"values": _summarize_distribution(np.array(labels, float))}
    if task == Task.MULTILABEL:
        size_by_text = {text: len(parse_label_list(text)) for text in set(labels)}
        sizes = np.array([size_by_text[text] for text in labels])
        return summary | {"labels_per_node": _summarize_distribution(sizes)}
    return summary


def _summarize_node_times(graph: NodeHypergraph) -> dict[str, Any] | None:
    """Return the time column of `graph`, its range and its missing count, or None without times."""
    if not (column := graph.schema.time_column):
        return None
    cells: list[Any] = [node.features.get(column) for node in graph.nodes]
    is_numeric = graph.column_types.get(column) == ColumnType.NUMERIC
    times = np.array(cells, float) if is_numeric else parse_event_times(cells)
    missing_count = int(np.isnan(times).sum())
    if missing_count == len(cells):
        return None
    return {
        "column": column,
        "first": format_scalar(cells[np.nanargmin(times)]),
        "last": format_scalar(cells[np.nanargmax(times)]),
        "missing": missing_count,
    }


def _summarize_groups(graph: NodeHypergraph, column: str) -> dict[str, Any]:
    """Return the number and the sizes of the groups in `column`, and how many nodes are in one."""
    cell_counts = Counter(node.features[column] for node in graph.nodes if column in node.features)
    group_sizes = Counter[str]()
    member_count = 0
    for text, node_count in cell_counts.items():
        group_ids = parse_group_ids(str(text))
        if group_ids:
            member_count += node_count
        for group_id in group_ids:
            group_sizes[group_id] += node_count
    return {
        "groups": len(group_sizes),
        "nodes": member_count,
        "size": _summarize_distribution(np.array(list(group_sizes.values()))),
    }


def _compute_node_statistics(graph: NodeHypergraph) -> dict[str, Any]:
    feature_counts = Counter(chain.from_iterable(node.features for node in graph.nodes))
    first_values = {
        name: next(node.features[name] for node in graph.nodes if name in node.features)
        for name in feature_counts
    }
    edge_attributes = graph.resolved_edge_attributes
    edge_type_counts = np.bincount(edge_attributes.types).tolist()
    linked_nodes = np.concatenate([graph.edges.ravel(), graph.hyperedges.values])
    return {
        "kind": "nodes",
        "nodes": len(graph.nodes),
        **_summarize_labels(graph),
        "time": _summarize_node_times(graph),
        "groups": {name: _summarize_groups(graph, name) for name in graph.schema.group_columns},
        "splits": dict(Counter(node.split for node in graph.nodes if node.split)),
        "features": {
            name: {
                "type": graph.column_types.get(name, "vector"),
                "dim": getattr(first_values[name], "dim", None),
                "nodes": node_count,
            }
            for name, node_count in feature_counts.items()
        },
        "edges": len(graph.edges),
        "directed": edge_attributes.is_directed,
        "edge_types": {
            name: edge_count
            for name, edge_count in zip(edge_attributes.type_names, edge_type_counts, strict=False)
            if name and edge_count
        },
        "weight": _summarize_weights(edge_attributes.weights),
        "hyperedges": len(graph.hyperedges),
        "hyperedge_types": dict(Counter(filter(None, graph.list_hyperedge_types()))),
        "set_size": _summarize_distribution(graph.hyperedges.sizes),
        "degree": _summarize_distribution(np.bincount(linked_nodes, minlength=len(graph.nodes))),
    }
