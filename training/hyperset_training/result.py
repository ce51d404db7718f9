"""The results of training."""

from dataclasses import dataclass

from hyperset_core.bundle.format import Bundle
from hyperset_core.bundle.manifest import (
    ClassifierSettings,
    MatcherMetrics,
    MatcherSettings,
    NodeFitMetrics,
)
from hyperset_training.report.details import NodeDetails, PairDetails


@dataclass(frozen=True)
class MatcherFitResult:
    bundle: Bundle
    settings: MatcherSettings  # `settings` and `metrics` are also in the manifest of `bundle`
    metrics: MatcherMetrics
    details: PairDetails
    notes: list[str]


@dataclass(frozen=True)
class ClassifierFitResult:
    bundle: Bundle
    settings: ClassifierSettings
    metrics: NodeFitMetrics
    details: NodeDetails
    notes: list[str]


type FitResult = MatcherFitResult | ClassifierFitResult
