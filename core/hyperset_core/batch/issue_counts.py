"""Counting the input values that a model does not know, over the responses to a table's rows."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.dhgnn.feature_issues import FEATURE_ISSUE_FIELDS
from hyperset_core.inference.dhgnn.interface import NodePredictor
from hyperset_core.inference.dhgnn.pipeline import UNKNOWN_ID_REASON
from hyperset_core.inference.predictor import Predictor
from hyperset_core.inference.vocabulary import Vocabulary

MAX_REPORTED_IDS = 5
MAX_COUNTED_IDS = 20_000  # above this, only the `RETAINED_ID_COUNT` most frequent are kept
RETAINED_ID_COUNT = 2_000
MAX_ID_LENGTH = 100  # a longer id is truncated
# For each response field that lists unknown ids, the role of the input column that they are in.
ROLES_BY_FIELD = {
    "unknown_left": "left",
    "unknown_right": "right",
    "unknown_neighbors": "neighbors",
    "unknown_hyperedges": "hyperedges",
}


class UnknownId(TypedDict):
    id: str
    column: str  # the column's role: left, right, id, neighbors or hyperedges
    rows: int  # a lower bound, if the table has over `MAX_COUNTED_IDS` distinct unknown ids
    nearest: str | None  # the known id with the most similar spelling, if one is similar


class IssueCounter:
    """Counts feature issues by column and unknown ids, in bounded memory."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._id_counts: Counter[tuple[str, str]] = Counter()  # by role and id
        self.unknown_id_count = 0  # an id counts once for each row and column that has it
        # For each of `FEATURE_ISSUE_FIELDS`, the row count by feature name.
        self.feature_counts = {field: Counter[str]() for field in FEATURE_ISSUE_FIELDS}

    def add_responses(
        self, requests: Sequence[Any], responses: Sequence[Mapping[str, Any]]
    ) -> None:
        """Count the issues that `responses` report. There is one for each of `requests`."""
        response_fields = set[str]().union(*responses)
        for field, counts in self.feature_counts.items():
            if field in response_fields:
                counts.update(_collect_values(responses, field))
        for field, role in ROLES_BY_FIELD.items():
            if field in response_fields:
                self._add_ids(role, _collect_values(responses, field))
        if "unknown" in response_fields:  # a ranking, whose query is of either side
            for request, response in zip(requests, responses, strict=True):
                self._add_ids("left" if "left" in request else "right", response["unknown"])
        if "reason" in response_fields:
            unknown_ids = [
                response["id"]
                for response in responses
                if response.get("reason") == UNKNOWN_ID_REASON
            ]
            self._add_ids("id", unknown_ids)

    def find_frequent_unknown_ids(self) -> Chunked[list[UnknownId]]:
        """Return the `MAX_REPORTED_IDS` most frequent unknown ids, with their nearest spellings."""
        entries: list[UnknownId] = []
        for (role, unknown_id), row_count in self._id_counts.most_common(MAX_REPORTED_IDS):
            # The vocabulary may have `unknown_id` itself, as a node that training did not learn.
            matches = yield from self._get_vocabulary(role).search_fuzzy(unknown_id, 2)
            nearest_id = next((name for _, name in matches if name != unknown_id), None)
            entries.append(
                UnknownId(id=unknown_id, column=role, rows=row_count, nearest=nearest_id)
            )
        return entries

    def _add_ids(self, role: str, unknown_ids: Sequence[str]) -> None:
        self.unknown_id_count += len(unknown_ids)
        self._id_counts.update((role, name[:MAX_ID_LENGTH]) for name in unknown_ids)
        if len(self._id_counts) > MAX_COUNTED_IDS:
            self._id_counts = Counter(dict(self._id_counts.most_common(RETAINED_ID_COUNT)))

    def _get_vocabulary(self, role: str) -> Vocabulary:
        predictor = self._predictor
        if isinstance(predictor, NodePredictor):
            return predictor.hyperedges if role == "hyperedges" else predictor.nodes
        return predictor.vocabularies[role]


def _collect_values(responses: Iterable[Mapping[str, Any]], field: str) -> list[str]:
    """Return the concatenation of the list `field` over those of `responses` that have it."""
    return [value for response in responses for value in response.get(field, ())]
