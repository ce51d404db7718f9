"""Printing the response to one request as text and tables."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hyperset.cli.output import (
    format_float,
    format_names,
    print_table,
    stderr_console,
    stdout_console,
)
from hyperset_core.inference.dhgnn.feature_issues import format_feature_issues

MAX_ATTENTION_MATRIX_SIZE = 8
MAX_PRINTED_CLASSES = 5
CONTENT_ONLY_MESSAGE = (
    "The model knows no node of one side, and goes by their ids' wording or features."
)


def print_score(prediction: Mapping[str, Any]) -> None:
    """Print the score of a pair's `prediction`, and any caveats."""
    score = prediction["score"]
    stdout_console.print("No score." if score is None else format_float(score))
    _print_score_caveats(prediction)


def print_node_prediction(prediction: Mapping[str, Any]) -> None:
    """Print the value or the most probable classes of `prediction`, or the reason it has none."""
    for message in format_feature_issues(prediction):
        stderr_console.print(message)
    if "reason" in prediction:
        noun = "class" if "label" in prediction else "prediction"
        stdout_console.print(f"No {noun}. {prediction['reason']}")
        return
    if "value" in prediction:
        values = [prediction["value"], *prediction["interval"]]
        print_table(["value", "90% from", "to"], [list(map(format_value, values))], 0)
        return
    if "labels" in prediction:
        stdout_console.print(f"Labels: {', '.join(prediction['labels']) or '(none)'}")
    ranked_classes = sorted(prediction["probabilities"].items(), key=lambda entry: -entry[1])
    rows = (
        [name, format_float(probability)]
        for name, probability in ranked_classes[:MAX_PRINTED_CLASSES]
    )
    print_table(["class", "probability"], rows)


def format_value(value: float, sign: str = "") -> str:
    """Return `value`, which has any magnitude, with at least four significant digits."""
    return f"{value:{sign},.0f}" if abs(value) >= 1_000 else f"{value:{sign}.4g}"


def print_matches(
    matches: Sequence[Mapping[str, Any]], side: str, candidate_ids: list[str] | None
) -> None:
    """Print `matches`, which are sets of `side`, with an id column if there are `candidate_ids`."""
    header = [f"{side} set", "score", "probability"]
    if candidate_ids:
        header.insert(0, "id")
    rows = []
    for match in matches:
        members = format_names(match["nodes"])
        if "basis" in match:
            members += " *"
        row = [members, format_float(match["score"]), format_float(match["probability"])]
        if candidate_ids:
            row.insert(0, candidate_ids[match["index"]])
        rows.append(row)
    print_table(header, rows, text_column_count=len(header) - 2)
    if any("basis" in match for match in matches):
        stdout_console.print(f"* {CONTENT_ONLY_MESSAGE}")


def print_suggestions(response: Mapping[str, Any]) -> None:
    """Print the suggested nodes of `response` with their scores."""
    rows = ([entry["node"], format_float(entry["score"])] for entry in response["suggestions"])
    print_table([f"{response['side']} node", "score"], rows)


def print_search_results(response: Mapping[str, Any], text: str) -> None:
    """Print the nodes of `response` whose ids contain `text`, or else the most similar ones."""
    if not response["nodes"]:
        suffix = " The nearest are:" if response["similar"] else ""
        stdout_console.print(f"No id holds {text!r}.{suffix}")
    if entries := response["nodes"] or response["similar"]:
        header = ["node", "side"] if entries[0]["side"] else ["node"]
        rows = ([entry[name] for name in header] for entry in entries)
        print_table(header, rows, text_column_count=2)


def print_node_explanation(explanation: Mapping[str, Any]) -> None:
    """Print a node's prediction, and a table for each non-empty section of `explanation`."""
    print_node_prediction(explanation)
    format_effect: Callable[[Mapping[str, Any]], list[str]]
    if "value" in explanation:
        target, output_name = "the value", "value"
        effect_header, format_effect = ["effect"], _format_value_effect
    else:
        is_top_class = explanation["explained_label"] == explanation.get("label")
        target = "the top class" if is_top_class else repr(explanation["explained_label"])
        output_name = "class"
        effect_header, format_effect = ["log-odds", "probability"], _format_effect
    if explanation["features"]:
        stdout_console.print(f"\nWhat each column and word adds to {target}:")
        rows = (
            [entry["name"], entry["word"] or "", *format_effect(entry)]
            for entry in explanation["features"]
        )
        print_table(["column", "word or id", *effect_header], rows, text_column_count=2)
    if explanation["neighbors"]:
        stdout_console.print(f"\nWhat each link adds to {target}:")
        rows = (
            [entry["kind"], entry["id"] or "(unnamed)", entry["label"] or "", *format_effect(entry)]
            for entry in explanation["neighbors"]
        )
        header = ["link to", "id", f"its {output_name}", *effect_header]
        print_table(header, rows, text_column_count=3)
    if explanation["similar"]:
        stdout_console.print("\nThe stored nodes most like it:")
        rows = ([entry["id"], entry["label"] or ""] for entry in explanation["similar"])
        print_table(["id", output_name], rows, text_column_count=2)
    if explanation["hyperedges"]:
        stdout_console.print("\nThe last layer's hyperedges:")
        rows = (
            [
                f"{entry['kind']} {entry['id'] or ''}".strip(),
                format_names(entry["nodes"]),
                format_float(entry["weight"]),
            ]
            for entry in explanation["hyperedges"]
        )
        print_table(["kind", "members", "weight"], rows, text_column_count=2)


def print_pair_explanation(explanation: Mapping[str, Any]) -> None:
    """Print a pair's score, its members' effects, the attention and similar training pairs."""
    if explanation["score"] is None:
        stdout_console.print("No score: the model knows no node of one side.")
        return
    _print_score_caveats(explanation)
    stdout_console.print(
        f"Score {format_float(explanation['score'])}. What each member adds to it:"
    )
    effects = sorted(explanation["effects"], key=lambda entry: -abs(entry["log_odds"] or 0))
    rows = ([entry["node"], entry["side"], *_format_effect(entry)] for entry in effects)
    print_table(["member", "side", "log-odds", "score"], rows, text_column_count=2)
    if explanation["attention"]:
        _print_attention(explanation["attention"])
    if not explanation["support"]:
        stdout_console.print("\nNo training pair shares members with both sets.")
        return
    stdout_console.print("\nTraining pairs that share members with both sets:")
    rows = (
        [pair["id"] or "", format_names(pair["shared_left"]), format_names(pair["shared_right"])]
        for pair in explanation["support"]
    )
    print_table(["id", "shared left", "shared right"], rows, text_column_count=3)


def _print_attention(attention: Mapping[str, Any]) -> None:
    """Print the left-to-right matrix, up to `MAX_ATTENTION_MATRIX_SIZE` rows and columns."""
    is_truncated = max(len(attention["left"]), len(attention["right"])) > MAX_ATTENTION_MATRIX_SIZE
    suffix = " (--json has all)" if is_truncated else ""
    stdout_console.print(f"\nEach left member's attention to the right{suffix}:")
    named_rows = list(zip(attention["left"], attention["left_to_right"], strict=True))
    rows = (
        [member, *map(format_float, weights[:MAX_ATTENTION_MATRIX_SIZE])]
        for member, weights in named_rows[:MAX_ATTENTION_MATRIX_SIZE]
    )
    print_table(["", *attention["right"][:MAX_ATTENTION_MATRIX_SIZE]], rows)


def _print_score_caveats(prediction: Mapping[str, Any]) -> None:
    """Print to standard error, so that a script reads only the score."""
    if prediction.get("basis"):
        stderr_console.print(CONTENT_ONLY_MESSAGE)
    if prediction.get("in_training"):
        stderr_console.print(
            "This very pair was in training, so its score is no test of the model."
        )


def _format_effect(entry: Mapping[str, Any]) -> list[str]:
    return [format_float(entry["log_odds"], "+"), format_float(entry["effect"], "+")]


def _format_value_effect(entry: Mapping[str, Any]) -> list[str]:
    return [format_value(entry["effect"], "+")]
