"""Training on a hypergraph, and publishing the result as a model version."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rich.progress import Progress

from hyperset.reused_options import read_live_options, select_reused_options
from hyperset_core.bundle.manifest import FeatureSource, Manifest, MatcherManifest
from hyperset_core.data.hypergraph import SIDES, Hypergraph, NodeHypergraph
from hyperset_core.data.ids import format_scalar
from hyperset_core.data.statistics import count_elements
from hyperset_core.errors import ConflictError
from hyperset_core.evaluation.positive_class import assign_positive_class
from hyperset_core.features.dates import set_default_time_zones
from hyperset_core.options import (
    ClassifierJob,
    Device,
    MatcherJob,
    Promotion,
    TrainingJob,
    create_training_job,
    select_reusable_options,
)
from hyperset_core.publisher import Publication, Publisher
from hyperset_core.settings import load_settings
from hyperset_core.store.database import open_database
from hyperset_core.store.hypergraphs import HypergraphEntry
from hyperset_core.store.nodes import load_nodes
from hyperset_core.store.pairs import load_pairs
from hyperset_training import require_installed

if TYPE_CHECKING:
    from hyperset_training.result import FitResult

FEATURE_OPTION_NAMES = ("left_features", "right_features")


@dataclass(frozen=True)
class PublishedFit:
    fit: FitResult
    publication: Publication
    reused_options: Mapping[str, Any]  # of the previous live version


def train_and_publish(
    hypergraph_name: str,
    job: TrainingJob,
    *,
    model_name: str | None = None,
    promotion: Promotion = Promotion.UNLESS_WORSE,
    feature_graph_names: tuple[str | None, str | None] = (None, None),
    should_reuse_options: bool = True,
    report_reused_options: Callable[[Mapping[str, Any]], object] = str,
    progress: Progress | None = None,
) -> PublishedFit | None:
    """Run `job` on a stored hypergraph, and publish the next version of `model_name`.

    `model_name` defaults to `hypergraph_name`. `feature_graph_names` are the stored hypergraphs
    with a set matcher's left and right node features. If `should_reuse_options`, the live version's
    explicit options are the defaults of both, and `report_reused_options` receives those that apply
    before training starts. Under `torchrun`, only rank 0 publishes, and the others return None.
    """
    require_installed()
    settings = load_settings()
    database = open_database(settings)
    model_name = model_name or hypergraph_name
    publisher = Publisher(database, settings, model_name, job.model_type, promotion)
    new_options = dict(job.explicit_options)
    for option_name, graph_name in zip(FEATURE_OPTION_NAMES, feature_graph_names, strict=True):
        if graph_name:
            new_options[option_name] = graph_name
    reused_options = {}
    if should_reuse_options:
        live_options = _select_recorded_options(
            job, read_live_options(database, settings, model_name)
        )
        reused_options = select_reused_options(live_options, new_options)
    if reused_options:
        report_reused_options(reused_options)
    options = reused_options | new_options
    job = create_training_job(job.options_type, options)

    load_stored_graph = load_pairs if isinstance(job, MatcherJob) else load_nodes
    graph, entry = load_stored_graph(database, hypergraph_name)
    (left_features, left_entry), (right_features, right_entry) = (
        load_nodes(database, options[name]) if name in options else (None, None)
        for name in FEATURE_OPTION_NAMES
    )
    result = fit_graph(graph, entry, job, (left_features, right_features), publisher, progress)
    record_feature_sources(result.bundle.manifest, (left_entry, right_entry))

    from hyperset_training import distributed

    if distributed.get_rank() != 0:
        return None
    return PublishedFit(result, publisher.publish(result.bundle, entry.uid), reused_options)


def _select_recorded_options(job: TrainingJob, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `options` that a version of the model type of `job` may pass on."""
    selected_options = select_reusable_options(job.options_type, options)
    if isinstance(job, MatcherJob):
        selected_options |= {
            name: str(options[name]) for name in FEATURE_OPTION_NAMES if options.get(name)
        }
    return selected_options


def record_feature_sources(manifest: Manifest, entries: Sequence[HypergraphEntry | None]) -> None:
    """Record `entries`, those of a matcher's stored left and right features, in `manifest`."""
    if not isinstance(manifest, MatcherManifest):
        return
    for side, option_name, entry in zip(SIDES, FEATURE_OPTION_NAMES, entries, strict=True):
        if entry:
            manifest.options = {**(manifest.options or {}), option_name: entry.name}
            manifest.feature_sources[side] = FeatureSource(
                name=entry.name, uid=entry.uid, revision=entry.revision
            )


def fit_graph(
    graph: Hypergraph,
    entry: HypergraphEntry | None,
    job: TrainingJob,
    features: tuple[NodeHypergraph | None, NodeHypergraph | None],
    publisher: Publisher | None,
    progress: Progress | None,
) -> FitResult:
    """Run `job` on `graph`, and return the result with the data's provenance in its manifest.

    `entry` is that of `graph`, if it is stored. `features` are a set matcher's left and right node
    features. `publisher` may exclude a holdout from training, to compare with the live version.
    """
    set_default_time_zones(graph.schema)
    if isinstance(graph, NodeHypergraph) and isinstance(job, ClassifierJob):
        requested_class = format_scalar(job.options["positive_class"]) or None
        live_manifest = publisher.read_live_manifest() if publisher else None
        graph = assign_positive_class(graph, requested_class, live_manifest)
    training_graph = graph
    if publisher:
        notify = progress.console.print if progress else lambda message: None
        training_graph = publisher.split_holdout(graph, job.options["seed"], notify)

    # torch takes seconds to import, so it is imported after the names have been validated.
    from hyperset_training import distributed
    from hyperset_training.fit import fit_hypergraph

    distributed.initialize_device(Device(job.options["device"]))
    if distributed.broadcast_value(entry) != entry:
        raise ConflictError("The hypergraph changed while the processes read it. Train again.")
    result = fit_hypergraph(training_graph, job, features, progress)
    manifest = result.bundle.manifest
    manifest.counts = count_elements(graph)
    manifest.options = select_reusable_options(job.options_type, job.explicit_options)
    if entry:
        manifest.hypergraph = entry.name
        manifest.revision = entry.revision
    return result
