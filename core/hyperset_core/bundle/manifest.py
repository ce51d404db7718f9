"""The manifest of a bundle: its settings, data counts, calibration and metrics.

Field names are stored in released bundles, and must not change.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, model_validator

from hyperset_core.data.hypergraph import Side
from hyperset_core.data.schema import TableSchema
from hyperset_core.evaluation.metrics import (
    IMBALANCE_THRESHOLD,
    Estimate,
    NodeMetrics,
    PairMetrics,
    RankMetrics,
)
from hyperset_core.evaluation.multilabel_metrics import MultilabelMetrics
from hyperset_core.evaluation.regression_metrics import RegressionMetrics
from hyperset_core.evaluation.repeats import SubsetMetrics
from hyperset_core.features.encoder import Modality
from hyperset_core.options import ColumnType, Negatives, SplitBy, Task

FORMAT_VERSION = 2

# The display names of a matcher's baselines.
COOCCURRENCE = "co-occurrence"
FREQUENCY_LOOKUP = "frequency lookup"
NEAREST_NEIGHBORS = "nearest neighbours"

type SplitEstimates = dict[str, dict[str, Estimate]]  # by split name, then by metric name


class Calibration(BaseModel):
    """A pair's logit becomes `scale * logit + shift`. A node's is a weighted sum over `heads`."""

    scale: float = 1
    shift: float = 0
    heads: list[float] = []
    unlinked_heads: list[float] = []  # the weights for a new node with features but no links
    rank_scale: float | None = None  # multiplies the logits when candidates are ranked
    # For each side, the fraction of holdout sets that also occur in the training data.
    known_shares: tuple[float, float] = 0.5, 0.5
    # By the side of the ranked sets, the weight of each term of `set_prior`. A side that is absent
    # is ranked by `rank_scale`, `known_shares` and the sets' counts.
    rank_weights: dict[Side, dict[str, float]] = {}


class TuningResult(BaseModel):
    """The result of a hyperparameter search. Its scores are on validation data."""

    trials: int
    usual: float  # the score of the default hyperparameters
    best: float
    changed: dict[str, int | float]


@dataclass(frozen=True)
class HyperedgeLayout:
    """The hyperedges that the layers read, in the paper's model and in any model of format 1.

    A count of 0 disables that type of hyperedge.
    """

    layers: int
    views: list[tuple[int, int]]  # the slices of an embedding that get kNN and cluster hyperedges
    members: int  # k, the number of members per hyperedge
    clusters: int  # cluster hyperedges per node and view
    neighbours: int  # k, the number of members per hyperedge for the graph-neighbor hyperedge
    hyperedges: int  # the maximum number of input hyperedges read per node, smallest first
    similar: int  # links to the nodes with the most similar features, for the input layer

    @property
    def sizes_by_type(self) -> dict[str, tuple[int, int]]:
        """(hyperedges per node, members per hyperedge) for each enabled type of hyperedge."""
        sizes = {"neighbours": (1, self.neighbours), "hyperedges": (self.hyperedges, self.members)}
        for view_index in range(len(self.views)):
            sizes[f"nearest{view_index}"] = (1, self.members)
            sizes[f"clusters{view_index}"] = (self.clusters, self.members)
        return {hyperedge_type: counts for hyperedge_type, counts in sizes.items() if all(counts)}


class ModelSettings(BaseModel, extra="allow"):
    """The settings that are read from a bundle. Training hyperparameters are extra fields."""

    seed: int
    tuning: TuningResult | None = None


@dataclass(frozen=True)
class PairCostModel:
    """The approximate inference time of a pair, as microseconds per unit of each term."""

    pair: float  # per pair
    member: float  # per member of either set
    cell: float  # per member pair: one left member with one right member
    reach: int  # the maximum number of attended members per set, which form the member pairs
    padded: bool = False  # whether all sets of a sub-batch are padded to the largest one


class MatcherSettings(ModelSettings):
    layers: str
    negatives: Negatives
    split: SplitBy
    latest_time: float | None = None  # of the training events, as `parse_event_times` returns it
    refit: bool
    sides: list[str]
    features: bool  # whether node features were supplied for training
    described_by: list[str] = []  # the content sources selected on validation: ids, text, features
    text_encoder: str | None = None
    cold_sides: list[Side] = []  # the sides that can be scored without any known node
    half_life: float | None = None  # of the score's decayed counts, in records; None for no decay
    reads_shared_ids: bool = False  # whether a score reads which ids are in both sets of the pair
    work: PairCostModel = PairCostModel(pair=3, member=0.7, cell=0.15, reach=32)


class ClassifierSettings(ModelSettings):
    hops: int  # 0 if the model reads no links, which occurs only in format 1
    best_epoch: int
    shape: HyperedgeLayout | None = None
    branches: dict[str, float] = {}  # the weight of each ensemble member selected on validation
    # The DHGNN paper's mechanisms in the selected members; None if they were not recorded.
    mechanisms: list[str] | None = None
    cost: float = 100  # the approximate inference time of a new node, in microseconds
    edge_types: dict[str, int] = {}  # the index of each type; the rarest types share one index
    directed: bool = False
    text_encoder: str | None = None
    split_by: str | None = None  # the date or group column that selected the holdout nodes
    modalities: list[Modality]
    kinds: list[tuple[str, ColumnType]]  # a list, as the columns' order matters


class Comparison(BaseModel):
    """The metric of this version and of the then live `version`, on examples new to both."""

    version: int
    live: float = Field(validation_alias=AliasChoices("live", "theirs"))
    new: float = Field(validation_alias=AliasChoices("new", "ours"))
    examples: int


class Metrics(BaseModel, extra="allow"):
    """Holdout metrics of the exported model, measured before any refit."""

    # The metric that is tested against `chance_level`, its mean on shuffled labels.
    ranking_metric: ClassVar[str] = "AUC"
    chance_level: ClassVar[float] = 0.5

    # The second alias, here and in `Comparison`, is the key in bundles of the first release.
    comparison: Comparison | None = Field(
        default=None, validation_alias=AliasChoices("comparison", "contest")
    )
    validation: dict[str, Estimate] = {}  # by metric name
    chance_errors: dict[str, float] = {}  # by split, `ranking_metric`'s error on shuffled labels


class SuggestionRecall(BaseModel):
    """Recall@10 of the members removed from a holdout set, for the model and the baselines."""

    side: str
    partial: bool  # whether the query has half of the set, in addition to the other side
    queries: int
    model: float
    cooccurrence: float
    popularity: float
    ridge: float | None = None
    lookup: float | None = None
    neighbors: float | None = None


class QueryMetrics(BaseModel):
    """Metrics for one type of query. If all examples are negative, only `mean_score` is set."""

    examples: int
    mean_score: float  # with positives and negatives weighted equally
    auc: float | None = None
    calibration_error: float | None = None


class MatcherMetrics(Metrics):
    model: PairMetrics
    baseline: PairMetrics  # co-occurrence
    lookup: PairMetrics | None = None
    neighbors: PairMetrics | None = None
    random_split_baseline: PairMetrics | None = None  # set only beside a split by time
    distinct_split_baseline: PairMetrics | None = None  # the same, with repeats removed
    # By method, then by "repeated" and "new". Empty if no test pair repeats a training pair.
    recurrence: dict[str, dict[str, SubsetMetrics]] = {}
    test_pairs: int
    test_negatives: int
    test_non_matches: int = 0  # the negatives that have the label 0 in the data
    suggestions: list[SuggestionRecall]
    ranking: RankMetrics | None = None
    queries: dict[str, QueryMetrics] = {}  # by query type, on validation examples

    @property
    def baselines(self) -> dict[str, PairMetrics]:
        """The metrics of each baseline that was run, by display name."""
        baselines = {
            COOCCURRENCE: self.baseline,
            FREQUENCY_LOOKUP: self.lookup,
            NEAREST_NEIGHBORS: self.neighbors,
        }
        return {name: metrics for name, metrics in baselines.items() if metrics}


class LabelCounts(BaseModel):
    train: int
    val: int
    test: int
    unused: int  # excluded by the user's split
    unanswerable: int  # with no feature or link


class PeriodDifficulty(BaseModel):
    """One baseline's `ranking_metric`, which shows how much harder the test period is."""

    latest_time: float  # of the test nodes
    test: Estimate
    reference: Estimate  # on a random split of the training period


class _NodeFitMetrics(Metrics):
    """The fields that the metrics of every node task have."""

    measured_on: Literal["test", "val"]  # val where the data's split has no test labels
    nodes: LabelCounts
    refitted: bool
    is_test_generated: bool | None = None  # False if the user marked it; None if not recorded
    period_difficulty: PeriodDifficulty | None = None  # set only beside a split by time

    @property
    def evaluated_node_count(self) -> int:
        return self.nodes.test or self.nodes.val


class ClassifierMetrics(_NodeFitMetrics):
    task: Literal["multiclass"] = "multiclass"
    model: NodeMetrics
    logistic_regression: NodeMetrics
    label_propagation: NodeMetrics | None = None  # None where the nodes have times
    boosted_trees: NodeMetrics | None = None
    group_means: NodeMetrics | None = None
    commonest_class: float  # the accuracy of always predicting the most frequent class
    class_sizes: dict[str, int]  # counted over the evaluated nodes
    neighbour_recalls: dict[str, float] = {}  # of format 1's approximate searches
    weak: bool
    is_validation_imbalanced: bool = False  # whether one class makes accuracy uninformative

    @property
    def is_imbalanced(self) -> bool:
        """Whether one class is so frequent that accuracy is uninformative."""
        return self.commonest_class >= IMBALANCE_THRESHOLD and self.model.auc is not None

    @property
    def baselines(self) -> dict[str, NodeMetrics]:
        """The metrics of each baseline that was run, by display name."""
        baselines = {
            "logistic regression": self.logistic_regression,
            "label propagation": self.label_propagation,
            "boosted trees": self.boosted_trees,
            "group means": self.group_means,
        }
        return {name: metrics for name, metrics in baselines.items() if metrics}


class MultilabelFitMetrics(_NodeFitMetrics):
    task: Literal["multilabel"] = "multilabel"
    model: MultilabelMetrics
    baselines: dict[str, MultilabelMetrics]  # by display name
    class_sizes: dict[str, int]  # the evaluated nodes that have each label


class RegressionFitMetrics(_NodeFitMetrics):
    ranking_metric = "rank correlation"
    chance_level = 0.0

    task: Literal["regression"] = "regression"
    model: RegressionMetrics
    baselines: dict[str, RegressionMetrics]  # by display name


type NodeFitMetrics = ClassifierMetrics | MultilabelFitMetrics | RegressionFitMetrics


class Refresh(BaseModel):
    """The provenance of a version that has the weights of `trained_version` and newer tables."""

    trained_version: int
    trained_revision: int
    trained_counts: dict[str, int]
    # The revision at which the hypergraph was read, if the tables exclude a corrupt batch. They
    # reflect the deletions up to it, but only the records up to the manifest's `revision`.
    read_revision: int | None = None
    is_imported: bool = False  # if true, `trained_version` is a version number of another model


class FeatureSource(BaseModel):
    """The stored hypergraph that supplied the node features of one side of a set matcher."""

    name: str
    uid: str
    revision: int


class _Manifest(BaseModel):
    format: int = FORMAT_VERSION
    architecture: str
    hypergraph: str = ""
    revision: int = 0  # of the hypergraph, when the bundle's tables were computed
    counts: dict[str, int] = {}  # of the hypergraph's nodes, edges, hyperedges and labels
    table_schema: TableSchema = TableSchema()
    calibration: Calibration = Calibration()
    refresh: Refresh | None = None  # None for a trained version
    options: dict[str, Any] | None = None  # the explicit training options; None if not recorded

    @property
    def trained_revision(self) -> int:
        """The revision of the hypergraph on which the weights were trained."""
        return self.refresh.trained_revision if self.refresh else self.revision

    @property
    def trained_counts(self) -> dict[str, int]:
        """The `counts` of the hypergraph on which the weights were trained."""
        return self.refresh.trained_counts if self.refresh else self.counts

    @property
    def source_version(self) -> int | None:
        """The version of the same model whose weights a refresh copied. None for any other."""
        if self.refresh and not self.refresh.is_imported:
            return self.refresh.trained_version
        return None


class MatcherManifest(_Manifest):
    kind: Literal["catsetmat"] = "catsetmat"
    settings: MatcherSettings
    metrics: MatcherMetrics | None = None  # None until the bundle has been evaluated
    feature_sources: dict[Side, FeatureSource] = {}  # empty unless the features were stored

    @property
    def split_name(self) -> str:
        """How the pairs that `metrics` were measured on were selected."""
        return "by time" if self.settings.split == SplitBy.TIME else "random"

    @property
    def split_estimates(self) -> SplitEstimates:
        """The metrics that decide promotion."""
        metrics = self.metrics
        if not metrics:
            return {}
        splits = {"validation": metrics.validation} if metrics.validation else {}
        return splits | {"test": {"AUC": Estimate(metrics.model.auc, metrics.model.auc_error)}}


class ClassifierManifest(_Manifest):
    kind: Literal["dhgnn"] = "dhgnn"
    settings: ClassifierSettings
    metrics: NodeFitMetrics | None = None

    @model_validator(mode="after")
    def _add_column_types_to_schema(self) -> Self:
        """Complete `table_schema` from `settings.kinds`, as a released bundle has no schema."""
        type_schema = TableSchema.from_column_types(dict(self.settings.kinds))
        self.table_schema = self.table_schema.fill_from(type_schema)
        return self

    @property
    def task(self) -> Task:
        return self.table_schema.task or Task.MULTICLASS

    @property
    def positive_class(self) -> str | None:
        """The class that the thresholds are for. A released bundle has it only in its metrics."""
        if isinstance(self.metrics, ClassifierMetrics):
            return self.table_schema.positive_class or self.metrics.model.rare_class
        return None

    @property
    def split_estimates(self) -> SplitEstimates:
        """The metrics that decide promotion. Labels that the user marked `test` are excluded."""
        metrics = self.metrics
        if not metrics:
            return {}
        splits = {"validation": metrics.validation} if metrics.validation else {}
        if metrics.measured_on == "val":
            return splits or {"validation": metrics.model.estimates}
        if self._is_test_generated(metrics):
            splits["test"] = metrics.model.estimates
        return splits

    @property
    def split_name(self) -> str:
        """How the nodes that `metrics` were measured on were selected."""
        if self.settings.split_by:
            return f"by {self.settings.split_by}"
        metrics = self.metrics
        if metrics and metrics.measured_on == "val":
            return "validation"
        return "random" if metrics and self._is_test_generated(metrics) else "from data"

    def _is_test_generated(self, metrics: NodeFitMetrics) -> bool:
        """Return whether training, and not the user, selected the test nodes of `metrics`."""
        if metrics.is_test_generated is not None:
            return metrics.is_test_generated
        # A refit implies a generated validation split. A generated test split has its size.
        is_random_split = metrics.refitted and metrics.nodes.val == metrics.nodes.test
        return is_random_split or bool(self.settings.split_by)


type Manifest = MatcherManifest | ClassifierManifest

MANIFEST_ADAPTER = TypeAdapter[Manifest](Annotated[Manifest, Field(discriminator="kind")])
