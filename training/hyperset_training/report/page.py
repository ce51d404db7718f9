"""Rendering of the HTML report from its template."""

import json
import platform
from base64 import b64encode
from collections.abc import Iterator
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from hyperset_core.bundle.manifest import (
    ClassifierMetrics,
    MultilabelFitMetrics,
    RegressionFitMetrics,
)
from hyperset_training.report.charts.common import Chart
from hyperset_training.report.charts.multiclass import (
    compute_confusion_matrix,
    plot_multiclass_charts,
)
from hyperset_training.report.charts.multilabel import plot_multilabel_charts
from hyperset_training.report.charts.pairs import plot_pair_charts
from hyperset_training.report.charts.regression import plot_regression_charts
from hyperset_training.report.summary import summarize_fit
from hyperset_training.report.verdict import build_verdict
from hyperset_training.result import FitResult, MatcherFitResult

REPORTED_LIBRARIES = ("hyperset", "torch", "numpy", "scikit-learn")


def _plot_charts(fit: FitResult) -> Iterator[Chart]:
    """Return the charts for the model type and task of `fit`."""
    if isinstance(fit, MatcherFitResult):
        is_paper_model = fit.bundle.manifest.architecture == "paper"
        return plot_pair_charts(fit.details, is_paper_model, fit.metrics.ranking)
    match fit.metrics:
        case ClassifierMetrics():
            return plot_multiclass_charts(fit.details, fit.metrics, fit.settings.best_epoch)
        case MultilabelFitMetrics():
            return plot_multilabel_charts(fit.details, fit.metrics, fit.settings.best_epoch)
        case RegressionFitMetrics():
            return plot_regression_charts(fit.details, fit.metrics, fit.settings.best_epoch)


def render_report(fit: FitResult, title: str, command: str) -> str:
    """Return the HTML report of `fit`. `command` is the command or call that reproduces it."""
    manifest = fit.bundle.manifest
    confusion_matrix = None
    if not isinstance(fit, MatcherFitResult) and isinstance(fit.metrics, ClassifierMetrics):
        confusion_matrix = compute_confusion_matrix(fit.details)
    settings = fit.settings.model_dump(mode="json")
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    versions = [f"Python {platform.python_version()}"]
    versions += (f"{name} {version(name)}" for name in REPORTED_LIBRARIES)
    return environment.get_template("page.html").render(
        title=title,
        manifest=manifest,
        verdict=build_verdict(fit),
        summary=summarize_fit(fit),
        charts=list(_plot_charts(fit)),
        confusion_matrix=confusion_matrix,
        command=command,
        versions=", ".join(versions),
        settings={name: json.dumps(value, ensure_ascii=False) for name, value in settings.items()},
    )
