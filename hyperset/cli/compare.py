"""`hyperset compare`."""

from statistics import mean, stdev
from typing import TYPE_CHECKING, Annotated

import typer

from hyperset.cli import options
from hyperset.cli.output import create_stderr_progress, print_blocks, print_json, stdout_console
from hyperset_core.errors import InputError
from hyperset_core.evaluation.summary import format_count
from hyperset_core.options import Device, Negatives, SplitBy
from hyperset_training import require_installed

if TYPE_CHECKING:
    from hyperset_core.data.hypergraph import PairHypergraph
    from hyperset_training.baselines.compare_nodes import NodeComparison
    from hyperset_training.baselines.results import ComparisonResult
    from hyperset_training.run import TrainingRun

DEFAULT_EPOCH_COUNT = 200
DEFAULT_SEED_COUNT = 3
SPLIT_NOTES = {
    "rolling-origin": "The folds are rolling-origin: each tests on one of the latest periods, "
    "after training on everything before it.",
    "distinct-pairs": "Pairs repeat, and the split is not by time, so all copies of a pair are "
    "held out together. These figures are for new pairs only.",
}


def compare_models(
    name: options.HypergraphName,
    models: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="The models to run, or all.", show_default="a fast subset"
        ),
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="The number of seeds to average over.",
            show_default=f"{DEFAULT_SEED_COUNT}, or 1 with rolling-origin folds",
        ),
    ] = None,
    protocol: Annotated[
        list[Negatives] | None,
        typer.Option(
            help="Pairs: the negative sampling strategy. Repeatable.", show_default="matched"
        ),
    ] = None,
    split: Annotated[
        SplitBy | None,
        typer.Option(
            help="time tests on rolling-origin folds.",
            show_default="time, if every pair or node has one",
        ),
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Pairs: training epochs of the published networks.",
            show_default=str(DEFAULT_EPOCH_COUNT),
        ),
    ] = None,
    labelled: Annotated[
        list[float] | None,
        typer.Option(
            min=0,
            max=1,
            metavar="FRACTION",
            help="Nodes: train on a random fraction of the labels. Repeatable.",
            show_default="the split that train uses",
        ),
    ] = None,
    device: options.DeviceOption = Device.AUTO,
    as_json: options.JsonFlag = False,
) -> None:
    """Compare the models with baselines, on the same splits. Nothing is published."""
    from hyperset_core.data.hypergraph import PairHypergraph
    from hyperset_core.store.catalog import load_graph

    require_installed()
    graph, _ = load_graph(options.open_store(), name)
    # These import torch, which takes seconds, so `name` is validated first.
    from hyperset_training.baselines.compare_nodes import NodeComparison
    from hyperset_training.baselines.pair_splits import ComparisonSplitter
    from hyperset_training.run import TrainingRun

    model_names = _parse_model_names(models)
    comparison = None
    split_method: str | None
    if isinstance(graph, PairHypergraph):
        if labelled:
            raise InputError(f"--labelled is for nodes, and {name} holds pairs.")
        splitter = ComparisonSplitter(graph, split)
        split_method, notes, metric_name = splitter.method, splitter.notes, "AUC"
    else:
        if protocol or epochs:
            raise InputError(f"--protocol and --epochs are for pairs, and {name} holds nodes.")
        comparison = NodeComparison(graph, list(dict.fromkeys(labelled or ())), split)
        split_method, notes = comparison.split_method, comparison.notes
        metric_name = comparison.metric_name.replace("accuracy", "Accuracy")
    if split_method in SPLIT_NOTES:
        notes.append(SPLIT_NOTES[split_method])
    is_rolling = split_method == "rolling-origin"
    seeds = seeds or (1 if is_rolling else DEFAULT_SEED_COUNT)
    with create_stderr_progress(transient=True) as progress:
        run = TrainingRun.from_seed(0, device, progress)
        if isinstance(graph, PairHypergraph):
            results = _compare_pair_models(graph, model_names, protocol, split, epochs, seeds, run)
        else:
            assert comparison
            results = _compare_node_models(comparison, model_names, seeds, run)
    if as_json:
        print_json({"name": name, "figure": metric_name, "split": split_method, "results": results})
        return
    runs = format_count(seeds, "seed")
    if is_rolling:
        runs = f"{format_count(len(results[0].figures) // seeds, 'fold')} and {runs}"
    stdout_console.print(f"{metric_name} on held-out data: the mean ± deviation over {runs}.")
    print_blocks([build_results_table(results), *notes])


def _parse_model_names(text: str | None) -> list[str]:
    """Return the distinct comma-separated names in `text`, in lower case and in order."""
    if not text:
        return []
    return list(dict.fromkeys(name.strip().lower() for name in text.split(",")))


def _compare_pair_models(
    graph: PairHypergraph,
    model_names: list[str],
    protocols: list[Negatives] | None,
    split_by: SplitBy | None,
    epoch_count: int | None,
    seed_count: int,
    run: TrainingRun,
) -> list[ComparisonResult]:
    """Return one result per model and protocol. An empty argument selects its default."""
    from hyperset_training.baselines import compare_pairs

    model_names = ["paper-sx" if name == "paper" else name for name in model_names]
    if model_names == ["all"]:
        model_names = list(compare_pairs.MODELS)
    results = compare_pairs.compare_models(
        graph,
        model_names or compare_pairs.DEFAULT_MODELS,
        list(dict.fromkeys(protocols or [Negatives.MATCHED])),
        range(seed_count),
        run,
        epoch_count or DEFAULT_EPOCH_COUNT,
        split_by,
    )
    return list(results.values())


def _compare_node_models(
    comparison: NodeComparison, model_names: list[str], seed_count: int, run: TrainingRun
) -> list[ComparisonResult]:
    """Return one result per model and condition. Empty `model_names` select the default ones."""
    from hyperset_core.settings import load_settings

    if model_names == ["all"]:
        model_names = comparison.list_applicable_models()
    results = comparison.compare_models(
        model_names or comparison.list_default_models(),
        range(seed_count),
        run,
        load_settings().text_encoder,
    )
    return list(results.values())


def build_results_table(results: list[ComparisonResult]) -> list[list[str]]:
    """Return a header and one row per model: each condition's metric, and the mean duration.

    The duration is in seconds, for one fit and its evaluation.
    """
    conditions = list(dict.fromkeys(result.condition for result in results))
    table = [["model", *conditions, "seconds"]]
    for model_name in dict.fromkeys(result.model for result in results):
        model_results = [result for result in results if result.model == model_name]
        cells = dict.fromkeys(conditions, "")
        for result in model_results:
            cells[result.condition] = format_mean_and_stdev(result.figures)
        mean_seconds = mean(seconds for result in model_results for seconds in result.seconds)
        table.append([model_name, *cells.values(), f"{mean_seconds:.1f}"])
    return table


def format_mean_and_stdev(values: list[float]) -> str:
    """Return the mean of `values` and, if there are several, their deviation, as percentages."""
    text = f"{100 * mean(values):.1f}"
    if len(values) > 1:
        text += f" ± {100 * stdev(values):.1f}"
    return text
