"""Scoring the nodes that were added or labeled since a version's tables were computed."""

from contextlib import suppress
from typing import override

import numpy as np

from hyperset_core.data.hypergraph import Feature, NodeHypergraph, Vector
from hyperset_core.data.ragged import Ints
from hyperset_core.errors import InputError
from hyperset_core.evaluation.metrics import NodeOutputs
from hyperset_core.evaluation.node_evaluators import create_evaluator
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.dhgnn.interface import EncodedNode, NodePredictor
from hyperset_core.inference.dhgnn.new_nodes import NewNode
from hyperset_core.monitoring.base import Measurement, RecordScorer
from hyperset_core.monitoring.batches import PredictionBatch, compute_digest, sample_rows
from hyperset_core.monitoring.drift import MIN_RECORD_COUNT, FeatureDrift, measure_node_drift

MAX_UNLABELED_RECORDS = 200  # per batch; they count only toward the fraction of unknown ids


class NodeScorer(RecordScorer):
    """Scores the nodes of the stored `graph` with `classifier`, which must have a node lookup."""

    def __init__(self, classifier: NodePredictor, graph: NodeHypergraph) -> None:
        assert graph.revisions is not None
        assert graph.label_revisions is not None
        self._classifier = classifier
        self._graph = graph
        self._revisions = graph.revisions
        self._label_revisions = graph.label_revisions

    @override
    def find_rows_since(self, revision: int) -> Ints:
        return np.flatnonzero(np.maximum(self._revisions, self._label_revisions) > revision)

    @override
    def compute_digests(self, rows: Ints) -> Ints:
        """The label's value is not hashed, so a corrected label is compared with the prediction."""
        digests = []
        for row in rows.tolist():
            node = self._graph.nodes[row]
            features = sorted((name, _serialize(value)) for name, value in node.features.items())
            digests.append(compute_digest((node.name, node.label is None, features)))
        return np.array(digests, np.int64)

    @override
    def predict_new_records(self) -> PredictionBatch | None:
        rows = self._sample_new_rows()
        if not len(rows):
            return None
        items = self._encode_nodes(rows)
        outputs = run_to_completion(self._classifier.predict_outputs(items))
        id_counts = np.array([self._count_linked_ids(item) for item in items], np.int64)
        digests = self.compute_digests(rows)
        return PredictionBatch(
            digests=np.column_stack([digests, digests]),
            outputs=outputs,
            record_mask=np.ones(len(rows), bool),
            cluster_ids=digests,
            id_counts=id_counts,
            coverage_mask=~np.isnan(outputs[:, 0]) & (id_counts[:, 0] >= id_counts[:, 1]),
        )

    def _sample_new_rows(self) -> Ints:
        """Return a sample of the newly labeled nodes, and a smaller one of new unlabeled nodes.

        A node whose previous label the classifier learned from is excluded.
        """
        classifier = self._classifier
        revision = classifier.manifest.revision
        training_rows = set(classifier.arrays["learned"].tolist())
        labeled_rows, unlabeled_rows = [], []
        for row in self.find_rows_since(revision).tolist():
            node = self._graph.nodes[row]
            table_row = classifier.nodes.find_row(node.name)
            if node.label is None:
                if table_row is None:
                    unlabeled_rows.append(row)
            elif self._label_revisions[row] > revision and table_row not in training_rows:
                labeled_rows.append(row)
        return np.append(
            sample_rows(np.array(labeled_rows, np.int64)),
            sample_rows(np.array(unlabeled_rows, np.int64), MAX_UNLABELED_RECORDS),
        )

    def _encode_nodes(self, rows: Ints) -> list[EncodedNode]:
        """Return an item for the node at each of `rows`. A new or changed one is read again."""
        classifier = self._classifier
        ids = [self._graph.nodes[row].name for row in rows.tolist()]
        changed_mask = self._revisions[rows] > classifier.manifest.revision
        stored_nodes = classifier.fetch_stored_nodes(
            [ids[index] for index in np.flatnonzero(changed_mask)]
        )
        items = []
        for node_id in ids:
            item = classifier.encode_query({"id": node_id})
            if node_id in stored_nodes:
                with suppress(InputError):  # a node that does not fit is predicted by its id
                    item = classifier.encode_stored_node(node_id, stored_nodes[node_id])
            items.append(item)
        return items

    def _count_linked_ids(self, item: EncodedNode) -> tuple[int, int]:
        """Return the known and the unknown neighbors, hyperedges and groups of a new `item`."""
        if not isinstance(item, NewNode):
            return 0, 0
        group_ids = self._classifier.encoder.columns.get_group_ids(item.features)
        unknown_count = sum(map(len, group_ids.values())) - item.group_count
        unknown_count += len(item.unknown_neighbors) + len(item.unknown_hyperedges)
        member_count = sum(len(hyperedge.members) or 1 for hyperedge in item.hyperedges)
        return len(item.neighbors) + member_count, unknown_count

    @override
    def measure_batch(self, batch: PredictionBatch, row_by_digest: dict[int, int]) -> Measurement:
        classifier, manifest = self._classifier, self._classifier.manifest
        nodes = [self._graph.nodes[row_by_digest[digest]] for digest in batch.record_digests]
        labels = [node.label for node in nodes if node.label is not None]
        values = batch.outputs[np.array([node.label is not None for node in nodes], bool)]
        if not labels:
            return Measurement(0, {})
        evaluator = create_evaluator(manifest.task, classifier.classes, manifest.positive_class)
        with suppress(InputError):  # no label is a known class, so every prediction is an error
            labels, _ = evaluator.convert_labels(labels, manifest.table_schema.label_type)
        targets = classifier.task.encode_labels(labels)
        outputs = NodeOutputs(values, classifier.arrays.get("thresholds"))
        try:
            estimates = evaluator.compute_metrics(outputs, targets).estimates
        except InputError:  # a regression model predicted none of the nodes
            return Measurement(len(labels), {})
        return Measurement(len(labels), estimates, evaluator.compute_null_error(values, targets))

    @override
    def measure_drift(self) -> list[FeatureDrift]:
        new_mask = self._revisions > self._classifier.manifest.trained_revision
        reference_rows = sample_rows(np.flatnonzero(~new_mask))
        new_rows = sample_rows(np.flatnonzero(new_mask))
        if min(len(reference_rows), len(new_rows)) < MIN_RECORD_COUNT:
            return []
        return measure_node_drift(self._graph, reference_rows, new_rows)


def _serialize(feature: Feature) -> bytes:
    """Return bytes that differ for unequal values of `feature`."""
    if isinstance(feature, Vector):
        return feature.column_indices.tobytes() + feature.values.tobytes()
    return repr(feature).encode()
