"""The model versions that one worker has loaded."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from hyperset_core.bundle.cache import remove_stale_entries
from hyperset_core.errors import HypersetError, NotFoundError, StoreError, UnavailableError
from hyperset_core.inference.dhgnn.interface import NodeLookup
from hyperset_core.inference.dhgnn.stale_nodes import StaleNodeTracker, create_stale_node_tracker
from hyperset_core.inference.loader import load_predictor
from hyperset_core.inference.predictor import Predictor
from hyperset_core.settings import Settings
from hyperset_core.store.database import Database
from hyperset_core.store.models import (
    ModelState,
    StoredVersion,
    collect_checksums,
    read_model_states,
    resolve_model,
)
from hyperset_core.store.nodes import lookup_linked_nodes
from hyperset_service import metrics
from hyperset_service.time_slicing import wrap_database_call
from hyperset_service.work_queue import WorkQueue

POLL_SECONDS = 1
RETRY_SECONDS = 3  # the minimum interval between attempts to load a version that failed

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServedModel:
    version: StoredVersion
    predictor: Predictor
    metrics: metrics.ModelMetrics
    stale_node_tracker: StaleNodeTracker | None


class _LoadFailure(NamedTuple):
    retry_time: float  # by `time.monotonic`
    message: str


class ModelCache:
    """Keeps each model's live version loaded. A new one is loaded and warmed, then swapped in.

    Pinned versions, which requests name by number, use the rest of the memory budget. The store is
    read only on this cache's thread, which replaces each mapping and never mutates one.
    """

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self._queue = WorkQueue("models", limit=64)
        self._states: dict[str, ModelState] = {}
        self._pinned_models: dict[StoredVersion, ServedModel] = {}  # oldest first
        self._failures: dict[StoredVersion, _LoadFailure] = {}
        self._is_store_up = True
        self.live_models: dict[str, ServedModel] = {}

    async def get_model(
        self, model_type: str | None, name: str | None, version_number: int | None
    ) -> ServedModel:
        """Return a version of the model `name`, loading it if needed.

        A `name` of None selects the only model of `model_type`, and a `version_number` of None
        selects the live version.
        """
        try:
            version = resolve_model(self._states, model_type, name).get_version(version_number)
        except NotFoundError:  # it may have been published since the last poll
            await self.refresh()
            version = resolve_model(self._states, model_type, name).get_version(version_number)
        live_model = self.live_models.get(version.model)
        if live_model and (version_number is None or live_model.version == version):
            return live_model
        if version_number is None:
            raise UnavailableError(f"The model {version.model!r} could not be loaded.")
        return self._pinned_models.get(version) or await self._queue.run(self._load_pinned, version)

    @property
    def failed_versions(self) -> list[StoredVersion]:
        """The live versions that failed to load."""
        versions = (state.get_version() for state in self._states.values() if state.live_version)
        return [version for version in versions if version in self._failures]

    async def refresh(self) -> None:
        """Load the live versions that changed, and update the stale ids of every loaded version."""
        await self._queue.run(self._sync_with_store)

    async def poll_live_versions(self) -> None:
        """Call `refresh` every `POLL_SECONDS`, until cancelled."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                with suppress(HypersetError):  # the loaded models keep serving
                    await self.refresh()
            except Exception:
                logger.exception("Cannot follow the live versions")

    def _sync_with_store(self) -> None:
        try:
            states = read_model_states(self._database)
        except UnavailableError as error:
            self._record_store_status(False, str(error))
            raise
        self._record_store_status(True, "The database is back.")
        if states != self._states:
            remove_stale_entries(self._settings.cache_directory, collect_checksums(states))
            versions = {version for state in states.values() for version in state.versions.values()}
            self._pinned_models = {
                version: served
                for version, served in self._pinned_models.items()
                if version in versions
            }
        live_names = {name for name, state in states.items() if state.live_version}
        for name in self.live_models.keys() - live_names:
            self._swap_live_model(name, None)
        for name, state in states.items():
            if state.live_version:
                self._load_live_version(state)
            elif state != self._states.get(name):
                logger.warning("The model %r is not served. %s", name, state.no_live_reason)
        self._states = states
        for served in (*self.live_models.values(), *self._pinned_models.values()):
            if served.stale_node_tracker:
                served.stale_node_tracker.poll_store()

    def _load_live_version(self, state: ModelState) -> None:
        """Serve the live version of `state`. If it fails to load, the previous version serves."""
        version = state.get_version()
        current_model = self.live_models.get(state.name)
        if current_model is None or current_model.version != version:
            with suppress(UnavailableError):
                served = self._pinned_models.get(version) or self._load_version(version)
                self._swap_live_model(state.name, served)
        # A worker that starts while the live version is broken serves what the other workers do.
        if state.name not in self.live_models and state.rollback_version is not None:
            with suppress(UnavailableError):
                served = self._load_version(state.get_version(state.rollback_version))
                self._swap_live_model(state.name, served)

    def _swap_live_model(self, name: str, served: ServedModel | None) -> None:
        """Make `served` the live model for `name`, or stop serving `name` if it is None."""
        live_models = dict(self.live_models)
        previous_model = live_models.pop(name, None)
        if previous_model:
            metrics.provider.labels(name, previous_model.predictor.session.provider).set(0)
        if served:
            live_models[name] = served
        self.live_models = live_models
        metrics.live_version.labels(name).set(served.version.version if served else 0)
        if served:
            self._pinned_models = {
                version: pinned_model
                for version, pinned_model in self._pinned_models.items()
                if pinned_model is not served
            }
            metrics.provider.labels(name, served.predictor.session.provider).set(1)

    def _load_pinned(self, version: StoredVersion) -> ServedModel:
        served = self._pinned_models.get(version) or self._load_version(version, is_pinned=True)
        self._pinned_models = self._pinned_models | {version: served}
        return served

    def _load_version(self, version: StoredVersion, is_pinned: bool = False) -> ServedModel:
        """Return `version` loaded and warmed, or raise `UnavailableError`.

        Unless `is_pinned`, it will replace its model's live version, whose memory it may use.
        """
        last_failure = self._failures.get(version)
        if last_failure and time.monotonic() < last_failure.retry_time:
            raise UnavailableError(last_failure.message)
        try:
            self._reclaim_memory(version, is_pinned)
            predictor = load_predictor(
                self._database,
                self._settings,
                version,
                load_all_graphs=True,
                node_lookup=self._create_node_lookup(version),
            )
        except StoreError:  # which is not a failure of the version
            raise
        except UnavailableError as error:
            metrics.load_failures.labels(version.model).inc()
            failure = _LoadFailure(time.monotonic() + RETRY_SECONDS, str(error))
            if last_failure is None or failure.message != last_failure.message:
                logger.error(failure.message)
            self._failures = self._failures | {version: failure}
            raise
        self._failures = {
            failed_version: failure
            for failed_version, failure in self._failures.items()
            if failed_version != version
        }
        tracker = create_stale_node_tracker(predictor, self._database, version.hypergraph_uid)
        if tracker:
            tracker.poll_store()
        provider = predictor.session.provider
        logger.info("Loaded version %d of %r on %s", version.version, version.model, provider)
        metrics.load_failures.labels(version.model)  # so that the counter is exported as 0
        return ServedModel(version, predictor, metrics.ModelMetrics(version.model), tracker)

    def _create_node_lookup(self, version: StoredVersion) -> NodeLookup | None:
        """Return a lookup in the hypergraph of `version` that does not hold a time slice."""
        if not version.hypergraph_uid:
            return None
        node_lookup = partial(lookup_linked_nodes, self._database, version.hypergraph_uid)
        return wrap_database_call(node_lookup)

    def _reclaim_memory(self, version: StoredVersion, is_pinned: bool) -> None:
        """Evict the oldest pinned versions until `version` fits, or raise `UnavailableError`."""
        live_bytes = sum(
            served.version.size
            for name, served in self.live_models.items()
            if is_pinned or name != version.model
        )
        available_bytes = self._settings.model_memory - version.size - live_bytes
        if available_bytes < 0:
            raise UnavailableError(
                f"Cannot load version {version.version} of {version.model!r}: its "
                f"{version.size:,} bytes do not fit in HYPERSET_MODEL_MEMORY. Raise that."
            )
        pinned_entries = list(self._pinned_models.items())
        while sum(pinned_version.size for pinned_version, _ in pinned_entries) > available_bytes:
            pinned_entries.pop(0)
        self._pinned_models = dict(pinned_entries)

    def _record_store_status(self, is_up: bool, message: str) -> None:
        """Set the store's gauge, and log `message` if `is_up` differs from the last status."""
        if is_up != self._is_store_up:
            logger.log(logging.INFO if is_up else logging.ERROR, message)
        self._is_store_up = is_up
        metrics.store_up.set(is_up)
