"""Runs the migrations inside the transaction and lock that `Database.upgrade` holds."""

from alembic import context

from hyperset_core.store.tables import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    transactional_ddl=True,
)
context.run_migrations()
