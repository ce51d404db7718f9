"""Download of bundles from the database, and the local cache of unpacked bundles."""

import hashlib
import json
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import IO

import sqlalchemy as sa

from hyperset_core.bundle.format import Bundle, unpack_bundle
from hyperset_core.errors import UnavailableError
from hyperset_core.store.database import Database
from hyperset_core.store.models import StoredVersion
from hyperset_core.store.tables import bundle_chunks, shared_chunks

TEMP_PREFIX = "unpacking-"
STALE_SECONDS = 3_600  # the age at which a temporary directory counts as abandoned
FINGERPRINT_FILE = "seal.json"
MAX_CHECKSUM_BYTES = 8 * 2**20  # larger files are fingerprinted by metadata only
CHECKSUM_LENGTH = 64  # a SHA-256 in hexadecimal, which is the name of a cache entry


def download_bundle(database: Database, version: StoredVersion, file: IO[bytes]) -> None:
    """Write the packed bundle of `version` to `file`. Raise `UnavailableError` if it is corrupt."""
    chunk_data = sa.func.coalesce(shared_chunks.c.data, bundle_chunks.c.data)
    query = sa.select(chunk_data).select_from(bundle_chunks.outerjoin(shared_chunks))
    query = query.where(
        bundle_chunks.c.model_id == version.model_id, bundle_chunks.c.version == version.version
    ).order_by(bundle_chunks.c.position)
    digest = hashlib.sha256()
    with database.begin_read() as connection:
        for chunk in connection.scalars(query.execution_options(yield_per=4)):
            digest.update(chunk)
            file.write(chunk)
    if digest.hexdigest() != version.checksum:
        raise UnavailableError(
            f"Version {version.version} of {version.model!r} fails its checksum."
        )


def fetch_bundle(database: Database, cache_directory: Path, version: StoredVersion) -> Bundle:
    """Return the bundle of `version` from `cache_directory`, downloading it if needed."""
    bundle_directory = cache_directory / version.checksum
    if not _is_intact(bundle_directory):
        cache_directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        _create_entry(database, version, bundle_directory)
    return Bundle.open(bundle_directory)


def _create_entry(database: Database, version: StoredVersion, bundle_directory: Path) -> None:
    """Download, verify and unpack `version`, then rename it atomically to `bundle_directory`."""
    with tempfile.TemporaryDirectory(
        dir=bundle_directory.parent, prefix=TEMP_PREFIX
    ) as temp_directory:
        staging_directory = Path(temp_directory, "bundle")
        with tempfile.TemporaryFile(dir=temp_directory) as archive_file:
            download_bundle(database, version, archive_file)
            unpack_bundle(archive_file, staging_directory)
        staging_directory.chmod(0o700)
        for path in staging_directory.iterdir():
            with path.open("r+b") as file:
                os.fsync(file)  # a power failure could otherwise lose data but keep the timestamps
        (staging_directory / FINGERPRINT_FILE).write_bytes(_compute_fingerprint(staging_directory))
        for _ in range(2):  # a corrupt entry blocks the first rename
            with suppress(OSError):
                staging_directory.rename(bundle_directory)
            if _is_intact(bundle_directory):  # also true if another worker finished first
                break
            evict_bundle(bundle_directory)


def _compute_fingerprint(bundle_directory: Path) -> bytes:
    """Return the name, size and timestamps of each file in `bundle_directory`, as JSON.

    Any write updates a file's ctime, which no program can reset. Files of up to
    `MAX_CHECKSUM_BYTES` also get a CRC, to detect disk corruption. Reading larger ones would slow
    every start.
    """
    file_records = []
    for path in sorted(set(bundle_directory.iterdir()) - {bundle_directory / FINGERPRINT_FILE}):
        metadata = path.stat()
        crc = zlib.crc32(path.read_bytes()) if metadata.st_size <= MAX_CHECKSUM_BYTES else None
        file_records.append(
            (path.name, metadata.st_size, metadata.st_mtime_ns, metadata.st_ctime_ns, crc)
        )
    return json.dumps(file_records).encode()


def _is_intact(bundle_directory: Path) -> bool:
    """Return whether `bundle_directory` exists and matches its recorded fingerprint."""
    try:
        return (bundle_directory / FINGERPRINT_FILE).read_bytes() == _compute_fingerprint(
            bundle_directory
        )
    except OSError:
        return False


def evict_bundle(bundle_directory: Path) -> None:
    """Delete the cache entry `bundle_directory`. Existing memory maps of its files stay valid.

    It is renamed first, so that no process opens a partially deleted entry.
    """
    temp_directory = bundle_directory.with_name(f"{TEMP_PREFIX}{time.time_ns()}")
    with suppress(OSError):
        bundle_directory.rename(temp_directory)
        shutil.rmtree(temp_directory)


def remove_stale_entries(cache_directory: Path, checksums: Container[str]) -> None:
    """Delete the entries of `cache_directory` whose names are not in `checksums`.

    Also deletes temporary directories older than `STALE_SECONDS`, which killed processes leave.
    """
    for path in cache_directory.glob("*"):
        with suppress(OSError):
            is_stale = path.stat().st_mtime < time.time() - STALE_SECONDS
            if path.name.startswith(TEMP_PREFIX):
                if is_stale:
                    shutil.rmtree(path)
            elif len(path.name) == CHECKSUM_LENGTH and path.name not in checksums:
                evict_bundle(path)
