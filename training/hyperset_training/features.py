"""Fitting the feature encoders. All stored nodes are used, labelled or not."""

from collections import Counter
from functools import cached_property, partial
from itertools import chain
from operator import countOf
from typing import Any

import numpy as np

from hyperset_core.data.groups import parse_group_ids
from hyperset_core.data.hypergraph import NodeHypergraph, Vector
from hyperset_core.data.ragged import Arrays, Floats, Ints
from hyperset_core.data.schema import FeatureSchema
from hyperset_core.features.blocks import ModalityBlock, embed_sentences
from hyperset_core.features.columns import (
    NUMERIC_WIDTHS,
    SENTENCE_PREFIX,
    ColumnVectorizer,
    FeatureRow,
)
from hyperset_core.features.dates import DATE_FEATURE_PERIODS
from hyperset_core.features.group_columns import parse_group_cell
from hyperset_core.features.numeric_columns import parse_numeric_feature
from hyperset_core.features.stored import serialize_feature_rows
from hyperset_core.features.tokens import TOKENIZER_VERSION, extract_word_trigrams, tokenize_value
from hyperset_core.inference.nearest_neighbors import l2_normalize
from hyperset_core.inference.sentences import MAX_TEXT_CHARACTERS
from hyperset_core.options import ColumnType
from hyperset_core.tasks.base import Targets
from hyperset_training.feature_scaling import (
    MAX_COLUMNS,
    SENTENCE_EMBEDDING_WEIGHT,
    Float64s,
    fit_encoder,
)
from hyperset_training.matrices import compute_leave_one_out_r2, to_compact_csr
from hyperset_training.run import TrainingRun
from hyperset_training.sentences import (
    LazySentenceEncoder,
    build_embedding_cache,
    is_natural_language,
)

MAX_FIT_NODES = 200_000  # for numeric ranges, and distinct texts for trigram vocabularies
MAX_PROBE_NODES = 1_200  # labelled nodes on which the sentence encoder is evaluated
MIN_PROBE_GAIN = 0.005  # in leave-one-out R²
MAX_ENCODED_CHARACTERS = 4_000_000  # per column, which takes some minutes on two cores
MIN_REQUIRED_FRACTION = 0.99  # of nodes that have a feature, for its absence to be reported
MAX_UNIQUE_FRACTION = 0.95  # of the values of a usable categorical column


def fit_columns(graph: NodeHypergraph, excluded_column: str) -> tuple[dict[str, list[str]], Arrays]:
    """Return the vocabularies of the raw columns of `graph`, and the numeric centers and spreads.

    A vocabulary has the tokens that at least two nodes have. `excluded_column` gets an empty
    vocabulary or an infinite spread, so that it encodes to zero.
    """
    vocabularies = {"tokenizer": [TOKENIZER_VERSION]}
    centers = []
    spreads = []
    for name, column_type in graph.column_types.items():
        schema = graph.schema.features.get(name) or FeatureSchema(type=column_type)
        is_numeric = column_type in NUMERIC_WIDTHS
        if name == excluded_column:
            nodes = []
        elif is_numeric:
            nodes = graph.nodes[:MAX_FIT_NODES]
        else:
            nodes = graph.nodes
        values = [node.features[name] for node in nodes if name in node.features]
        if is_numeric:
            for component in _parse_numeric_column(values, schema, name).T:
                low, median, high = np.percentile(component, [10, 50, 90])
                spread = (high - low) or component.std() or 1
                centers.append(median)
                spreads.append(np.inf if name == excluded_column else spread)
            continue
        if name in graph.schema.group_columns:
            vocabularies[f"column {name}"] = _build_group_vocabulary(values, schema.separator, name)
            continue
        documents = [
            (tokenize_value(value, column_type), count) for value, count in Counter(values).items()
        ]
        vocabularies[f"column {name}"] = _build_vocabulary(documents)
        if column_type == ColumnType.TEXT:
            trigram_documents = [
                (extract_word_trigrams(words), count) for words, count in documents[:MAX_FIT_NODES]
            ]
            vocabularies[f"runs {name}"] = _build_vocabulary(trigram_documents)
        elif frequent_tokens := set(vocabularies[f"column {name}"]):
            # These encode to zero. They are stored so that none is an alias of another category.
            rare_tokens = {token for [token], _ in documents} - frequent_tokens
            vocabularies[f"rare {name}"] = sorted(rare_tokens)[:MAX_COLUMNS]
    ranges = {"numeric_centres": np.array(centers), "numeric_spreads": np.array(spreads)}
    return vocabularies, ranges


def _parse_numeric_column(values: list[Any], schema: FeatureSchema, name: str) -> Float64s:
    """Return the non-missing `values` of column `name` as [rows, width], or else one zero row."""
    rows: list[Any]
    if schema.type == ColumnType.NUMERIC and set(map(type, values)) <= {float, int}:
        rows = [(value,) for value in values]
    else:
        parsed_rows = (parse_numeric_feature(value, schema, name) for value in values)
        rows = [row for row in parsed_rows if row]
    return np.array(rows or [(0,) * NUMERIC_WIDTHS[schema.type or ColumnType.NUMERIC]], float)


def _build_vocabulary(documents: list[tuple[list[str], int]]) -> list[str]:
    """Return up to `MAX_COLUMNS` tokens that at least two nodes have, most frequent first.

    Each of `documents` is a list of tokens and the number of nodes that have it.
    """
    node_counts = Counter[str]()
    for tokens, node_count in documents:
        node_counts.update(dict.fromkeys(tokens, node_count))
    return [token for token, count in node_counts.most_common(MAX_COLUMNS) if count > 1]


def _build_group_vocabulary(cells: list[Any], separator: str | None, name: str) -> list[str]:
    """Return the ids that at least two of `cells` have. They are of the group column `name`."""
    documents = [
        (parse_group_ids(text), node_count)
        for cell, node_count in Counter(cells).items()
        if (text := parse_group_cell(cell, separator, name))
    ]
    return _build_vocabulary(documents)


def _compute_time_range(graph: NodeHypergraph, times: Float64s) -> Float64s | None:
    """Return the earliest and latest of `times` among the nodes with a label to train on.

    Return None if none of those nodes has a time.
    """
    training_mask = np.array(
        [node.label is not None and node.split in (None, "train") for node in graph.nodes], bool
    )
    training_times = times[training_mask & ~np.isnan(times)]
    return np.array([training_times.min(), training_times.max()]) if len(training_times) else None


def _find_unusable_reason(
    vectorizer: ColumnVectorizer, rows: list[FeatureRow], numbers: Floats, name: str
) -> str | None:
    """Return why a model cannot use the column `name` of `rows`, or None if it can.

    `numbers` is [rows, numeric width].
    """
    if name in vectorizer.numeric_slices:
        column = numbers[:, vectorizer.numeric_slices[name].start]
        if np.isnan(column).all():
            return "it has no values"
        return "it is constant" if column.min() == column.max() else None
    counts = Counter(row.texts.get(name) for row in rows)
    missing_count = counts.pop(None, 0)
    if not counts:
        return "it has no values"
    if len(counts) == 1 and not missing_count:
        return "it is constant"
    if name in vectorizer.group_columns:
        return "no two nodes share a group" if name in vectorizer.unused_columns else None
    if vectorizer.column_types[name] == ColumnType.TEXT:
        return "its texts have no word in common" if name in vectorizer.unused_columns else None
    if countOf(counts.values(), 1) > MAX_UNIQUE_FRACTION * counts.total():
        return "its categories are almost all unique. If they contain words, import it as text"
    return None


class FittedFeatures:
    """The feature encoder fitted on `graph`, and the encoded features of its nodes.

    `excluded_column` is accepted in inputs, but contributes nothing to the encoding. `times` has
    each node's `ColumnVectorizer.get_time`, and is None if the schema has no time column.
    """

    def __init__(self, graph: NodeHypergraph, excluded_column: str = "") -> None:
        self.vocabularies, self._numeric_ranges = fit_columns(graph, excluded_column)
        value_counts = Counter(chain.from_iterable(node.features for node in graph.nodes))
        min_count = MIN_REQUIRED_FRACTION * sum(1 for node in graph.nodes if node.features)
        self.vocabularies["optional features"] = sorted(
            name for name, count in value_counts.items() if count < min_count
        )
        vector_dims = {
            name: value.dim
            for node in graph.nodes
            for name, value in node.features.items()
            if type(value) is Vector
        }
        create_vectorizer = partial(
            ColumnVectorizer,
            graph.column_types,
            dict(sorted(vector_dims.items())),
            self.vocabularies,
            self._numeric_ranges,
            graph.schema,
        )
        vectorizer = create_vectorizer()
        rows = [vectorizer.parse_row(node.features) for node in graph.nodes]
        self.times: Float64s | None = None
        if vectorizer.time_index is not None:
            self.times = np.array([vectorizer.get_time(row) for row in rows])
            time_range = _compute_time_range(graph, self.times)
            if time_range is not None:
                self._numeric_ranges["time_range"] = time_range
                self._exclude_incomplete_periods(vectorizer, np.ptp(time_range))
                vectorizer = create_vectorizer()
        self._blocks = vectorizer.build_blocks(rows)
        self._texts_by_column = {
            name: [row.texts.get(name, "") for row in rows]
            for name, column_type in graph.column_types.items()
            if column_type == ColumnType.TEXT and name != excluded_column
        }
        self._bundle_arrays = serialize_feature_rows(vectorizer, rows, self._blocks)
        numbers = self._bundle_arrays["raw_numbers"]
        centers = self._numeric_ranges["numeric_centres"]
        self._numeric_ranges["numeric_minimums"] = np.fmin(
            np.fmin.reduce(numbers, initial=np.nan), centers
        )
        self._numeric_ranges["numeric_maximums"] = np.fmax(
            np.fmax.reduce(numbers, initial=np.nan), centers
        )
        reasons = dict.fromkeys(sorted(vectorizer.untyped_names), "it has no values") | {
            name: _find_unusable_reason(vectorizer, rows, numbers, name)
            for name in graph.column_types
            if name != excluded_column
        }
        self.notes = [
            f"The model cannot use the column {name!r}: {reason}."
            for name, reason in reasons.items()
            if reason
        ]
        self._refit_encoder()

    def _exclude_incomplete_periods(self, vectorizer: ColumnVectorizer, day_count: float) -> None:
        """Encode as zero each phase of the time column whose period exceeds `day_count`.

        Within one period a phase is a trend, which a model would extrapolate to later nodes.
        """
        name = vectorizer.time_column or ""
        if vectorizer.column_types[name] == ColumnType.DATE:
            spreads = self._numeric_ranges["numeric_spreads"][vectorizer.numeric_slices[name]]
            spreads[np.array(DATE_FEATURE_PERIODS) > day_count] = np.inf

    def _refit_encoder(self) -> None:
        """Fit `encoder` on the current blocks, recompute `encoded`, and invalidate `matrix`."""
        self.encoder = fit_encoder(self._blocks)
        self.encoded = self.encoder.encode(self._blocks)
        self.__dict__.pop("matrix", None)

    @cached_property
    def matrix(self) -> Any:
        """The encoded features, as a [nodes, columns] CSR matrix."""
        return to_compact_csr(self.encoded.matrix)

    @property
    def arrays(self) -> Arrays:
        """The arrays that the bundle stores, by name."""
        encoder_arrays = {"shift": self.encoder.shift, "scale": self.encoder.scale}
        return self._numeric_ranges | self._bundle_arrays | encoder_arrays

    def add_sentence_embeddings(
        self, nodes: Ints, targets: Targets, sentences: LazySentenceEncoder, run: TrainingRun
    ) -> None:
        """Add the sentence embeddings of each text column that improves a ridge regression probe.

        The probe predicts `targets`, of any task, for the node indices `nodes`.
        """
        probe_nodes = nodes[:MAX_PROBE_NODES]
        targets = targets[:MAX_PROBE_NODES]
        if targets.ndim == 1:
            targets = np.eye(targets.max() + 1)[targets]
        for name, texts in self._texts_by_column.items():
            probe_texts = [texts[node] for node in probe_nodes]
            non_empty_texts = [text for text in probe_texts if text]
            if not (is_natural_language(non_empty_texts) and sentences.is_available):
                continue
            character_count = sum(min(len(text), MAX_TEXT_CHARACTERS) for text in set(texts))
            if character_count > MAX_ENCODED_CHARACTERS:
                run.notes.append(
                    f"Column {name!r} has too much text for the sentence encoder: "
                    f"{character_count:,} characters, and the limit is {MAX_ENCODED_CHARACTERS:,}."
                )
                continue
            encode_probe = partial(sentences.encode_texts, title=f"Trying {name} as text")
            probe_block = embed_sentences(probe_texts, encode_probe)
            if self._is_informative(probe_block, probe_nodes, targets.astype(float)):
                encode_column = partial(sentences.encode_texts, title=f"Encoding {name}")
                self._blocks[SENTENCE_PREFIX + name] = embed_sentences(texts, encode_column)
                self._bundle_arrays |= sentences.arrays
                self._bundle_arrays |= self._build_sentence_cache()
                self._refit_encoder()

    def _build_sentence_cache(self) -> Arrays:
        """Return the bundle arrays from which a refresh reads the stored texts' embeddings."""
        embeddings_by_text: dict[str, Floats] = {}
        for name, texts in self._texts_by_column.items():
            if block := self._blocks.get(SENTENCE_PREFIX + name):
                embeddings_by_text.update(zip(texts, block.values, strict=True))
        embeddings_by_text.pop("", None)
        embeddings = np.array(list(embeddings_by_text.values()))
        # Standardization amplifies dimensions whose values would underflow in float16.
        return build_embedding_cache(list(embeddings_by_text), embeddings, np.float32)

    def _is_informative(self, block: ModalityBlock, nodes: Ints, targets: Floats) -> bool:
        """Return whether `block`, the embeddings of `nodes`, raises the R² by `MIN_PROBE_GAIN`.

        `targets` is [nodes, outputs].
        """
        embeddings, presence_mask = block
        centered_embeddings = embeddings - embeddings[presence_mask].mean(0)
        embeddings = l2_normalize(centered_embeddings) * presence_mask[:, None]
        baseline_kernel = (self.matrix[nodes] @ self.matrix[nodes].T).toarray()
        embedding_kernel = SENTENCE_EMBEDDING_WEIGHT * embeddings @ embeddings.T
        combined_r2 = compute_leave_one_out_r2(baseline_kernel / 2 + embedding_kernel, targets, 1)
        baseline_r2 = compute_leave_one_out_r2(baseline_kernel, targets, 1)
        return combined_r2 > baseline_r2 + MIN_PROBE_GAIN
