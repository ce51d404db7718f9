"""The implementation of `fit`: validate its options, read its data, and train."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hyperset.arguments import ImportKwargs
from hyperset.inputs import build_import_options, check_keywords, to_sources
from hyperset.progress import create_progress
from hyperset.train import fit_graph, record_feature_sources
from hyperset_core.data.hypergraph import Hypergraph, NodeHypergraph
from hyperset_core.data.ids import is_valid_name
from hyperset_core.errors import InputError
from hyperset_core.io.source import DELIMITED_SUFFIXES, JSON_SUFFIXES, get_format_suffix
from hyperset_core.options import (
    Device,
    MatcherJob,
    ModelOptionsType,
    Promotion,
    TrainingJob,
    create_training_job,
    get_option_fields,
)
from hyperset_core.publisher import Publisher
from hyperset_core.settings import load_settings
from hyperset_core.store.database import open_database
from hyperset_core.store.hypergraphs import HypergraphEntry
from hyperset_core.store.nodes import load_nodes
from hyperset_core.store.pairs import load_pairs
from hyperset_training import require_installed

if TYPE_CHECKING:
    from hyperset_training.result import FitResult

IMPORT_OPTION_NAMES = ImportKwargs.__optional_keys__
TABLE_SUFFIXES = (*JSON_SUFFIXES, *DELIMITED_SUFFIXES, ".parquet", ".xlsx")
ELIDED_KEYWORDS = ("vectors", "database")  # matrices are large, and a URL may contain a password


@dataclass(frozen=True)
class FitContext:
    """The result of `fit`, with what is needed to serve, report and publish it."""

    fit: FitResult
    device: Device
    call_source: str  # the Python call that repeats the fit
    notes: list[str]  # from reading the data
    entry: HypergraphEntry | None  # of the training data, if it is stored
    unlabeled_ids: list[str]
    promotion_target: tuple[str, Publisher] | None  # for the model named by `promote_if_better`


def fit_model(
    options_type: ModelOptionsType,
    inputs: Mapping[str, Any],
    features: Mapping[str, Any],
    keyword_arguments: Mapping[str, Any],
    promote_if_better: str | None,
    progress: bool,
) -> FitContext:
    """Train the model type of `options_type`, and return the unpublished result.

    `inputs` maps input names, such as "pairs", to data. The first may name a stored hypergraph.
    `features` is empty, or has a set matcher's left and right node features, in that order.
    `keyword_arguments` has the import options and the training options.
    """
    require_installed()
    check_keywords(keyword_arguments, get_option_fields(options_type).keys() | IMPORT_OPTION_NAMES)
    job = create_training_job(options_type, {"device": load_settings().device, **keyword_arguments})
    publisher = _create_publisher(promote_if_better, job) if promote_if_better else None

    import_options = {
        name: value for name, value in keyword_arguments.items() if name in IMPORT_OPTION_NAMES
    }
    notes: list[str] = []
    graph, entry = _load_graph(inputs, import_options, notes)
    side_features: Any = [None, None]
    side_entries: list[HypergraphEntry | None] = [None, None]
    for side_index, (argument_name, data) in enumerate(features.items()):
        if data is not None:
            side_features[side_index], side_entries[side_index] = _load_graph(
                {"nodes": data}, {}, notes, argument_name
            )

    with create_progress(progress) as progress_display:
        for note in notes:
            progress_display.console.print(note, soft_wrap=True)
        result = fit_graph(graph, entry, job, tuple(side_features), publisher, progress_display)
        for note in result.notes:
            progress_display.console.print(note, soft_wrap=True)
    record_feature_sources(result.bundle.manifest, side_entries)
    nodes = graph.nodes if isinstance(graph, NodeHypergraph) else []
    return FitContext(
        fit=result,
        device=Device(job.options["device"]),
        call_source=_format_fit_call(job, {**inputs, **features}, keyword_arguments),
        notes=notes,
        entry=entry,
        unlabeled_ids=[node.name for node in nodes if node.label is None],
        promotion_target=(
            (promote_if_better, publisher) if promote_if_better and publisher else None
        ),
    )


def _create_publisher(model_name: object, job: TrainingJob) -> Publisher:
    """Return a publisher that promotes a version only if it beats `model_name`'s live version."""
    if not isinstance(model_name, str):
        raise InputError(
            "promote_if_better must be the name of the model whose live version to compare with, "
            f"got {model_name!r}."
        )
    settings = load_settings()
    database = open_database(settings)
    return Publisher(database, settings, model_name, job.model_type, Promotion.IF_BETTER)


def _load_graph(
    inputs: Mapping[str, Any],
    import_options: Mapping[str, Any],
    notes: list[str],
    argument_name: str = "",
) -> tuple[Hypergraph, HypergraphEntry | None]:
    """Return the hypergraph of `inputs` and, if it is stored, its entry.

    Appends the reader's notes to `notes`. `argument_name` replaces the name of the only input in
    messages, as "left_features" does for "nodes".
    """
    from hyperset_core.io.hypergraph_reader import HypergraphReader

    (input_name, data), *other_inputs = inputs.items()
    if _is_stored_name(data) and not import_options.get("database"):
        conflicting_names = list(import_options)
        conflicting_names += [name for name, value in other_inputs if value is not None]
        if conflicting_names:
            raise InputError(
                f"{data!r} names stored data, which {conflicting_names[0]} cannot change."
            )
        load_stored_graph = load_pairs if input_name == "pairs" else load_nodes
        graph, entry = load_stored_graph(open_database(load_settings()), data)
        return graph, entry
    if argument_name:
        sources = {input_name: to_sources({argument_name: data}, import_options)[argument_name]}
    else:
        sources = to_sources(inputs, import_options)
    reader = HypergraphReader()
    graph = reader.read_graph(sources, build_import_options(import_options)).graph
    notes += reader.notes
    return graph, None


def _is_stored_name(data: object) -> bool:
    """Return whether `data` is a valid hypergraph name without a table file's suffix."""
    return (
        isinstance(data, str)
        and is_valid_name(data)
        and get_format_suffix(Path(data)) not in TABLE_SUFFIXES
    )


def _format_fit_call(
    job: TrainingJob, inputs: Mapping[str, Any], keyword_arguments: Mapping[str, Any]
) -> str:
    """Return the source of the `fit` call, always with its seed, and with `...` for the data."""
    arguments = [
        f"{name}={data!r}" if _is_stored_name(data) else f"{name}=..."
        for name, data in inputs.items()
        if data is not None
    ]
    for name, value in {**keyword_arguments, "seed": job.options["seed"]}.items():
        arguments.append(f"{name}=..." if name in ELIDED_KEYWORDS else f"{name}={value!r}")
    class_name = "SetMatcher" if isinstance(job, MatcherJob) else "NodeClassifier"
    return f"hyperset.{class_name}.fit({', '.join(arguments)})"
