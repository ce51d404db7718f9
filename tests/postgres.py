"""A temporary Postgres server from the installed binaries, with a Unix socket and no TCP."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import skip_missing_dependency, wait_until


class PostgresServer:
    def __init__(self, directory):
        debian_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        initdb_path = shutil.which("initdb") or next(iter(debian_paths), None)
        if not initdb_path:
            skip_missing_dependency("Postgres")
        self.directory = directory
        self.bin_directory = Path(initdb_path).resolve().parent
        self._user = "nobody" if os.geteuid() == 0 else None  # Postgres refuses to run as root
        if self._user:
            shutil.chown(directory, self._user)
        self._run("initdb", "-U", "hyperset", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")

    def start(self):
        options = f"-k {self.directory} -c listen_addresses= -c fsync=off"
        self._run("pg_ctl", "start", "-l", "log", "-o", options)

    def stop(self):
        if Path(self.directory, "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-m", "immediate")

    @contextmanager
    def pause_processes(self):
        """Suspend all server processes, while their sockets stay open."""
        postmaster_pid = int(Path(self.directory, "data/postmaster.pid").read_text().split()[0])
        os.kill(postmaster_pid, signal.SIGSTOP)
        children_path = Path(f"/proc/{postmaster_pid}/task/{postmaster_pid}/children")
        child_pids = [int(pid) for pid in children_path.read_text().split()]
        try:
            for pid in child_pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in (postmaster_pid, *child_pids):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)

    @contextmanager
    def run_pgbouncer(self):
        """Yield the URL of a PgBouncer in transaction mode, with two server connections."""
        if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
            skip_missing_dependency("PgBouncer")
        Path(self.directory, "users").write_text('"hyperset" ""')
        Path(self.directory, "pool.ini").write_text(
            f"[databases]\n* = host={self.directory}\n"
            f"[pgbouncer]\nunix_socket_dir = {self.directory}\n"
            "listen_port = 6432\nauth_type = trust\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 2\nserver_round_robin = 1\n"
        )
        with subprocess.Popen(
            [program, "pool.ini"], user=self._user, cwd=self.directory
        ) as pgbouncer:
            try:
                wait_until(Path(self.directory, ".s.PGSQL.6432").exists)
                yield f"postgresql://hyperset@/postgres?host={self.directory}&port=6432"
            finally:
                pgbouncer.kill()

    def _run(self, program, *args):
        command = [self.bin_directory / program, "-D", f"{self.directory}/data", *args]
        subprocess.run(
            command, user=self._user, cwd=self.directory, check=True, capture_output=True
        )


@contextmanager
def run_postgres():
    with tempfile.TemporaryDirectory() as directory:
        server = PostgresServer(directory)
        server.start()
        try:
            yield server
        finally:
            server.stop()
