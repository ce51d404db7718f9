"""Vectorization of numbers, dates, categories, text and vectors, into one block per modality."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hyperset_core.data.groups import parse_group_ids
from hyperset_core.data.hypergraph import Feature, Vector
from hyperset_core.data.ids import format_scalar
from hyperset_core.data.ragged import Arrays, Floats
from hyperset_core.data.schema import FeatureSchema, TableSchema
from hyperset_core.errors import InputError
from hyperset_core.features.blocks import (
    EncodeTexts,
    ModalityBlock,
    build_count_block,
    build_vector_block,
    embed_sentences,
)
from hyperset_core.features.categories import (
    build_category_aliases,
    normalize_boolean,
    normalize_category,
)
from hyperset_core.features.dates import DATE_FEATURE_COUNT
from hyperset_core.features.group_columns import parse_group_cell
from hyperset_core.features.numbers import (
    SQL_DUMP_NULL,
)
from hyperset_core.features.numeric_columns import compute_numeric_bounds, parse_numeric_feature
from hyperset_core.features.tokens import (
    extract_word_trigrams,
    tokenize_value,
)
from hyperset_core.features.vectors import MAX_VALUE
from hyperset_core.options import ColumnType

# All numbers and dates form one modality, and all categories another. A text column forms up to
# three: its words (under the column's name), their trigrams, and its sentence embedding. A group
# column forms its own, so that a long list of ids does not outweigh the other categories. These
# names cannot collide with a user's, which never starts with a space.
NUMERIC_MODALITY = " numbers"
CATEGORICAL_MODALITY = " categories"
GROUP_PREFIX = " groups "
TRIGRAM_PREFIX = " runs "
SENTENCE_PREFIX = " meaning "

# A text with no known word keeps its trigrams only if at least this fraction of them is known.
MIN_KNOWN_TRIGRAM_FRACTION = 0.6
NUMERIC_WIDTHS = {ColumnType.NUMERIC: 1, ColumnType.DATE: DATE_FEATURE_COUNT}


class FeatureRow(NamedTuple):
    """The validated features of one node."""

    numbers: list[float]  # NaN for a missing value
    texts: dict[str, str]  # text, categorical and group columns
    vectors: dict[str, Vector]


class FeatureIssues(NamedTuple):
    """The features of one node that do not fit the training data, by column name."""

    unseen_categories: dict[str, str]  # with the value
    missing_features: list[str]
    out_of_range: list[str]


class ColumnVectorizer:
    """Validates features against a model's columns, and converts them to unscaled blocks."""

    def __init__(
        self,
        column_types: Mapping[str, ColumnType],
        dims: Mapping[str, int],
        vocabularies: Mapping[str, list[str]],
        arrays: Arrays,
        table_schema: TableSchema | None = None,
    ) -> None:
        """`dims` maps each modality to its width. Those derived from columns may be omitted.

        `table_schema` has the time and group columns, and the columns' formats. A column that it
        omits has undetermined formats.
        """
        self.column_types = column_types
        table_schema = table_schema or TableSchema()
        schemas = table_schema.features
        self.group_columns = [name for name in table_schema.group_columns if name in column_types]
        self.time_column = table_schema.time_column
        self._schemas = {
            name: schemas.get(name) or FeatureSchema(type=column_type)
            for name, column_type in column_types.items()
        }
        [self._tokenizer_version] = vocabularies.get("tokenizer", ["1"])
        self.vector_dims = {
            name: dim
            for name, dim in dims.items()
            if name not in column_types and not name.startswith(" ")
        }
        self.feature_names = [*self.vector_dims, *column_types]
        # Columns that had no value in training, which are accepted and ignored.
        self.untyped_names = schemas.keys() - self.feature_names
        # The embedding width of each text column that the sentence encoder reads.
        self.sentence_dims = {
            name: dims[SENTENCE_PREFIX + name]
            for name in column_types
            if SENTENCE_PREFIX + name in dims
        }
        self.numeric_centers = arrays["numeric_centres"]
        self._numeric_spreads = arrays["numeric_spreads"]
        # The slice of `FeatureRow.numbers` for each numeric or date column.
        self.numeric_slices: dict[str, slice] = {}
        self._token_indices: dict[str, dict[str, int]] = {}
        self._category_aliases: dict[str, dict[str, str]] = {}
        self._category_count = 0
        numeric_width = 0
        for name, column_type in column_types.items():
            if column_type in NUMERIC_WIDTHS:
                stop = numeric_width + NUMERIC_WIDTHS[column_type]
                self.numeric_slices[name] = slice(numeric_width, stop)
                numeric_width = stop
                continue
            tokens = vocabularies[f"column {name}"]
            if column_type == ColumnType.TEXT or name in self.group_columns:
                self._token_indices[name] = _index_tokens(tokens)
            else:
                self._token_indices[name] = _index_tokens(tokens, self._category_count)
                self._category_count += len(tokens)
                categories = {*tokens, *vocabularies.get(f"rare {name}", ())}
                self._category_aliases[name] = build_category_aliases(categories)
            if trigrams := vocabularies.get(f"runs {name}"):
                self._token_indices[TRIGRAM_PREFIX + name] = _index_tokens(trigrams)
        self._scalar_indices = {
            name: numeric_slice.start
            for name, numeric_slice in self.numeric_slices.items()
            if column_types[name] == ColumnType.NUMERIC
        }
        time_slice = self.numeric_slices.get(self.time_column or "")
        self.time_index = time_slice.start if time_slice else None  # in `FeatureRow.numbers`
        self._time_range = arrays.get("time_range")
        self._optional_names = set(vocabularies.get("optional features", ()))
        self._numeric_bounds = compute_numeric_bounds(arrays)
        self.unused_columns = [name for name in column_types if not self._is_column_used(name)]
        self._used_names = [name for name in self.feature_names if name not in self.unused_columns]

    def _is_column_used(self, name: str) -> bool:
        """Return whether the column `name` has a vocabulary, or a finite spread."""
        if name in self.numeric_slices:
            return math.isfinite(self._numeric_spreads[self.numeric_slices[name].start])
        has_tokens = self._token_indices[name] or TRIGRAM_PREFIX + name in self._token_indices
        return bool(has_tokens) or name in self.sentence_dims

    def parse_row(self, features: Mapping[str, Feature]) -> FeatureRow:
        """Return `features` as a row. Raise `InputError` for an unknown name or a wrong type."""
        row = FeatureRow([np.nan] * len(self.numeric_centers), {}, {})
        scalar_indices = self._scalar_indices
        for key, value in features.items():
            if type(value) is float and key in scalar_indices and -MAX_VALUE < value < MAX_VALUE:
                row.numbers[scalar_indices[key]] = value
                continue
            name = key if key in self.column_types or key in self.vector_dims else key.lower()
            column_type = self.column_types.get(name)
            if not (column_type or name in self.vector_dims):
                if key in self.untyped_names or name in self.untyped_names:
                    continue
                known_names = ", ".join(self.feature_names) or "none"
                raise InputError(f"features.{key:.50}: The model's modalities are: {known_names}.")
            if isinstance(value, Vector) != (column_type is None):
                raise InputError(f"features.{name}: Should be {column_type or 'a vector'}.")
            if isinstance(value, Vector):
                dim = self.vector_dims[name]
                if value.dim != dim:
                    raise InputError(f"features.{name}: Needs {dim} dimensions, not {value.dim}.")
                row.vectors[name] = value
            elif column_type in NUMERIC_WIDTHS:
                if numbers := parse_numeric_feature(value, self._schemas[name], name):
                    row.numbers[self.numeric_slices[name]] = numbers
            elif value == SQL_DUMP_NULL:
                continue
            elif name not in self.group_columns:
                row.texts[name] = self._resolve_alias(name, format_scalar(value))
            elif group_text := parse_group_cell(value, self._schemas[name].separator, name):
                row.texts[name] = group_text
        return row

    def get_group_ids(self, row: FeatureRow) -> dict[str, list[str]]:
        """Return the sorted ids of `row` in each group column that is not missing."""
        return {
            name: parse_group_ids(text)
            for name in self.group_columns
            if (text := row.texts.get(name))
        }

    def get_time(self, row: FeatureRow) -> float:
        """Return the time of `row`, in days since the epoch for a date, or NaN if it has none."""
        return math.nan if self.time_index is None else float(row.numbers[self.time_index])

    def _resolve_alias(self, name: str, text: str) -> str:
        """Return the category of the column `name` that `text` certainly means, or else `text`."""
        if self._schemas[name].is_boolean:
            return normalize_boolean(text)
        aliases = self._category_aliases.get(name)
        return aliases.get(normalize_category(text), text) if aliases else text

    def check_row(self, row: FeatureRow) -> FeatureIssues:
        """Return the issues of `row`, in the columns that the model uses.

        A feature that was often missing in training is not reported as missing. A category
        that only one training node has is reported as unseen, so that it is not disclosed. A
        group column is reported only if none of its ids is known. Every time is valid.
        """
        issues = FeatureIssues({}, [], [])
        for name in self._used_names:
            if name == self.time_column:
                continue
            if name in self.numeric_slices:
                index = self.numeric_slices[name].start
                lower_bound, upper_bound = self._numeric_bounds[index]
                is_missing = math.isnan(row.numbers[index])
                if not (is_missing or lower_bound <= row.numbers[index] <= upper_bound):
                    issues.out_of_range.append(name)
            else:
                text = row.texts.get(name)
                is_missing = not text and name not in row.vectors
                if text and self._is_unseen(name, text):
                    issues.unseen_categories[name] = text
            if is_missing and name not in self._optional_names:
                issues.missing_features.append(name)
        return issues

    def _is_unseen(self, name: str, text: str) -> bool:
        """Return whether `name` is a categorical column whose vocabulary lacks all of `text`."""
        vocabulary = self._token_indices[name]
        if name in self.group_columns:
            group_ids = parse_group_ids(text)
            return bool(group_ids) and vocabulary.keys().isdisjoint(group_ids)
        is_categorical = self.column_types[name] == ColumnType.CATEGORICAL
        return is_categorical and normalize_category(text) not in vocabulary

    def _tokenize_cell(self, name: str, text: str) -> list[str]:
        """Return the group ids, words or category in `text`, a cell of the column `name`."""
        if not text:
            return []
        if name in self.group_columns:
            return parse_group_ids(text)
        return tokenize_value(text, self.column_types[name], self._tokenizer_version)

    def build_blocks(
        self, rows: Sequence[FeatureRow], encode: EncodeTexts | None = None
    ) -> dict[str, ModalityBlock]:
        """Return the block of each modality for `rows`, omitting out-of-vocabulary tokens.

        Sentence embeddings are included only if `encode` is passed.
        """
        blocks = {
            name: build_vector_block([row.vectors.get(name) for row in rows], dim)
            for name, dim in self.vector_dims.items()
        }
        if len(self.numeric_centers):
            numbers = np.array([row.numbers for row in rows], float)
            blocks[NUMERIC_MODALITY] = self._build_numeric_block(numbers)
        category_indices: list[list[int]] = [[] for _ in rows]
        for name, column_type in self.column_types.items():
            if column_type in NUMERIC_WIDTHS:
                continue
            texts = [row.texts.get(name, "") for row in rows]
            tokens_by_text = {text: self._tokenize_cell(name, text) for text in set(texts)}
            token_indices = self._look_up_tokens(name, tokens_by_text, texts)
            if name in self.group_columns:
                group_count = len(self._token_indices[name])
                blocks[GROUP_PREFIX + name] = build_count_block(token_indices, group_count)
                continue
            if column_type != ColumnType.TEXT:
                for row_categories, indices in zip(category_indices, token_indices, strict=True):
                    row_categories += indices
                continue
            blocks[name] = build_count_block(token_indices, len(self._token_indices[name]))
            if TRIGRAM_PREFIX + name in self._token_indices:
                blocks[TRIGRAM_PREFIX + name] = self._build_trigram_block(
                    TRIGRAM_PREFIX + name, tokens_by_text, texts, token_indices
                )
            if encode and name in self.sentence_dims:
                dim = self.sentence_dims[name]
                blocks[SENTENCE_PREFIX + name] = embed_sentences(texts, encode, dim)
        blocks[CATEGORICAL_MODALITY] = build_count_block(category_indices, self._category_count)
        return blocks

    def _look_up_tokens(
        self, name: str, tokens_by_text: dict[str, list[str]], texts: list[str]
    ) -> list[list[int]]:
        """Return, for each of `texts`, the indices of its tokens in the vocabulary `name`."""
        vocabulary = self._token_indices[name]
        indices_by_text = {
            text: [vocabulary[token] for token in tokens if token in vocabulary]
            for text, tokens in tokens_by_text.items()
        }
        return [indices_by_text[text] for text in texts]

    def _build_trigram_block(
        self,
        name: str,
        words_by_text: dict[str, list[str]],
        texts: list[str],
        word_indices: list[list[int]],
    ) -> ModalityBlock:
        """Return the trigram counts of `texts`. `word_indices` has the known words of each."""
        trigrams_by_text = {
            text: extract_word_trigrams(words) for text, words in words_by_text.items()
        }
        trigram_indices = self._look_up_tokens(name, trigrams_by_text, texts)
        for row, text in enumerate(texts):
            # A few matches carry no signal, because any two texts share some trigrams.
            min_count = MIN_KNOWN_TRIGRAM_FRACTION * len(trigrams_by_text[text])
            if not word_indices[row] and len(trigram_indices[row]) < min_count:
                trigram_indices[row] = []
        return build_count_block(trigram_indices, len(self._token_indices[name]))

    def _build_numeric_block(self, numbers: Floats) -> ModalityBlock:
        """Return `arcsinh((numbers - center) / spread)`, then a missing-value flag per column.

        `numbers` is [nodes, columns]. The arcsinh compresses outliers. The time is clipped to the
        training range, so that no trend is extrapolated, and a missing time is the latest.
        """
        missing_mask = np.isnan(numbers)
        numbers = np.where(missing_mask, self.numeric_centers, numbers)
        if self._time_range is not None:
            times = np.where(missing_mask[:, self.time_index], np.inf, numbers[:, self.time_index])
            numbers[:, self.time_index] = times.clip(*self._time_range)
        centered = numbers - self.numeric_centers
        compressed = np.arcsinh(centered / self._numeric_spreads)
        values = np.hstack([compressed, missing_mask], dtype=np.float32)
        return ModalityBlock(values, ~missing_mask.all(1))


def _index_tokens(tokens: list[str], start: int = 0) -> dict[str, int]:
    return {token: index for index, token in enumerate(tokens, start)}
