"""Prometheus metrics. Workers write them to one directory, and the scraped worker sums them."""

import collections
import math
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

from hyperset_core.monitoring.report import MonitorReport

LATENCY_BUCKETS = 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10
BATCH_SIZE_BUCKETS = 1, 2, 4, 8, 16, 32, 64, 256, 1_024, 10_000

_latency = Histogram(
    "hyperset_request_seconds", "Time to answer.", ["route", "status"], buckets=LATENCY_BUCKETS
)
batch_size = Histogram(
    "hyperset_batch_items", "Items answered in one run.", buckets=BATCH_SIZE_BUCKETS
)
queue_depth = Gauge(
    "hyperset_queue_depth", "Requests waiting or running.", ["queue"], multiprocess_mode="livesum"
)
rejected_requests = Counter("hyperset_refusals", "Requests turned away or dropped.", ["reason"])
live_version = Gauge(
    "hyperset_model_version",
    "The version that serves by default; the lowest, while workers differ.",
    ["model"],
    multiprocess_mode="livemin",
)
provider = Gauge(
    "hyperset_model_provider",
    "Workers that run the model on this ONNX Runtime provider.",
    ["model", "provider"],
    multiprocess_mode="livesum",
)
load_failures = Counter("hyperset_load_failures", "Versions that failed to load.", ["model"])
store_up = Gauge("hyperset_store_up", "Whether the database answers.", multiprocess_mode="livemin")
_nodes = Counter("hyperset_nodes", "Ids in predictions.", ["model", "known"])
_scores = Counter(
    "hyperset_scores", "Scores or top probabilities, by the tenth they fall in.", ["model", "tenth"]
)


def _create_monitor_gauge(name: str, description: str, *label_names: str) -> Gauge:
    """Return the gauge `name`, by model and `label_names`, which one worker at a time sets."""
    labels = ["model", *label_names]
    return Gauge(
        f"hyperset_monitor_{name}", description, labels, multiprocess_mode="livemostrecent"
    )


_monitor_gauges = {  # by the field of `MonitorReport`
    "is_degraded": _create_monitor_gauge("degraded", "1 if degraded beyond noise."),
    "is_training_due": _create_monitor_gauge("training_due", "1 if a full training is due."),
    "new_records": _create_monitor_gauge("new_records", "Records written since training."),
    "scored_records": _create_monitor_gauge("scored_records", "Records in the metrics."),
    "unknown_id_fraction": _create_monitor_gauge("unknown_id_fraction", "Of new records' ids."),
    "trained_at": _create_monitor_gauge("trained_timestamp_seconds", "Time of the last training."),
}
_metric_value = _create_monitor_gauge("metric", "At training, or current.", "metric", "period")
_metric_error = _create_monitor_gauge("metric_error", "One standard error.", "metric", "period")
_feature_drift = _create_monitor_gauge("feature_drift", "Distance from 0 to 1.", "feature")

for reason in ("overload", "key", "host", "departed"):
    rejected_requests.labels(reason)


@cache
def get_latency_histogram(route: str, status: int) -> Histogram:
    """Return the histogram of request seconds for `route` and the HTTP `status`."""
    return _latency.labels(route, str(status))


class ModelMetrics:
    """The counters of the model named `model`, with their labels resolved once."""

    def __init__(self, model: str) -> None:
        self._known_ids = _nodes.labels(model, "true")
        self._unknown_ids = _nodes.labels(model, "false")
        self._score_bins = [_scores.labels(model, f"0.{bin_index}") for bin_index in range(10)]
        self._score_bins.append(self._score_bins[-1])  # for a score of exactly 1

    def record_predictions(
        self, known_count: int, unknown_count: int, scores: Sequence[float]
    ) -> None:
        """Count a request's known and unknown ids, and its `scores` in bins of width 0.1."""
        self._known_ids.inc(known_count)
        if unknown_count:
            self._unknown_ids.inc(unknown_count)
        if len(scores) == 1:
            self._score_bins[int(10 * scores[0])].inc()
            return
        bin_counts = collections.Counter([int(10 * score) for score in scores])
        for bin_index, count in bin_counts.items():
            self._score_bins[bin_index].inc(count)


def collect_monitor_values(model: str, report: MonitorReport | None) -> dict[Gauge, float]:
    """Return the value of each series of `model` in `report`. An unknown value is NaN."""
    if report is None:
        return {gauge.labels(model): math.nan for gauge in _monitor_gauges.values()}
    fields: dict[str, Any] = {**report, "trained_at": report["trained_at"].timestamp()}
    values = {
        gauge.labels(model): math.nan if fields[name] is None else float(fields[name])
        for name, gauge in _monitor_gauges.items()
    }
    for metric in report["metrics"]:
        for period, estimate in (("training", metric["training"]), ("current", metric["current"])):
            if estimate:
                values[_metric_value.labels(model, metric["name"], period)] = estimate.value
                values[_metric_error.labels(model, metric["name"], period)] = estimate.error
    for drift in report["drift"]:
        values[_feature_drift.labels(model, drift["feature"])] = drift["distance"]
    return values


def render_metrics() -> bytes:
    """Return the metrics of all workers as Prometheus text, without dead workers' gauges."""
    directory = Path(os.environ["PROMETHEUS_MULTIPROC_DIR"])
    for pid in {int(path.stem.rpartition("_")[2]) for path in directory.glob("gauge_live*.db")}:
        if Path("/proc/self").exists() and not Path(f"/proc/{pid}").exists():
            mark_process_dead(pid)  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
