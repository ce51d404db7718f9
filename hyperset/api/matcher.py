"""The set matcher in Python: fitting it, and its embeddings."""

from __future__ import annotations  # or Jupyter shows no signature that names a late import

from functools import cached_property
from typing import TYPE_CHECKING, Self, Unpack

from hyperset.api.model import Model
from hyperset.api.retrieval import RetrievalMixin
from hyperset.api.scoring import PairScoringMixin
from hyperset.api.sets import Sets, to_set_list
from hyperset.api.validation import (
    get_side_index,
    validate_k,
)
from hyperset.arguments import (
    FileInput,
    MatcherTrainKwargs,
    NodeId,
    NodeSet,
    ReadKwargs,
    TableInput,
)
from hyperset.inputs import check_read_options
from hyperset_core.bundle.manifest import MatcherMetrics
from hyperset_core.data.hypergraph import Side
from hyperset_core.data.ragged import Floats
from hyperset_core.options import MatcherOptions
from hyperset_core.vectors.sets import SetEmbedder
from hyperset_core.vectors.similar import SimilarNode

if TYPE_CHECKING:  # Arrow is imported only to read or write a table
    pass


class SetMatcher(PairScoringMixin, RetrievalMixin, Model):
    """Do two sets belong together? A pair is `{"left": [...], "right": [...]}`, or a frame's row.

    `SetMatcher.fit(pairs)` trains one, `SetMatcher(name)` loads a stored one, and
    `SetMatcher.load(file)` a saved one.
    """

    kind = "catsetmat"

    @classmethod
    def fit(
        cls,
        pairs: TableInput | None = None,
        *,
        left: TableInput | None = None,
        right: TableInput | None = None,
        hif: FileInput | None = None,
        left_features: TableInput | None = None,
        right_features: TableInput | None = None,
        promote_if_better: str | None = None,
        progress: bool = True,
        **options: Unpack[MatcherTrainKwargs],
    ) -> Self:
        """Train on a frame, records, a file or a stored name. Nothing is stored until `publish`.

        `pairs` has the columns left and right, or those that `columns` names. `left` and `right`
        are instead a table for each side, with a row for each member of a record. The features are
        nodes, with their ids. The options are those of `hyperset import` and `hyperset train`.
        """
        from hyperset.api.fitting import fit_model

        inputs = {"pairs": pairs, "left": left, "right": right, "hif": hif}
        features = {"left_features": left_features, "right_features": right_features}
        return cls._from_fit_context(
            fit_model(MatcherOptions, inputs, features, options, promote_if_better, progress)
        )

    @property
    def figures(self) -> MatcherMetrics:
        """What training measured on held-out pairs, as in `figures.model.auc`."""
        return self._predictor.manifest.metrics.model_copy(deep=True)

    def embed(self, sets: Sets, side: Side, **read_options: Unpack[ReadKwargs]) -> Floats:
        """A vector of length 1 for each set, or node, of a side. NaN is nothing to go on."""
        check_read_options(self.embed, read_options)
        side_index = get_side_index(side)
        schema = self._predictor.manifest.table_schema
        set_list = to_set_list(sets, "sets", side, read_options, side, schema=schema)
        return self._embedder.embed_sets(side_index, set_list.sets)

    def similar(
        self, nodes: NodeId | NodeSet, side: Side | None = None, *, k: int = 10
    ) -> list[SimilarNode]:
        """The nodes of the same side whose vectors are nearest to a node's, or a set's."""
        [members] = to_set_list([nodes], "nodes", side, {}).sets
        side_index = None if side is None else get_side_index(side)
        return self._embedder.find_similar_nodes(side_index, members, validate_k(k))

    @cached_property
    def _embedder(self) -> SetEmbedder:
        self._check_has_embeddings()
        return SetEmbedder(self._predictor)
