"""A store with a live model and its hypergraph, to which tests write new records."""

from dataclasses import replace

from hyperset_core.bundle.manifest import Refresh
from hyperset_core.inference.loader import load_predictor
from hyperset_core.io.posted_deletions import delete_posted_records
from hyperset_core.io.records import write_records
from hyperset_core.monitoring.report import build_report
from hyperset_core.monitoring.scoring import score_new_records
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.catalog import load_graph
from hyperset_core.store.database import Database
from hyperset_core.store.models import publish_bundle, read_model_states


class MonitoredStore:
    """Has `graph` as the hypergraph "g", and `bundle`, which trained on it, as the model "m"."""

    def __init__(self, settings, graph, bundle):
        self.settings = settings
        self.database = Database(settings)
        self.database.upgrade()
        self.entry = save_hypergraph(self.database, "g", graph)
        self._bundle = bundle
        self._publish_version(revision=self.entry.revision)

    def _publish_version(self, **fields):
        manifest = self._bundle.manifest.model_copy(update=fields)
        bundle = replace(self._bundle, manifest=manifest, directory=None)
        publish_bundle(self.database, "m", bundle, hypergraph_uid=self.entry.uid)
        self.version = read_model_states(self.database)["m"].get_version()
        self.predictor = load_predictor(self.database, self.settings, self.version)

    def append_records(self, **records):
        write_records(self.database, "g", records)

    def delete_pairs(self, pairs):
        delete_posted_records(self.database, "g", {"pairs": [{"id": pair["id"]} for pair in pairs]})

    def score_records(self):
        graph = load_graph(self.database, "g").graph
        return score_new_records(self.database, "m", self.predictor, graph)

    def simulate_refresh(self):
        """Score the new records, and publish the same tables at the current revision."""
        verdict = self.score_records()
        refresh = Refresh(
            trained_version=1, trained_revision=self.entry.revision, trained_counts={}
        )
        self._publish_version(
            revision=load_graph(self.database, "g").entry.revision, refresh=refresh
        )
        return verdict

    def build_report(self):
        return build_report(self.database, self.version, self.predictor)
