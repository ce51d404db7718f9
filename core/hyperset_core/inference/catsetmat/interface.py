"""The interface that the set matching operations depend on, whatever the bundle's format."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import Field

from hyperset_core.bundle.manifest import MatcherManifest, PairCostModel
from hyperset_core.data.ids import RawId
from hyperset_core.data.ragged import Bools, Floats, Ints
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.inference.catsetmat.membership import TrainingPairIndex, UnknownIds
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.predictor import Predictor
from hyperset_core.inference.requests import BipartiteRequest
from hyperset_core.inference.retrieval.records import TrainingRecords
from hyperset_core.inference.vocabulary import StringTable

type Members = Sequence[RawId]
type PairItem = tuple[Members, Members, float]  # left ids, right ids, and the prior's log-odds


class PairPrediction(TypedDict):
    score: Annotated[float | None, Field(description="Null where there is nothing to go on.")]
    unknown_left: list[str]
    unknown_right: list[str]
    in_training: Annotated[
        bool | None,
        Field(description="The model learned from this pair. Null without the admin key."),
    ]
    basis: NotRequired[
        Annotated[Literal["description"], Field(description="Where a side has no known node.")]
    ]


class SetMatcher(Predictor[BipartiteRequest, PairItem, PairPrediction]):
    """A loaded set matching model. This class has no implementation, so a frozen format can
    implement it. A `side` is 0 for left and 1 for right."""

    manifest: MatcherManifest
    cost_model: PairCostModel
    cold_start_mask: Bools  # [sides], true where a content embedding can replace known nodes
    records: TrainingRecords
    record_ids: StringTable  # the user's id of each of `records`, or an empty string
    suggests_for_any_query: bool = False  # even for one with no known node and no usable content

    @property
    @abstractmethod
    def membership(self) -> TrainingPairIndex:
        """The index of the pairs that the model trained on."""

    @abstractmethod
    def compute_content_embeddings(self, unknown_ids: UnknownIds) -> Chunked[Floats | None]:
        """Return `PairBatch.content_embeddings` for sets with these `unknown_ids`, which alternate
        between left and right. Return None if the model reads no content."""

    @abstractmethod
    def compute_logits(self, batch: PairBatch) -> Chunked[Any]:
        """Return [pairs] calibrated logits at a prior of 0.5, with NaN for an unscorable pair."""

    @abstractmethod
    def compute_attention(self, pair: PairBatch) -> tuple[Floats, Floats] | None:
        """Return the [left, right] and [right, left] cross-attention weights of one `pair`,
        averaged over heads. Return None if the model has no attention."""

    @abstractmethod
    def compute_search_vector(self, query: PairBatch, side: int) -> Floats:
        """Return the [dim] embedding of `side` of one pair, to search the other side's sets by."""

    @abstractmethod
    def score_suggestions(
        self,
        query: PairBatch,
        unknown_ids: UnknownIds,
        side: int,
        k: int,
        candidate_ids: Ints | None,
    ) -> Chunked[tuple[Ints, Floats]]:
        """Return nodes to add to `side` of the one pair in `query`, and their probabilities.

        The nodes are `candidate_ids` if that is not None, and otherwise at least `k` retrieved
        ones, if so many exist. `unknown_ids` are those of the pair's left and right set.
        """
