"""The time and memory of each command on one data set, as a table column."""

from pathlib import Path

from benchmarks.installation import HYPERSET, CommandResult, Installation, ResultTable
from benchmarks.load import start_server

NEW_NODES_ROW = "`classify` as many new nodes"

type Column = dict[str, str]


def join_columns(columns: dict[str, Column]) -> ResultTable:
    rows = dict.fromkeys(row for column in columns.values() for row in column)
    return [
        ["", *columns],
        *([row, *(column.get(row, "") for column in columns.values())] for row in rows),
    ]


def _measure_import(
    installation: Installation, postgres: str, name: str, files: list[object]
) -> Column:
    column = {
        "`import`, SQLite": str(installation.run_hyperset("import", name, "--replace", *files))
    }
    if postgres:
        postgres_installation = Installation(installation.directory, postgres)
        postgres_installation.run_hyperset("db", "upgrade")
        column["`import`, Postgres"] = str(
            postgres_installation.run_hyperset("import", "benchmark", *files)
        )
        postgres_installation.run_hyperset("delete", "benchmark", "--yes")
    return column


def _measure_startup(installation: Installation, trained: CommandResult) -> Column:
    versions = installation.run_hyperset(
        "models", "show", trained.result["model"], "--json"
    ).result["details"]
    measurements = []
    for workers in (1, 2):
        command = f"{HYPERSET} serve --workers {workers} --port {{port}}"
        with start_server(command, "/health/ready", installation.env) as server:
            measurements.append((server.seconds_to_ready, server.measure_memory_gb()))
    return {
        "bundle": f"{versions[0]['size'] / 1e9:.2f} GB",
        "`serve`, to ready": "{:.1f} s, {:.2f} GB".format(*measurements[0]),
        "with a second worker": "{:.1f} s, {:.2f} GB".format(*measurements[1]),
    }


def measure_pair_commands(
    installation: Installation, postgres: str, name: str, file: Path
) -> Column:
    column = _measure_import(installation, postgres, name, ["--pairs", file])
    trained = installation.run_hyperset("train", "catsetmat", name, "--json")
    metrics = trained.result["metrics"]
    output = installation.directory / "output.csv"
    column["`train`"] = str(trained)
    column["AUC / co-occurrence's"] = " / ".join(
        f"{100 * metrics[method]['auc']:.1f}" for method in ("model", "baseline")
    )
    column["`export`"] = str(installation.run_hyperset("export", name, "--pairs", output))
    scores = installation.directory / "scores.csv"
    column["`score` every pair"] = str(
        installation.run_hyperset("score", name, "--pairs", output, "-o", scores)
    )
    return (
        column
        | installation.run_module("latencies", name, file).result
        | _measure_startup(installation, trained)
    )


def measure_new_nodes(
    installation: Installation, name: str, directory: Path, vectors: list[object]
) -> str:
    output = installation.directory / "classes.parquet"
    return str(
        installation.run_hyperset(
            "classify", name, "--nodes", directory / "new.csv", *vectors, "-o", output
        )
    )


def measure_node_commands(
    installation: Installation, postgres: str, name: str, files: list[object]
) -> Column:
    column = _measure_import(installation, postgres, name, files)
    trained = installation.run_hyperset("train", "dhgnn", name, "--json")
    metrics = trained.result["metrics"]
    output = installation.directory / "output.csv"
    column["`train`"] = str(trained)
    column["accuracy / logistic regression's"] = " / ".join(
        f"{100 * metrics[method]['accuracy']:.1f}" for method in ("model", "logistic_regression")
    )
    export_options = [
        f"--{record_type}={installation.directory / record_type}-out.parquet"
        for record_type in ("nodes", "edges")
    ]
    column["`export`"] = str(installation.run_hyperset("export", name, *export_options))
    column["`classify` the unlabelled"] = str(
        installation.run_hyperset("classify", name, "-o", output)
    )
    if vectors := [file for file in files if str(file).startswith("--vectors")]:
        column[NEW_NODES_ROW] = measure_new_nodes(
            installation, name, installation.directory, vectors
        )
    return (
        column
        | installation.run_module("latencies", name).result
        | _measure_startup(installation, trained)
    )
