"""The holdout on which a candidate is compared with the live version. Neither trains on it."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from hyperset_core.data.hypergraph import Hypergraph, NodeHypergraph, PairHypergraph
from hyperset_core.data.labels import parse_node_label
from hyperset_core.data.ragged import Bools, Floats, Ints
from hyperset_core.evaluation.holdout_evaluation import (
    compute_scores,
    compute_training_mask,
    evaluate_nodes,
)
from hyperset_core.evaluation.metrics import compute_pair_metrics
from hyperset_core.evaluation.negatives import NegativeSampler, split_non_matches
from hyperset_core.evaluation.node_evaluators import create_evaluator
from hyperset_core.evaluation.repeats import hash_pairs
from hyperset_core.features.node_times import parse_node_times
from hyperset_core.inference.catsetmat.interface import SetMatcher
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.dhgnn.interface import NodePredictor
from hyperset_core.inference.predictor import Predictor
from hyperset_core.inference.requests import LabelledNode, LabelledPair
from hyperset_core.tasks import fit_task

HOLDOUT_FRACTION = 0.2
MIN_HOLDOUT_SIZE = 30
MAX_HOLDOUT_SIZE = 2_000


@dataclass(frozen=True)
class Holdout:
    example_count: int  # the number of positive pairs, or of nodes
    pairs: list[LabelledPair]
    nodes: list[LabelledNode]
    metric_name: str = "AUC"

    def compute_metric(self, predictor: Predictor) -> float:
        """Return the metric `metric_name` of `predictor` on the holdout examples."""
        if isinstance(predictor, SetMatcher):
            scores = run_to_completion(compute_scores(predictor, list(self.pairs)))
            labels = np.array([pair["label"] for pair in self.pairs], bool)
            return compute_pair_metrics(scores, labels).auc
        assert isinstance(predictor, NodePredictor)
        metrics = run_to_completion(evaluate_nodes(predictor, {"nodes": self.nodes}))["figures"]
        estimate = metrics.estimates.get(self.metric_name)
        return estimate.value if estimate else 0


def split_holdout(
    graph: Hypergraph, live_predictor: Predictor, seed: int
) -> tuple[Hypergraph, Holdout]:
    """Return the part of `graph` to train on, and a holdout sampled with `seed`.

    The holdout has only examples that `live_predictor` did not train on. It is empty if there are
    fewer than `MIN_HOLDOUT_SIZE` of those.
    """
    rng = np.random.default_rng(seed)
    if isinstance(graph, PairHypergraph):
        assert isinstance(live_predictor, SetMatcher)
        return _split_pair_holdout(graph, live_predictor, rng)
    assert isinstance(live_predictor, NodePredictor)
    return _split_node_holdout(graph, live_predictor, rng)


def _split_pair_holdout(
    graph: PairHypergraph, live_matcher: SetMatcher, rng: np.random.Generator
) -> tuple[PairHypergraph, Holdout]:
    """Return `graph` without the holdout positives and their non-matches, and the holdout.

    With times, the holdout is the latest events, which may repeat earlier pairs. Otherwise it is a
    sample of distinct pairs, and none of their copies remains in `graph`.
    """
    event_times = graph.time_values
    is_timed = bool(np.ptp(event_times) > 0)  # false if any time is NaN
    positives, non_matches = split_non_matches(graph, rng, event_times if is_timed else None)
    training_mask = compute_training_mask(live_matcher, positives.decode_pairs(positives.pairs))
    pair_hashes = hash_pairs(positives.pairs)
    if is_timed:
        times = event_times[graph.labels]
        latest_time = live_matcher.manifest.settings.latest_time
        if latest_time is None:
            latest_time = _infer_latest_time(times, pair_hashes, training_mask)
        eligible_rows = np.flatnonzero(~training_mask | (times > latest_time))
        eligible_rows = eligible_rows[np.argsort(-times[eligible_rows], kind="stable")]
        holdout_rows = eligible_rows[: _compute_holdout_size(len(eligible_rows))]
        removed_rows = holdout_rows
    else:
        distinct_rows = np.sort(np.unique(pair_hashes, return_index=True)[1])
        holdout_rows = _sample_holdout_indices(distinct_rows[~training_mask[distinct_rows]], rng)
        removed_rows = np.flatnonzero(np.isin(pair_hashes, pair_hashes[holdout_rows]))
    if not len(holdout_rows):
        return graph, Holdout(example_count=0, pairs=[], nodes=[])

    strategy = live_matcher.manifest.settings.negatives
    sampler = NegativeSampler(positives.pairs, rng, strategy, non_matches)
    examples = sampler.sample_evaluation_examples(holdout_rows)
    pairs: list[LabelledPair] = [
        {"left": pair["left"], "right": pair["right"], "label": label}
        for pair, label in zip(
            graph.decode_pairs(examples.pairs), examples.labels.tolist(), strict=True
        )
    ]
    if not training_mask[holdout_rows].any():  # as in `evaluate_pairs`
        unseen_pairs = list(compress(pairs, ~compute_training_mask(live_matcher, pairs)))
        if len(unseen_pairs) > len(holdout_rows):  # the AUC needs a negative
            pairs = unseen_pairs
    # The index among the positives of each pair or, for a non-match, of its anchor.
    positive_indices = graph.labels.cumsum() - 1
    positive_indices[~graph.labels] = non_matches.anchors if non_matches else -1
    training_rows = np.flatnonzero(~np.isin(positive_indices, removed_rows))
    return graph.take(training_rows), Holdout(len(holdout_rows), pairs, nodes=[])


def _infer_latest_time(times: Floats, pair_hashes: Ints, training_mask: Bools) -> float:
    """Return the latest of `times` at which a pair in `training_mask` first occurred, or −∞.

    All arguments are [events]. This is for a version that recorded no time: a released one stored
    only the first event of each pair.
    """
    rows = np.flatnonzero(training_mask)
    rows = rows[times[rows].argsort()]
    first_rows = rows[np.unique(pair_hashes[rows], return_index=True)[1]]
    return float(times[first_rows].max(initial=-np.inf))


def _split_node_holdout(
    graph: NodeHypergraph, live_classifier: NodePredictor, rng: np.random.Generator
) -> tuple[NodeHypergraph, Holdout]:
    """Return `graph` without the labels of the holdout nodes, and the holdout.

    With times, the holdout is the latest nodes. Nodes of the test split are never sampled, as their
    labels must not affect model selection.
    """
    training_rows = live_classifier.arrays["learned"].tolist()
    training_ids = {live_classifier.nodes.names[row] for row in training_rows}
    eligible_indices = [
        index
        for index, node in enumerate(graph.nodes)
        if node.label is not None and node.split != "test" and node.name not in training_ids
    ]
    holdout_indices = _sample_holdout_indices(eligible_indices, rng)
    if not len(holdout_indices):
        return graph, Holdout(example_count=0, pairs=[], nodes=[])
    schema = graph.schema
    if schema.time_column:
        shuffled_indices = rng.permutation(eligible_indices)  # breaks ties at random
        times = parse_node_times(graph, shuffled_indices.tolist(), schema.time_column)
        # A node with no time is sorted last, as it comes after all others.
        holdout_indices = shuffled_indices[times.argsort(kind="stable")[-len(holdout_indices) :]]
    nodes = list(graph.nodes)
    labels = []
    holdout_nodes: list[LabelledNode] = []
    for index in holdout_indices.tolist():
        node = nodes[index]
        labels.append(node.label or "")
        holdout_nodes.append({"id": node.name, "label": parse_node_label(labels[-1], schema)})
        nodes[index] = replace(node, label=None)
    task = fit_task(schema, labels)
    evaluator = create_evaluator(schema.task, task.classes)
    metric_name = evaluator.select_headline_metric(task.encode_labels(labels))
    return replace(graph, nodes=nodes), Holdout(len(labels), [], holdout_nodes, metric_name)


def _sample_holdout_indices(eligible_indices: list[int] | Ints, rng: np.random.Generator) -> Ints:
    """Return a random sample of `eligible_indices`, of the size of a holdout."""
    holdout_size = _compute_holdout_size(len(eligible_indices))
    return rng.permutation(np.array(eligible_indices, np.int64))[:holdout_size]


def _compute_holdout_size(eligible_count: int) -> int:
    """Return `HOLDOUT_FRACTION` of `eligible_count` within the size limits, or 0 if too few."""
    if eligible_count < MIN_HOLDOUT_SIZE:
        return 0
    return min(max(round(HOLDOUT_FRACTION * eligible_count), MIN_HOLDOUT_SIZE), MAX_HOLDOUT_SIZE)
