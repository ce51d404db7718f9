"""Refitting a bundle's tables on a hypergraph's current pairs, with no change to its weights.

The network reads only features that are invariant to the basis of the embeddings, and its graphs
take the tables as inputs. A refresh is therefore the refit that ends a training.
"""

from dataclasses import replace

import numpy as np

from hyperset_core.bundle.format import PORTABLE_GRAPH_NAME, Bundle
from hyperset_core.bundle.manifest import MatcherManifest, MatcherSettings
from hyperset_core.data.hypergraph import SIDES, PairHypergraph, Pairs
from hyperset_core.data.ragged import Arrays, Floats, Ints, Ragged
from hyperset_core.errors import InputError, Option
from hyperset_core.evaluation.negatives import NonMatches, split_non_matches
from hyperset_core.evaluation.repeats import hash_pairs
from hyperset_core.inference.audit import build_pair_audit_arrays
from hyperset_core.inference.retrieval.event_features import has_event_arrays
from hyperset_core.inference.retrieval.records import TrainingRecords
from hyperset_core.inference.vocabulary import StringTable
from hyperset_training.catsetmat.config import (
    PAIR_FEATURE_ARCHITECTURE,
    EmbeddingConfig,
    PairFeatureConfig,
)
from hyperset_training.catsetmat.content_encoder import ContentSources, NodeContent, SideFeatures
from hyperset_training.catsetmat.content_regression import add_content_views, split_scored_views
from hyperset_training.catsetmat.export import build_model_tables, build_retrieval_arrays
from hyperset_training.catsetmat.fitted_model import FittedMatcher
from hyperset_training.catsetmat.models.pair_feature_model import PairFeatureModel
from hyperset_training.catsetmat.models.pair_features import PairFeatureModelConfig
from hyperset_training.catsetmat.shared_ids import find_shared_nodes
from hyperset_training.catsetmat.splits import find_latest_time
from hyperset_training.catsetmat.table_fitter import TableFitter, TableJob, normalize_weights
from hyperset_training.export import relink_portable_graph
from hyperset_training.run import TrainingRun
from hyperset_training.sentences import BundledSentenceEncoder

# These enable the detection of outlier ids, so a model that was trained without it gets none.
COVERAGE_ARRAY_NAMES = "side_trigram_masks", "min_trigram_coverages"


def refresh_matcher(
    bundle: Bundle, graph: PairHypergraph, run: TrainingRun, features: SideFeatures = (None, None)
) -> Bundle:
    """Return a bundle with the weights and a copy of the manifest of `bundle`, and new tables.

    Only `latest_time` changes in the manifest, as it tells which events the tables contain.

    Args:
        bundle: A default or pooled model of the current format. Any other raises `InputError`.
        graph: All of the current events, with any labeled non-matches.
        run: The device, random state and progress display. It receives the notes for the user.
        features: The current features of the left nodes and of the right nodes.
    """
    manifest = bundle.manifest.model_copy(deep=True)
    assert isinstance(manifest, MatcherManifest)
    _check_refreshable(manifest, graph, features)
    manifest.settings.latest_time = find_latest_time(graph.time_values)
    graph = _drop_unused_nodes(graph)
    event_times = _fill_missing_times(graph, run.notes) if "record_ages" in bundle.arrays else None
    times = None if event_times is None else event_times[graph.labels]
    graph, non_matches = split_non_matches(graph, run.rng, event_times)

    model_config = _infer_model_config(manifest.settings, bundle.arrays)
    sources = _infer_content_sources(manifest.settings, bundle.arrays)
    # A ranker that never saw an id on both sides has untrained weights for those features.
    shared_nodes = np.empty((0, 2), np.int64)
    if "shared_rows" in bundle.arrays:
        shared_nodes = find_shared_nodes(graph.node_names)
    extra_settings = manifest.settings.model_extra or {}
    fitter = TableFitter(
        graph.pairs,
        normalize_weights(graph.weights),
        times,
        _select_counted_non_matches(graph, non_matches, model_config, run.notes),
        shared_nodes,
        manifest.settings.half_life,
        PairFeatureConfig(model_config.layers, EmbeddingConfig(**extra_settings["embedding"])),
        PairFeatureModel(model_config).to(run.device),  # embedding a set reads none of its weights
        run,
    )
    job = TableJob("Refitting on all pairs", run.rng.permutation(len(graph.pairs)))
    fitted, _ = fitter.fit(run, job)

    arrays: Arrays = {}
    if sources.names:
        content = _build_content(graph, sources, features, bundle.arrays, run)
        fitted = add_content_views(content, sources, fitted, graph.pairs)
        arrays |= content.build_sentence_cache(sources.text)
    fitted = split_scored_views(fitted, model_config)
    with run.track_stage("Indexing the records"):
        tables = build_model_tables(fitted, manifest.calibration)
        arrays |= tables | build_retrieval_arrays(
            graph, non_matches, fitted, manifest.calibration, has_event_arrays(bundle.arrays)
        )
        if "audit_scores" in bundle.arrays:
            arrays |= _transfer_audit_scores(bundle.arrays, graph, fitted)
    for name in COVERAGE_ARRAY_NAMES:
        if name not in bundle.arrays:
            arrays.pop(name, None)
    portable_graph = relink_portable_graph(bundle.graphs[PORTABLE_GRAPH_NAME], arrays)
    graphs = bundle.graphs | {PORTABLE_GRAPH_NAME: portable_graph}
    return Bundle(manifest, bundle.graph, {}, arrays, graphs)


def _check_refreshable(
    manifest: MatcherManifest, graph: PairHypergraph, features: SideFeatures
) -> None:
    """Raise `InputError` unless `manifest`'s model can be refreshed on `graph` and `features`."""
    if manifest.format == 1:
        raise InputError(
            "This version has bundle format 1, which cannot be refreshed. Train once, and then "
            "refresh the new version."
        )
    if manifest.architecture != PAIR_FEATURE_ARCHITECTURE:
        raise InputError(
            t"A model with {Option('preset', 'paper')} cannot be refreshed, as its node embeddings "
            t"are trained with its weights. Train again, or train once with another preset."
        )
    if not graph.labels.any():
        raise InputError("A refresh needs at least 1 pair that matches, got 0. Import more.")
    if "features" in manifest.settings.described_by and not any(features):
        raise InputError(
            t"This version reads node features, and does not name their stored hypergraphs. Train "
            t"once with {Option('left_features')} or {Option('right_features')}."
        )


def _drop_unused_nodes(graph: PairHypergraph) -> PairHypergraph:
    """Return `graph` without the nodes that are in no pair, so that no table has their content."""
    node_names = []
    sides = []
    for names, sets in zip(graph.node_names, graph.pairs.sides, strict=True):
        is_used = np.bincount(sets.values, minlength=len(names)) > 0
        node_names.append([names[node] for node in np.flatnonzero(is_used).tolist()])
        new_indices = (is_used.cumsum() - 1).astype(sets.values.dtype)
        sides.append(Ragged(sets.offsets, new_indices[sets.values]))
    return replace(graph, node_names=(node_names[0], node_names[1]), pairs=Pairs(*sides))


def _fill_missing_times(graph: PairHypergraph, notes: list[str]) -> Floats:
    """Return the times of `graph`, where a missing one is the latest among the preceding events.

    With no such event, it is the earliest time. The count of missing times is added to `notes`.
    """
    times = graph.time_values
    is_missing = np.isnan(times)
    if not is_missing.any():
        return times
    notes.append(
        f"{is_missing.sum():,} of the pairs have no valid time. Each is treated as having the "
        "latest time of the pairs that were stored before it."
    )
    earliest_time = 0 if is_missing.all() else np.nanmin(times)
    latest_times = np.maximum.accumulate(np.where(is_missing, earliest_time, times))
    return np.where(is_missing, latest_times, times)


def _infer_model_config(settings: MatcherSettings, arrays: Arrays) -> PairFeatureModelConfig:
    """Return the config of the model that has `settings` and the bundle `arrays`."""
    scored_view_count, view_count, _ = arrays["description_shape"].tolist()
    reads_decayed_counts = settings.half_life is not None
    channel_count = arrays["slot_counts"].shape[1]
    if reads_decayed_counts:
        channel_count -= 1
    return PairFeatureModelConfig(
        settings.layers,
        view_count,
        scored_view_count,
        channel_count,
        reads_decayed_counts,
        settings.reads_shared_ids,
    )


def _infer_content_sources(settings: MatcherSettings, arrays: Arrays) -> ContentSources:
    """Return the content sources of the model that has `settings` and the bundle `arrays`."""
    is_left_text, is_right_text = arrays.get("text_sides", np.zeros(2, bool)).tolist()
    return ContentSources(
        ids="ids" in settings.described_by,
        text=(is_left_text, is_right_text),
        features="features" in settings.described_by,
    )


def _select_counted_non_matches(
    graph: PairHypergraph,
    non_matches: NonMatches | None,
    config: PairFeatureModelConfig,
    notes: list[str],
) -> NonMatches | None:
    """Return the non-matches for the count channel of `config`, or None if it has no such channel.

    The result is empty if `non_matches` is None. If they cannot be counted, `notes` says so.
    """
    if config.channel_count > 1:
        no_indices = np.empty(0, np.int64)
        return non_matches or NonMatches(graph.pairs.take(no_indices), no_indices, np.empty(0))
    if non_matches:
        notes.append(
            f"The model was trained with no non-matches, so the {len(non_matches.pairs):,} stored "
            "ones change no score. Train again to use them."
        )
    return None


def _build_content(
    graph: PairHypergraph,
    sources: ContentSources,
    features: SideFeatures,
    bundle_arrays: Arrays,
    run: TrainingRun,
) -> NodeContent:
    """Return the `sources` of the nodes of `graph`, with the encoder in `bundle_arrays`."""
    content = NodeContent(
        graph.node_names,
        features if sources.features else (None, None),
        BundledSentenceEncoder(bundle_arrays, run) if any(sources.text) else None,
    )
    for side, is_text in enumerate(sources.text):
        if is_text:
            content.encode_ids(side, graph.pairs)
    return content


def _transfer_audit_scores(
    old_arrays: Arrays, graph: PairHypergraph, fitted: FittedMatcher
) -> Arrays:
    """Return the audit arrays of `fitted`'s records in `graph`, with the scores in `old_arrays`.

    A pair that is new has NaN. A pair with several events stays listed under the same event's id,
    unless that event was deleted.
    """
    old_scores = old_arrays["audit_scores"]
    old_rows = old_arrays.get("audit_rows", np.arange(len(old_scores)))
    old_hashes = hash_pairs(_decode_records(old_arrays, old_rows, graph))
    pairs = graph.pairs.take(fitted.pair_indices)
    hashes = hash_pairs(pairs)
    order = old_hashes.argsort()
    old_indices = order.take(old_hashes.searchsorted(hashes, sorter=order), mode="clip")
    is_surviving = old_hashes[old_indices] == hashes

    old_ids = np.array(list(StringTable(old_arrays, "record")), object)[old_rows]
    ids = np.array([record_id or "" for record_id in graph.ids], object)[fitted.pair_indices]
    is_listed_event = is_surviving & (ids == old_ids[old_indices])
    has_listed_event = np.isin(old_indices, old_indices[is_listed_event])
    is_scored = is_listed_event | (is_surviving & ~has_listed_event)
    return build_pair_audit_arrays(pairs, np.where(is_scored, old_scores[old_indices], np.nan))


def _decode_records(arrays: Arrays, rows: Ints, graph: PairHypergraph) -> Pairs:
    """Return the records at `rows` of the bundle `arrays`, with the node indices of `graph`.

    A node that `graph` lacks gets the index after its last one. Members are in no particular order.
    """
    sides = []
    record_sides = TrainingRecords(arrays).members
    for side_name, names, sets in zip(SIDES, graph.node_names, record_sides, strict=True):
        node_by_name = {name: node for node, name in enumerate(names)}
        nodes = [node_by_name.get(name, len(names)) for name in StringTable(arrays, side_name)]
        sides.append(Ragged(sets.offsets, np.array(nodes)[sets.values]).take(rows))
    return Pairs(*sides)
