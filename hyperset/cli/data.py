"""`hyperset list`, `show` and `export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hyperset.cli import options
from hyperset.cli.models import open_registry, print_models
from hyperset.cli.output import print_json, print_table, stdout_console
from hyperset.cli.schema_output import format_schema_lines
from hyperset_core.errors import Option
from hyperset_core.evaluation.summary import format_count
from hyperset_core.options import Task

MAX_PRINTED_COUNTS = 5  # classes or edge types

ExportFile = Annotated[Path | None, typer.Option(metavar="FILE", help="An output file.")]


def list_store_contents(as_json: options.JsonFlag = False) -> None:
    """List the stored hypergraphs, and the models."""
    from hyperset_core.store.catalog import list_hypergraph_summaries

    database = options.open_store()
    graphs: list[Any] = list_hypergraph_summaries(database)
    models = open_registry(database).list_models()
    if as_json:
        print_json({"hypergraphs": graphs, "models": models})
        return
    if graphs:
        rows = []
        for graph in graphs:
            counts = [f"{graph[key]:,}" for key in ("revision", "nodes", "edges", "hyperedges")]
            rows.append([graph["name"], graph["kind"], *counts])
        header = ["hypergraph", "kind", "revision", "nodes", "edges", "hyperedges or pairs"]
        print_table(header, rows, text_column_count=2)
    else:
        stdout_console.print("No hypergraph is stored. Start with `hyperset import`.")
    if models:
        stdout_console.print()
        print_models(models)


def show_hypergraph(name: options.HypergraphName, as_json: options.JsonFlag = False) -> None:
    """Describe a stored hypergraph: its sizes, degrees, labels and features."""
    from hyperset.data_store import show_data

    result: Any = show_data(name)
    if as_json:
        print_json(result)
        return
    stdout_console.print(
        f"{name}, revision {result['revision']}, holds {format_graph_size(result)}."
    )
    print_hypergraph(result)


def export_hypergraph(
    name: options.HypergraphName,
    pairs: ExportFile = None,
    nodes: ExportFile = None,
    edges: ExportFile = None,
    hyperedges: ExportFile = None,
    hif: ExportFile = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Write a hypergraph to .jsonl, .csv, .tsv, .parquet or HIF files that import reads back."""
    from hyperset.data_store import run_export
    from hyperset_core.data.hypergraph import NodeHypergraph
    from hyperset_core.io.export import get_import_keywords

    all_paths = {
        "pairs": pairs,
        "nodes": nodes,
        "edges": edges,
        "hyperedges": hyperedges,
        "hif": hif,
    }
    paths = {input_name: path for input_name, path in all_paths.items() if path}
    graph, revision = run_export(name, paths)
    if as_json:
        print_json({"name": name, "revision": revision, "files": paths})
        return
    stdout_console.print(
        f"Wrote revision {revision} of {name} to {', '.join(map(str, paths.values()))}."
    )
    if nodes and isinstance(graph, NodeHypergraph) and (keywords := get_import_keywords(graph)):
        flags = " ".join(options.format_flag(Option(*item)) for item in keywords.items())
        stdout_console.print(f"To keep the columns' types, import it with: {flags}", soft_wrap=True)
    if edges and isinstance(graph, NodeHypergraph) and graph.resolved_edge_attributes.is_directed:
        stdout_console.print("To keep the edges' directions, import them with: --directed")


def format_graph_size(statistics: dict[str, Any]) -> str:
    """Return the number of pairs or nodes in `statistics`, with its noun, as in "3 pairs"."""
    graph_type = statistics["kind"]
    return format_count(statistics[graph_type], graph_type.removesuffix("s"))


def print_hypergraph(statistics: dict[str, Any]) -> None:
    """Print `statistics`, a hypergraph's summary, one field per line."""
    if statistics["kind"] == "pairs":
        _print_pair_statistics(statistics)
    else:
        _print_node_statistics(statistics)
    for line in format_schema_lines(statistics["schema"]):
        _print_field("schema", line)


def _print_pair_statistics(statistics: dict[str, Any]) -> None:
    distinct_pairs = format_count(statistics["distinct_pairs"], "distinct pair")
    _print_field("events", f"{statistics['events']:,}, of {distinct_pairs}")
    _print_time_range(statistics["time"])
    for role in ("left", "right"):
        side = statistics[role]
        name_prefix = "" if side["name"] == role else f"{side['name']}: "
        top_ids = ", ".join(map(repr, side["commonest"]))
        node_count = format_count(side["nodes"], "node")
        _print_field(role, f"{name_prefix}{node_count}, most often {top_ids}")
        _print_distribution("  set size", side["set_size"])
        _print_distribution("  degree", side["degree"])
    if statistics["non_matches"]:
        _print_field("non-matches", f"{format_count(statistics['non_matches'], 'pair')} labelled 0")
    _print_distribution("weight", statistics["weight"])


def _print_time_range(times: dict[str, Any] | None) -> None:
    if times:
        missing_suffix = f", missing on {times['missing']:,}" if times["missing"] else ""
        _print_field("time", f"{times['first']} to {times['last']}{missing_suffix}")


def _print_label_statistics(statistics: dict[str, Any]) -> None:
    task = statistics["task"]
    if task != Task.MULTICLASS:
        _print_field("task", f"{task}, {format_count(statistics['labelled'], 'labelled node')}")
    if values := statistics.get("values"):
        template = "{min:,g} to {max:,g}, median {median:,g}, mean {mean:,g}"
        _print_field("labels", template.format(**values))
    else:
        _print_field("labels", _format_counts(statistics["labels"]))
    _print_distribution("  per node", statistics.get("labels_per_node"))
    if positive_class := statistics["schema"].get("positive_class"):
        _print_field("  positive", repr(positive_class))


def _print_node_statistics(statistics: dict[str, Any]) -> None:
    _print_label_statistics(statistics)
    _print_time_range(statistics["time"])
    split_sizes = [f"{count:,} {split}" for split, count in statistics["splits"].items()]
    _print_field("split", ", ".join(split_sizes) or "none given")
    for name, feature in statistics["features"].items():
        if name in statistics["groups"]:
            continue
        feature_type = f"a vector of {feature['dim']:,}" if feature["dim"] else feature["type"]
        node_count = format_count(feature["nodes"], "node")
        _print_field("feature", f"{name}: {feature_type}, on {node_count}")
    for name, groups in statistics["groups"].items():
        group_count = format_count(groups["groups"], "hyperedge")
        _print_field("group", f"{name}: {group_count}, on {format_count(groups['nodes'], 'node')}")
        _print_distribution("  size", groups["size"])
    direction_suffix = ", directed" if statistics["directed"] else ""
    _print_field("edges", f"{statistics['edges']:,}{direction_suffix}")
    if statistics["edge_types"]:
        _print_field("  types", _format_counts(statistics["edge_types"]))
    _print_distribution("  weight", statistics["weight"])
    _print_field("hyperedges", f"{statistics['hyperedges']:,}")
    if statistics["hyperedge_types"]:
        _print_field("  types", _format_counts(statistics["hyperedge_types"]))
    _print_distribution("  size", statistics["set_size"])
    if statistics["edges"] or statistics["hyperedges"]:
        _print_distribution("degree", statistics["degree"])


def _print_field(title: str, text: str) -> None:
    stdout_console.print(f"  {title:<14}{text}")


def _print_distribution(title: str, distribution: dict[str, float] | None) -> None:
    if distribution:
        template = "{min:,} to {max:,}, median {median:,}, mean {mean:.1f}"
        _print_field(title, template.format(**distribution))


def _format_counts(counts: dict[str, int]) -> str:
    """Return the first `MAX_PRINTED_COUNTS` items of `counts`, and the number of omitted items."""
    items = [f"{name!r} {count:,}" for name, count in counts.items()]
    text = ", ".join(items[:MAX_PRINTED_COUNTS]) or "none"
    if len(items) > MAX_PRINTED_COUNTS:
        text += f" and {len(items) - MAX_PRINTED_COUNTS:,} more"
    return text
