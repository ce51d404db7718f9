"""Synthetic heavy-tailed data. Usage: python -m benchmarks.generate pairs|nodes COUNT DIRECTORY"""

import json
import sys
from pathlib import Path

import numpy as np

from hyperset_core.data.ragged import Ints, Ragged, compute_offsets

TOPIC_COUNT = 500
CLASS_COUNT = 10
FEATURE_COUNT = 64
FACTOR_COUNT = 16
MAX_SET_SIZE = 5_000


def _draw_sizes(rng: np.random.Generator, count: int, min_size: int) -> Ints:
    """Draw `count` log-normal set sizes. Most are under five, and a few are in the hundreds."""
    return min_size + rng.lognormal(0.9, 0.9, count).astype(int)


def _draw_nodes(
    rng: np.random.Generator,
    groups: Ints,
    group_count: int,
    node_count: int,
    in_group_probability: float,
) -> Ints:
    """Draw a node for each entry of `groups` by Zipf's law, usually from that entry's group.

    Node n is in group n % `group_count`.
    """
    ranks = np.exp(rng.random(len(groups)) * np.log(node_count / group_count + 1)).astype(int) - 1
    random_nodes = np.exp(rng.random(len(groups)) * np.log(node_count + 1)).astype(int) - 1
    return (
        np.where(
            rng.random(len(groups)) < in_group_probability,
            ranks * group_count + groups,
            random_nodes,
        )
        % node_count
    )


def write_pairs(count: int, directory: Path) -> None:
    """Write `count` pairs whose sets share a topic. The first has 5,000 members on each side."""
    rng = np.random.default_rng(0)
    topics = rng.integers(TOPIC_COUNT, size=count)
    sides = []
    for node_count in (max(count // 3, MAX_SET_SIZE), max(count // 5, MAX_SET_SIZE)):
        sizes = np.append(MAX_SET_SIZE, _draw_sizes(rng, count - 1, 1))
        members = _draw_nodes(rng, topics.repeat(sizes), TOPIC_COUNT, node_count, 0.5)
        members[:MAX_SET_SIZE] = np.arange(MAX_SET_SIZE)
        sides.append(Ragged(compute_offsets(sizes), members))
    with (directory / "pairs.jsonl").open("w") as file:
        for left, right in zip(*sides, strict=True):
            record = {"left": [f"a{n}" for n in left], "right": [f"b{n}" for n in right]}
            file.write(json.dumps(record) + "\n")


def write_nodes(count: int, directory: Path) -> None:
    """Write `count` nodes with noisy linear features, homophilous links and 10% labels."""
    rng = np.random.default_rng(0)
    node_indices = np.arange(count)
    centers = (
        0.5 * rng.normal(size=(CLASS_COUNT, FACTOR_COUNT))[np.arange(TOPIC_COUNT) % CLASS_COUNT]
    )
    centers += rng.normal(size=centers.shape)
    factors = centers[node_indices % TOPIC_COUNT] + rng.normal(size=(count, FACTOR_COUNT))
    features = factors @ rng.normal(size=(FACTOR_COUNT, FEATURE_COUNT)) + rng.normal(
        size=(count, FEATURE_COUNT)
    )
    np.save(directory / "features.npy", features.astype(np.float32))
    labels = np.where(
        rng.random(count) < 0.1, np.char.add("c", (node_indices % CLASS_COUNT).astype(str)), ""
    )
    _write_csv(directory / "nodes.csv", "id,label", node_indices, labels)
    sources = rng.integers(count, size=3 * count)
    targets = _draw_nodes(rng, sources % CLASS_COUNT, CLASS_COUNT, count, 0.5)
    _write_csv(directory / "edges.csv", "source,target", sources, targets)
    hyperedge_indices = np.arange(count // 4).repeat(_draw_sizes(rng, count // 4, 2))
    members = _draw_nodes(rng, hyperedge_indices % CLASS_COUNT, CLASS_COUNT, count, 0.5)
    _write_csv(directory / "hyperedges.csv", "hyperedge,node", hyperedge_indices, members)
    _write_csv(
        directory / "new.csv",
        "id,neighbors",
        node_indices + count,
        _draw_nodes(rng, node_indices % CLASS_COUNT, CLASS_COUNT, count, 0.5),
    )


def _write_csv(path: Path, header: str, first_column: Ints, second_column: Ints) -> None:
    rows = map("{},{}\n".format, first_column.tolist(), second_column.tolist(), strict=True)
    path.write_text(f"{header}\n{''.join(rows)}")


if __name__ == "__main__":
    graph_type, size, output_directory = sys.argv[1:]
    {"pairs": write_pairs, "nodes": write_nodes}[graph_type](int(size), Path(output_directory))
