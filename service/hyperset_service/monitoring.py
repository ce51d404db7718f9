"""The monitoring route, and the background task that exports its report as gauges."""

import asyncio
import fcntl
import logging
import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from fastapi import APIRouter
from prometheus_client import Gauge

from hyperset_core.errors import HypersetError, NotFoundError
from hyperset_core.monitoring.report import (
    MonitorReport,
    build_report,
    compute_age_days,
    find_source_entry,
)
from hyperset_core.store.database import Database
from hyperset_core.store.models import StoredVersion
from hyperset_service import metrics
from hyperset_service.model_cache import ModelCache, ServedModel
from hyperset_service.work_queue import WorkQueue

POLL_SECONDS = 10
IDLE_RATIO = 20  # of the wait after an update to its duration, which bounds the CPU time used

logger = logging.getLogger(__name__)


class ModelMonitor:
    """Computes the reports of the live versions in `models` on one thread, and caches them."""

    def __init__(self, database: Database, models: ModelCache) -> None:
        self._database = database
        self._models = models
        self._queue = WorkQueue("monitor", limit=16)
        self._reports: dict[str, tuple[StoredVersion, MonitorReport]] = {}
        self._series_by_model: dict[str, list[Gauge]] = {}

    async def get_report(self, name: str) -> MonitorReport:
        """Return the report of the live version of the model `name`, at the current revision."""
        served = await self._models.get_model(None, name, None)
        report = (await self._queue.run(self._update_report, served)).copy()
        report["age_days"] = compute_age_days(report["trained_at"])
        return report

    def _update_report(self, served: ServedModel) -> MonitorReport:
        """Return the report of `served`, recomputed only if its version or revision changed."""
        version = served.version
        revision = find_source_entry(self._database, version).revision
        cached_version, report = self._reports.get(version.model, (None, None))
        if report is None or (cached_version, report["revision"]) != (version, revision):
            report = build_report(self._database, version, served.predictor)
            self._reports[version.model] = version, report
        return report

    async def export_gauges(self) -> None:
        """Keep the gauges current until cancelled. One worker does so, and another if it exits."""
        with Path(os.environ["PROMETHEUS_MULTIPROC_DIR"], "monitor.lock").open("a") as lock_file:
            while not _try_lock(lock_file):
                await asyncio.sleep(POLL_SECONDS)
            for name in self._models.live_models:
                self._set_gauges(name, None)
            duration_seconds = 0.0
            while True:
                await asyncio.sleep(max(POLL_SECONDS, IDLE_RATIO * duration_seconds))
                start_time = time.monotonic()
                for name in {*self._series_by_model, *self._models.live_models}:
                    await self._update_gauges(name)
                duration_seconds = time.monotonic() - start_time

    async def _update_gauges(self, name: str) -> None:
        """Export the report of the model `name`. A transient error leaves the gauges unchanged."""
        try:
            self._set_gauges(name, await self.get_report(name))
        except NotFoundError:  # the model or its hypergraph was deleted
            self._set_gauges(name, None)
        except HypersetError as error:
            logger.debug("Cannot monitor %r: %s", name, error)
        except Exception:
            logger.exception("Cannot monitor %r", name)

    def _set_gauges(self, name: str, report: MonitorReport | None) -> None:
        """Set the series of the model `name` from `report`, and its other series to NaN.

        A series cannot be removed from the files that the workers share.
        """
        values = dict.fromkeys(self._series_by_model.get(name, ()), math.nan)
        values |= metrics.collect_monitor_values(name, report)
        for series, value in values.items():
            series.set(value)
        self._series_by_model[name] = list(values)


def _try_lock(file: IO[str]) -> bool:
    """Return whether an exclusive lock on `file` was acquired, without blocking."""
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def create_router(monitor: ModelMonitor) -> APIRouter:
    """Return the route that serves the reports of `monitor`."""
    router = APIRouter(prefix="/models", tags=["models"])

    @router.get("/{name}/monitor")
    async def monitor_model(name: str) -> MonitorReport:
        """The live version's metrics and drift on the records stored since its last training."""
        return await monitor.get_report(name)

    return router
