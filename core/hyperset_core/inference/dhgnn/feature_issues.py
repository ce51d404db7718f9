"""The response fields that list a node's features that are unlike those of training."""

from collections.abc import Mapping
from typing import Any

MAX_PRINTED_FEATURES = 10
# By response field, in the order of the output columns.
FEATURE_ISSUE_TITLES = {
    "unseen_categories": "Categories that training never saw",
    "missing_features": "Missing values",
    "out_of_range": "Values far outside training's range",
}
FEATURE_ISSUE_FIELDS = tuple(FEATURE_ISSUE_TITLES)


def format_feature_issues(names_by_field: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each of `FEATURE_ISSUE_FIELDS` with features in `names_by_field`."""
    messages = []
    for field, title in FEATURE_ISSUE_TITLES.items():
        if names := list(dict.fromkeys(names_by_field.get(field, ()))):
            omitted_count = len(names) - MAX_PRINTED_FEATURES
            suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
            messages.append(f"{title}, in: {', '.join(names[:MAX_PRINTED_FEATURES])}{suffix}.")
    return messages
