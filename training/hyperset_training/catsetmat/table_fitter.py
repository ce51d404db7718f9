"""Fitting the default model's tables on subsets of a hypergraph's pairs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.evaluation.negatives import NonMatches
from hyperset_training.catsetmat.config import PairFeatureConfig
from hyperset_training.catsetmat.embeddings import fit_tables
from hyperset_training.catsetmat.fitted_model import FittedMatcher, KnownNodes
from hyperset_training.catsetmat.models.pair_feature_model import PairFeatureModel
from hyperset_training.catsetmat.queries import split_off_half_sets
from hyperset_training.catsetmat.recency import compute_decay_weights
from hyperset_training.catsetmat.shared_ids import compute_shared_rows
from hyperset_training.catsetmat.splits import compute_record_ages, sort_newest_first
from hyperset_training.run import TrainingRun


def normalize_weights(weights: Floats) -> Floats:
    """Return `weights` scaled to a mean of 1, as float32."""
    return (weights / weights.mean()).astype(np.float32)


class TableJob(NamedTuple):
    """The pairs to fit one matcher's tables on."""

    progress_title: str
    pair_indices: Ints
    max_halved_pairs: int = 0  # for `split_off_half_sets`


@dataclass(frozen=True)
class TableFitter:
    """Fits the tables that `model` reads, with the trained view only, on subsets of `pairs`."""

    pairs: Pairs
    weights: Floats  # [pairs], with a mean of 1
    times: Floats | None  # [pairs]
    non_matches: NonMatches | None
    shared_nodes: Ints  # the result of `find_shared_nodes`
    half_life: float | None  # in records; None for no decayed counts
    config: PairFeatureConfig
    model: PairFeatureModel
    run: TrainingRun

    def fit(self, job_run: TrainingRun, job: TableJob) -> tuple[FittedMatcher, list[Pairs]]:
        """Return a matcher with tables of `job`'s pairs, and the half sets removed from them."""
        config = self.config
        pair_indices = sort_newest_first(job.pair_indices, self.times)
        pairs, remainders = split_off_half_sets(
            self.pairs.take(pair_indices), job.max_halved_pairs, job_run.rng
        )
        known_nodes = KnownNodes(pairs)
        negatives = None
        if non_matches := self.non_matches:
            indices = np.flatnonzero(np.isin(non_matches.anchors, pair_indices))
            negative_batch = known_nodes.build_batch(non_matches.pairs.take(indices))
            negatives = negative_batch, non_matches.weights[indices]
        record_ages = compute_record_ages(pair_indices, self.times)
        decay_weights = None
        if record_ages is not None and self.half_life:
            decay_weights = compute_decay_weights(record_ages, self.half_life)
        max_steps = config.embedding.max_steps * len(pair_indices) // len(self.pairs)
        tables = fit_tables(
            known_nodes.build_batch(pairs),
            self.weights[pair_indices],
            negatives,
            replace(config.embedding, max_steps=max_steps),
            config.layers,
            job_run,
            job.progress_title,
            decay_weights,
        )
        shared_rows = compute_shared_rows(known_nodes, self.shared_nodes)
        if self.model.config.reads_shared_ids:
            no_shared_rows = np.full(sum(known_nodes.counts), -1)
            tables["shared_rows"] = no_shared_rows if shared_rows is None else shared_rows
        fitted = FittedMatcher(
            pair_indices,
            known_nodes,
            tables,
            self.model,
            self.run,
            embedding_shape=(1, config.embedding.dim),
            record_ages=record_ages,
            shared_rows=shared_rows,
        )
        return fitted, remainders
