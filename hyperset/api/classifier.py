"""Node classification in Python."""

from __future__ import annotations  # or Jupyter shows no signature that names a late import

import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

import numpy as np

from hyperset.api.feature_warnings import warn_feature_issues
from hyperset.api.model import Model
from hyperset.api.runner import run_frame_job
from hyperset.api.validation import check_list_argument, parse_request, to_table_source, validate_k
from hyperset.arguments import (
    ClassifierTrainKwargs,
    FileInput,
    FilePath,
    FrameLike,
    LinkInput,
    MatrixLike,
    NodeId,
    ReadKwargs,
    Record,
    TableInput,
    VectorInputs,
)
from hyperset.inputs import (
    DEFAULT_VECTOR_NAME,
    build_node_table,
    check_read_options,
    is_frame_input,
    is_matrix,
)
from hyperset_core.bundle.manifest import NodeFitMetrics
from hyperset_core.data.ids import normalize_id
from hyperset_core.data.ragged import Arrays, Floats
from hyperset_core.errors import InputError, NotFoundError
from hyperset_core.evaluation import holdout_evaluation
from hyperset_core.evaluation.holdout_evaluation import NodeEvaluation
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.dhgnn.interface import EncodedNode, NodeExplanation, NodePrediction
from hyperset_core.inference.dhgnn.new_nodes import NewNode
from hyperset_core.inference.nearest_neighbors import l2_normalize
from hyperset_core.io.python_values import convert_decimals
from hyperset_core.operations import OPERATIONS
from hyperset_core.options import ClassifierOptions, Task
from hyperset_core.store.nodes import iter_unlabeled_ids
from hyperset_core.vectors.active_learning import LabelingCandidate, select_nodes_to_label
from hyperset_core.vectors.similar import SimilarNode, find_most_similar

if TYPE_CHECKING:  # Arrow is imported only to read or write a table
    from hyperset_core.batch.files import BulkSummary
    from hyperset_core.batch.job import ProgressCallback
    from hyperset_core.batch.node_reader import NodeRequestReader

LABELS_WITHOUT_MATRIX_MESSAGE = "y goes with a matrix. Put the labels in a column of nodes, label."


class NodeClassifier(Model):
    """Predicts a node's class, labels or value, by the `task` that it was trained for.

    A node is a stored id, a dict of `time`, `features` and links, or a row.

    `NodeClassifier.fit(nodes)` trains one, `NodeClassifier(name)` loads a stored one, and
    `NodeClassifier.load(file)` a saved one.
    """

    kind = "dhgnn"

    @classmethod
    def fit(
        cls,
        nodes: TableInput | MatrixLike | None = None,
        y: Iterable[Any] | None = None,
        *,
        edges: LinkInput | None = None,
        hyperedges: LinkInput | None = None,
        hif: FileInput | None = None,
        promote_if_better: str | None = None,
        progress: bool = True,
        **options: Unpack[ClassifierTrainKwargs],
    ) -> Self:
        """Train on a frame, records, a file or a stored name. Nothing is stored until `publish`.

        `nodes` has the columns id and label, or those that `columns` names, and features. It may
        instead be a NumPy or SciPy matrix, with the labels as `y` and the row numbers as ids. The
        options are those of `hyperset import` and `hyperset train`.
        """
        from hyperset.api.fitting import fit_model

        fit_options: dict[str, Any] = dict(options)
        if is_matrix(nodes):
            if y is None and not isinstance(fit_options.get("labels", ""), str):
                y = fit_options.pop("labels")
            if y is None:
                raise InputError("y: Give a label for each row of the matrix, or None for some.")
            fit_options["vectors"] = {
                DEFAULT_VECTOR_NAME: nodes,
                **(fit_options.get("vectors") or {}),
            }
            nodes = build_node_table(nodes, y)
        elif y is not None:
            raise InputError(LABELS_WITHOUT_MATRIX_MESSAGE)
        inputs = {"nodes": nodes, "edges": edges, "hyperedges": hyperedges, "hif": hif}
        return cls._from_fit_context(
            fit_model(ClassifierOptions, inputs, {}, fit_options, promote_if_better, progress)
        )

    @property
    def classes(self) -> Sequence[str]:
        """Their names, in the order of the probabilities."""
        return tuple(self._predictor.classes)

    @property
    def task(self) -> Task:
        """Whether the model predicts one class, several labels or a number."""
        return self._predictor.task.name

    @property
    def figures(self) -> NodeFitMetrics:
        """What training measured on held-out nodes, as in `figures.model.accuracy`."""
        return self._predictor.manifest.metrics.model_copy(deep=True)

    @overload
    def classify[F: FrameLike](
        self,
        nodes: F,
        *,
        vectors: VectorInputs | None = None,
        progress: bool | ProgressCallback = False,
        **read_options: Unpack[ReadKwargs],
    ) -> F: ...
    @overload
    def classify(self, nodes: Iterable[NodeId | Record] | MatrixLike) -> list[NodePrediction]: ...
    def classify(
        self,
        nodes: Any,
        *,
        vectors: VectorInputs | None = None,
        progress: bool | ProgressCallback = False,
        **read_options: Any,
    ) -> Any:
        """Each node's `label` or `labels` with `probabilities`, or its `value` and `interval`.

        A frame comes back with the columns that `classify_file` adds. One warning names any
        features with unseen categories, or with values far outside training's range.
        """
        if is_frame_input(nodes):
            source = to_table_source(nodes, "nodes", read_options)
            job = self._create_job("classify_nodes", source, {"vectors": vectors}, read_options)
            frame = run_frame_job(job, progress)
            if missing_features := job.reader.missing_features:  # a frame has no summary for them
                message = f"No row has these features of the model: {', '.join(missing_features)}."
                warnings.warn(message, stacklevel=2)
            return frame
        if is_matrix(nodes):
            predictions = []
            for _, encoded_nodes in self._open_reader(nodes, vectors, read_options):
                predictions += self._predictor.predict_items(encoded_nodes)
        else:
            check_list_argument(nodes, "nodes", read_options, "classify_file")
            queries = map(_to_node_query, nodes)
            predictions = self.run_operation("classify_nodes", nodes=queries)["predictions"]
        warn_feature_issues(
            (name for entry in predictions for name in entry.get("unseen_categories", ())),
            (name for entry in predictions for name in entry.get("out_of_range", ())),
        )
        return predictions

    def classify_file(
        self,
        file: TableInput,
        output: FilePath,
        *,
        vectors: VectorInputs | None = None,
        progress: ProgressCallback = int,
        **read_options: Unpack[ReadKwargs],
    ) -> BulkSummary:
        """Stream a file of nodes to .csv, .tsv, .jsonl or .parquet."""
        options = {"vectors": vectors}
        return self._run_file("classify_nodes", file, output, options, read_options, progress)

    def classify_unlabelled(
        self, output: FilePath, *, progress: ProgressCallback = int
    ) -> BulkSummary:
        """Stream every node of the model's data that has no label."""
        from hyperset_core.batch.files import write_job_output
        from hyperset_core.batch.job import create_job, run_with_one_blas_thread
        from hyperset_core.batch.node_reader import StoredNodeReader

        self._poll_store()
        reader = StoredNodeReader(self._predictor, self._iter_unlabeled_ids())
        job = create_job(OPERATIONS["classify_nodes"], self._predictor, reader, {})
        return run_with_one_blas_thread(write_job_output(job, Path(output), progress))

    @overload
    def explain[F: FrameLike](
        self,
        node: F,
        *,
        label: str | int | None = None,
        vectors: VectorInputs | None = None,
        **read_options: Unpack[ReadKwargs],
    ) -> F: ...
    @overload
    def explain(
        self, node: NodeId | Record, *, label: str | int | None = None
    ) -> NodeExplanation: ...
    def explain(
        self,
        node: Any,
        *,
        label: str | int | None = None,
        vectors: VectorInputs | None = None,
        **read_options: Any,
    ) -> Any:
        """A node's prediction, with the features, groups and links that mattered.

        The effects are on `label`, or by default on the most probable label or the value. A frame
        of nodes comes back with a row for each effect.
        """
        check_read_options(self.explain, read_options)
        if is_frame_input(node):
            options = {"label": label, "vectors": vectors}
            return self._run_frame("explain_node", node, "node", options, read_options)
        return self.run_operation("explain_node", node=_to_node_query(node), label=label)

    def evaluate(
        self,
        nodes: FrameLike | MatrixLike | Iterable[Record],
        y: Iterable[Any] | None = None,
        *,
        vectors: VectorInputs | None = None,
        **read_options: Unpack[ReadKwargs],
    ) -> NodeEvaluation:
        """Measure on held-out nodes, each with its `label`, or on a matrix with the labels `y`."""
        if is_frame_input(nodes) or is_matrix(nodes):
            return self._evaluate_rows(self._open_reader(nodes, vectors, read_options, y))
        check_list_argument(nodes, "nodes", read_options, "evaluate_file")
        return self.run_operation("evaluate_nodes", nodes=nodes)

    def evaluate_file(
        self,
        file: FileInput,
        *,
        vectors: VectorInputs | None = None,
        **read_options: Unpack[ReadKwargs],
    ) -> NodeEvaluation:
        """As `evaluate`, on a file."""
        return self._evaluate_rows(self._open_reader(file, vectors, read_options))

    def embed(
        self,
        nodes: FrameLike | MatrixLike | Iterable[NodeId | Record],
        *,
        vectors: VectorInputs | None = None,
        **read_options: Unpack[ReadKwargs],
    ) -> Floats:
        """A vector of length 1 for each node, stored or new. NaN is nothing to go on."""
        self._check_has_embeddings()
        predictor = self._predictor
        if not (is_frame_input(nodes) or is_matrix(nodes)):
            check_list_argument(nodes, "nodes", read_options)
            queries = map(_to_node_query, nodes)  # type: ignore[arg-type]
            return l2_normalize(predictor.embed_nodes(self._encode_queries(queries)))
        reader = self._open_reader(nodes, vectors, read_options)
        row_count = len(reader.table.source.location)
        embedding_dim = predictor.arrays["embeddings"].shape[1]
        embeddings = np.full((row_count, embedding_dim), np.nan, np.float32)
        for batch, encoded_nodes in reader:
            if encoded_nodes:
                embeddings[batch.line_numbers] = predictor.embed_nodes(encoded_nodes)
        return l2_normalize(embeddings)

    def graph_inputs(self, nodes: Iterable[Record]) -> Arrays:
        """New nodes as the inputs of the graph that `hyperset models export --onnx` writes."""
        self._check_has_embeddings()
        encoded_nodes = self._encode_queries(nodes)
        if not all(isinstance(node, NewNode) for node in encoded_nodes):
            raise InputError("nodes: Give each some features or links. The graph is for new nodes.")
        return self._predictor.build_inputs(encoded_nodes)[0]

    def similar(self, node: NodeId | Record, *, k: int = 10) -> list[SimilarNode]:
        """The nodes of the training data whose vectors are nearest to a stored or new node's."""
        if is_frame_input(node) or hasattr(node, "to_frame"):
            raise InputError("node: Give an id, or a dict such as {'features': {'plan': 'pro'}}.")
        k = validate_k(k)
        [embedding] = self.embed([node])
        if np.isnan(embedding).any():
            response = self.run_operation("classify_nodes", nodes=[_to_node_query(node)])
            raise NotFoundError(f"node: {response['predictions'][0]['reason']}")
        vocabulary = self._predictor.nodes
        node_id = _to_node_query(node).get("id")
        self_indices = [] if node_id is None else vocabulary.look_up_ids([node_id])[0]
        return find_most_similar(
            embedding, self._unit_embeddings, vocabulary.names, k, self_indices
        )

    def label_next(
        self, k: int = 10, *, among: Iterable[NodeId] | None = None
    ) -> list[LabelingCandidate]:
        """The unlabelled nodes most worth labelling: uncertain, typical and unlike each other.

        `among` narrows the choice to some ids.
        """
        self._check_has_embeddings()
        if isinstance(among, str):
            raise InputError(f"among: Give a list of ids, as in [{among!r}].")
        if is_frame_input(among):
            raise InputError("among: Give the frame's column of ids, or its index.")
        try:
            candidate_ids: Iterable[str] = list(self._iter_unlabeled_ids())
        except NotFoundError:  # with no data, only the labels used in training are known
            training_indices = set(self._predictor.arrays["learned"].tolist())
            candidate_ids = [
                node_id
                for index, node_id in enumerate(self._predictor.nodes.names)
                if index not in training_indices
            ]
        if among is not None:
            candidate_ids = set(map(normalize_id, among)).intersection(candidate_ids)
        return select_nodes_to_label(self._predictor, candidate_ids, validate_k(k))

    @cached_property
    def _unit_embeddings(self) -> Floats:
        return l2_normalize(self._predictor.arrays["embeddings"].astype(np.float32))

    def _encode_queries(self, queries: Iterable[Record]) -> list[EncodedNode]:
        request = parse_request(OPERATIONS["classify_nodes"], {"nodes": iter(queries)})
        self._poll_store()
        return run_to_completion(self._predictor.encode_queries(request["nodes"]))

    def _evaluate_rows(self, reader: NodeRequestReader) -> NodeEvaluation:
        labeled_nodes = list(reader.iter_labeled_nodes())
        evaluation = run_to_completion(
            holdout_evaluation.evaluate_encoded_nodes(self._predictor, labeled_nodes)
        )
        evaluation["missing_features"] = reader.missing_features
        return evaluation

    def _open_reader(
        self, nodes: Any, vectors: VectorInputs | None, read_options: Record, y: Any = None
    ) -> NodeRequestReader:
        """Return a reader of `nodes`: a table, or a [nodes, dimensions] matrix with labels `y`."""
        from hyperset_core.batch.job import attach_schema
        from hyperset_core.batch.node_reader import NodeRequestReader

        vectors = vectors or {}
        if is_matrix(nodes):
            vectors = {DEFAULT_VECTOR_NAME: nodes, **vectors}
            nodes = build_node_table(nodes, y)
        elif y is not None:
            raise InputError(LABELS_WITHOUT_MATRIX_MESSAGE)
        source = attach_schema(to_table_source(nodes, "nodes", read_options), self._predictor)
        self._poll_store()
        return NodeRequestReader(self._predictor, source, vectors)

    def _iter_unlabeled_ids(self) -> Iterable[str]:
        """Return the unlabeled ids of the model's data. Raise `NotFoundError` without data."""
        if self._database:
            return iter_unlabeled_ids(self._database, self._hypergraph_uid)
        if self._fit_context:
            return self._fit_context.unlabeled_ids
        raise NotFoundError("A model from a file has no data beside it. Classify a table instead.")


def _to_node_query(node: NodeId | Record) -> Record:
    return convert_decimals(node) if isinstance(node, Mapping) else {"id": node}
