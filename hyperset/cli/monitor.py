"""`hyperset monitor`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

from hyperset.cli import options
from hyperset.cli.output import format_float, print_blocks, print_json
from hyperset_core.evaluation.summary import SummaryBlock, format_count

if TYPE_CHECKING:
    from hyperset_core.monitoring.report import MonitorReport

MAX_LISTED_FEATURES = 20


def monitor_model(model: options.ModelName = None, as_json: options.JsonFlag = False) -> None:
    """Measure a model on the records stored since its training. Exits 1 if it has degraded."""
    from hyperset.monitoring import monitor

    report = monitor(model)
    if as_json:
        print_json(report)
    else:
        print_blocks(_format_report(report))
    if report["is_degraded"]:
        raise typer.Exit(1)


def _format_report(report: MonitorReport) -> Iterator[SummaryBlock]:
    """Yield the lines and tables that describe `report`."""
    from hyperset_core.monitoring.degradation import format_estimate

    yield (
        f"{report['model']} version {report['version']}, trained {report['age_days']:.1f} days ago "
        f"as version {report['trained_version']}."
    )
    yield (
        f"{format_count(report['new_records'], 'new record')} in {report['hypergraph']} since "
        f"then, of which {report['scored_records']:,} are in the metrics."
    )
    yield [
        ["metric", "at training", "on new records", ""],
        *(
            [
                metric["name"],
                format_estimate(metric["training"]),
                format_estimate(metric["current"]) if metric["current"] else "not measured",
                "degraded" if metric["is_degraded"] else "",
            ]
            for metric in report["metrics"]
        ),
    ]
    if report["unknown_id_fraction"] is not None:
        yield f"{report['unknown_id_fraction']:.1%} of the new records' ids were unknown."
    if drifts := report["drift"]:
        yield [
            ["feature", "drift", ""],
            *(
                [
                    drift["feature"],
                    format_float(drift["distance"]),
                    "drifted" if drift["has_drifted"] else "",
                ]
                for drift in drifts[:MAX_LISTED_FEATURES]
            ),
        ]
    if len(drifts) > MAX_LISTED_FEATURES:
        yield f"--json lists all {len(drifts):,} features."
    if report["corruption"]:
        yield f"{report['corruption']} Correct or delete those records, or train if they are valid."
    if report["is_degraded"]:
        yield "The model has degraded."
    elif any(metric["current"] for metric in report["metrics"]):
        yield "The model has not degraded beyond noise."
    else:
        yield "There are too few new records to test for degradation."
    if report["is_training_due"]:
        yield f"A full training is due. {' '.join(report['training_reasons'])}"
