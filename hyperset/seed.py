"""Seeding an unused store with the two sample models."""

from hyperset.datasets import digits, synthetic_dishes
from hyperset_core.data.statistics import count_elements
from hyperset_core.io.hypergraph_reader import HypergraphReader
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.source import Source
from hyperset_core.options import ClassifierOptions, MatcherOptions, Promotion, create_training_job
from hyperset_core.publisher import Publisher
from hyperset_core.settings import load_settings
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.catalog import has_been_used
from hyperset_core.store.database import Database
from hyperset_training import require_installed


def seed_store(database: Database) -> bool:
    """Train and publish the sample models. Return False, and store nothing, if `database` is used.

    Nothing is stored until both are trained, so an interrupted call can be repeated.
    """
    if has_been_used(database):
        return False
    require_installed()
    from hyperset_training.fit import fit_hypergraph

    trained_samples = {}
    for name, input_name, records, options_type in (
        ("dishes", "pairs", synthetic_dishes(), MatcherOptions),
        ("digits", "nodes", digits(), ClassifierOptions),
    ):
        graph, _ = HypergraphReader().read_graph({input_name: Source(records)}, ImportOptions())
        job = create_training_job(options_type, {"device": "cpu"})
        trained_samples[name] = graph, fit_hypergraph(graph, job).bundle
    if has_been_used(database):
        return False
    for name, (graph, bundle) in trained_samples.items():
        entry = save_hypergraph(database, name, graph)
        manifest = bundle.manifest
        manifest.hypergraph = name
        manifest.revision = entry.revision
        manifest.options = {}
        manifest.counts = count_elements(graph)
        publisher = Publisher(
            database, load_settings(), name, manifest.kind, Promotion.UNLESS_WORSE
        )
        publisher.publish(bundle, entry.uid)
    return True
