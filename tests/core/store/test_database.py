import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from hyperset_core.errors import HypersetError, UnavailableError
from hyperset_core.settings import Settings
from hyperset_core.store import tables
from hyperset_core.store.database import MIGRATIONS_DIRECTORY, Database, open_database
from hyperset_core.store.models import publish_bundle
from tests.support import build_patched_command, run_cli, start_server


def test_migrations_build_the_declared_schema(database):
    assert ScriptDirectory(MIGRATIONS_DIRECTORY).get_current_head() == tables.SCHEMA_REVISION
    with database.begin_read() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": tables.VERSION_TABLE}
        )
        assert compare_metadata(context, tables.metadata) == []


def test_sqlite_migrates_automatically_and_postgres_requires_upgrade(settings):
    if settings.database_url:
        with pytest.raises(UnavailableError, match="hyperset db upgrade"):
            open_database(settings)
    else:
        assert open_database(settings).upgrade() == tables.SCHEMA_REVISION


def test_concurrent_upgrades_migrate_once(settings):
    with ThreadPoolExecutor(4) as executor:
        stdouts = list(executor.map(lambda _: run_cli(settings, "db", "upgrade").stdout, range(4)))
    assert sorted("already" in stdout for stdout in stdouts) == [False, True, True, True]


def test_newer_schema_is_rejected(settings, database):
    with database.begin_write() as connection:
        connection.exec_driver_sql(f"UPDATE {tables.VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(UnavailableError, match="newer"):
        open_database(settings)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:sesame@/db?host={socket_directory}",
        "postgresql://me@/db?host={socket_directory}&password=sesame",
        "postgresql://me:open@sesame@localhost/db",
        "postgresql://me:open@door/sesame@localhost/db",
        "mysql://me:sesame@localhost/db",
        "sesame",
    ],
)
def test_errors_never_show_the_password(tmp_path, url):
    with pytest.raises(HypersetError) as error:
        open_database(Settings(home=tmp_path, database_url=url.format(socket_directory=tmp_path)))
    assert "sesame" not in str(error.value)


def test_conflicting_tables_of_another_application_are_not_modified(settings):
    database = Database(settings)
    with database.begin_write() as connection:
        connection.exec_driver_sql("CREATE TABLE nodes (mine INTEGER)")
    for command in (["db", "upgrade"], ["list"]):
        assert "Hyperset needs: nodes." in run_cli(settings, *command, expected_exit_code=1).stderr
    with database.begin_read() as connection:
        assert sa.inspect(connection).get_table_names() == ["nodes"]


def test_old_sqlite_is_rejected_before_any_write(local):
    old_sqlite_command = build_patched_command(
        "import sqlite3", "sqlite3.sqlite_version_info = 3, 34, 1"
    )
    assert (
        "needs 3.35"
        in run_cli(local, "list", command=old_sqlite_command, expected_exit_code=1).stderr
    )
    assert list(local.home.iterdir()) == []


def test_database_file_without_wal_contains_the_last_import(local, dishes_file, tmp_path):
    with start_server(local):  # the server keeps the WAL open
        run_cli(local, "import", "dishes", "--pairs", dishes_file)
        shutil.copy(local.home / "hyperset.db", tmp_path)
    assert "dishes" in run_cli(Settings(home=tmp_path, database_url=None), "list").stdout


def test_files_are_private_in_a_world_readable_home_directory(local, trained):
    local.cache_directory.mkdir(0o755, parents=True)
    publish_bundle(open_database(local), "m", trained()[0])
    for _ in range(2):  # first a new file, then one with an earlier release's mode
        run_cli(local, "score", "--left", "tomato", "--right", "basil", umask=0o022)
        paths = [*local.home.glob("hyperset.db*"), *local.cache_directory.iterdir()]
        assert len(paths) > 1
        assert [path for path in paths if path.stat().st_mode & 0o077] == []
        (local.home / "hyperset.db").chmod(0o644)


@pytest.mark.parametrize("has_auto_vacuum", [True, False], ids=["new", "released"])
def test_deleting_versions_shrinks_the_sqlite_file(local, run, trained, has_auto_vacuum):
    database = open_database(local)
    database_path = local.home / "hyperset.db"
    if not has_auto_vacuum:
        with closing(sqlite3.connect(database_path)) as connection:
            connection.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
    large_bundle = replace(trained()[0], arrays={"table": np.zeros(2**20)})
    for _ in range(3):
        publish_bundle(database, "m", large_bundle, promote=False)
    sizes_mib = []
    for command in ("models list", "models prune m --keep 1", "models delete m --yes"):
        run(command)
        sizes_mib.append(sum(path.stat().st_size for path in local.home.glob("*.db*")) // 2**20)
    assert sizes_mib == [24, 8, 0]
