"""Publishing a model's next version, with the live weights and tables from the current store."""

from dataclasses import replace
from typing import Literal, TypedDict

from hyperset.progress import create_progress
from hyperset_core.bundle.format import Bundle
from hyperset_core.bundle.manifest import FeatureSource, Manifest, MatcherManifest, Refresh
from hyperset_core.data.exclusion import exclude_newer_nodes, exclude_newer_pairs
from hyperset_core.data.hypergraph import SIDES, Hypergraph, NodeHypergraph, PairHypergraph, Side
from hyperset_core.data.statistics import count_elements
from hyperset_core.errors import ConflictError, InputError
from hyperset_core.features.dates import set_default_time_zones
from hyperset_core.inference.dhgnn.interface import NodePredictor
from hyperset_core.inference.loader import load_predictor, start_predictor
from hyperset_core.inference.predictor import Predictor
from hyperset_core.monitoring.scoring import score_new_records
from hyperset_core.monitoring.staleness import explain_training_due
from hyperset_core.options import Device
from hyperset_core.registry import Registry
from hyperset_core.settings import Settings, load_settings
from hyperset_core.store import models
from hyperset_core.store.catalog import load_graph
from hyperset_core.store.database import Database, open_database
from hyperset_core.store.hypergraphs import HypergraphEntry, read_entries
from hyperset_core.store.models import StoredVersion
from hyperset_core.store.nodes import load_nodes
from hyperset_training import require_installed

MAX_ATTEMPTS = 3  # an attempt fails if another process changes the live version meanwhile


class RefreshResult(TypedDict):
    model: str
    status: Literal["refreshed", "unchanged", "corrupt", "held"]
    version: int | None  # the published version; if "corrupt", it applies only the deletions
    live: int
    scored: int  # the number of new records that the previous live version scored
    reason: str | None  # why the new records are corrupt
    training_due: str | None  # why a full training is due
    notes: list[str]  # about records that the weights cannot fully use
    pruned: list[int]


def refresh(name: str, keep: int | None = None, progress: bool = False) -> RefreshResult:
    """Publish the next version of model `name`, with the same weights and the current data.

    Returns the outcome, whose `status` is "refreshed", "unchanged", "held" after a rollback, or
    "corrupt" if the new records were excluded. If `keep` is set, only that many of the newest
    refreshed versions are retained. `progress` shows progress bars. Raises `InputError` if the
    model must be trained instead.
    """
    if keep is not None and keep < 0:
        raise InputError(f"keep must be at least 0, got {keep}.")
    settings = load_settings()
    database = open_database(settings)
    for attempt in range(1, MAX_ATTEMPTS + 1):
        try:
            result = _refresh_live_version(database, settings, name, progress)
            break
        except ConflictError:
            if attempt == MAX_ATTEMPTS:
                raise
    if keep is not None:
        registry = Registry(database, settings)
        result["pruned"] = registry.prune(name, keep, only_refreshed=True)["deleted"]
    return result


def _refresh_live_version(
    database: Database, settings: Settings, name: str, progress: bool
) -> RefreshResult:
    """Make one attempt at `refresh`. Raises `ConflictError` if the live version changes."""
    state = models.resolve_model(models.read_model_states(database), None, name)
    live = state.get_version()
    manifest = models.read_manifest(database, live)
    result = RefreshResult(
        model=name,
        status="unchanged",
        version=None,
        live=live.version,
        scored=0,
        reason=None,
        training_due=None,
        notes=[],
        pruned=[],
    )
    with database.begin_read() as connection:
        entries = {entry.uid: entry for entry in read_entries(connection).values()}
    entry = _check_hypergraph(entries.get(live.hypergraph_uid or ""), live, manifest)
    feature_sources = _read_feature_sources(entries, name, manifest)
    has_new_features = feature_sources != _get_feature_sources(manifest)
    if entry.revision == manifest.revision and not has_new_features:
        return result

    graph, entry = load_graph(database, entry.name)
    _check_hypergraph(entry, live, manifest)  # it may have been replaced since it was listed
    set_default_time_zones(graph.schema)
    predictor = load_predictor(database, settings, live)
    verdict = score_new_records(database, name, predictor, graph)
    result["scored"] = verdict.record_count
    result["reason"] = verdict.reason
    if not verdict.is_corrupt:  # a training would accept the corrupt records
        result["training_due"] = explain_training_due(manifest, graph)
    result["status"] = "corrupt" if verdict.is_corrupt else "refreshed"
    if state.is_pinned:
        result["status"] = "held"
        return result
    if verdict.is_corrupt:
        if not (_has_new_deletions(entry, manifest) or has_new_features):
            return result
        graph = _exclude_new_records(graph, predictor)

    bundle, result["notes"] = _recompute_tables(
        database, settings, predictor.bundle, graph, feature_sources, progress
    )
    provenance = {
        "hypergraph": entry.name,
        # With the old revision, the next refresh evaluates the excluded records again.
        "revision": manifest.revision if verdict.is_corrupt else entry.revision,
        "counts": count_elements(graph),
        "refresh": Refresh(
            trained_version=manifest.source_version or live.version,
            trained_revision=manifest.trained_revision,
            trained_counts=manifest.trained_counts,
            read_revision=entry.revision if verdict.is_corrupt else None,
        ),
    }
    if feature_sources:
        provenance["feature_sources"] = feature_sources
    bundle = replace(bundle, manifest=bundle.manifest.model_copy(update=provenance), directory=None)
    start_predictor(bundle, Device.CPU)  # a version that cannot predict must not go live
    result["version"] = result["live"] = models.publish_bundle(
        database, name, bundle, hypergraph_uid=entry.uid, replaced_version=live.version
    )
    return result


def _check_hypergraph(
    entry: HypergraphEntry | None, live: StoredVersion, manifest: Manifest
) -> HypergraphEntry:
    """Return `entry`. Raise `InputError` unless it continues the data of the version `live`."""
    if entry is None or entry.uid != live.hypergraph_uid:
        raise InputError(
            f"The hypergraph of {live.model!r} is not in this store. Import its data, and train."
        )
    if entry.is_replaced_since(manifest.revision):
        raise InputError(
            f"The hypergraph {entry.name!r} was replaced after version {live.version} of "
            f"{live.model!r} was trained. Train again."
        )
    return entry


def _get_feature_sources(manifest: Manifest) -> dict[Side, FeatureSource]:
    """Return the stored hypergraphs whose node features the model of `manifest` reads, by side."""
    if isinstance(manifest, MatcherManifest) and "features" in manifest.settings.described_by:
        return manifest.feature_sources
    return {}


def _read_feature_sources(
    entries_by_uid: dict[str, HypergraphEntry], name: str, manifest: Manifest
) -> dict[Side, FeatureSource]:
    """Return the feature sources of `manifest`, of model `name`, with their current revisions."""
    sources = {}
    for side, source in _get_feature_sources(manifest).items():
        entry = entries_by_uid.get(source.uid)
        if entry is None:
            raise InputError(
                f"The hypergraph {source.name!r}, with the {side} features of {name!r}, is not in "
                "this store. Import it, and train again."
            )
        sources[side] = FeatureSource(name=entry.name, uid=entry.uid, revision=entry.revision)
    return sources


def _has_new_deletions(entry: HypergraphEntry, manifest: Manifest) -> bool:
    """Return whether the hypergraph `entry` has a deletion that the tables of `manifest` lack."""
    read_revision = manifest.refresh.read_revision if manifest.refresh else None
    return entry.deletion_revision > (read_revision or manifest.revision)


def _exclude_new_records(graph: Hypergraph, predictor: Predictor) -> Hypergraph:
    """Return `graph` without the records that are newer than the tables of `predictor`."""
    revision = predictor.manifest.revision
    if isinstance(graph, PairHypergraph):
        return exclude_newer_pairs(graph, revision)
    assert isinstance(predictor, NodePredictor)
    return exclude_newer_nodes(graph, revision, set(predictor.nodes.names))


def _recompute_tables(
    database: Database,
    settings: Settings,
    bundle: Bundle,
    graph: Hypergraph,
    feature_sources: dict[Side, FeatureSource],
    progress: bool,
) -> tuple[Bundle, list[str]]:
    """Return `bundle` with tables from `graph` and `feature_sources`, and notes for the user."""
    require_installed()
    # torch takes seconds to import, so it is imported only when there is a version to publish.
    from hyperset_training.process_state import preserve_process_state
    from hyperset_training.run import TrainingRun

    with (
        preserve_process_state(is_tuning=False, is_quiet=not progress),
        create_progress(progress) as display,
    ):
        run = TrainingRun.from_seed(bundle.manifest.settings.seed, settings.device, display)
        if isinstance(graph, NodeHypergraph):
            from hyperset_training.dhgnn.refresh import refresh_classifier

            return refresh_classifier(bundle, graph, run), run.notes
        from hyperset_training.catsetmat.refresh import refresh_matcher

        left_features, right_features = (
            load_nodes(database, source.name).graph if source else None
            for source in map(feature_sources.get, SIDES)
        )
        return refresh_matcher(bundle, graph, run, (left_features, right_features)), run.notes
