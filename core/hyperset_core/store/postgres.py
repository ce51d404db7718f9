"""Postgres connections that time out when the server hangs.

No libpq or TCP timeout detects a hung server, because its kernel still accepts connections and
acknowledges packets.
"""

from time import monotonic
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.abc import PQGen
from psycopg.errors import ConnectionTimeout
from psycopg.pq import TransactionStatus

from hyperset_core.errors import UnavailableError

# These detect an unreachable server in seconds. The system default takes about 15 minutes.
TIMEOUTS = {"connect_timeout": "4", "keepalives_idle": "10", "tcp_user_timeout": "20000"}


class WatchdogConnection(psycopg.Connection[Any]):
    """A connection whose statements may run indefinitely while the server responds to a probe."""

    connect_arguments: dict[str, Any]
    timeout_seconds: float = 5

    def wait[Result](self, gen: PQGen[Result], *args: Any, **options: Any) -> Result:
        return super().wait(self._apply_timeout(gen), *args, **options)

    def _apply_timeout[Result](self, steps: PQGen[Result]) -> PQGen[Result]:
        """Drive the psycopg generator `steps`, and return its result.

        After each `timeout_seconds` without I/O, a statement in a transaction triggers a probe. If
        the probe times out, or there is no transaction, closes and raises `ConnectionTimeout`.
        """
        # A statement outside a transaction is a ping or a BEGIN, which is never slow.
        may_be_slow = self.pgconn.transaction_status != TransactionStatus.IDLE
        deadline = monotonic() + self.timeout_seconds
        ready = None
        while True:
            try:
                ready = yield steps.send(ready)  # type: ignore[arg-type]
            except StopIteration as stop:
                return stop.value
            if not ready and monotonic() < deadline:
                continue
            if not (ready or (may_be_slow and self._is_server_responsive())):
                self.close()
                raise ConnectionTimeout("the server has stopped answering")
            deadline = monotonic() + self.timeout_seconds

    def _is_server_responsive(self) -> bool:
        """Return whether the server responds to a new connection."""
        try:
            with self.connect(**self.connect_arguments, autocommit=True) as probe_connection:
                probe_connection.execute("SELECT 1")
        except psycopg.Error as error:  # a rejection, such as too many connections, is a response
            return not isinstance(error, ConnectionTimeout)
        return True


def create_engine(url: sa.URL, timeout_seconds: float) -> sa.Engine:
    """Return an engine for `url` whose connections probe the server after `timeout_seconds`."""
    url = url.set(query={"client_encoding": "utf8"} | TIMEOUTS | dict(url.query))
    engine = sa.create_engine(url, pool_pre_ping=True)

    @sa.event.listens_for(engine, "do_connect")
    def connect(
        _: object, __: object, ___: object, arguments: dict[str, Any]
    ) -> WatchdogConnection:
        # PgBouncer's transaction mode loses prepared statements.
        connection = WatchdogConnection.connect(**arguments, prepare_threshold=None)
        connection.connect_arguments = dict(arguments)
        connection.timeout_seconds = timeout_seconds
        if connection.info.parameter_status("server_encoding") == "SQL_ASCII":
            connection.close()
            raise UnavailableError(
                f"The database {url.database} has the encoding SQL_ASCII, which leaves the "
                "character set undefined. Use one made by: CREATE DATABASE name ENCODING 'UTF8' "
                "TEMPLATE template0"
            )
        return connection

    return engine
