"""The ONNX Runtime sessions of one bundle, which a predictor holds as its `sessions`."""

from collections import Counter
from functools import cached_property

from hyperset_core.bundle.format import ENCODER_ARRAY_NAMES, PORTABLE_GRAPH_NAME, Bundle
from hyperset_core.inference.sentences import SentenceEncoder
from hyperset_core.inference.session import Session, SharedTables
from hyperset_core.options import Device


class BundleSessions:
    """Loads the main graph of `bundle` on `device` at once, and its other graphs on first use."""

    def __init__(self, bundle: Bundle, device: Device) -> None:
        self.device = device
        self._bundle = bundle
        self._tables = SharedTables(bundle.arrays)
        self._auxiliary_sessions: dict[str, Session] = {}
        self.main = Session(bundle.graph, device, self._tables)

    def get_session(self, graph_name: str) -> Session:
        """Return the session of the auxiliary graph `graph_name`, loading it on first use."""
        if graph_name not in self._auxiliary_sessions:
            graph = self._bundle.graphs[graph_name]
            self._auxiliary_sessions[graph_name] = Session(graph, self.device, self._tables)
        return self._auxiliary_sessions[graph_name]

    @cached_property
    def sentence_encoder(self) -> SentenceEncoder:
        """The bundle's sentence encoder, loaded on first use."""
        encoder = SentenceEncoder(self._bundle.arrays, self.device)
        self._auxiliary_sessions["encoder"] = encoder.session
        return encoder

    def load_all_graphs(self) -> None:
        """Load every graph that inference uses, so that no request waits for one to load."""
        for graph_name in self._bundle.graphs.keys() - {PORTABLE_GRAPH_NAME}:
            self.get_session(graph_name)
        if self._bundle.arrays.keys() & ENCODER_ARRAY_NAMES:
            self.sentence_encoder.encode(["warm"])

    @property
    def cpu_operator_counts(self) -> dict[str, int]:
        """By operator type, the number of nodes that the loaded GPU sessions run on the CPU."""
        counts: Counter[str] = Counter()
        for session in (self.main, *self._auxiliary_sessions.values()):
            counts.update(session.cpu_operator_counts)
        return dict(counts)
