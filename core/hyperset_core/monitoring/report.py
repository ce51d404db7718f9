"""The monitoring report, which the command, the Python API and the service share."""

from datetime import UTC, datetime
from typing import Annotated, TypedDict

import numpy as np
from pydantic import Field

from hyperset_core.errors import NotFoundError
from hyperset_core.inference.predictor import Predictor
from hyperset_core.monitoring.base import Measurement
from hyperset_core.monitoring.batches import merge_batches, read_batches
from hyperset_core.monitoring.degradation import MetricComparison, compare_metrics
from hyperset_core.monitoring.drift import FeatureDrift
from hyperset_core.monitoring.scoring import create_scorer, find_corruption, index_records
from hyperset_core.monitoring.staleness import explain_training_due
from hyperset_core.store.catalog import load_graph
from hyperset_core.store.database import Database
from hyperset_core.store.hypergraphs import HypergraphEntry, read_entries
from hyperset_core.store.models import StoredVersion
from hyperset_core.store.tables import model_versions

SECONDS_PER_DAY = 86_400


class MonitorReport(TypedDict):
    model: str
    version: Annotated[int, Field(description="The live version.")]
    trained_version: Annotated[int, Field(description="The version that trained its weights.")]
    trained_at: datetime
    age_days: Annotated[float, Field(description="Since `trained_at`.")]
    hypergraph: str
    revision: Annotated[int, Field(description="Of the hypergraph, when it was read.")]
    new_records: Annotated[int, Field(description="Pairs or nodes written since the training.")]
    scored_records: Annotated[int, Field(description="The matches or labels behind `metrics`.")]
    metrics: list[MetricComparison]
    unknown_id_fraction: Annotated[
        float | None,
        Field(description="Of the ids in pairs, or in new nodes' links. Null if there are none."),
    ]
    drift: Annotated[list[FeatureDrift], Field(description="By descending distance.")]
    corruption: Annotated[
        str | None, Field(description="Why a refresh would reject the records since the last one.")
    ]
    is_degraded: bool
    is_training_due: bool
    training_reasons: list[str]


def find_source_entry(database: Database, version: StoredVersion) -> HypergraphEntry:
    """Return the entry of the hypergraph that `version` trained on, or raise `NotFoundError`."""
    with database.begin_read() as connection:
        for entry in read_entries(connection).values():
            if entry.uid == version.hypergraph_uid:
                return entry
    raise NotFoundError(
        f"The hypergraph that version {version.version} of {version.model!r} trained on is not in "
        "this store, so it has no new records to monitor. Train it on a stored hypergraph."
    )


def build_report(database: Database, version: StoredVersion, predictor: Predictor) -> MonitorReport:
    """Return the report of the live `version`, which `predictor` has loaded. It writes nothing."""
    manifest = predictor.manifest
    entry = find_source_entry(database, version)
    trained_version = manifest.source_version or version.version
    trained_at = _read_training_time(database, version, trained_version)
    report: MonitorReport = {
        "model": version.model,
        "version": version.version,
        "trained_version": trained_version,
        "trained_at": trained_at,
        "age_days": compute_age_days(trained_at),
        "hypergraph": entry.name,
        "revision": entry.revision,
        "new_records": 0,
        "scored_records": 0,
        "metrics": compare_metrics(manifest, Measurement(0, {})),
        "unknown_id_fraction": None,
        "drift": [],
        "corruption": None,
        "is_degraded": False,
        "is_training_due": False,
        "training_reasons": [],
    }
    if entry.revision == manifest.trained_revision:
        return report

    graph, entry = load_graph(database, entry.name)
    report["revision"] = entry.revision
    if entry.is_replaced_since(manifest.revision):
        report["is_training_due"] = True
        report["training_reasons"] = ["The hypergraph was replaced since the last training."]
        return report
    scorer = create_scorer(predictor, graph)
    row_by_digest = index_records(scorer, manifest.trained_revision)
    report["new_records"] = len(row_by_digest)
    report["drift"] = sorted(scorer.measure_drift(), key=lambda drift: -drift["distance"])
    batches = read_batches(database, version.model_id, manifest)
    if pending_batch := scorer.predict_new_records():
        batches.append(pending_batch)
        report["corruption"] = find_corruption(scorer, manifest, pending_batch, row_by_digest)
    if batches:
        batch = merge_batches(batches, np.array(list(row_by_digest), np.int64))
        measurement = scorer.measure_batch(batch, row_by_digest)
        report["scored_records"] = measurement.record_count
        report["metrics"] = compare_metrics(manifest, measurement)
        known_count, unknown_count = batch.id_counts[batch.record_mask].sum(0).tolist()
        if id_count := known_count + unknown_count:
            report["unknown_id_fraction"] = unknown_count / id_count

    reasons = [
        f"The {metric['name']} on new records is significantly lower than at training."
        for metric in report["metrics"]
        if metric["is_degraded"]
    ]
    report["is_degraded"] = bool(reasons or report["corruption"])
    if report["corruption"]:  # training on corrupt records would not help
        return report
    if growth_reason := explain_training_due(manifest, graph):
        reasons.append(growth_reason)
    report["is_training_due"] = bool(reasons)
    report["training_reasons"] = reasons
    return report


def compute_age_days(trained_at: datetime) -> float:
    """Return the days from `trained_at` until now."""
    return (datetime.now(UTC) - trained_at).total_seconds() / SECONDS_PER_DAY


def _read_training_time(
    database: Database, version: StoredVersion, trained_version: int
) -> datetime:
    """Return the creation time of `trained_version` of the model of `version`, or of the next."""
    query = (
        model_versions.select()
        .with_only_columns(model_versions.c.created_at)
        .filter_by(model_id=version.model_id)
        .where(model_versions.c.version >= trained_version)
        .order_by(model_versions.c.version)
    )
    with database.begin_read() as connection:
        created_at: datetime | None = connection.scalar(query.limit(1))
    if created_at is None:
        raise NotFoundError(f"The model {version.model!r} has just been deleted.")
    return created_at
