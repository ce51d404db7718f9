"""`hyperset serve`, `keys`, `backup`, `doctor`, `db upgrade` and `db seed`."""

import json
import os
import secrets
import shlex
from pathlib import Path
from typing import Annotated

import typer

from hyperset.cli import options
from hyperset.cli.output import print_json, stdout_console
from hyperset_core.options import Device

KEY_NAMES = "HYPERSET_API_KEY", "HYPERSET_ADMIN_KEY"
# The route and the request fields of an example, by model name.
SAMPLE_REQUESTS: dict[str, tuple[str, dict[str, object]]] = {
    "dishes": ("predict/bipartite", {"pairs": [{"left": ["tomato", "pasta"], "right": ["basil"]}]}),
    "digits": ("classify/nodes", {"nodes": [{"id": "digit-7"}]}),
}


def serve_models(
    host: Annotated[
        str, typer.Option(help="The bind address. Any but loopback requires a key.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The TCP port.")] = 8000,
    workers: Annotated[
        int, typer.Option(min=1, help="The number of processes. Each uses one core.")
    ] = 1,
    device: options.DeviceOption = Device.AUTO,
) -> None:
    """Serve every model's live version over HTTP."""
    from hyperset_core.settings import load_settings
    from hyperset_service.server import run_server

    run_server(load_settings().model_copy(update={"device": device}), host, port, workers)


def create_keys(
    directory: Annotated[
        Path, typer.Argument(envvar="HYPERSET_SECRETS", help="The directory of the key files.")
    ],
    show: Annotated[bool, typer.Option("--show", help="Print the keys, as NAME=VALUE.")] = False,
) -> None:
    """Generate an API key and an admin key, unless the directory has them."""
    from hyperset_core.io.atomic_write import open_atomic

    directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    if os.access(directory, os.W_OK):  # existing keys may be on a read-only mount
        _add_keys_to_gitignore(directory)
    for name in KEY_NAMES:
        key_path = directory / name
        if not key_path.exists():
            with open_atomic(key_path, "wt") as file:
                Path(file.name).chmod(0o600)
                file.write(secrets.token_urlsafe(32))
        if show:
            stdout_console.print(f"{name}={key_path.read_text().strip()}")
    if not show:
        is_flag_like = str(directory).startswith("-")
        argument = shlex.quote(str(directory.absolute() if is_flag_like else directory))
        stdout_console.print(
            f"The keys are in {directory}. A server reads them with HYPERSET_SECRETS={argument}"
        )
        stdout_console.print(f"To see them: hyperset keys {argument} --show")
        stdout_console.print("With Compose: docker-compose run --rm keys keys --show")


def _add_keys_to_gitignore(directory: Path) -> None:
    """List the key files by name, as `directory` may also hold files that git should track."""
    path = directory / ".gitignore"
    lines = path.read_bytes().splitlines() if path.exists() else []
    patterns = [f"/{name}".encode() for name in KEY_NAMES]
    if missing_patterns := [pattern for pattern in patterns if pattern not in lines]:
        path.write_bytes(b"\n".join([*lines, *missing_patterns, b""]))


def write_backup(
    file: Annotated[Path, typer.Argument(help="The output file. It must not exist.")],
) -> None:
    """Back up the SQLite store, with its models. Safe while it is in use."""
    database = options.open_store()
    database.write_backup(file)
    stdout_console.print(
        f"Wrote {file}. To restore, stop the server and copy it into an empty home directory,"
    )
    stdout_console.print("as hyperset.db.")


def run_doctor(as_json: options.JsonFlag = False) -> None:
    """Check the installation, the store and the GPU, and report any problems."""
    from hyperset.cli.doctor import run_checks

    check_results = list(run_checks())
    if as_json:
        print_json({"findings": check_results})
    else:
        for result in check_results:
            stdout_console.print(f"{result.state:<9}{result.subject}: {result.text}")
    if any(result.state == "fault" for result in check_results):
        raise typer.Exit(1)


def upgrade_database() -> None:
    """Create or migrate the schema. Safe to run concurrently."""
    from hyperset_core.settings import load_settings
    from hyperset_core.store.database import Database
    from hyperset_core.store.tables import SCHEMA_REVISION

    database = Database(load_settings())
    previous_revision = database.upgrade()
    status = "is already at" if previous_revision == SCHEMA_REVISION else "is now at"
    stdout_console.print(f"{database.location} {status} schema {SCHEMA_REVISION}.")


def seed_database(
    key: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND", help="A command that prints the API key, for the examples."
        ),
    ] = None,
) -> None:
    """Train the two sample models, unless the store has ever been used."""
    from hyperset.seed import seed_store

    if not seed_store(options.open_store()):
        stdout_console.print("The store has been used, so it was left as it is.")
        return
    stdout_console.print(
        "Stored the models dishes (synthetic) and digits. Once the server is up, try:"
    )
    header = f' -H "X-API-Key: $({key})"' if key else ""
    for model, (route, fields) in SAMPLE_REQUESTS.items():
        body = shlex.quote(json.dumps({"model": model, **fields}))
        stdout_console.print(
            f"curl 127.0.0.1:8000/{route}{header} -H 'Content-Type: application/json' -d {body}"
        )
