"""Connections, transactions and migrations, with one interface for SQLite and Postgres."""

import logging
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from time import monotonic

import sqlalchemy as sa

from hyperset_core.errors import InputError, StoreError, UnavailableError
from hyperset_core.settings import Settings
from hyperset_core.store import sqlite
from hyperset_core.store.tables import SCHEMA_REVISION, VERSION_TABLE, metadata

# A wheel has the migrations inside this package. A checkout has them in its root directory.
_PACKAGED_MIGRATIONS = Path(__file__).parents[1] / "migrations"
MIGRATIONS_DIRECTORY = (
    _PACKAGED_MIGRATIONS
    if _PACKAGED_MIGRATIONS.is_dir()
    else Path(__file__).parents[3] / "migrations"
)
MIGRATION_LOCK = int.from_bytes(b"hyperset")  # the key of a Postgres advisory lock
FAIL_FAST_SECONDS = 1  # for this long after a timeout, new transactions fail immediately
# Long, because a saturated PgBouncer is indistinguishable from a hung server and commands can wait.
DEFAULT_TIMEOUT_SECONDS = 300

logger = logging.getLogger(__name__)


class Database:
    """A connection pool for the SQLite or Postgres store."""

    def __init__(
        self, settings: Settings, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    ) -> None:
        """Create the engine for the database that `settings` name.

        If Postgres sends nothing for `timeout_seconds`, a second connection probes the server.
        """
        url = _resolve_url(settings)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        # Safe to display. The query string is removed, as it may also contain a password.
        self.location = url.database if self.is_sqlite else url.set(query={}).render_as_string()
        self._fail_fast_deadline = 0.0
        if self.is_sqlite:
            self.engine = sqlite.create_engine(Path(url.database or ""))
            weakref.finalize(self, sqlite.close_engine, self.engine)
        else:
            from hyperset_core.store import postgres

            self.engine = postgres.create_engine(url, timeout_seconds)
            weakref.finalize(self, self.engine.dispose)

    def begin_read(self) -> AbstractContextManager[sa.Connection]:
        """Return a context manager for a transaction that reads one consistent snapshot."""
        return self._begin_transaction("BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    @contextmanager
    def begin_write(self) -> Iterator[sa.Connection]:
        """Yield a connection in a write transaction, which commits atomically on exit."""
        # Override the server's default: a statement after a lock must see its holder's writes.
        postgres_statement = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE"
        with self._begin_transaction("BEGIN IMMEDIATE", postgres_statement) as connection:
            yield connection
        if self.is_sqlite:
            sqlite.checkpoint_wal(self.engine)

    @contextmanager
    def _begin_transaction(
        self, sqlite_statement: str, postgres_statement: str
    ) -> Iterator[sa.Connection]:
        """Yield a connection after executing `sqlite_statement` or `postgres_statement` on it.

        Driver errors are raised as `StoreError`.
        """
        driver = self.engine.dialect.loaded_dbapi
        if monotonic() < self._fail_fast_deadline:
            raise StoreError(f"Cannot use the database {self.location}: it is not responding")
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(
                    sqlite_statement if self.is_sqlite else postgres_statement
                )
                yield connection
        except (sa.exc.DBAPIError, driver.Error) as error:
            cause = getattr(error, "orig", error)
            if not self.is_sqlite and isinstance(cause, driver.errors.ConnectionTimeout):
                self._fail_fast_deadline = monotonic() + FAIL_FAST_SECONDS
            reason = str(cause).partition("\n")[0]
            raise StoreError(f"Cannot use the database {self.location}: {reason}") from error

    def reclaim_space(self) -> None:
        """Shrink the SQLite file after a delete. Postgres reuses free space automatically."""
        if self.is_sqlite:
            sqlite.reclaim_space(self.engine)

    def require_current_schema(self) -> None:
        """Migrate an outdated SQLite store, or raise `UnavailableError` for outdated Postgres.

        Postgres is shared, so its operator decides when to migrate.
        """
        if self._verify_and_configure() == SCHEMA_REVISION:
            return
        if not self.is_sqlite:
            raise UnavailableError(
                f"The database {self.location} needs its schema set up or upgraded. "
                "Run `hyperset db upgrade`."
            )
        self.upgrade()

    def _verify_and_configure(self) -> str | None:
        """Return the schema revision. Configure a SQLite file if it belongs to Hyperset."""
        with self.begin_read() as connection:
            current_revision = _read_schema_revision(connection)
        if self.is_sqlite:
            sqlite.configure_database_file(self.engine)
        return current_revision

    def upgrade(self, revision: str = "head") -> str | None:
        """Migrate to `revision` in one transaction, under a lock.

        Returns the revision before the migration, which is None for an empty database.
        """
        from alembic import command, config

        self._verify_and_configure()
        with self.begin_write() as connection:
            if not self.is_sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
            current_revision = _read_schema_revision(connection)
            if (
                self.is_sqlite
                and current_revision is not None
                and current_revision != SCHEMA_REVISION
            ):
                self._back_up_before_migration(current_revision)
            alembic_config = config.Config(attributes={"connection": connection})
            alembic_config.set_main_option(
                "script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%")
            )
            command.upgrade(alembic_config, revision)
        if current_revision != SCHEMA_REVISION:
            self.reclaim_space()
        return current_revision

    def _back_up_before_migration(self, current_revision: str) -> None:
        """Write a backup of the SQLite store at `current_revision`, and log its path.

        The caller holds the write lock, so the backup has every write before the migration.
        """
        try:
            backup_path = sqlite.write_migration_backup(self.engine, current_revision)
        except (sa.exc.DBAPIError, OSError) as error:
            raise UnavailableError(
                f"Cannot back up {self.location} before migrating it from schema "
                f"{current_revision} to {SCHEMA_REVISION}: {getattr(error, 'orig', error)}. "
                "The store is unchanged. Make sure that its directory is writable and has space "
                "for a copy."
            ) from error
        logger.warning(
            "Migrating %s from schema %s to %s, which earlier releases cannot open. A backup is "
            "in %s; delete it when you no longer need to downgrade.",
            self.location,
            current_revision,
            SCHEMA_REVISION,
            backup_path,
        )

    def write_backup(self, path: Path) -> None:
        """Write a consistent snapshot of the SQLite store, which may be in use, to a new `path`."""
        if not self.is_sqlite:
            raise InputError("The store is Postgres. Back it up with pg_dump.")
        if path.exists() or not path.parent.is_dir():
            raise InputError(f"Cannot write {path}. Name a new file in an existing directory.")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as temp_directory:
            temp_path = Path(temp_directory, path.name)
            try:
                sqlite.write_snapshot(self.engine, temp_path)
            except sa.exc.DBAPIError as error:
                raise UnavailableError(f"Cannot write {path}: {error.orig}") from None
            temp_path.rename(path)


def open_database(settings: Settings, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> Database:
    """Return the `Database` that `settings` name, with a current schema.

    `timeout_seconds` is the interval without a response after which Postgres is probed.
    """
    database = Database(settings, timeout_seconds)
    database.require_current_schema()
    return database


def parse_url(text: str) -> sa.URL | None:
    """Return `text` as a database URL, or None if it is malformed.

    A second @ is rejected, because part of the password would be displayed as the host.
    """
    try:
        url = sa.make_url(text)
    except sa.exc.ArgumentError, ValueError:
        return None
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    return url if text.count("@") < 2 or url.drivername == "sqlite" else None


def _resolve_url(settings: Settings) -> sa.URL:
    """Return the database URL in `settings`, by default a SQLite file in the home directory."""
    if settings.database_url is None:
        home = settings.home.expanduser()
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
        return sa.URL.create("sqlite", database=str(home / "hyperset.db"))
    url = parse_url(settings.database_url.get_secret_value())
    if url and url.get_backend_name() == "postgresql":
        return url.set(drivername="postgresql+psycopg")
    if url and url.drivername == "sqlite" and url.database:
        return url
    raise InputError(
        "HYPERSET_DATABASE_URL should be like postgresql://user:password@host/database (with any "
        "@ in the password written %40) or sqlite:///file.db."
    )


def _read_schema_revision(connection: sa.Connection) -> str | None:
    """Return the schema revision of the database, or None if it has no Hyperset schema.

    Raises `UnavailableError` if the schema is newer, or if other tables have Hyperset's names.
    """
    table_names = set(sa.inspect(connection).get_table_names())
    if VERSION_TABLE not in table_names:
        if conflicting_names := ", ".join(sorted(table_names & metadata.tables.keys())):
            raise UnavailableError(
                "Another application's tables have names that Hyperset needs: "
                f"{conflicting_names}. Nothing was changed. Set HYPERSET_DATABASE_URL to a "
                "database of Hyperset's own."
            )
        return None
    current_revision = connection.exec_driver_sql(
        f"SELECT version_num FROM {VERSION_TABLE}"
    ).scalar()
    if current_revision is not None and current_revision > SCHEMA_REVISION:
        raise UnavailableError(
            f"The database has schema {current_revision}, newer than this release's "
            f"{SCHEMA_REVISION}. Upgrade Hyperset."
        )
    return current_revision
