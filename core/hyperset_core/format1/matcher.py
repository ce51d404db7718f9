"""The set matcher for bundles of format 1."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, override

import numpy as np
from scipy import sparse, special

from hyperset_core.bundle.format import Bundle
from hyperset_core.bundle.manifest import MatcherManifest, PairCostModel
from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ragged import Arrays, Floats, Ints, Ragged
from hyperset_core.features.tfidf import (
    build_trigram_matrix,
    extract_trigram_keys,
    lookup_trigram_indices,
)
from hyperset_core.format1.pair_features import FeatureTables, PairFeaturizer
from hyperset_core.format1.suggestions import retrieve_candidates
from hyperset_core.inference.bundle_sessions import BundleSessions
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.inference.catsetmat.content_tokenizer import split_by_token_count
from hyperset_core.inference.catsetmat.interface import PairItem, PairPrediction, SetMatcher
from hyperset_core.inference.catsetmat.membership import (
    TrainingPairIndex,
    UnknownIds,
    build_membership_arrays,
)
from hyperset_core.inference.catsetmat.predictions import (
    build_pair_example_requests,
    estimate_items_cost,
    predict_pairs,
    prepare_pair_items,
    summarize_pair_predictions,
)
from hyperset_core.inference.chunks import Chunked, run_to_completion
from hyperset_core.inference.nearest_neighbors import l2_normalize
from hyperset_core.inference.predictor import PredictionStatistics
from hyperset_core.inference.requests import BipartiteRequest
from hyperset_core.inference.retrieval.records import SparseWeights, TrainingRecords
from hyperset_core.inference.vocabulary import StringTable, Vocabulary
from hyperset_core.options import Device

PAPER_COST_MODEL = PairCostModel(pair=0, member=4, cell=0.15, reach=512, padded=True)


class Format1Matcher(SetMatcher):
    """Computes the inputs of the graph of `bundle` in NumPy, and runs it on `device`."""

    def __init__(self, bundle: Bundle, device: Device) -> None:
        assert isinstance(bundle.manifest, MatcherManifest)
        self.bundle = bundle
        self.manifest = bundle.manifest
        self.arrays = bundle.arrays
        self.sessions = BundleSessions(bundle, device)
        self.session = self.sessions.main
        self.vocabularies = {side: Vocabulary(self.arrays, side) for side in SIDES}
        self.cold_start_mask = np.zeros(len(SIDES), bool)  # each set needs a known node
        self.records = TrainingRecords(self.arrays)
        self.record_ids = StringTable(self.arrays, "record")
        self._featurizer: PairFeaturizer | None = None  # the paper's model reads only node rows
        if self.manifest.architecture == "paper":
            self.cost_model = PAPER_COST_MODEL
        else:
            self.cost_model = self.manifest.settings.work
            tables = FeatureTables.from_arrays(self.arrays)
            self._featurizer = PairFeaturizer(tables, self.manifest.settings.layers)

    @cached_property
    @override
    def membership(self) -> TrainingPairIndex:
        """Format 1 stores no digests, so they are computed from the records on first use."""
        left_sets, right_sets = self.records.members
        pairs = PairBatch.from_sides(left_sets, right_sets)
        node_counts = [len(vocabulary) for vocabulary in self.vocabularies.values()]
        return TrainingPairIndex(build_membership_arrays(pairs, node_counts))

    @override
    def prepare_in_chunks(self, request: BipartiteRequest) -> Chunked[list[PairItem]]:
        yield  # one chunk is enough, as no id is looked up yet
        return self.prepare_items(request)

    @override
    def prepare_items(self, request: BipartiteRequest) -> list[PairItem]:
        return prepare_pair_items(request)

    @override
    def predict_in_chunks(self, items: list[PairItem]) -> Chunked[list[PairPrediction]]:
        return predict_pairs(self, items)

    @override
    def predict_items(self, items: list[PairItem]) -> list[PairPrediction]:
        return run_to_completion(self.predict_in_chunks(items))

    @override
    def predict(self, request: BipartiteRequest) -> list[PairPrediction]:
        return self.predict_items(self.prepare_items(request))

    @override
    def summarize_predictions(
        self, items: list[PairItem], predictions: list[PairPrediction]
    ) -> PredictionStatistics:
        return summarize_pair_predictions(items, predictions)

    @override
    def check_tables(self) -> None:
        """Do nothing: a set matcher has no table check of its own."""

    @override
    def build_example_requests(self) -> dict[str, Any]:
        return build_pair_example_requests(self)

    @override
    def warm_up(self) -> None:
        self.predict(self.build_example_requests()["score_pairs"])

    @override
    def estimate_cost(self, items: list[PairItem]) -> float:
        return estimate_items_cost(self, items)

    @override
    def compute_content_embeddings(self, unknown_ids: UnknownIds) -> Chunked[Floats | None]:
        if not (self.manifest.settings.described_by and any(unknown_ids)):
            return None
        dim = self.arrays["left_by_features"].shape[1]
        sums = np.zeros((len(unknown_ids), dim), np.float32)
        for set_indices, chunk in split_by_token_count(unknown_ids):
            for side, side_name in enumerate(SIDES):
                sums[set_indices[side::2]] += self._embed_unknown_ids(side_name, chunk[side::2])
            yield
        return sums

    def _embed_unknown_ids(self, side_name: str, sets: Sequence[Sequence[str]]) -> Floats:
        """Return [sets, dim] sums of the trigram and feature embeddings of the ids in `sets`."""
        name_indices: dict[str, int] = {}
        members = Ragged.from_rows(
            [[name_indices.setdefault(name, len(name_indices)) for name in ids] for ids in sets]
        )
        names = list(name_indices)
        feature_embeddings = self.arrays[f"{side_name}_by_features"]
        embeddings = np.zeros((len(names), feature_embeddings.shape[1]), np.float32)
        if names and f"{side_name}_by_trigram" in self.arrays:
            trigram_keys = extract_trigram_keys(names)
            trigram_indices = lookup_trigram_indices(trigram_keys, self.arrays["trigrams"])
            trigram_matrix = build_trigram_matrix(trigram_indices, self.arrays["trigram_idf"])
            embeddings += trigram_matrix @ self.arrays[f"{side_name}_by_trigram"]
        featured_nodes = StringTable(self.arrays, f"{side_name}_featured")
        if len(featured_nodes):
            for index, name in enumerate(names):
                row = featured_nodes.find_row(name)
                if row is not None:
                    embeddings[index] += feature_embeddings[row]
        ones = np.ones(len(members.values), np.float32)
        incidence = sparse.csr_array(
            (ones, members.values, members.offsets), (len(sets), len(names))
        )
        return incidence @ embeddings

    def _build_inputs(self, batch: PairBatch) -> Arrays:
        """Return the graph's inputs by name: features, or padded node rows and their masks."""
        if self._featurizer:
            return self._featurizer.build_inputs(batch)
        max_members = PAPER_COST_MODEL.reach
        inputs: Arrays = {}
        for side_name, sets in zip(SIDES, batch.sides, strict=True):
            sizes = sets.sizes.clip(max=max_members)
            mask = np.arange(sizes.max()) < sizes[:, None]
            padded_rows = np.zeros(mask.shape, np.int64)
            padded_rows[mask] = sets.truncate_rows(max_members).values
            inputs[side_name] = padded_rows
            inputs[f"{side_name}_mask"] = mask
        return inputs

    @override
    def compute_logits(self, batch: PairBatch) -> Chunked[Any]:
        return batch.compute_logits_in_chunks(
            self.cost_model, self.cold_start_mask, self._run_main_graph
        )

    def _run_main_graph(self, batch: PairBatch) -> Any:
        """Return [pairs] calibrated logits. Only pairs with a known node on each side are run."""
        covered_indices = np.flatnonzero(batch.coverage_mask)
        logits = np.zeros(len(batch))
        if len(covered_indices):
            inputs = self._build_inputs(batch.take(covered_indices))
            logits[covered_indices] = self.session.run(inputs)
        return self.manifest.calibration.scale * logits + self.manifest.calibration.shift

    @override
    def compute_attention(self, pair: PairBatch) -> tuple[Floats, Floats] | None:
        outputs = self.session.compute_outputs(self._build_inputs(pair))
        if self._featurizer:
            return self._featurizer.normalize_attention(pair, outputs)
        return outputs["left_attention"][0].mean(0), outputs["right_attention"][0].mean(0)

    @override
    def compute_search_vector(self, query: PairBatch, side: int) -> Floats:
        assert self._featurizer  # the paper's model has no set index to search
        tables = self._featurizer.tables
        unknown_embeddings = query.content_embeddings
        if unknown_embeddings is not None:
            unknown_embeddings = unknown_embeddings[side : side + 1]
        sets = tables.to_table_rows(query.sides[side], side)
        trained_embeddings, content_embeddings = tables.pool_sets(sets, unknown_embeddings)
        if content_embeddings is None:
            return trained_embeddings[0]
        return l2_normalize(trained_embeddings + content_embeddings)[0]

    @override
    def score_suggestions(
        self,
        query: PairBatch,
        unknown_ids: UnknownIds,
        side: int,
        k: int,
        candidate_ids: Ints | None,
    ) -> Chunked[tuple[Ints, Floats]]:
        """Return nodes and their softmax probabilities of being the next member of `side`.

        `unknown_ids` are ignored, and a node of `candidate_ids` that is not retrieved gets 0.
        """
        member_rows = [query.sets.get_row(0), query.sets.get_row(1)]
        nodes, features = retrieve_candidates(self.records, member_rows, side, k)
        yield
        # Each side has one weight vector for an empty set, and one for a partial set.
        weights_index = 1 if len(member_rows[side]) else 0
        weights = self.arrays["suggestion_weights"][side, weights_index]
        scores = special.softmax(features @ weights) if len(nodes) else np.empty(0)
        if candidate_ids is None:
            return nodes, scores
        return candidate_ids, SparseWeights(nodes, scores).gather_weights(candidate_ids)
