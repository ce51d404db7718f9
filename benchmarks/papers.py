"""Rerun both papers' experiments with `hyperset compare`, and write their tables."""

import argparse
import hashlib
import json
import os
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from benchmarks.installation import Installation, ResultTable
from benchmarks.tables import publish_table
from hyperset.cli.compare import build_results_table
from hyperset_core.batch.request_readers import PairRequestReader
from hyperset_core.data.hypergraph import SIDES
from hyperset_core.io.source import Source
from hyperset_training.baselines import compare_pairs
from hyperset_training.baselines.results import ComparisonResult

MIN_NODE_DEGREES = {"cast-crew": 5, "cast-keywords": 5, "authors-keywords": 1}  # by data set
VARIANTS = "paper-x", "paper-sx", "paper-sxs", "default", "default-sx", "default-sxs"
LABEL_FRACTIONS = 0.02, 0.052, 0.1, 0.2, 0.3, 0.44

type Job = tuple[str, str, str]  # the table, the hypergraph, and the options of `compare`


def list_pair_jobs(name: str, is_full: bool) -> list[Job]:
    """Return a data set's jobs. Without `is_full`, the slow models get fewer splits and epochs."""
    observed_protocols = "--protocol matched --protocol per-fixed"
    random_protocol = "--protocol sized-random"
    fast_models = ",".join(
        [
            *compare_pairs.NODE2VEC_BASELINES,
            *compare_pairs.NEIGHBOR_BASELINES,
            *compare_pairs.HEURISTIC_BASELINES,
        ]
    )
    slow_models = f"{','.join(compare_pairs.SLOW_MODELS)} --epochs {200 if is_full else 10}"
    runs = [
        (f"default,pooled {observed_protocols}", 5),
        (f"default,pooled {random_protocol}", 1),
        (f"default-sx,default-sxs {observed_protocols}", 2),
        (f"{slow_models} {observed_protocols}", 2),
        (f"{slow_models} {random_protocol}", 1),
        (f"{fast_models} {observed_protocols} {random_protocol}", 5),
    ]
    return [
        (name, name, f"--models {options} --split random --seeds {5 if is_full else count}")
        for options, count in runs
    ]


def list_cora_jobs(is_full: bool) -> list[Job]:
    models = "--models default,paper,gcn,gat,hgnn --seeds 10"
    ablations = "default,default-no-layer,static,paper,paper-static,paper-mean"
    sizes = ",".join(f"paper-k{k}" for k in (4, 8, 16, 32, 64, 128))
    return [
        ("cora", "cora", models),
        *(("cora", "cora", f"{models} --labelled {fraction}") for fraction in LABEL_FRACTIONS),
        ("ablations", "cora", f"--models {ablations},{sizes} --seeds {10 if is_full else 4}"),
    ]


def list_multimodal_jobs() -> list[Job]:
    models = "default,static,paper,hgnn,multi-kernel-svm,hypergraph-propagation"
    return [
        ("multimodal", "multimodal", f"--models {models} --labelled 0.02 --labelled 0.2 --seeds 5")
    ]


def write_core(source: Path, min_degree: int, target: Path) -> None:
    """Write the pairs of `source` to `target`, without nodes of degree under `min_degree`."""
    records: list[Any] = [pair for _, pairs in PairRequestReader(Source(source)) for pair in pairs]
    counts = {side: Counter(node for pair in records for node in pair[side]) for side in SIDES}
    core_records = (
        {side: [node for node in pair[side] if counts[side][node] >= min_degree] for side in SIDES}
        for pair in records
    )
    target.write_text("".join(json.dumps(record) + "\n" for record in core_records))


def run_comparison(installation: Installation, job: Job) -> list[ComparisonResult]:
    """Return the results of `job`, which are cached in the installation's directory."""
    _, name, options = job
    file = (
        installation.directory / f"{name}-{hashlib.sha256(options.encode()).hexdigest()[:8]}.json"
    )
    if not file.exists():
        file.write_text(
            installation.run_hyperset("compare", name, *options.split(), "--json").output
        )
    return TypeAdapter(list[ComparisonResult]).validate_python(
        json.loads(file.read_text())["results"]
    )


def draw_curves(results: dict[str, list[ComparisonResult]], path: Path) -> None:
    """Save the first split's learning curves under the matched protocol to `path`."""
    from matplotlib.figure import Figure

    plot = Figure((3.3 * len(results), 5.2), layout="constrained")
    grid = plot.subplots(2, len(results), squeeze=False)
    for (name, data_set_results), (paper_axes, default_axes) in zip(
        results.items(), grid.T, strict=True
    ):
        for result in data_set_results:
            if result.model in VARIANTS and result.condition == "matched":
                axes = paper_axes if "paper" in result.model else default_axes
                curve = result.curves[0]
                axes.plot(
                    [point.step for point in curve],
                    [point.validation for point in curve],
                    label=result.model,
                )
        paper_axes.set(title=name, xlabel="epoch", ylabel="validation AUC")
        default_axes.set(xlabel="step", ylabel="validation loss")
    for axes in grid[:, 0]:
        axes.legend(frameon=False)
    plot.savefig(path, dpi=90)


def run_experiments(args: argparse.Namespace, installation: Installation) -> None:
    installation.env |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # a job a core
    jobs: list[Job] = []
    if args.cora:
        installation.run_hyperset(
            "import", "cora", "--replace", "--nodes", args.cora[0], "--edges", args.cora[1]
        )
        jobs += list_cora_jobs(args.full)
    if args.multimodal:
        installation.run_hyperset("import", "multimodal", "--replace", "--nodes", args.multimodal)
        jobs += list_multimodal_jobs()
    for name, min_degree in MIN_NODE_DEGREES.items():
        if source := getattr(args, name.replace("-", "_")):
            write_core(source, min_degree, installation.directory / "core.jsonl")
            installation.run_hyperset(
                "import", name, "--replace", "--pairs", installation.directory / "core.jsonl"
            )
            jobs += list_pair_jobs(name, args.full)
    tables: dict[str, list[ComparisonResult]] = {}
    with ThreadPoolExecutor(args.jobs) as pool:
        for job, results in zip(
            jobs, pool.map(lambda job: run_comparison(installation, job), jobs), strict=True
        ):
            tables.setdefault(job[0], []).extend(results)
    for name, results in tables.items():
        table: ResultTable = build_results_table(results)
        publish_table(name, table, args.write)
    if args.write and (
        curves := {name: tables[name] for name in MIN_NODE_DEGREES if name in tables}
    ):
        draw_curves(curves, args.write.parent / "images/learning-curves.png")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.papers", description=__doc__)
    for name in MIN_NODE_DEGREES:
        parser.add_argument(f"--{name}", type=Path, metavar="PAIRS")
    parser.add_argument("--cora", type=Path, nargs=2, metavar=("NODES", "EDGES"))
    parser.add_argument("--multimodal", type=Path, metavar="NODES")
    parser.add_argument("--full", action="store_true", help="every split and epoch: many hours")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="run at once")
    parser.add_argument("--keep", type=Path, help="keep results here, to go on from them")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="such as docs/papers.md")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_experiments(args, Installation(args.keep or Path(temporary_directory)))


if __name__ == "__main__":
    main()
