"""`hyperset score`, `classify` and `evaluate`."""

import os
from typing import Annotated

import typer

from hyperset.cli import options
from hyperset.cli.bulk import print_summary, track_row_count
from hyperset.cli.id_hints import warn_unknown_ids
from hyperset.cli.output import print_blocks, try_print_json
from hyperset.cli.prediction_output import print_node_prediction, print_score
from hyperset.cli.query_arguments import parse_node_query, parse_pair_options
from hyperset_core.errors import InputError
from hyperset_core.evaluation.summary import format_node_evaluation, format_pair_evaluation
from hyperset_core.options import Device

DEFAULT_HELPER_COUNT = min(2, (os.cpu_count() or 1) - 1)
PairsOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="With columns left and right.")
]
NodesOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="With a column id, and features.")
]


def score(
    model: options.ModelName = None,
    pairs: PairsOption = None,
    output: options.Output = None,
    left: options.Members = None,
    right: options.Members = None,
    prior: options.Prior = None,
    helpers: Annotated[
        int, typer.Option(min=0, metavar="N", help="Extra processes for a long file, on a CPU.")
    ] = DEFAULT_HELPER_COUNT,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Score the file on this Ray cluster.")
    ] = None,
    version: options.ModelVersion = None,
    device: options.DeviceOption = Device.AUTO,
    column: options.Columns = None,
    separator: options.Separator = None,
    encoding: options.Encoding = "utf-8-sig",
    database: options.DatabaseUrl = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Score a file of pairs, or one pair."""
    from hyperset.api import SetMatcher

    if pairs and output and not (left or right):
        create_source = options.create_source_factory(
            column, separator, None, None, encoding, database
        )
        source = create_source(pairs)
        matcher = SetMatcher(model, version, device)
        with track_row_count() as progress:
            summary = matcher.score_file(
                source, output, prior=prior, progress=progress, helpers=helpers, ray=ray
            )
        print_summary(matcher, summary, as_json, "no known node on a side")
    elif left and right and not (pairs or output or ray):
        matcher = SetMatcher(model, version, device)
        [prediction] = matcher.score([parse_pair_options(matcher, left, right)], prior=prior)
        warn_unknown_ids(matcher, prediction)
        if not try_print_json(matcher, prediction, as_json):
            print_score(prediction)
    else:
        raise InputError("Give --pairs and --output (with any --ray), or else --left and --right.")


def classify(
    model: options.ModelName = None,
    nodes: NodesOption = None,
    output: options.Output = None,
    node: options.NodeOption = None,
    vectors: options.Vectors = None,
    version: options.ModelVersion = None,
    device: options.DeviceOption = Device.AUTO,
    column: options.Columns = None,
    separator: options.Separator = None,
    decimal: options.DecimalSeparator = None,
    date_order: options.DateOrderOption = None,
    encoding: options.Encoding = "utf-8-sig",
    database: options.DatabaseUrl = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Classify a file of nodes, one node, or (with only --output) all unlabelled stored nodes."""
    from hyperset.api import NodeClassifier

    if bool(output) == bool(node) or (nodes and node):
        raise InputError("Give --output, with or without --nodes, or give --node.")
    classifier = NodeClassifier(model, version, device)
    if node:
        query = parse_node_query(node)
        nodes_field = [query if isinstance(query, dict) else {"id": query}]
        [prediction] = classifier.run_operation("classify_nodes", nodes=nodes_field)["predictions"]
        warn_unknown_ids(classifier, prediction)
        if not try_print_json(classifier, prediction, as_json):
            print_node_prediction(prediction)
    elif output:
        with track_row_count() as progress:
            if nodes:
                create_source = options.create_source_factory(
                    column, separator, decimal, date_order, encoding, database
                )
                vector_paths = options.parse_assignments("--vectors", vectors)
                summary = classifier.classify_file(
                    create_source(nodes), output, vectors=vector_paths, progress=progress
                )
            else:
                summary = classifier.classify_unlabelled(output, progress=progress)
        print_summary(classifier, summary, as_json, "nothing to go on; see the column reason")


def evaluate(
    model: options.ModelName = None,
    pairs: PairsOption = None,
    nodes: NodesOption = None,
    vectors: options.Vectors = None,
    seed: options.Seed = 0,
    version: options.ModelVersion = None,
    device: options.DeviceOption = Device.AUTO,
    column: options.Columns = None,
    separator: options.Separator = None,
    decimal: options.DecimalSeparator = None,
    date_order: options.DateOrderOption = None,
    encoding: options.Encoding = "utf-8-sig",
    database: options.DatabaseUrl = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Measure a model on your own held-out pairs, or labelled nodes."""
    from hyperset.api import NodeClassifier, SetMatcher

    create_source = options.create_source_factory(
        column, separator, decimal, date_order, encoding, database
    )
    if pairs and not nodes:
        matcher = SetMatcher(model, version, device)
        pair_evaluation = matcher.evaluate_file(create_source(pairs), seed=seed)
        if not try_print_json(matcher, pair_evaluation, as_json):
            print_blocks(format_pair_evaluation(pair_evaluation))
    elif nodes and not pairs:
        classifier = NodeClassifier(model, version, device)
        vector_paths = options.parse_assignments("--vectors", vectors)
        node_evaluation = classifier.evaluate_file(create_source(nodes), vectors=vector_paths)
        if not try_print_json(classifier, node_evaluation, as_json):
            print_blocks(format_node_evaluation(node_evaluation))
    else:
        raise InputError("Give either --pairs or --nodes.")
