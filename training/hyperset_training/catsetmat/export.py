"""Export of a fitted matcher to its ONNX graphs and its bundle."""

import numpy as np

from hyperset_core.bundle.format import PORTABLE_GRAPH_NAME, Bundle
from hyperset_core.bundle.manifest import Calibration, Manifest
from hyperset_core.data.hypergraph import SIDES, PairHypergraph, Pairs
from hyperset_core.data.ragged import Arrays, Ragged
from hyperset_core.evaluation.negatives import NonMatches
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.inference.catsetmat.membership import build_membership_arrays
from hyperset_core.inference.nearest_neighbors import InvertedFileIndex
from hyperset_core.inference.retrieval.records import build_record_arrays
from hyperset_core.inference.retrieval.set_history import build_history_arrays
from hyperset_core.inference.vocabulary import pack_strings
from hyperset_training.catsetmat.fitted_model import FittedMatcher
from hyperset_training.catsetmat.graphs import MatcherGraphs, SuggestionGraphs
from hyperset_training.catsetmat.models.suggestion_ranker import SuggestionRanker
from hyperset_training.catsetmat.suggestion_examples import build_suggestion_arrays
from hyperset_training.export import build_portable_graph, export_method
from hyperset_training.matrices import build_incidence_matrix

# For each batch that an exported graph is checked on, the (left size, right size) of its pairs.
EXAMPLE_SET_SIZES = (
    [(2, 7), (5, 3), (4, 4)],
    [(1, 1)],
    [(0, 0)],
    [(6, 1), (0, 2)],
    [(3, 2), (70, 60)] * 9,
)
SINGLE_PAIR_SET_SIZES = (3, 5), (1, 1), (9, 2)


def build_model_tables(fitted: FittedMatcher, calibration: Calibration) -> Arrays:
    """Return the arrays that `fitted`'s graphs and content tokenizer read, with `calibration`."""
    _, dim = fitted.embedding_shape
    tables: Arrays = {
        **fitted.tables,
        "logit_scale": np.array([calibration.scale], np.float32),
        "logit_shift": np.array([calibration.shift], np.float32),
        "side_sizes": np.array(fitted.known_nodes.counts),
        "no_description": np.zeros((1, fitted.scored_view_count, dim), np.float32),
    }
    if fitted.content_encoder:
        tables |= fitted.content_encoder.to_arrays(fitted.known_nodes, fitted.scored_view_count)
    return tables


def export_score_graph(fitted: FittedMatcher, tables: Arrays) -> bytes:
    """Return the ONNX graph of `fitted`'s calibrated logits, which takes `tables` as inputs."""
    examples = [
        fitted.build_input_arrays(_build_example_batch(fitted, sizes))
        for sizes in EXAMPLE_SET_SIZES
    ]
    graphs = MatcherGraphs(fitted.model)
    return export_method(graphs, "score", _select_graph_tables(tables), examples)


def export_auxiliary_graphs(
    fitted: FittedMatcher, tables: Arrays, ranker: SuggestionRanker
) -> dict[str, bytes]:
    """Return the ONNX graphs of `fitted` and `ranker` other than the score, by name."""
    module = MatcherGraphs(fitted.model)
    tables = _select_graph_tables(tables)
    batches = [_build_example_batch(fitted, sizes) for sizes in EXAMPLE_SET_SIZES]
    embed_examples = [fitted.build_input_arrays(batch, all_views=True) for batch in batches]
    # An empty set scores NaN in the portable graph, which the export check rejects.
    portable_examples = [
        _build_portable_inputs(batch) for batch in batches if batch.coverage_mask.all()
    ]
    rng = np.random.default_rng(0)
    suggest_examples = [
        {"features": rng.random((row_count, len(ranker.feature_mean)), np.float32)}
        for row_count in (5, 1)
    ]
    graphs = {
        "embed": export_method(module, "embed", tables, embed_examples),
        "suggest": export_method(SuggestionGraphs(ranker), "suggest", {}, suggest_examples),
        PORTABLE_GRAPH_NAME: build_portable_graph(
            export_method(module, "portable", tables, portable_examples), tables
        ),
    }
    if fitted.model.layers:
        examples = [
            fitted.build_input_arrays(_build_example_batch(fitted, [sizes]))
            for sizes in SINGLE_PAIR_SET_SIZES
        ]
        graphs["attend"] = export_method(module, "attend", tables, examples)
    for name, table_prefix in (("describe", ""), ("describe_more", "more_")):
        if fitted.content_encoder and tables[f"{table_prefix}token_vectors"].shape[1]:
            examples = [
                _build_content_inputs(tables, table_prefix, token_count=7, set_count=4),
                _build_content_inputs(tables, table_prefix, token_count=0, set_count=2),
            ]
            graphs[name] = export_method(module, name, tables, examples)
    return graphs


def build_bundle(
    graph: PairHypergraph,
    non_matches: NonMatches | None,
    fitted: FittedMatcher,
    manifest: Manifest,
    ranker: SuggestionRanker,
) -> Bundle:
    """Return the bundle of `fitted` and `ranker`, with the records of `graph` that it has seen."""
    tables = build_model_tables(fitted, manifest.calibration)
    arrays = tables | build_retrieval_arrays(
        graph, non_matches, fitted, manifest.calibration, ranker.config.uses_event_features
    )
    graphs = export_auxiliary_graphs(fitted, tables, ranker)
    return Bundle(manifest, export_score_graph(fitted, tables), {}, arrays, graphs)


def build_retrieval_arrays(
    graph: PairHypergraph,
    non_matches: NonMatches | None,
    fitted: FittedMatcher,
    calibration: Calibration,
    uses_event_features: bool,
) -> Arrays:
    """Return the vocabularies, and the indexes of the records of `graph` that `fitted` has seen.

    `calibration` and the suggestion ranker's `uses_event_features` select the optional arrays.
    """
    known_nodes = fitted.known_nodes
    records = known_nodes.build_batch(graph.pairs.take(fitted.pair_indices))
    arrays = build_record_arrays(records)
    arrays |= build_suggestion_arrays(fitted, records, uses_event_features)
    arrays["description_shape"] = np.array([fitted.scored_view_count, *fitted.embedding_shape])
    if fitted.record_ages is not None:
        arrays["record_ages"] = fitted.record_ages
    if fitted.shared_rows is not None:
        arrays["shared_rows"] = fitted.shared_rows
    if calibration.rank_weights:
        arrays |= build_history_arrays(arrays)
    record_ids = (graph.ids[index] or "" for index in fitted.pair_indices.tolist())
    arrays |= pack_strings("record", record_ids)
    for side_name, names, nodes in zip(SIDES, graph.node_names, known_nodes.nodes, strict=True):
        arrays |= pack_strings(side_name, (names[node] for node in nodes.tolist()))
    negatives = _encode_non_matches(graph, non_matches, fitted) if non_matches else None
    arrays |= build_membership_arrays(records, known_nodes.counts, negatives)
    if "traits" in fitted.tables:
        arrays |= _build_ranking_arrays(fitted, records, arrays)
    return arrays


def _select_graph_tables(tables: Arrays) -> Arrays:
    """Return `tables` without the unsigned arrays, which hold strings and trigram keys."""
    return {name: table for name, table in tables.items() if table.dtype.kind != "u"}


def _build_example_batch(fitted: FittedMatcher, pair_sizes: list[tuple[int, int]]) -> PairBatch:
    """Return pairs with the set sizes `pair_sizes`, of the most frequent nodes, which co-occur."""
    left, right = (
        Ragged.from_rows([range(min(sizes[side], node_count)) for sizes in pair_sizes])
        for side, node_count in enumerate(fitted.known_nodes.counts)
    )
    return PairBatch.from_sides(left, right)


def _build_portable_inputs(batch: PairBatch) -> Arrays:
    """Return the portable graph's inputs for `batch`."""
    left, right = batch.sides
    return {
        "left": left.values,
        "right": right.values,
        "left_offsets": left.offsets,
        "right_offsets": right.offsets,
    }


def _build_content_inputs(
    tables: Arrays, table_prefix: str, token_count: int, set_count: int
) -> Arrays:
    """Return random inputs for the content graph that reads the `tables` with `table_prefix`."""
    rng = np.random.default_rng(0)
    vocabulary_size, view_count, dim = tables[f"{table_prefix}token_vectors"].shape
    if vocabulary_size == 0:
        token_count = 0
    inputs: Arrays = {
        "tokens": rng.integers(max(vocabulary_size, 1), size=token_count),
        "token_weights": rng.random(token_count, np.float32),
        "token_owners": rng.integers(set_count, size=token_count),
        "described": np.zeros((set_count, view_count, dim), np.float32),
    }
    if "sentence_maps" in tables:
        inputs["sentences"] = rng.random((set_count, tables["sentence_maps"].shape[1]), np.float32)
    return inputs


def _encode_non_matches(
    graph: PairHypergraph, non_matches: NonMatches, fitted: FittedMatcher
) -> tuple[PairBatch, list[list[str]]]:
    """Return the `non_matches` that `fitted` has seen as a batch, and each set's unknown ids."""
    known_nodes = fitted.known_nodes
    indices = np.flatnonzero(np.isin(non_matches.anchors, fitted.pair_indices))
    pairs = non_matches.pairs.take(indices)
    unknown_sides = [
        sets.filter_values(known_nodes.get_rows(side, sets.values) < 0)
        for side, sets in enumerate(pairs.sides)
    ]
    unknown_ids = [
        [str(node_id) for node_id in pair[side_name]]
        for pair in graph.decode_pairs(Pairs(*unknown_sides))
        for side_name in SIDES
    ]
    return known_nodes.build_batch(pairs), unknown_ids


def _build_ranking_arrays(fitted: FittedMatcher, records: PairBatch, arrays: Arrays) -> Arrays:
    """Return an index of each side's distinct sets in `records`, and statistics of those sets.

    The statistics are a set's log size, then the means of its members' statistics, and last the
    fraction of its members that have degree 1. `arrays` must hold the record arrays.
    """
    ranking_arrays: Arrays = {}
    statistics_by_side = np.split(fitted.tables["traits"][:, :-1], [fitted.known_nodes.counts[0]])
    for side, (side_name, statistics) in enumerate(zip(SIDES, statistics_by_side, strict=True)):
        sets = records.sets.take(2 * arrays[f"{side_name}_firsts"] + side)
        [embeddings] = fitted.embed_sets(PairBatch.from_sets(side, sets), "retrieval", side=side)
        ranking_arrays |= InvertedFileIndex.build(embeddings).to_arrays(f"{side_name}_sets")
        has_degree_one = statistics[:, 0] == 0
        node_values = np.column_stack([statistics, has_degree_one])
        means = build_incidence_matrix(sets, len(statistics)) @ node_values / sets.sizes[:, None]
        set_statistics = np.column_stack([np.log(sets.sizes), means])
        ranking_arrays[f"{side_name}_traits"] = set_statistics.astype(np.float32)
    return ranking_arrays
