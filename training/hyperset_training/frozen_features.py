"""Encoding the features of stored nodes with the encoder of a trained classifier."""

from functools import partial
from itertools import chain

import numpy as np

from hyperset_core.bundle.format import Bundle
from hyperset_core.bundle.manifest import ClassifierSettings
from hyperset_core.data.hypergraph import Node
from hyperset_core.errors import InputError
from hyperset_core.features.columns import ColumnVectorizer, FeatureRow
from hyperset_core.features.encoder import FeatureEncoder
from hyperset_core.features.stored import serialize_feature_rows
from hyperset_training.features import FittedFeatures
from hyperset_training.run import TrainingRun
from hyperset_training.sentences import BundledSentenceEncoder


class FrozenFeatures(FittedFeatures):
    """The features of `nodes`, encoded as `bundle` encodes a request. Nothing is fitted.

    The time keeps its trained clipping range, beyond which the weights would extrapolate. A column
    that the model lacks is skipped, and listed in `unseen_columns`.
    """

    def __init__(
        self, nodes: list[Node], bundle: Bundle, settings: ClassifierSettings, run: TrainingRun
    ) -> None:
        arrays = bundle.arrays
        dims = {modality.name: modality.dim for modality in settings.modalities}
        vectorizer = ColumnVectorizer(
            dict(settings.kinds), dims, bundle.vocabularies, arrays, bundle.manifest.table_schema
        )
        column_names = set(chain.from_iterable(node.features for node in nodes))
        self.unseen_columns = column_names.difference(vectorizer.feature_names)
        rows = [self._parse_node(vectorizer, node) for node in nodes]
        self.times = None
        if vectorizer.time_index is not None:
            self.times = np.array([vectorizer.get_time(row) for row in rows])
        encode_texts = None
        if vectorizer.sentence_dims:
            sentence_encoder = BundledSentenceEncoder(arrays, run)
            encode_texts = partial(sentence_encoder.encode_texts, title="Encoding new text")
        self._blocks = vectorizer.build_blocks(rows, encode_texts)
        self.encoder = FeatureEncoder(settings.modalities, arrays["shift"], arrays["scale"])
        self.encoded = self.encoder.encode(self._blocks)
        self._numeric_ranges = {}  # the bundle keeps its own
        self._bundle_arrays = serialize_feature_rows(vectorizer, rows, self._blocks)
        if vectorizer.sentence_dims:
            self._texts_by_column = {
                name: [row.texts.get(name, "") for row in rows] for name in vectorizer.sentence_dims
            }
            self._bundle_arrays |= self._build_sentence_cache()

    def _parse_node(self, vectorizer: ColumnVectorizer, node: Node) -> FeatureRow:
        """Return the features of `node` as a row, without `unseen_columns`."""
        features = node.features
        if self.unseen_columns:
            features = {
                name: value for name, value in features.items() if name not in self.unseen_columns
            }
        try:
            return vectorizer.parse_row(features)
        except InputError as error:
            raise InputError(
                f"Node {node.name!r} does not fit the model's columns: {error} Correct the node, "
                "or train the model again."
            ) from None
