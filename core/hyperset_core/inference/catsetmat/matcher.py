"""The set matcher for bundles of the current format, whose graphs contain the entire model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, override

import numpy as np

from hyperset_core.bundle.format import Bundle
from hyperset_core.bundle.manifest import MatcherManifest
from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ragged import Arrays, Floats, Ints
from hyperset_core.inference.bundle_sessions import BundleSessions
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.inference.catsetmat.content_tokenizer import (
    ContentTokenizer,
    split_by_token_count,
)
from hyperset_core.inference.catsetmat.encoding import look_up_batch, pad_with_empty_sets
from hyperset_core.inference.catsetmat.interface import PairItem, PairPrediction, SetMatcher
from hyperset_core.inference.catsetmat.membership import TrainingPairIndex, UnknownIds
from hyperset_core.inference.catsetmat.predictions import (
    build_pair_example_requests,
    estimate_items_cost,
    predict_pairs,
    prepare_pair_items,
    summarize_pair_predictions,
)
from hyperset_core.inference.chunks import Chunked, run_to_completion
from hyperset_core.inference.predictor import PredictionStatistics
from hyperset_core.inference.requests import BipartiteRequest
from hyperset_core.inference.retrieval.candidates import (
    MAX_COMPARED_MEMBERS,
    CandidateQuery,
    CandidateRetriever,
)
from hyperset_core.inference.retrieval.event_features import has_event_arrays
from hyperset_core.inference.retrieval.records import TrainingRecords
from hyperset_core.inference.vocabulary import StringTable, Vocabulary, look_up_sets_in_chunks
from hyperset_core.options import Device


class Matcher(SetMatcher):
    """Runs the graphs of `bundle` on `device`."""

    def __init__(self, bundle: Bundle, device: Device) -> None:
        assert isinstance(bundle.manifest, MatcherManifest)
        self.bundle = bundle
        self.manifest = bundle.manifest
        self.arrays = bundle.arrays
        self.sessions = BundleSessions(bundle, device)
        self.session = self.sessions.main
        self.vocabularies = {side: Vocabulary(self.arrays, side) for side in SIDES}
        self.cost_model = self.manifest.settings.work
        self.cold_start_mask = np.isin(SIDES, self.manifest.settings.cold_sides)
        self.records = TrainingRecords(self.arrays)
        self.record_ids = StringTable(self.arrays, "record")
        self.suggests_for_any_query = "record_ages" in self.arrays
        self._membership = TrainingPairIndex(self.arrays)
        self._left_node_count = len(self.vocabularies["left"])
        self._tokenizer = ContentTokenizer(self.arrays) if "describe" in bundle.graphs else None
        # A content embedding is [views, dim], and scoring reads only the first of its views.
        content_shape = self.arrays.get("description_shape", np.ones(3, int))
        scoring_view_count, view_count, dim = content_shape.tolist()
        self._scoring_content_shape = (scoring_view_count, dim)
        self._full_content_shape = (view_count, dim)

    @property
    @override
    def membership(self) -> TrainingPairIndex:
        return self._membership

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
        if self._tokenizer is None:
            return estimate_items_cost(self, items)
        return estimate_items_cost(self, items, self._tokenizer.is_text_side)

    @override
    def compute_content_embeddings(
        self, unknown_ids: UnknownIds, all_views: bool = False
    ) -> Chunked[Floats | None]:
        """Return [sets, views, dim] sums over each set's `unknown_ids`, or None if the model reads
        no content. The views are those that scoring reads, unless `all_views` is true."""
        if self._tokenizer is None:
            return None
        shape = self._full_content_shape if all_views else self._scoring_content_shape
        sums = np.zeros((len(unknown_ids), *shape), np.float32)
        scoring_view_count = self._scoring_content_shape[0]
        views_by_graph = {
            "describe": sums[:, 1:scoring_view_count],
            "describe_more": sums[:, scoring_view_count:],
        }
        for set_indices, chunk in split_by_token_count(unknown_ids):
            tokens = yield from self._tokenizer.tokenize_sets(chunk, self._encode_sentences)
            for graph_name, views in views_by_graph.items():
                if views.size:  # the graph adds the chunk's tokens to its input `described`
                    inputs = tokens | {"described": views[set_indices]}
                    views[set_indices] = self.sessions.get_session(graph_name).run(inputs)
                    yield
        return sums

    def _encode_sentences(self, texts: list[str]) -> Chunked[Floats]:
        """Return [texts, dim] embeddings. The sentence encoder is loaded on the first call."""
        return self.sessions.sentence_encoder.encode_in_chunks(texts)

    @override
    def compute_logits(self, batch: PairBatch) -> Chunked[Any]:
        return batch.compute_logits_in_chunks(
            self.cost_model, self.cold_start_mask, self._run_main_graph
        )

    def _run_main_graph(self, batch: PairBatch) -> Any:
        inputs = batch.build_inputs(self._left_node_count, self._scoring_content_shape)
        return self.session.run(inputs)

    @override
    def compute_attention(self, pair: PairBatch) -> tuple[Floats, Floats] | None:
        if "attend" not in self.bundle.graphs:
            return None
        inputs = pair.build_inputs(self._left_node_count, self._scoring_content_shape)
        outputs = self.sessions.get_session("attend").compute_outputs(inputs)
        left_to_right, right_to_left = outputs.values()
        attended = slice(self.cost_model.reach)
        return left_to_right[attended, attended], right_to_left[attended, attended]

    def embed_sets(self, batch: PairBatch, side: int | None = None) -> Chunked[Arrays]:
        """Return the embeddings of each set of `batch`, or only of its sets on `side`.

        The keys are `pooled` for the [sets, views, dim] view embeddings, `contents` for the
        [sets, width] content vectors, and `blend` for the [sets, dim] retrieval embeddings.
        """
        rows = slice(None) if side is None else slice(side, None, 2)
        chunks: dict[str, list[Floats]] = defaultdict(list)
        for _, sub_batch in batch.split_by_member_count():
            inputs = sub_batch.build_inputs(self._left_node_count, self._full_content_shape)
            outputs = self.sessions.get_session("embed").compute_outputs(inputs)
            for name, vectors in outputs.items():
                chunks[name].append(vectors[rows].copy())
            yield
        return {name: np.concatenate(vectors) for name, vectors in chunks.items()}

    @override
    def compute_search_vector(self, query: PairBatch, side: int) -> Floats:
        return run_to_completion(self.embed_sets(query))["blend"][side]

    @override
    def score_suggestions(
        self,
        query: PairBatch,
        unknown_ids: UnknownIds,
        side: int,
        k: int,
        candidate_ids: Ints | None,
    ) -> Chunked[tuple[Ints, Floats]]:
        candidate_query = yield from self._build_candidate_query(query, unknown_ids, side)
        retriever = CandidateRetriever(self.records, self.arrays)
        candidates = retriever.retrieve_candidates(candidate_query, side, k, candidate_ids)
        nodes = candidates.nodes
        if not len(nodes):
            return nodes, np.empty(0)
        yield
        embeddings = yield from self.embed_sets(PairBatch.from_nodes(side, nodes), side)
        features = retriever.compute_features(
            candidate_query, side, candidates, embeddings["pooled"], embeddings["contents"]
        )
        yield
        return nodes, self.sessions.get_session("suggest").run({"features": features})[:, side]

    def _build_candidate_query(
        self, query: PairBatch, unknown_ids: UnknownIds, side: int
    ) -> Chunked[CandidateQuery]:
        """Embed the one pair in `query`, and up to `MAX_COMPARED_MEMBERS` individual members of
        the set opposite `side`: known members first, and then its `unknown_ids`."""
        other_side = 1 - side
        member_rows = [query.sets.get_row(0), query.sets.get_row(1)]
        names = self.vocabularies[SIDES[other_side]].names
        known_ids = [names[row] for row in member_rows[other_side][:MAX_COMPARED_MEMBERS].tolist()]
        compared_ids = [*known_ids, *sorted(unknown_ids[other_side])][:MAX_COMPARED_MEMBERS]
        singleton_sets = [[name] for name in compared_ids] or [[]]
        singletons, singleton_unknown_ids = yield from look_up_batch(
            self, pad_with_empty_sets(other_side, singleton_sets)
        )

        batch = replace(query, content_embeddings=None).join(singletons)
        batch_unknown_ids = [*unknown_ids, *singleton_unknown_ids]
        if any(batch_unknown_ids):
            contents = yield from self.compute_content_embeddings(batch_unknown_ids, all_views=True)
            batch = replace(batch, content_embeddings=contents)
        embeddings = yield from self.embed_sets(batch)
        shared_rows = yield from self._look_up_shared_rows(
            side, member_rows[other_side], unknown_ids[other_side]
        )
        return CandidateQuery(
            member_rows=member_rows,
            view_embeddings=embeddings["pooled"],
            retrieval_embeddings=embeddings["blend"],
            content_vectors=embeddings["contents"],
            member_content_vectors=embeddings["contents"][2 + other_side :: 2],
            shared_rows=shared_rows,
        )

    def _look_up_shared_rows(
        self, side: int, partner_rows: Ints, unknown_partner_ids: Sequence[str]
    ) -> Chunked[Ints]:
        """Return, ascending, the rows on `side` of the ids of a set on the other side.

        That set has the known members `partner_rows`, and `unknown_partner_ids`.
        """
        if "shared_rows" not in self.arrays or not has_event_arrays(self.arrays):
            return np.empty(0, np.int64)
        first_index = self._left_node_count if side == 0 else 0
        rows = self.arrays["shared_rows"][first_index + partner_rows]
        if unknown_partner_ids:
            vocabulary = self.vocabularies[SIDES[side]]
            sets, _ = yield from look_up_sets_in_chunks([vocabulary], [unknown_partner_ids])
            rows = np.append(rows, sets.values)
        return np.unique(rows[rows >= 0])
