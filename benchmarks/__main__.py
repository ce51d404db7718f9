"""Measure Hyperset and its peers side by side. Needs Linux, wrk and benchmarks/requirements.txt."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from benchmarks import commands, fitting, release, serving
from benchmarks.installation import Installation
from benchmarks.tables import publish_table

SECTIONS = "scale-pairs", "scale-nodes", "commands", "training", "serving", "release"


def measure_at_scale(
    graph_type: str, size: int, directory: Path, args: argparse.Namespace
) -> dict[str, commands.Column]:
    """Return the commands' results on `size` generated records, by column title."""
    installation = Installation(directory)
    title = f"{size:,} {graph_type}"
    installation.run_module("generate", graph_type, size, directory)
    files: list[object] = [f"--pairs={directory / 'pairs.jsonl'}"]
    if graph_type == "pairs":
        columns = {
            title: commands.measure_pair_commands(
                installation, args.postgres, graph_type, directory / "pairs.jsonl"
            )
        }
    else:
        files = [f"--{n}={directory / n}.csv" for n in ("nodes", "edges", "hyperedges")]
        files.append(f"--vectors=features={directory / 'features.npy'}")
        columns = {
            title: commands.measure_node_commands(installation, args.postgres, graph_type, files)
        }
    if args.release and size == args.size:
        release_installation = Installation(directory / "release", command=args.release)
        columns["the same, by the release"] = release.measure_at_scale(
            release_installation, graph_type, files, directory
        )
    if not args.keep:
        shutil.rmtree(directory)
    return columns


def run_benchmarks(args: argparse.Namespace, directory: Path) -> None:
    for graph_type in ("pairs", "nodes"):
        section = f"scale-{graph_type}"
        if section in args.only:
            columns: dict[str, commands.Column] = {}
            for size in (args.size // 10, args.size):
                columns |= measure_at_scale(
                    graph_type, size, directory / f"{size}-{graph_type}", args
                )
            publish_table(section, commands.join_columns(columns), args.write)
    installation = Installation(directory / "home")
    trained_marker = installation.directory / "trained"
    files = ["--nodes", args.nodes, "--edges", args.edges]
    needs_models = bool({"training", "serving"} & {*args.only})
    if "commands" in args.only or (needs_models and not trained_marker.exists()):
        columns = {
            "small sets": commands.measure_pair_commands(
                installation, args.postgres, "pairs", args.pairs
            ),
            "large sets": commands.measure_pair_commands(
                installation, args.postgres, "large", args.large_pairs
            ),
            "nodes": commands.measure_node_commands(installation, args.postgres, "nodes", files),
        }
        trained_marker.touch()
        if "commands" in args.only:
            publish_table("commands", commands.join_columns(columns), args.write)
    if "training" in args.only:
        publish_table("training", fitting.compare(installation), args.write)
    if "serving" in args.only:
        publish_table(
            "serving", serving.compare(installation, args.pairs, args.large_pairs), args.write
        )
    # After `commands`, as it grows this process, and a child's peak memory starts at its parent's.
    if "release" in args.only and args.release:
        installations = (
            Installation(directory / "now"),
            Installation(directory / "release", command=args.release),
        )
        table = release.compare(installations, args.pairs, args.large_pairs, files, args.size // 5)
        publish_table("release", table, args.write)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--pairs", type=Path, help="pairs of small sets")
    parser.add_argument("--large-pairs", type=Path, help="pairs of large, uneven sets")
    parser.add_argument("--nodes", type=Path, help="nodes with one vector each, and a split")
    parser.add_argument("--edges", type=Path, help="their edges")
    parser.add_argument("--postgres", default="", metavar="URL", help="a scratch database")
    parser.add_argument("--size", type=int, default=1_000_000, help="of the generated data")
    parser.add_argument("--keep", type=Path, help="keep the trained models here, for the next run")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="such as docs/benchmarks.md")
    parser.add_argument("--release", metavar="COMMAND", help="an earlier release's bin/hyperset")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="for Hyperset")
    args = parser.parse_args()
    os.environ["HYPERSET_DEVICE"] = args.device
    is_scale_only = all(section.startswith("scale") for section in args.only)
    if not (is_scale_only or all((args.pairs, args.large_pairs, args.nodes, args.edges))):
        parser.error(
            "give --pairs, --large-pairs, --nodes and --edges, or run only the scale parts"
        )
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmarks(args, args.keep or Path(temporary_directory))


if __name__ == "__main__":
    main()
