"""Evaluating a published model on the user's labeled examples, except those it was trained on."""

from collections.abc import Sequence
from itertools import compress
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from pydantic import Field

from hyperset_core.data.hypergraph import SIDES, PairHypergraph, Pairs, Side
from hyperset_core.data.ids import Pair, format_scalar, normalize_id
from hyperset_core.data.ragged import Bools, Floats, Ints, Ragged
from hyperset_core.data.times import TIME_TYPE_NOUNS, infer_time_schema, parse_event_times
from hyperset_core.errors import InputError
from hyperset_core.evaluation.metrics import (
    NodeOutputs,
    PairMetrics,
    RankMetrics,
    compute_pair_metrics,
)
from hyperset_core.evaluation.negatives import NegativeSampler
from hyperset_core.evaluation.node_evaluators import (
    NodeEvaluator,
    NodeTaskMetrics,
    create_evaluator,
)
from hyperset_core.evaluation.ranking import (
    compute_candidate_logits_in_chunks,
    compute_rank_metrics,
)
from hyperset_core.evaluation.repeats import SubsetMetrics, compute_recurrence_metrics, hash_pairs
from hyperset_core.evaluation.summary import REPEAT_RULE
from hyperset_core.features.dates import parse_date
from hyperset_core.inference.catsetmat.encoding import encode_sets, look_up_batch
from hyperset_core.inference.catsetmat.interface import SetMatcher
from hyperset_core.inference.catsetmat.predictions import flatten_pairs
from hyperset_core.inference.chunks import Chunked, run_to_completion
from hyperset_core.inference.dhgnn.interface import EncodedNode, NodePredictor
from hyperset_core.inference.requests import (
    EvaluateNodesRequest,
    EvaluatePairsRequest,
    LabelledPair,
)
from hyperset_core.options import Task

MAX_RANKING_PAIRS = 2_000  # the sample from which ranking queries and candidates are drawn
PAIRS_PER_CHUNK = 256
NODES_PER_CHUNK = 2_000


class PairEvaluation(TypedDict):
    real: int
    false: int
    seen_in_training: Annotated[
        int, Field(description="Excluded: in training, and not known to be later than it.")
    ]
    seen_without_time: Annotated[
        int, Field(description="Of `seen_in_training`, those where it or the model has no time.")
    ]
    figures: PairMetrics
    recurrence: Annotated[
        dict[str, SubsetMetrics],
        Field(description="For `repeated` and `new` pairs. Empty if none repeats a training pair."),
    ]
    ranking: RankMetrics | None


class NodeEvaluation(TypedDict):
    task: Task
    nodes: int
    seen_in_training: int
    unanswered: int
    unknown_labels: int
    missing_features: NotRequired[list[str]]
    figures: NodeTaskMetrics


class _Examples(NamedTuple):
    """The positives and negatives to score. Every field has one entry per example."""

    pairs: list[Pair]
    labels: Bools
    pair_hashes: Ints
    training_mask: Bools  # true where the model trained on an equal pair


def evaluate_pairs(matcher: SetMatcher, request: EvaluatePairsRequest) -> Chunked[PairEvaluation]:
    """Return the metrics of `matcher` on the events of `request` that it was not trained on.

    An event that repeats a training pair counts only if its time is after the model's latest. If no
    pair is labeled false, negatives are sampled from the positives, as in training.
    """
    training_mask = yield from _compute_training_mask_in_chunks(matcher, request["pairs"])
    time_offsets = _compute_time_offsets(matcher, request["pairs"])
    holdout_mask = ~training_mask | (time_offsets > 0)
    untimed_count = int((training_mask & np.isnan(time_offsets)).sum())
    holdout_pairs = list(compress(request["pairs"], holdout_mask))
    labels = np.array([pair.get("label") in (None, True) for pair in holdout_pairs], bool)
    if not labels.any():
        hint = f" {REPEAT_RULE}" if training_mask.any() else ""
        raise InputError(
            f"There is no real pair that the model did not train on. Hold some out.{hint}"
        )
    graph = yield from _build_hypergraph(holdout_pairs)
    positives = graph.take(np.flatnonzero(labels))
    rng = np.random.default_rng(request.get("seed", 0))
    ranking_logits = yield from _compute_ranking_logits(matcher, positives, rng)

    examples = _Examples(
        list(holdout_pairs), labels, hash_pairs(graph.pairs), training_mask[holdout_mask]
    )
    if labels.all():
        examples = yield from _sample_examples(matcher, positives, rng)
    scores = yield from compute_scores(matcher, examples.pairs)
    has_negative_candidates = ranking_logits.shape[1] > 1
    return {
        "real": int(examples.labels.sum()),
        "false": int((~examples.labels).sum()),
        "seen_in_training": int((~holdout_mask).sum()),
        "seen_without_time": untimed_count,
        "figures": compute_pair_metrics(scores, examples.labels, examples.pair_hashes),
        "recurrence": compute_recurrence_metrics(
            scores, examples.labels, examples.pair_hashes, examples.training_mask
        ),
        "ranking": compute_rank_metrics(ranking_logits) if has_negative_candidates else None,
    }


def _compute_time_offsets(matcher: SetMatcher, pairs: Sequence[LabelledPair]) -> Floats:
    """Return the time of each of `pairs` minus `matcher`'s latest, or NaN if either is missing."""
    latest_time = matcher.manifest.settings.latest_time
    if latest_time is None:
        return np.full(len(pairs), np.nan)
    texts = [format_scalar(pair.get("time")) for pair in pairs]
    time_schema = matcher.manifest.table_schema.time
    if time_schema and (date_order := time_schema.date_order):
        texts = [format_scalar(parse_date(text, date_order) or text) for text in texts]
    times = parse_event_times(texts)
    for index in np.flatnonzero(np.isnan(times)).tolist():
        if texts[index]:
            raise InputError(
                f"pairs[{index}].time: cannot parse {texts[index]!r}. Write all times as numbers, "
                "or all as dates like 2019-03-31."
            )
    expected_type = time_schema.type if time_schema else None
    request_schema = infer_time_schema(texts)
    if expected_type and request_schema and request_schema.type != expected_type:
        noun = TIME_TYPE_NOUNS[expected_type]
        raise InputError(f"time: the model was trained on {noun}. Write all times as {noun}.")
    return times - latest_time


def compute_scores(matcher: SetMatcher, pairs: list[Pair]) -> Chunked[Floats]:
    """Return the score that `matcher` serves for each of `pairs`, with NaN for a null one."""
    items = yield from matcher.prepare_in_chunks({"pairs": pairs})
    predictions = yield from matcher.predict_in_chunks(items)
    return np.array([prediction["score"] for prediction in predictions], float)


def compute_training_mask(matcher: SetMatcher, pairs: Sequence[Pair]) -> Bools:
    """Return, for each of `pairs`, whether `matcher` was trained on it."""
    return run_to_completion(_compute_training_mask_in_chunks(matcher, pairs))


def _compute_training_mask_in_chunks(matcher: SetMatcher, pairs: Sequence[Pair]) -> Chunked[Bools]:
    training_mask = np.zeros(len(pairs), bool)
    for start in range(0, len(pairs), PAIRS_PER_CHUNK):
        chunk = slice(start, start + PAIRS_PER_CHUNK)
        batch, unknown_ids = yield from look_up_batch(matcher, flatten_pairs(pairs[chunk]))
        training_mask[chunk] = matcher.membership.contains_pairs(batch, unknown_ids)
        yield
    return training_mask


def _sample_examples(
    matcher: SetMatcher, positives: PairHypergraph, rng: np.random.Generator
) -> Chunked[_Examples]:
    """Return `positives` and sampled negatives.

    A negative may be a training pair only if a positive is one. Excluding such negatives beside
    repeated positives would reward a model for recognizing its training pairs.
    """
    sampler = NegativeSampler(positives.pairs, rng, matcher.manifest.settings.negatives)
    examples = sampler.sample_evaluation_examples(np.arange(len(positives.pairs)))
    pairs = yield from _decode_pairs(positives, examples.pairs)
    training_mask = yield from _compute_training_mask_in_chunks(matcher, pairs)
    keep_mask = ~training_mask | training_mask[examples.labels].any()
    if examples.labels[keep_mask].all():
        raise InputError("Every mismatch of these pairs is a training pair. Give more pairs.")
    return _Examples(
        list(compress(pairs, keep_mask)),
        examples.labels[keep_mask],
        hash_pairs(examples.pairs)[keep_mask],
        training_mask[keep_mask],
    )


def _compute_ranking_logits(
    matcher: SetMatcher, positives: PairHypergraph, rng: np.random.Generator
) -> Chunked[Floats]:
    """Return [queries, candidates] logits for a sample of `positives`, which are in column 0."""
    sample = positives.pairs.take(rng.permutation(len(positives.pairs))[:MAX_RANKING_PAIRS])
    pairs = yield from _decode_pairs(positives, sample)
    batch, _ = yield from encode_sets(matcher, flatten_pairs(pairs))

    def compute_logits(left_rows: Ints, right_rows: Ints) -> Chunked[Floats]:
        return matcher.compute_logits(batch.combine_sides(left_rows, right_rows))

    return (yield from compute_candidate_logits_in_chunks(sample, compute_logits, rng))


def _decode_pairs(graph: PairHypergraph, pairs: Pairs) -> Chunked[list[Pair]]:
    """Return `pairs`, whose members are node indices of `graph`, as pairs of id lists."""
    decoded_pairs: list[Pair] = []
    for start in range(0, len(pairs), PAIRS_PER_CHUNK):
        rows = np.arange(start, min(start + PAIRS_PER_CHUNK, len(pairs)))
        decoded_pairs += graph.decode_pairs(pairs.take(rows))
        yield
    return decoded_pairs


def _build_hypergraph(pairs: Sequence[Pair]) -> Chunked[PairHypergraph]:
    """Return a hypergraph of `pairs` as matches, with unit weights and no record ids or times."""
    left_side, right_side = SIDES
    left_names, left_sets = yield from _index_members(pairs, left_side)
    right_names, right_sets = yield from _index_members(pairs, right_side)
    nulls: list[str | None] = [None] * len(pairs)
    return PairHypergraph(
        (left_names, right_names),
        Pairs(left_sets, right_sets),
        ids=nulls,
        times=nulls,
        labels=np.ones(len(pairs), bool),
        weights=np.ones(len(pairs)),
    )


def _index_members(pairs: Sequence[Pair], side: Side) -> Chunked[tuple[list[str], Ragged]]:
    """Return the distinct ids on one `side` of `pairs`, and each set as sorted indices of them."""
    index_by_id: dict[str, int] = {}
    sets = []
    for pair in pairs:
        member_ids = map(normalize_id, pair[side])
        sets.append(sorted({index_by_id.setdefault(name, len(index_by_id)) for name in member_ids}))
        yield
    return list(index_by_id), Ragged.from_rows(sets)


def evaluate_nodes(
    classifier: NodePredictor, request: EvaluateNodesRequest
) -> Chunked[NodeEvaluation]:
    """Return the metrics of `classifier` on the nodes of `request` that it was not trained on."""
    items = yield from classifier.encode_queries(request["nodes"])
    evaluator = _create_model_evaluator(classifier)
    labels = [
        evaluator.format_request_label(node["label"], f"nodes[{index}].label")
        for index, node in enumerate(request["nodes"])
    ]
    return (yield from evaluate_encoded_nodes(classifier, list(zip(items, labels, strict=True))))


def evaluate_encoded_nodes(
    classifier: NodePredictor, labeled_items: list[tuple[EncodedNode, str]]
) -> Chunked[NodeEvaluation]:
    """Like `evaluate_nodes`, for `labeled_items`: each an encoded node and its label text."""
    training_rows = set(classifier.arrays["learned"].tolist())
    holdout_items = []
    labels = []
    for item, label in labeled_items:
        if classifier.find_matching_stored_row(item) not in training_rows:
            holdout_items.append(item)
            labels.append(label)
        yield
    if not holdout_items:
        raise InputError("There is no labelled node that the model did not learn from.")
    manifest = classifier.manifest
    evaluator = _create_model_evaluator(classifier)
    labels, unknown_count = evaluator.convert_labels(labels, manifest.table_schema.label_type)

    output_chunks = []
    for start in range(0, len(holdout_items), NODES_PER_CHUNK):
        chunk = holdout_items[start : start + NODES_PER_CHUNK]
        output_chunks.append((yield from classifier.predict_outputs(chunk)))
        yield
    outputs = NodeOutputs(np.vstack(output_chunks), classifier.arrays.get("thresholds"))
    return {
        "task": manifest.task,
        "nodes": len(holdout_items),
        "seen_in_training": len(labeled_items) - len(holdout_items),
        "unanswered": int(np.isnan(outputs.values[:, 0]).sum()),
        "unknown_labels": unknown_count,
        "figures": evaluator.compute_metrics(outputs, classifier.task.encode_labels(labels)),
    }


def _create_model_evaluator(classifier: NodePredictor) -> NodeEvaluator[Any]:
    """Return the evaluator for the task, classes and positive class of `classifier`."""
    manifest = classifier.manifest
    return create_evaluator(manifest.task, classifier.classes, manifest.positive_class)
