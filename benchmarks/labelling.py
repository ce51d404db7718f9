"""Does `label_next` beat a random choice? `python -m benchmarks.labelling NODES.jsonl EDGES`.

For Cora: it starts from 8 labels a class, adds 70, and is tested on the standard 1,000 nodes.
"""

import gzip
import json
import sys
from typing import Any

import numpy as np

import hyperset
from hyperset_core.evaluation.metrics import NodeMetrics

INITIAL_LABELS_PER_CLASS = 8
ADDED_LABEL_COUNT = 70
SEED_COUNT = 3


def compare_label_choices(nodes: list[dict[str, Any]], edges: str, seed: int) -> list[float]:
    """Return the accuracy in percent: initially, with random labels, and with `label_next`'s."""
    rng = np.random.default_rng(seed)
    test = [node for node in nodes if node.get("split") == "test"]
    pool = [nodes[n] for n in rng.permutation(len(nodes)) if nodes[n].get("split") != "test"]
    classes = sorted({node["label"] for node in pool})
    initial_ids = {
        n["id"]
        for c in classes
        for n in [n for n in pool if n["label"] == c][:INITIAL_LABELS_PER_CLASS]
    }
    unlabeled_ids = [node["id"] for node in pool if node["id"] not in initial_ids]

    def fit(labeled_ids: set[str]) -> hyperset.NodeClassifier:
        training_nodes = [
            node | {"split": None, "label": node["label"] if node["id"] in labeled_ids else None}
            for node in nodes
        ]
        return hyperset.NodeClassifier.fit(training_nodes, edges=edges, seed=seed, progress=False)

    def compute_accuracy(model: hyperset.NodeClassifier) -> float:
        test_queries = [{"id": node["id"], "label": node["label"]} for node in test]
        metrics = model.evaluate(test_queries)["figures"]
        assert isinstance(metrics, NodeMetrics)
        return 100 * metrics.accuracy

    initial_model = fit(initial_ids)
    selected_ids = {
        entry["id"] for entry in initial_model.label_next(ADDED_LABEL_COUNT, among=unlabeled_ids)
    }
    return list(
        map(
            compute_accuracy,
            [
                initial_model,
                fit(initial_ids | {*unlabeled_ids[:ADDED_LABEL_COUNT]}),
                fit(initial_ids | selected_ids),
            ],
        )
    )


if __name__ == "__main__":
    opener: Any = gzip.open if sys.argv[1].endswith(".gz") else open
    with opener(sys.argv[1]) as file:
        records = list(map(json.loads, file))
    print("| seed | at first | random | label_next |\n|---|---|---|---|")
    accuracies = []
    for seed in range(SEED_COUNT):
        accuracies.append(compare_label_choices(records, sys.argv[2], seed))
        print(f"| {seed} |", *(f"{accuracy:.1f} |" for accuracy in accuracies[-1]), flush=True)
    print("| mean |", *(f"{accuracy:.1f} |" for accuracy in np.mean(accuracies, 0)))
