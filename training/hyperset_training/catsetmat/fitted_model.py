"""A fitted set matcher before export: its known nodes, its tables and its module."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Arrays, Bools, Floats, Ints, Ragged, split_by_budget
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_training.catsetmat.graphs import parse_pair_inputs
from hyperset_training.catsetmat.models.base import MatchingModel, PairInputs
from hyperset_training.matrices import build_incidence_matrix
from hyperset_training.operators import Tensors
from hyperset_training.run import TrainingRun

MAX_FORWARD_MEMBERS = 8_192  # set members in one forward pass
MAX_BATCH_PAIRS = 8_192  # pairs whose content embeddings are in memory at once

type SideFlags = tuple[bool, bool]  # for the left side and the right side
type EmbeddingName = Literal["retrieval", "views", "content"]  # a field of `SetEmbeddings`


class KnownNodes:
    """Assigns table rows to the nodes in `pairs`, for each side, by descending degree."""

    def __init__(self, pairs: Pairs) -> None:
        self.nodes: list[Ints] = []  # for each side, the hypergraph's node index of each row
        self._rows: list[Ints] = []
        for sets in pairs.sides:
            degrees = np.bincount(sets.values)
            nodes = np.argsort(-degrees, kind="stable")[: np.count_nonzero(degrees)]
            rows = np.full(len(degrees) + 1, -1)  # the last entry serves all higher node indices
            rows[nodes] = np.arange(len(nodes))
            self.nodes.append(nodes)
            self._rows.append(rows)

    @property
    def counts(self) -> list[int]:
        """The number of known nodes on each side."""
        return [len(nodes) for nodes in self.nodes]

    def get_rows(self, side: int, nodes: Ints) -> Ints:
        """Return the row of each of the hypergraph's `nodes` on `side`, or -1 if it is unknown."""
        return self._rows[side].take(nodes, mode="clip")

    def to_row_indices(self, pairs: Pairs) -> Pairs:
        """Return `pairs` with known members replaced by their rows, and unknown ones removed."""
        sides = []
        for side, sets in enumerate(pairs.sides):
            rows = self.get_rows(side, sets.values)
            is_known = rows >= 0
            sides.append(Ragged.from_entries(sets.segment_ids[is_known], rows[is_known], len(sets)))
        return Pairs(*sides)

    def build_batch(self, pairs: Pairs) -> PairBatch:
        """Return `pairs` as a batch of rows, with no content embeddings."""
        sizes = np.column_stack([pairs.left.sizes, pairs.right.sizes]).ravel()
        return PairBatch.from_sides(*self.to_row_indices(pairs).sides, sizes)


class ContentEncoder(Protocol):
    """Embeds nodes from their ids and features, so that they need not occur in training."""

    def embed_sets(self, side: int, sets: Ragged) -> Floats:
        """Return the sum over each of `sets`, of node indices on `side`, as [sets, views, dim]."""

    def sample_outlier_embeddings(self, count: int, rng: np.random.Generator) -> Floats:
        """Return up to `count` pairs of synthetic ids' embeddings, [pairs, sides, views, dim]."""

    def to_arrays(self, known_nodes: KnownNodes, scored_view_count: int) -> Arrays:
        """Return the arrays with which a bundle embeds the nodes that are not in `known_nodes`."""


@dataclass(frozen=True)
class FittedMatcher:
    """A model with the tables that it reads."""

    pair_indices: Ints  # of the hypergraph's pairs that it was fitted on; with times, newest first
    known_nodes: KnownNodes
    tables: Arrays  # by their names in a bundle
    model: MatchingModel[Any]
    run: TrainingRun
    embedding_shape: tuple[int, int]  # of a set's embedding: (views, dim)
    content_encoder: ContentEncoder | None = None
    cold_sides: SideFlags = False, False  # whether a set with no known node can be scored
    # [records] float32: how many of the records have a later time. None without times.
    record_ages: Floats | None = None
    # [left nodes + right nodes]: the row of the same id among the other side's rows, which start
    # at 0, or -1. None if no known id is on both sides.
    shared_rows: Ints | None = None

    @property
    def scored_view_count(self) -> int:
        """The number of leading views that a score reads."""
        return self.tables["vectors"].shape[1] if "vectors" in self.tables else 1

    @cached_property
    def _table_tensors(self) -> Tensors:
        return self.run.to_tensors(self.tables)

    def build_batch(self, pairs: Pairs, masked_sides: SideFlags = (False, False)) -> PairBatch:
        """Return `pairs` as a batch, treating every node on `masked_sides` as unknown."""
        batch = self.known_nodes.build_batch(pairs)
        if any(masked_sides):
            is_masked = np.array(masked_sides)[batch.sets.segment_ids & 1]
            batch = replace(batch, sets=batch.sets.filter_values(~is_masked))
        if not self.content_encoder:
            return batch
        content_embeddings = np.empty((len(batch.sizes), *self.embedding_shape), np.float32)
        for side, sets in enumerate(pairs.sides):
            is_unknown = masked_sides[side] | (self.known_nodes.get_rows(side, sets.values) < 0)
            unknown_sets = sets.filter_values(is_unknown)
            content_embeddings[side::2] = self.content_encoder.embed_sets(side, unknown_sets)
        return replace(batch, content_embeddings=content_embeddings)

    def sum_trained_embeddings(self, pairs: Pairs, side: int) -> Floats:
        """Return the sum of the trained embeddings in each set on `side`, [pairs, dim]."""
        sets = self.known_nodes.to_row_indices(pairs).sides[side]
        table = self.tables["vectors"][:, 0]
        table_rows = Ragged(sets.offsets, sets.values + side * self.known_nodes.counts[0])
        return build_incidence_matrix(table_rows, len(table)) @ table

    def build_input_arrays(self, batch: PairBatch, all_views: bool = False) -> Arrays:
        """Return the graph inputs for `batch`, with the scored views or with `all_views`."""
        view_count, dim = self.embedding_shape
        shape = (view_count if all_views else self.scored_view_count, dim)
        return batch.build_inputs(self.known_nodes.counts[0], shape)

    def build_inputs(self, batch: PairBatch, all_views: bool = False) -> PairInputs[Any]:
        """Return the model's inputs for `batch`, with the scored views or with `all_views`."""
        tensors = self.run.to_tensors(self.build_input_arrays(batch, all_views))
        return parse_pair_inputs(self.model, tensors | self._table_tensors)

    def compute_logits(self, pairs: Pairs) -> Floats:
        """Return the uncalibrated logit of each of `pairs`, or NaN where it cannot be scored."""
        boundaries = range(MAX_BATCH_PAIRS, len(pairs), MAX_BATCH_PAIRS)
        logits = [
            self.compute_batch_logits(self.build_batch(pairs.take(indices)))
            for indices in np.split(np.arange(len(pairs)), boundaries)
        ]
        return np.concatenate(logits)

    @torch.no_grad()
    def compute_batch_logits(self, batch: PairBatch) -> Floats:
        """Return the uncalibrated logit of each pair in `batch`, or NaN if it cannot be scored."""

        def score_sub_batch(sub_batch: PairBatch) -> Any:
            return self.model(self.build_inputs(sub_batch)).cpu().numpy()

        self.model.eval()
        return batch.compute_logits(
            self.model.cost_model, np.array(self.cold_sides), score_sub_batch, MAX_FORWARD_MEMBERS
        )

    @torch.no_grad()
    def embed_sets(
        self, batch: PairBatch, *names: EmbeddingName, side: int | None = None
    ) -> list[Floats]:
        """Return the `SetEmbeddings` fields `names` for all sets in `batch`, or those on `side`."""
        self.model.eval()
        pair_costs = np.diff(batch.sets.offsets[::2]) + 2
        selected_sets = slice(None) if side is None else slice(side, None, 2)
        chunks_by_field: list[list[Floats]] = [[] for _ in names]
        for start, stop in split_by_budget(pair_costs, MAX_FORWARD_MEMBERS):
            inputs = self.build_inputs(batch.slice(start, stop), all_views=True)
            embeddings = self.model.embed_sets(inputs)
            for name, chunks in zip(names, chunks_by_field, strict=True):
                chunks.append(getattr(embeddings, name)[selected_sets].cpu().numpy().copy())
        return [np.concatenate(chunks) for chunks in chunks_by_field]


class Fold(NamedTuple):
    """A matcher, and pairs that it was not fitted on."""

    fitted: FittedMatcher
    holdout_indices: Ints


class LabeledLogits(NamedTuple):
    """Scored examples."""

    logits: Floats  # uncalibrated, with NaN where an example cannot be scored
    labels: Bools


class ValidatedFit(NamedTuple):
    """A matcher with its validation results."""

    fitted: FittedMatcher
    validation: LabeledLogits  # of complete pairs
    folds: list[Fold]  # that scored the validation examples; with times, the latest holdout first
    validation_by_query_type: dict[str, LabeledLogits]  # of the other query types


class MatcherTrainer(Protocol):
    """The training procedure of one architecture."""

    architecture: str
    selected_settings: dict[str, Any]  # what `fit` selected, by its name in the manifest

    def fit(self, pair_indices: Ints) -> ValidatedFit:
        """Fit and validate a matcher on the hypergraph's pairs at `pair_indices`."""

    def complete_folds(self, folds: list[Fold]) -> list[Fold] | None:
        """Return `fit`'s `folds`, extended to hold out each of its pairs, or None if too costly."""

    def refit(self) -> FittedMatcher:
        """Return a matcher fitted on all pairs, with the settings that `fit` selected."""
