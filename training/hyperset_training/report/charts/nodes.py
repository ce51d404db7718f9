"""The charts that every node task has."""

from collections.abc import Callable, Iterator

import numpy as np

from hyperset_core.data.ragged import Bools
from hyperset_training.report.charts.common import (
    MIN_GROUP_SIZE,
    Chart,
    group_by_fraction,
    group_by_quartile,
    plot_embeddings,
    plot_metric_by_group,
)
from hyperset_training.report.details import EmbeddingSample, NodeDetails


def plot_metric_by_links(
    details: NodeDetails, metric_name: str, compute_metric: Callable[[str, Bools], float]
) -> Iterator[Chart]:
    """Yield charts of `compute_metric(method, node_mask)`, a fraction, if any node has a link."""

    def compute_group_metric(method: str, group_mask: Bools) -> float:
        return compute_metric(method, group_mask) if group_mask.sum() >= MIN_GROUP_SIZE else np.nan

    if not details.link_counts.any():
        return
    for title, group_masks, group_label in (
        ("By number of links", group_by_quartile(details.link_counts), "edges and hyperedges"),
        (
            "By share of unknown nodes",
            group_by_fraction(details.unlabeled_neighbor_fractions),
            "linked nodes with no label",
        ),
    ):
        caption = f"A group needs {MIN_GROUP_SIZE} nodes."
        yield plot_metric_by_group(
            title,
            caption,
            group_masks,
            [*details.outputs],
            compute_group_metric,
            group_label,
            metric_name,
        )


def plot_node_embeddings(details: NodeDetails, groups: list[str], group_noun: str) -> Chart:
    """Return a plot of `details.embeddings`. `groups` has each node's `group_noun`, its color."""
    sample = EmbeddingSample(details.embeddings, groups, [""] * len(groups))
    return plot_embeddings(
        sample, f"Held-out nodes as the model sees them, coloured by {group_noun}."
    )


def plot_most_probable_classes(details: NodeDetails, group_noun: str) -> Chart:
    """Return `plot_node_embeddings`, colored by each node's most probable class."""
    indices = details.outputs["model"][: len(details.embeddings)].argmax(1)
    return plot_node_embeddings(
        details, [details.class_names[index] for index in indices], group_noun
    )
