"""`hyperset train`."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

import typer

from hyperset.cli import options
from hyperset.cli.declared_options import add_training_options
from hyperset.cli.output import (
    create_stderr_progress,
    print_blocks,
    print_json,
    stderr_console,
    stdout_console,
)
from hyperset_core.errors import InputError, Option
from hyperset_core.options import (
    ClassifierOptions,
    MatcherOptions,
    Promotion,
    TrainingJob,
    create_training_job,
)

if TYPE_CHECKING:
    from hyperset_core.publisher import Publication
    from hyperset_training.result import FitResult

app = typer.Typer(help="Train a model and publish its next version.", no_args_is_help=True)

REPORT_SUFFIXES = (".html", ".htm")

ReportFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Write an HTML report.")]
ModelOption = Annotated[str | None, typer.Option(help="The model's name.", show_default="NAME")]
SideFeatures = Annotated[
    str | None, typer.Option(metavar="NAME", help="Stored nodes with features for this side's ids.")
]
PromoteIfBetterFlag = Annotated[
    bool,
    typer.Option(
        "--promote-if-better",
        help="Promote only if it outperforms the live version on data that neither trained on.",
    ),
]
ResetOptionsFlag = Annotated[
    bool,
    typer.Option(
        "--reset-options", help="Do not reuse the model and split options of the live version."
    ),
]


@app.command("catsetmat")
@add_training_options(MatcherOptions)
def train_matcher(
    context: typer.Context,
    name: options.HypergraphName,
    *,
    left_features: SideFeatures = None,
    right_features: SideFeatures = None,
    model: ModelOption = None,
    promote: options.PromoteFlag = None,
    promote_if_better: PromoteIfBetterFlag = False,
    reset_options: ResetOptionsFlag = False,
    report: ReportFile = None,
    as_json: options.JsonFlag = False,
    **training_options: Unpack[MatcherOptions],
) -> None:
    """Train a set matcher, which predicts whether a left set and a right set match."""
    job = create_training_job(MatcherOptions, _select_explicit_options(context, training_options))
    promotion = _resolve_promotion(promote, promote_if_better)
    feature_graph_names = left_features, right_features
    _run_training(context, name, job, model, promotion, report, as_json, feature_graph_names)


@app.command("dhgnn")
@add_training_options(ClassifierOptions)
def train_classifier(
    context: typer.Context,
    name: options.HypergraphName,
    *,
    model: ModelOption = None,
    promote: options.PromoteFlag = None,
    promote_if_better: PromoteIfBetterFlag = False,
    reset_options: ResetOptionsFlag = False,
    report: ReportFile = None,
    as_json: options.JsonFlag = False,
    **training_options: Unpack[ClassifierOptions],
) -> None:
    """Train a node classifier on node features, edges and hyperedges."""
    job = create_training_job(
        ClassifierOptions, _select_explicit_options(context, training_options)
    )
    promotion = _resolve_promotion(promote, promote_if_better)
    _run_training(context, name, job, model, promotion, report, as_json)


def _select_explicit_options(context: typer.Context, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `values` that were set on the command line or in the environment."""
    return {
        name: value
        for name, value in values.items()
        if (source := context.get_parameter_source(name)) and source.name != "DEFAULT"
    }


def _print_reused_options(reused_options: Mapping[str, Any]) -> None:
    flags = " ".join(options.format_flag(Option(*item)) for item in reused_options.items())
    stderr_console.print(
        f"Reusing the live version's options: {flags}. Pass --reset-options to drop them."
    )


def _resolve_promotion(promote: bool | None, promote_if_better: bool) -> Promotion:
    """Return the policy for the two flags, which are mutually exclusive."""
    if not promote_if_better:
        return Promotion.from_flag(promote)
    if promote is not None:
        flag = "--promote" if promote else "--no-promote"
        raise InputError(f"Pass {flag} or --promote-if-better, not both.")
    return Promotion.IF_BETTER


def _run_training(
    context: typer.Context,
    hypergraph_name: str,
    job: TrainingJob,
    model_name: str | None,
    promotion: Promotion,
    report_path: Path | None,
    as_json: bool,
    feature_graph_names: tuple[str | None, str | None] = (None, None),
) -> None:
    """Call `train_and_publish`, print its result, and write the report if `report_path` is set."""
    from hyperset.train import train_and_publish

    if report_path and not (
        report_path.suffix.lower() in REPORT_SUFFIXES and report_path.parent.is_dir()
    ):
        raise InputError(
            f"--report must be an .html file in an existing directory, got {report_path}."
        )
    with create_stderr_progress() as progress:
        result = train_and_publish(
            hypergraph_name,
            job,
            model_name=model_name,
            promotion=promotion,
            feature_graph_names=feature_graph_names,
            should_reuse_options=not context.params["reset_options"],
            report_reused_options=_print_reused_options,
            progress=progress,
        )
    if result is None:  # a rank other than 0, under torchrun
        return
    if as_json:
        print_json(vars(result.publication) | result.fit.bundle.manifest.model_dump())
    else:
        _print_result(result.fit, result.publication)
    if report_path:
        repeat_command = _format_repeat_command(context, result.reused_options)
        _write_report(report_path, result.fit, result.publication, repeat_command)


def _print_result(fit: FitResult, publication: Publication) -> None:
    """Print the metrics, verdict and warnings of `fit`, and whether `publication` is live."""
    from hyperset_core.evaluation.acceptance import format_promote_hint
    from hyperset_training.report.summary import summarize_fit
    from hyperset_training.report.verdict import build_verdict

    verdict = build_verdict(fit)
    print_blocks(["", *summarize_fit(fit), "", verdict.headline])
    warnings = [warning for warning in verdict.warnings if warning not in publication.reasons]
    print_blocks(f"Warning: {warning}" for warning in [*warnings, *publication.warnings])
    print_blocks(["", *publication.reasons])
    stdout_console.print(f"Published {publication.model}, version {publication.version}.", end=" ")
    if publication.live == publication.version:
        stdout_console.print("Serve it with: hyperset serve")
    else:
        hint = format_promote_hint(publication.model, publication.version)
        stdout_console.print(f"It is not live. {hint}")


def _write_report(
    path: Path, fit: FitResult, publication: Publication, repeat_command: str
) -> None:
    from hyperset_core.io.atomic_write import open_atomic
    from hyperset_training.report.page import render_report

    html = render_report(fit, f"{publication.model}, version {publication.version}", repeat_command)
    with open_atomic(path, "wb") as file:
        file.write(html.encode())
    stderr_console.print(f"Wrote the report to {path}.")


def _format_repeat_command(context: typer.Context, reused_options: Mapping[str, Any]) -> str:
    """Return the command of `context` with its non-default options and seed, less output flags.

    It spells out `reused_options` and resets the rest, so the live version cannot affect it.
    """
    values = {**context.params, **reused_options, "reset_options": True}
    arguments = ["hyperset", "train", str(context.info_name), context.params["name"]]
    for parameter in context.command.params:
        if parameter.name in ("name", "report", "as_json"):
            continue
        value = values[str(parameter.name)]
        if value == parameter.default and parameter.name != "seed":
            continue
        flags = parameter.secondary_opts if value is False else parameter.opts
        arguments.append(flags[0])
        if not isinstance(value, bool):
            arguments.append(str(value))
    return shlex.join(arguments)
