"""The training examples with the lowest out-of-fold scores, which are the likeliest errors."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, NotRequired, TypedDict

import numpy as np
from pydantic import Field

from hyperset_core.data.hypergraph import SIDES, Pairs
from hyperset_core.data.ragged import Arrays, Floats
from hyperset_core.errors import InputError
from hyperset_core.evaluation.repeats import hash_pairs
from hyperset_core.inference.catsetmat.interface import SetMatcher
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.dhgnn.interface import NodePredictor
from hyperset_core.inference.predictor import Predictor
from hyperset_core.inference.requests import AuditRequest

type NodeLabel = str | list[str] | float


class Audited(TypedDict):
    id: str | None
    score: Annotated[
        float | None,
        Field(
            description="A pair's score, or the probability of a node's label. With several "
            "labels, it is that of the least probable presence or absence. For a number, it is "
            "that of an error at least as large."
        ),
    ]
    left: NotRequired[list[str]]
    right: NotRequired[list[str]]
    label: NotRequired[NodeLabel]
    prediction: NotRequired[Annotated[NodeLabel, Field(description="The out-of-fold prediction.")]]


class Audit(TypedDict):
    total: int
    examples: list[Audited]


def audit_training_data(predictor: Predictor, request: AuditRequest) -> Chunked[Audit]:
    """Return the request's `k` lowest-scoring training examples, and the total example count."""
    examples = []
    for example in islice(iterate_audit_examples(predictor), request.get("k", 10)):
        examples.append(example)
        yield
    return {"total": len(predictor.arrays["audit_scores"]), "examples": examples}


def iterate_audit_examples(predictor: Predictor) -> Iterator[Audited]:
    """Return the training examples by ascending out-of-fold score, with unscored ones last.

    A pair that has several events is listed once.
    """
    scores = predictor.arrays.get("audit_scores")
    if scores is None:
        raise InputError(
            "This version has no out-of-fold scores, as it has the paper preset or is from "
            "release 0.1.0. Train again with the default preset."
        )
    rows = predictor.arrays.get("audit_rows", np.arange(len(scores)))
    order = scores.argsort(kind="stable")
    return (
        _build_example(predictor, row, None if math.isnan(score) else score)
        for row, score in zip(rows[order].tolist(), scores[order].tolist(), strict=True)
    )


def build_pair_audit_arrays(pairs: Pairs, scores: Floats) -> Arrays:
    """Return the audit arrays of the records `pairs`, given their out-of-fold `scores` or NaN.

    Each distinct pair has the mean of its events' scores, and the row of the lowest-scoring one.
    """
    order = scores.argsort(kind="stable")
    _, first_indices, pair_indices = np.unique(
        hash_pairs(pairs)[order], return_index=True, return_inverse=True
    )
    score_sums = np.bincount(pair_indices, np.nan_to_num(scores[order]))
    score_counts = np.bincount(pair_indices, ~np.isnan(scores[order]))
    mean_scores = score_sums / np.where(score_counts > 0, score_counts, np.nan)
    rows = order[first_indices]
    return {
        "audit_scores": mean_scores[rows.argsort()].astype(np.float32),
        "audit_rows": np.sort(rows).astype(np.int32),
    }


def _build_example(predictor: Predictor, row: int, score: float | None) -> Audited:
    """Return the pair at `row` of the records, or the labeled node at `row` of `audit_nodes`."""
    if isinstance(predictor, SetMatcher):
        left, right = (
            [predictor.vocabularies[side].names[node] for node in sets.get_row(row).tolist()]
            for side, sets in zip(SIDES, predictor.records.members, strict=True)
        )
        record_id = predictor.record_ids[row] or None
        return {"id": record_id, "score": score, "left": left, "right": right}
    assert isinstance(predictor, NodePredictor)
    node_row = int(predictor.arrays["audit_nodes"][row, 0])
    label, prediction = predictor.task.decode_audit_row(row)
    node_id = predictor.nodes.names[node_row]
    return {"id": node_id, "score": score, "label": label, "prediction": prediction}
