"""The interface of a node classifier of any bundle format, and its response types."""

from abc import abstractmethod
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import Field

from hyperset_core.bundle.manifest import ClassifierManifest
from hyperset_core.data.hypergraph import Feature, LinkedNode
from hyperset_core.data.ragged import Arrays, Bools, Floats
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.dhgnn.new_nodes import NewNode, NewNodeEncoder
from hyperset_core.inference.predictor import Predictor
from hyperset_core.inference.requests import NodeQuery, NodesRequest
from hyperset_core.inference.vocabulary import Vocabulary
from hyperset_core.tasks import NodeTask

# A row of the model's tables, an id to read from the store, or a new node.
type EncodedNode = int | str | NewNode
# Reads nodes from the store. Its arguments are their ids and the model's hyperedge ids.
type NodeLookup = Callable[[Sequence[str], Container[str]], dict[str, LinkedNode]]


class NodePrediction(TypedDict):
    """The fields depend on the model's task, and are null where the node has no usable input.

    A multiclass model returns `label` and `probabilities`, a multilabel model `labels` and
    `probabilities`, and a regression model `value` and `interval`.
    """

    id: str | None
    label: NotRequired[Annotated[str | None, Field(description="The most probable class.")]]
    labels: NotRequired[
        Annotated[
            list[str] | None,
            Field(description="Those that reach their thresholds, most probable first."),
        ]
    ]
    probabilities: NotRequired[dict[str, float] | None]
    value: NotRequired[float | None]
    interval: NotRequired[
        Annotated[
            Annotated[list[float], Field(min_length=2, max_length=2)] | None,
            Field(description="The bounds of a 90% prediction interval."),
        ]
    ]
    reason: NotRequired[Annotated[str, Field(description="Why the prediction is null.")]]
    unknown_neighbors: NotRequired[list[str]]
    unknown_hyperedges: NotRequired[list[str]]
    unseen_categories: NotRequired[
        Annotated[
            list[str], Field(description="The features whose category the model cannot read.")
        ]
    ]
    missing_features: NotRequired[
        Annotated[list[str], Field(description="The model's features that have no value.")]
    ]
    out_of_range: NotRequired[
        Annotated[list[str], Field(description="The features far outside training's range.")]
    ]


type AblationEffect = Annotated[
    float,
    Field(description="The label's probability, or the value, less what it is without this."),
]


class WeightedHyperedge(TypedDict):
    kind: Annotated[str, Field(description="neighbours, hyperedges, nearest or clusters.")]
    id: str | None
    nodes: Annotated[list[str], Field(description="The other members that were read.")]
    weight: float


class FeatureInfluence(TypedDict):
    name: str
    word: Annotated[
        str | None, Field(description="A word or a group id. Null for the whole column.")
    ]
    effect: AblationEffect
    log_odds: Annotated[float | None, Field(description="Null for a regression model.")]


class Influence(TypedDict):
    kind: Literal["node", "hyperedge"]
    id: str | None
    effect: AblationEffect
    log_odds: float | None
    label: Annotated[str | None, Field(description="Its top class or value, or its members'.")]


class Similar(TypedDict):
    id: str
    label: Annotated[str | None, Field(description="Its most probable class, or its value.")]


class NodeAttributions(TypedDict):
    explained_label: Annotated[
        str | None, Field(description="The label that the effects are on. Null for a value.")
    ]
    features: list[FeatureInfluence]
    neighbors: list[Influence]
    similar: Annotated[list[Similar], Field(description="Stored nodes like it. Not links.")]
    hyperedges: Annotated[
        list[WeightedHyperedge], Field(description="Empty for a model with no attention.")
    ]


class NodeExplanation(NodePrediction, NodeAttributions):
    pass


class NodePredictor(Predictor[NodesRequest, EncodedNode, NodePrediction]):
    """The methods that operations need from a node classifier. It has no implementation."""

    manifest: ClassifierManifest
    task: NodeTask
    classes: list[str]
    nodes: Vocabulary
    hyperedges: Vocabulary
    encoder: NewNodeEncoder
    # The ids in `nodes` that are read from the store, because they may have changed or been
    # deleted. A `StaleNodeTracker` mutates it.
    stale_ids: set[str]

    @abstractmethod
    def encode_query(self, query: NodeQuery) -> EncodedNode:
        """Return `query` as an item. Raise `InputError` if it does not fit the model."""

    @abstractmethod
    def encode_queries(self, queries: Iterable[NodeQuery]) -> Chunked[list[EncodedNode]]:
        """Return an item for each of `queries`. An `InputError` names the index of its query."""

    @abstractmethod
    def fetch_stored_nodes(self, ids: list[str]) -> dict[str, LinkedNode]:
        """Return, by id, those of `ids` that are in the store. This blocks on the database."""

    @abstractmethod
    def encode_stored_node(self, node_id: str, node: LinkedNode) -> int | NewNode:
        """Return the row of `node_id` if `node` has that row's features, or else a new node.

        `node` is from `fetch_stored_nodes`. Raise `InputError` if it does not fit the model.
        """

    @abstractmethod
    def find_unchanged_row(self, node_id: str, features: Mapping[str, Feature]) -> int | None:
        """Return the row of `node_id` if it has `features`, less those that the model lacks."""

    @abstractmethod
    def resolve_stored_duplicate(self, item: EncodedNode) -> EncodedNode:
        """Return the row with the id and features of `item` if it has no links, or else `item`."""

    @abstractmethod
    def find_matching_stored_row(self, item: EncodedNode) -> int | None:
        """Return the row with the id of `item` if no feature of `item` differs, ignoring links."""

    @abstractmethod
    def link_new_nodes(self, items: list[EncodedNode]) -> Chunked[list[EncodedNode]]:
        """Return `items`, with `outputs` set on the new nodes that link to each other."""

    @abstractmethod
    def predict_outputs(self, items: list[EncodedNode]) -> Chunked[Floats]:
        """Return the output rows of `items`, [items, width], NaN where there is no prediction."""

    @abstractmethod
    def embed_nodes(self, items: list[EncodedNode]) -> Floats:
        """Return embeddings as [items, dim], NaN for an unknown node or one with no usable input.

        Raise `InputError` if the bundle's format has no embeddings.
        """

    @abstractmethod
    def build_inputs(self, nodes: list[NewNode]) -> tuple[Arrays, Bools]:
        """Return the portable graph's inputs for `nodes`, and whether each has a usable input.

        Raise `InputError` if the bundle's format has no portable graph.
        """

    @abstractmethod
    def compute_attributions(
        self, item: int | NewNode, label: str | None
    ) -> Chunked[NodeAttributions]:
        """Return what contributed to `label`, or by default to the main output, of `item`.

        `item` must have a prediction. Raise `InputError` if `label` cannot be explained.
        """
