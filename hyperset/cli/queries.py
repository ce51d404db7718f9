"""`hyperset rank`, `suggest`, `explain` and `search`."""

from typing import Annotated, Any, Literal

import typer

from hyperset.cli import options
from hyperset.cli.bulk import print_summary, track_row_count
from hyperset.cli.id_hints import print_id_suggestions, warn_unknown_ids
from hyperset.cli.output import (
    stderr_console,
    try_print_json,
)
from hyperset.cli.prediction_output import (
    print_matches,
    print_node_explanation,
    print_pair_explanation,
    print_search_results,
    print_suggestions,
)
from hyperset.cli.query_arguments import (
    check_query_options,
    parse_members,
    parse_node_query,
    parse_pair_options,
    select_inline_or_file,
)
from hyperset_core.errors import InputError
from hyperset_core.options import Device

MAX_ID_HINTS = 10
MAX_CHECKED_IDS = 100
TopKOption = Annotated[int, typer.Option("-k", min=1, help="How many to give.")]
SideOption = Annotated[Literal["left", "right"] | None, typer.Option()]
QueriesOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Many queries, with a column left or right.")
]
NOT_EXHAUSTIVE_MESSAGE = (
    "The search was not exhaustive, so a more probable set may exist. A larger -k scores more sets."
)


def rank(
    model: options.ModelName = None,
    left: options.Members = None,
    right: options.Members = None,
    candidates: Annotated[
        list[str] | None,
        typer.Option(metavar="IDS", help="A set to rank, as 'a|b'. Repeat it for each."),
    ] = None,
    candidates_file: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Sets to rank, in a column candidates, with any id."),
    ] = None,
    queries: QueriesOption = None,
    output: options.Output = None,
    side: Annotated[
        Literal["left", "right"] | None,
        typer.Option(help="The side to find, where the queries have both."),
    ] = None,
    k: TopKOption = 10,
    exclude_known: Annotated[
        bool, typer.Option("--exclude-known", help="Leave out this set's partners in training.")
    ] = False,
    prior: options.Prior = None,
    version: options.ModelVersion = None,
    device: options.DeviceOption = Device.AUTO,
    column: options.Columns = None,
    separator: options.Separator = None,
    encoding: options.Encoding = "utf-8-sig",
    database: options.DatabaseUrl = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Given a set, or a file of them, find the most probable sets of the other side."""
    from hyperset.api import SetMatcher
    from hyperset.api.sets import to_set_list

    check_query_options(queries, output, left or right)
    create_source = options.create_source_factory(column, separator, None, None, encoding, database)
    matcher = SetMatcher(model, version, device)
    target_side = "right" if left else "left"
    if side not in (None, target_side) and not queries:
        raise InputError(f"--side is the side to find, and --{side} is given. Leave out --side.")
    candidate_sets = select_inline_or_file("candidates", candidates, candidates_file, create_source)
    if candidates:
        candidate_side = side if queries else target_side
        candidate_sets = [parse_members(matcher, candidate_side, [text]) for text in candidates]
    fields: dict[str, Any] = {"k": k, "exclude_known": exclude_known, "prior": prior}
    if queries and output:
        fields |= {"side": side, "candidates": candidate_sets}
        with track_row_count() as progress:
            summary = matcher.rank_file(create_source(queries), output, progress=progress, **fields)
        print_summary(matcher, summary, as_json, "no known node in the query")
        return
    candidate_ids = None
    if candidate_sets:
        fields["candidates"], candidate_ids = to_set_list(
            candidate_sets, "candidates", target_side, {}, schema=matcher.table_schema
        )
    ranking = matcher.rank(**parse_pair_options(matcher, left, right), **fields)
    print_id_suggestions(matcher, ranking["unknown"], "left" if left else "right")
    print_id_suggestions(matcher, ranking.get("unknown_candidates", [])[:MAX_ID_HINTS], target_side)
    if not try_print_json(matcher, ranking, as_json):
        print_matches(ranking["matches"], target_side, candidate_ids)
        if not ranking["exhaustive"]:
            stderr_console.print(NOT_EXHAUSTIVE_MESSAGE)


def suggest(
    model: options.ModelName = None,
    left: options.Members = None,
    right: options.Members = None,
    side: Annotated[
        Literal["left", "right"] | None,
        typer.Option(help="The side to add to.", show_default="the one left out"),
    ] = None,
    candidates: Annotated[
        list[str] | None, typer.Option(metavar="IDS", help="Suggest only from these, as 'a|b'.")
    ] = None,
    candidates_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="The same, from a column candidates.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="IDS", help="Never suggest these.")
    ] = None,
    exclude_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="The same, from a column exclude.")
    ] = None,
    queries: QueriesOption = None,
    output: options.Output = None,
    k: TopKOption = 10,
    version: options.ModelVersion = None,
    device: options.DeviceOption = Device.AUTO,
    column: options.Columns = None,
    separator: options.Separator = None,
    encoding: options.Encoding = "utf-8-sig",
    database: options.DatabaseUrl = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Suggest single nodes for a set, to complete a pair, or for a file of such queries."""
    from hyperset.api import SetMatcher

    check_query_options(queries, output, left or right)
    create_source = options.create_source_factory(column, separator, None, None, encoding, database)
    matcher = SetMatcher(model, version, device)
    fields: dict[str, Any] = {"side": side, "k": k}
    for name, texts, file in (
        ("candidates", candidates, candidates_file),
        ("exclude", exclude, exclude_file),
    ):
        inline_ids = parse_members(matcher, side, texts or [])
        fields[name] = select_inline_or_file(name, inline_ids or None, file, create_source)
        if queries or name == "exclude":  # the response does not list these unknown ids
            print_id_suggestions(matcher, inline_ids[:MAX_CHECKED_IDS], side)
    if queries and output:
        with track_row_count() as progress:
            summary = matcher.suggest_file(
                create_source(queries), output, progress=progress, **fields
            )
        print_summary(matcher, summary, as_json, "no known node in the query or its candidates")
        return
    response = matcher.suggest(**parse_pair_options(matcher, left, right), **fields)
    warn_unknown_ids(matcher, response)
    unknown_candidates = response.get("unknown_candidates", [])
    print_id_suggestions(matcher, unknown_candidates[:MAX_ID_HINTS], response["side"])
    if not try_print_json(matcher, response, as_json):
        print_suggestions(response)


def explain(
    model: options.ModelName = None,
    left: options.Members = None,
    right: options.Members = None,
    node: options.NodeOption = None,
    label: Annotated[
        str | None,
        typer.Option(help="The node's label to explain.", show_default="the most probable"),
    ] = None,
    version: options.ModelVersion = None,
    device: options.DeviceOption = Device.AUTO,
    as_json: options.JsonFlag = False,
) -> None:
    """Show why a pair got its score, or a node its prediction."""
    from hyperset.api import NodeClassifier, SetMatcher

    if node and not (left or right):
        classifier = NodeClassifier(model, version, device)
        node_explanation = classifier.explain(parse_node_query(node), label=label)
        warn_unknown_ids(classifier, node_explanation)
        if not try_print_json(classifier, node_explanation, as_json):
            print_node_explanation(node_explanation)
    elif left and right and not (node or label):
        matcher = SetMatcher(model, version, device)
        pair_explanation = matcher.explain(**parse_pair_options(matcher, left, right))
        warn_unknown_ids(matcher, pair_explanation)
        if not try_print_json(matcher, pair_explanation, as_json):
            print_pair_explanation(pair_explanation)
    else:
        raise InputError("Give --left and --right, or --node (with any --label).")


def search(
    model: Annotated[str, typer.Argument(help="The model's name.")],
    text: Annotated[str, typer.Argument(help="Part of an id.")],
    side: SideOption = None,
    k: TopKOption = 10,
    version: options.ModelVersion = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Find a model's nodes by part of their ids."""
    from hyperset.api import Model

    loaded_model = Model(model, version, Device.CPU)
    response = loaded_model.search(text, side=side, k=k)
    if not try_print_json(loaded_model, response, as_json):
        print_search_results(response, text)
