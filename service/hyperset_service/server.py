"""Running the application under uvicorn."""

import gc
import logging
import os
import secrets
import signal
import sys
import tempfile
import threading

import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits

from hyperset_core.errors import HypersetError
from hyperset_core.inference.session import check_device
from hyperset_core.settings import Settings, load_settings
from hyperset_core.store.database import open_database
from hyperset_service import logs
from hyperset_service.access import check_bind_address

DRAIN_SECONDS = 25
FORCED_EXIT_SECONDS = 2
KEEP_ALIVE_SECONDS = 75  # over a load balancer's typical 60, so that the balancer closes first
ADMIN_TOKEN_VARIABLE = "_HYPERSET_ADMIN_TOKEN"  # how the workers inherit the token


def run_server(settings: Settings, host: str, port: int, workers: int) -> None:
    """Serve on `host` and `port` with `workers` processes, until a signal stops the server."""
    # In memory where possible: a mapped file on a full disk would kill the worker that writes it.
    parent_directory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="hyperset-metrics-", dir=parent_directory) as directory:
        os.environ.update(PROMETHEUS_MULTIPROC_DIR=directory, HYPERSET_DEVICE=settings.device)
        # Fail here, with one clear message, and not in each worker.
        check_bind_address(settings, host)
        check_device(settings.device)
        open_database(settings).engine.dispose()
        if not settings.has_keys:
            _create_admin_token(host, port)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # uvicorn raises it again once drained
        uvicorn.run(
            "hyperset_service.server:create_worker_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            http="hyperset_service.connections:StallTimeoutProtocol",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            ws="none",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=DRAIN_SECONDS,
            log_config=logs.LOG_CONFIG,
        )


def _create_admin_token(host: str, port: int) -> None:
    """Generate a token for this run of the server, and print a console link that has it.

    Logs go to stderr and browsers never send a URL's fragment, so no access log has the token.
    """
    token = os.environ[ADMIN_TOKEN_VARIABLE] = secrets.token_urlsafe(32)
    url_host = f"[{host}]" if ":" in host else host
    print(
        "No keys are set. Open the console with this link. Its token works as the admin key "
        f"until the server stops:\n\n    http://{url_host}:{port}/#token={token}\n\n"
        f"For the commands that the console copies, set this in the client's shell:\n\n"
        f"    export HYPERSET_ADMIN_KEY={token}\n",
        flush=True,
    )


def _schedule_forced_exit() -> None:
    """Force an exit after `FORCED_EXIT_SECONDS`, in case a thread is blocked on the database.

    The database rolls back that thread's transaction.
    """
    exit_timer = threading.Timer(FORCED_EXIT_SECONDS, os._exit, [0])
    exit_timer.daemon = True
    exit_timer.start()


def create_worker_app() -> ASGIApp:
    """Tune this process for serving, and return its application."""
    # prometheus_client reads its directory's path on import.
    from hyperset_service.app import create_app

    threadpool_limits(1)  # BLAS threads would compete with the other workers for cores
    sys.setswitchinterval(0.0005)  # how long the event loop waits on a busy thread for the GIL
    try:
        app = create_app(
            load_settings(), os.environ.get(ADMIN_TOKEN_VARIABLE), _schedule_forced_exit
        )
    except HypersetError as error:  # a replacement for a worker that died, with the database down
        logging.getLogger(__name__).error(str(error))
        sys.exit(1)
    # Freeing one large block makes glibc keep its memory, which each run would otherwise fault in.
    bytes(2**24)
    gc.set_threshold(100_000)
    gc.freeze()  # a full collection need not walk the imported modules
    return app
