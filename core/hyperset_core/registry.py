"""Model version management, shared by the command, the Python API and the admin routes."""

import errno
import hashlib
import os
import tempfile
from datetime import datetime
from pathlib import Path
from typing import IO, Annotated, Any, TypedDict

from pydantic import Field

from hyperset_core.bundle import cache
from hyperset_core.bundle.format import Bundle, unpack_bundle
from hyperset_core.bundle.portable import write_portable_model
from hyperset_core.data.ids import check_name
from hyperset_core.errors import ConflictError, InputError, StoreError, UnavailableError
from hyperset_core.inference.loader import load_predictor, start_predictor
from hyperset_core.inference.predictor import Predictor
from hyperset_core.options import Device, Promotion
from hyperset_core.publisher import Publisher
from hyperset_core.settings import Settings
from hyperset_core.store import models
from hyperset_core.store.catalog import summarize_hypergraph
from hyperset_core.store.database import Database
from hyperset_core.store.hypergraphs import HypergraphEntry, find_entry, read_entries
from hyperset_core.store.models import ModelState, StoredVersion

COUNT_KEYS = "revision", "nodes", "edges", "hyperedges", "labels"


class ModelSummary(TypedDict):
    name: str
    kind: str
    live: int | None
    held: Annotated[bool, Field(description="A rollback holds until someone promotes.")]
    versions: list[int]


class VersionDetails(TypedDict):
    version: int
    created_at: datetime
    size: int
    checksum: str
    manifest: dict[str, Any]
    moved: Annotated[
        dict[str, int] | None,
        Field(description="The change in its hypergraph since this version; null if it is gone."),
    ]


class ModelDetails(ModelSummary):
    details: list[VersionDetails]


class Published(ModelSummary):
    version: int
    hypergraph: Annotated[
        str | None,
        Field(description="The stored one in which it finds nodes added since training."),
    ]
    reasons: Annotated[list[str], Field(description="Why the version did not go live.")]
    warnings: Annotated[list[str], Field(description="Such as a capability that it loses.")]


class Pruned(ModelSummary):
    deleted: list[int]


class Registry:
    """Lists, verifies, promotes, prunes, exports and imports the model versions in `database`."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings.model_copy(update={"device": Device.CPU})  # only verifies

    def list_models(self) -> list[ModelSummary]:
        """Return a summary of every model, ordered by name."""
        states = models.read_model_states(self._database)
        return [_summarize_state(state) for state in states.values()]

    def get_summary(self, name: str) -> ModelSummary:
        """Return the type, the live version and the version numbers of the model `name`."""
        return _summarize_state(self._read_state(name))

    def get_details(self, name: str) -> ModelDetails:
        """Return the summary of the model `name`, with each version's manifest and data changes."""
        state = self._read_state(name)
        hypergraph_uids = {version.hypergraph_uid for version in state.versions.values()}
        with self._database.begin_read() as connection:
            counts_by_uid: dict[str | None, Any] = {
                entry.uid: summarize_hypergraph(connection, entry)
                for entry in read_entries(connection).values()
                if entry.uid in hypergraph_uids
            }
        version_details: list[Any] = models.read_versions(self._database, state)
        for details in version_details:
            version = state.versions.get(details["version"])
            current_counts = counts_by_uid.get(version.hypergraph_uid) if version else None
            if current_counts is None:
                details["moved"] = None
                continue
            manifest = details["manifest"]
            training_counts = {"revision": manifest["revision"], **manifest["counts"]}
            details["moved"] = {
                key: current_counts[key] - training_counts[key]
                for key in COUNT_KEYS
                if key in training_counts
            }
        return {**_summarize_state(state), "details": version_details}

    def verify_version(self, name: str, version_number: int | None) -> StoredVersion:
        """Return the version `version_number` of the model `name`, or the live one if it is None.

        Raises `ConflictError` if a new replica could not load it. The checksum is verified against
        the database even if the local cache has a valid copy.
        """
        version = self._read_state(name).get_version(version_number)
        try:
            with Path(os.devnull).open("wb") as null_file:
                cache.download_bundle(self._database, version, null_file)
            load_predictor(self._database, self._settings, version)
        except StoreError:
            raise
        except UnavailableError as error:
            raise ConflictError(f"{error} Promote another version.") from None
        return version

    def promote(self, name: str, version_number: int) -> ModelSummary:
        """Verify `version_number` of the model `name`, make it live and return the new summary."""
        models.promote_version(self._database, self.verify_version(name, version_number))
        return self.get_summary(name)

    def roll_back(self, name: str) -> ModelSummary:
        """Verify and pin the previous live version of the model `name`. Return the new summary."""
        rollback_version = self._read_state(name).rollback_version
        if rollback_version is not None:
            self.verify_version(name, rollback_version)
        models.roll_back_model(self._database, name)
        return self.get_summary(name)

    def prune(self, name: str, keep: int, only_refreshed: bool = False) -> Pruned:
        """Delete old versions of the model `name`, and return its summary with their numbers.

        `keep` and `only_refreshed` are as for `models.prune_versions`.
        """
        state = self._read_state(name)
        deleted_versions = models.prune_versions(self._database, name, keep, only_refreshed)
        self._remove_stale_cache_entries()
        return {
            **_summarize_state(state),
            "versions": sorted({*state.versions} - {*deleted_versions}),
            "deleted": deleted_versions,
        }

    def delete(self, name: str) -> None:
        """Delete every version of the model `name`, and their entries in the local cache."""
        models.delete_versions(self._database, self._read_state(name).name)
        self._remove_stale_cache_entries()

    def _remove_stale_cache_entries(self) -> None:
        cache.remove_stale_entries(
            self._settings.cache_directory,
            models.collect_checksums(models.read_model_states(self._database)),
        )

    def export_bundle(self, name: str, version_number: int | None, file: IO[bytes]) -> int:
        """Write the bundle of `version_number` (None for live) to `file`, and return its number."""
        version = self._read_state(name).get_version(version_number)
        cache.download_bundle(self._database, version, file)
        return version.version

    def export_onnx(self, name: str, version_number: int | None, output_directory: Path) -> int:
        """Export `version_number` (None for live) to `output_directory`, and return its number."""
        version = self._read_state(name).get_version(version_number)
        write_portable_model(
            cache.fetch_bundle(self._database, self._settings.cache_directory, version),
            output_directory,
        )
        return version.version

    def import_bundle(
        self, name: str, file: IO[bytes], promote: bool | None, hypergraph: str | None = None
    ) -> Published:
        """Store the untrusted bundle in `file` as the next version of the model `name`.

        It is stored only if it unpacks, loads and predicts. If `promote` is None, it goes live only
        if it passes the checks of a trained version. `hypergraph` names the stored hypergraph in
        which it looks up nodes added since training. Returns the summary and the promotion outcome.
        """
        check_name(name)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temp_directory:
            bundle = load_untrusted_bundle(file, Path(temp_directory), Device.CPU).bundle
            entry = self._find_source_hypergraph(file, bundle, hypergraph)
            if bundle.manifest.refresh:
                bundle.manifest.refresh.is_imported = True
            model_type = bundle.manifest.kind
            promotion = Promotion.from_flag(promote)
            publisher = Publisher(self._database, self._settings, name, model_type, promotion)
            publication = publisher.publish(bundle, entry.uid if entry else None)
        return {
            **self.get_summary(name),
            "version": publication.version,
            "reasons": publication.reasons,
            "warnings": publication.warnings,
            "hypergraph": entry.name if entry else None,
        }

    def _find_source_hypergraph(
        self, file: IO[bytes], bundle: Bundle, hypergraph_name: str | None
    ) -> HypergraphEntry | None:
        """Return the entry of `hypergraph_name`, or else that of a stored version equal to `file`.

        The name in the manifest of `bundle` is ignored: in this store it may denote other data.
        """
        file.seek(0)
        checksum = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        hypergraph_uids = {
            version.hypergraph_uid
            for state in models.read_model_states(self._database).values()
            for version in state.versions.values()
            if version.checksum == checksum
        }
        with self._database.begin_read() as connection:
            if hypergraph_name:
                graph_type = "nodes" if bundle.manifest.kind == "dhgnn" else "pairs"
                return find_entry(connection, hypergraph_name, graph_type)
            entries = read_entries(connection).values()
            return next((entry for entry in entries if entry.uid in hypergraph_uids), None)

    def _read_state(self, name: str) -> ModelState:
        return models.resolve_model(models.read_model_states(self._database), None, name)


def load_untrusted_bundle(
    file: IO[bytes], directory: Path, device: Device, display_name: str = "This"
) -> Predictor:
    """Unpack the untrusted bundle in `file` into `directory`, and return its predictor on `device`.

    Raises `InputError`, which starts with `display_name`, unless the bundle loads and predicts.
    """
    try:
        unpack_bundle(file, directory)
        return start_predictor(Bundle.open(directory), device, is_trusted=False)
    except Exception as error:  # a malformed file can raise any exception
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        reason = str(error).partition("\n")[0][:300]
        raise InputError(f"{display_name} is not a bundle that can be served: {reason}") from None


def _summarize_state(state: ModelState) -> ModelSummary:
    return ModelSummary(
        name=state.name,
        kind=state.model_type,
        live=state.live_version,
        held=state.is_pinned,
        versions=[*state.versions],
    )
