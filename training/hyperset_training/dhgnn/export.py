"""Exporting a fitted ensemble to a bundle, and calibrating it for incomplete new nodes."""

import copy
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx
import torch
from scipy import sparse
from torch import nn

from hyperset_core.bundle.format import PORTABLE_GRAPH_NAME, Bundle
from hyperset_core.bundle.manifest import ClassifierManifest
from hyperset_core.data.ragged import Arrays, Floats, Ints
from hyperset_core.features.columns import GROUP_PREFIX
from hyperset_core.features.encoder import EncodedFeatures, FeatureEncoder
from hyperset_core.inference.dhgnn.new_nodes import Link, NewNodeEncoder, build_feature_inputs
from hyperset_core.tasks import create_task
from hyperset_training.dhgnn.calibration import EnsembleCalibration
from hyperset_training.dhgnn.models.dhgnn import DHGNN
from hyperset_training.dhgnn.models.ensemble import (
    Ensemble,
    EnsembleConfig,
    EnsembleTables,
    MemberTables,
)
from hyperset_training.dhgnn.models.inputs import NewNodeBatch
from hyperset_training.dhgnn.serving_tables import (
    build_new_node_batch,
    unflatten_dhgnn_tables,
    unflatten_tables,
)
from hyperset_training.dhgnn.splits import LabeledNodes, LabelSplit
from hyperset_training.dhgnn.trainer import (
    FEATURE_PROPAGATION,
    FEATURES_ONLY,
    PAPER_DHGNN,
    FittedEnsemble,
)
from hyperset_training.dhgnn.training_graph import TrainingGraph
from hyperset_training.export import build_portable_graph, export_method
from hyperset_training.operators import Tensors

MAX_CALIBRATION_NODES = 1_000  # validation nodes that are run as new nodes
CALIBRATION_BATCH_SIZE = 250
LINK_TABLE_NAMES = ("row_weights", "relation_weights", "table_rows")
# The tables that have a column for each nearest-neighbor candidate or each cluster.
SEARCH_TABLE_PATTERN = re.compile(r"keys|(pool|centres)\d+_\d+")


class FallbackCalibrations(NamedTuple):
    """The calibrations for new nodes that lack one kind of input."""

    unlinked: EnsembleCalibration
    featureless: EnsembleCalibration


class OnnxAdapter(nn.Module):
    """Gives `ensemble` the named inputs and outputs of the exported graphs.

    `output_name` is that of the predictions.
    """

    def __init__(self, ensemble: Ensemble, output_name: str) -> None:
        super().__init__()
        self.ensemble = ensemble
        self.output_name = output_name

    def build_batch(self, tensors: Tensors) -> NewNodeBatch:
        """Return the new nodes in `tensors`. Their links have at least one relation."""
        return build_new_node_batch(tensors, max(1, self.ensemble.config.relation_count))

    def get_member_tables(self, tensors: Tensors) -> list[MemberTables]:
        """Return each ensemble member's tables from `tensors`."""
        return [unflatten_tables(member, tensors) for member in self.ensemble.members]

    def forward(self, tensors: Tensors) -> Tensors:
        """Return the predictions and embeddings, for the graph inputs and tables in `tensors`."""
        tables = EnsembleTables(
            members=self.get_member_tables(tensors),
            calibration_weights=tensors["mix_weights"],
            calibration_biases=tensors["mix_biases"],
            head_parameters=tensors.get("head_parameters"),
            stored_predictions=tensors.get("passed_probabilities"),
        )
        predictions, embeddings = self.ensemble(self.build_batch(tensors), tables)
        return {self.output_name: predictions, "embedding": embeddings}

    def compute_attention(self, tensors: Tensors) -> Tensors:
        """Return DHGNN's last attention weights, and the members of each type of hyperedge."""
        [model] = self.ensemble.members
        assert isinstance(model, DHGNN)
        weights, hyperedges = model.compute_attention(
            self.build_batch(tensors), unflatten_dhgnn_tables(model, tensors)
        )
        return {"weights": weights} | {group.hyperedge_type: group.members for group in hyperedges}


class Exporter:
    """Runs a CPU copy of the `fitted` ensemble on stored nodes of `graph`, as if they were new."""

    def __init__(
        self,
        graph: TrainingGraph,
        fitted: FittedEnsemble,
        manifest: ClassifierManifest,
        vocabularies: dict[str, list[str]],
    ) -> None:
        self._graph = graph
        self._fitted = fitted
        self._layout = manifest.settings.shape
        config = EnsembleConfig(relation_count=len(graph.relations) if graph.has_links else 0)
        models = [copy.deepcopy(member.model) for member in fitted.members.values()]
        task = create_task(manifest.table_schema, vocabularies["classes"])
        ensemble = Ensemble(config, models, fitted.objective.create_head())
        self._adapter = OnnxAdapter(ensemble, task.output_name).cpu().eval()
        if PAPER_DHGNN in fitted.members:
            self._adapter.double()
        arrays = graph.build_bundle_arrays() | fitted.tables
        self._bundle = Bundle(manifest, b"", vocabularies, arrays)
        self._tables = fitted.tables | {name: arrays[name] for name in LINK_TABLE_NAMES}
        self._encoder = NewNodeEncoder(self._bundle, manifest.settings)

    def _build_inputs(
        self,
        rows: Ints,
        with_links: bool = True,
        with_features: bool = True,
        with_in_batch_links: bool = False,
    ) -> Arrays:
        """Return the graph inputs for copies of the stored nodes `rows`.

        A copy without links also has no group ids, like a node whose groups are all new.
        `with_in_batch_links` links each copy to the next one, in a cycle.
        """
        dense_columns, sparse_columns, has_features = self._graph.features.encoded
        features = EncodedFeatures(dense_columns[rows], sparse_columns[rows], has_features[rows])
        if not with_features:
            features = EncodedFeatures(
                dense_columns[rows] * 0, sparse_columns[rows] * 0, np.zeros(len(rows), bool)
            )
        nodes = [self._encoder.copy_stored_node(row) for row in rows.tolist()]
        if not with_links:
            nodes = [replace(node, neighbors=[], hyperedges=[]) for node in nodes]
            features = _remove_group_ids(features, self._graph.features.encoder)
        if with_in_batch_links:
            nodes = [
                replace(node, in_batch_neighbors=[Link((index + 1) % len(nodes), 0, 1)])
                for index, node in enumerate(nodes)
            ]
        return build_feature_inputs(features) | self._encoder.build_link_inputs(nodes)

    def fit_fallback_calibrations(self, val: LabeledNodes) -> FallbackCalibrations:
        """Return calibrations fitted on `val` with its links removed, and with its features."""
        # These members rely least on links.
        unlinked_indices = (
            index
            for index, name in enumerate(self._fitted.members)
            if name in (FEATURE_PROPAGATION, FEATURES_ONLY)
        )
        nodes_with_features = val.take(np.flatnonzero(self._graph.has_features[val.nodes]))
        nodes_with_links = val.take(np.flatnonzero(self._graph.propagator.degrees[val.nodes] > 0))
        return FallbackCalibrations(
            unlinked=self._fit_calibration(
                nodes_with_features,
                with_links=False,
                default_member=next(unlinked_indices, 0),
            ),
            featureless=self._fit_calibration(nodes_with_links, with_features=False),
        )

    def _fit_calibration(
        self,
        val: LabeledNodes,
        with_links: bool = True,
        with_features: bool = True,
        default_member: int = 0,
    ) -> EnsembleCalibration:
        """Return the calibration for copies of `val`, or the main one if it cannot be fitted."""
        if not (val and self._graph.has_links and self._graph.has_features.any()):
            return self._fitted.calibration
        val = val.take(slice(MAX_CALIBRATION_NODES))
        logits = self.compute_member_logits(val.nodes, with_links, with_features)
        return self._fitted.objective.fit_calibration(logits, val.targets, default_member)

    @torch.no_grad()
    def compute_member_logits(
        self, stored_rows: Ints, with_links: bool = True, with_features: bool = True
    ) -> Floats:
        """Return [nodes, members, outputs] for copies of the nodes at `stored_rows`."""
        tables = {name: torch.as_tensor(table) for name, table in self._tables.items()}
        member_tables = self._adapter.get_member_tables(tables)
        logit_chunks = []
        for rows in np.array_split(stored_rows, len(stored_rows) // CALIBRATION_BATCH_SIZE + 1):
            arrays = self._build_inputs(rows, with_links, with_features)
            tensors = {name: torch.as_tensor(array) for name, array in arrays.items()}
            batch = self._adapter.build_batch(tensors | tables)
            batch = batch._replace(self_indices=torch.as_tensor(rows))
            chunk_logits, _ = self._adapter.ensemble.compute_member_logits(batch, member_tables)
            logit_chunks.append(chunk_logits.numpy())
        return np.concatenate(logit_chunks)

    def build_bundle(self, fallbacks: FallbackCalibrations) -> Bundle:
        """Return the bundle with its ONNX graphs, which are checked against torch."""
        graph = self._graph
        fitted = self._fitted
        calibrations = [fitted.calibration, fallbacks.unlinked, fallbacks.featureless]
        tables = self._tables | {
            "mix_weights": np.array([entry.weights for entry in calibrations], np.float32),
            "mix_biases": np.array([entry.bias for entry in calibrations], np.float32),
        }
        if fitted.calibration.head_parameters is not None:
            parameters = [entry.head_parameters for entry in calibrations]
            tables["head_parameters"] = np.array(parameters, np.float32)
        predictions = fitted.calibration.compute_predictions(fitted.logits).astype(np.float32)
        if (mask := graph.cold_start_mask).any():  # as the graph does for a new node
            predictions[mask] = fallbacks.unlinked.compute_predictions(fitted.logits[mask])
        if not graph.has_links:
            tables["passed_probabilities"] = graph.propagator.scatter_matrix @ predictions
        # Nodes of high degree, in batches of different sizes.
        rows = np.resize(np.argsort(-graph.propagator.degrees[:100], kind="stable"), 9)
        examples = [
            self._build_inputs(rows[:5], with_in_batch_links=True),
            self._build_inputs(rows[5:6], with_links=False),
            self._build_inputs(rows[6:], with_features=False),
        ]
        output_name = self._adapter.output_name
        output_scales = {output_name: fitted.objective.output_scale}
        main_graph = export_method(self._adapter, "forward", tables, examples, output_scales)
        if PAPER_DHGNN not in fitted.members:
            main_graph = _make_search_axes_dynamic(main_graph)
        graphs = {PORTABLE_GRAPH_NAME: build_portable_graph(main_graph, tables)}
        if self._layout and self._layout.layers:
            graphs["attend"] = export_method(self._adapter, "compute_attention", tables, examples)
        predictions[~graph.predictable_mask] = np.nan
        arrays = self._bundle.arrays | tables
        arrays[output_name] = predictions
        arrays["embeddings"] = fitted.embeddings
        arrays["class_shares"] = fitted.objective.prior_prediction
        if fitted.calibration.thresholds is not None:
            arrays["thresholds"] = fitted.calibration.thresholds
        return replace(self._bundle, graph=main_graph, graphs=graphs, arrays=arrays)


class UnlinkedSample:
    """The logits that `exporter` gives some nodes of `split` without their links, before a refit.

    Empty label sums are rare in training, so a refit shifts these logits differently from the
    stored nodes'. `calibration` is the one for unlinked nodes, before that refit.
    """

    def __init__(
        self, exporter: Exporter, calibration: EnsembleCalibration, split: LabelSplit
    ) -> None:
        self._calibration = calibration
        training_rows = split.train.nodes[:MAX_CALIBRATION_NODES]
        self._rows = np.append(training_rows, split.val.nodes[:MAX_CALIBRATION_NODES])
        self._training_mask = np.arange(len(self._rows)) < len(training_rows)
        self._logits = exporter.compute_member_logits(self._rows, with_links=False)

    def transfer_calibration(self, refitted_exporter: Exporter) -> EnsembleCalibration:
        """Return the calibration for unlinked nodes of the members in `refitted_exporter`."""
        refitted_logits = refitted_exporter.compute_member_logits(self._rows, with_links=False)
        return self._calibration.transfer_calibration(
            self._logits, refitted_logits, self._training_mask, ~self._training_mask
        )


def _make_search_axes_dynamic(graph: bytes) -> bytes:
    """Return `graph` with a dynamic column count in its search tables, for a refresh."""
    model = onnx.load_from_string(graph)
    for graph_input in model.graph.input:
        if SEARCH_TABLE_PATTERN.fullmatch(graph_input.name):
            graph_input.type.tensor_type.shape.dim[1].dim_param = f"{graph_input.name}_columns"
    return model.SerializeToString()


def _remove_group_ids(features: EncodedFeatures, encoder: FeatureEncoder) -> EncodedFeatures:
    """Return `features` with zeros in the group columns, which is how unknown ids are encoded."""
    column_scales = np.ones(encoder.width, np.float32)
    for name, column_slice in encoder.column_slices.items():
        if name.startswith(GROUP_PREFIX):
            column_scales[column_slice] = 0
    dense_scales, sparse_scales = np.split(column_scales, [encoder.dense_width])
    sparse_columns = sparse.csr_array(features.sparse, copy=True)
    sparse_columns.data *= sparse_scales[sparse_columns.indices]
    sparse_columns.eliminate_zeros()
    return features._replace(dense=features.dense * dense_scales, sparse=sparse_columns)
