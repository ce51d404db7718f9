"""Normalization of categories, and the other spellings that certainly mean one of them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

from hyperset_core.data.ids import strip_point_zero

_BOOLEAN_PAIRS = (("true", "false"), ("t", "f"), ("yes", "no"), ("y", "n"), ("1", "0"))
# The canonical form of each spelling, in lower case.
BOOLEAN_SPELLINGS = {
    **{token: "true" for token, _ in _BOOLEAN_PAIRS},
    **{token: "false" for _, token in _BOOLEAN_PAIRS},
}
_DATETIME_REGEX = re.compile(r"(?P<date>\d{4}-\d\d-\d\d)(?:[t ](?P<time>\d\d:\d\d\S*))?")
_MIDNIGHT = "00:00:00"  # which `format_scalar` omits


def normalize_text(text: str) -> str:
    """Return `text` in NFKC form, case-folded."""
    return unicodedata.normalize("NFKC", text).casefold()


def normalize_category(text: str) -> str:
    """Return the vocabulary token of the category `text`."""
    return strip_point_zero(normalize_text(text))


def normalize_boolean(text: str) -> str:
    """Return "true" or "false" if `text` spells a boolean, and otherwise `text`."""
    return BOOLEAN_SPELLINGS.get(normalize_category(text), text)


def build_category_aliases(categories: Collection[str]) -> dict[str, str]:
    """Return the tokens outside `categories` that match exactly one of them, with that category.

    They are the other spellings of a pair of booleans or of a datetime, and codes without their
    leading zeros.
    """
    if len(categories) == 2 and set(categories) in map(set, _BOOLEAN_PAIRS):
        by_boolean = {BOOLEAN_SPELLINGS[category]: category for category in categories}
        pairs = [(token, by_boolean[boolean]) for token, boolean in BOOLEAN_SPELLINGS.items()]
    else:
        pairs = [(token, category) for category in categories for token in _list_aliases(category)]
    counts = Counter(token for token, _ in pairs)
    return {
        token: category
        for token, category in pairs
        if counts[token] == 1 and token not in categories
    }


def _list_aliases(category: str) -> list[str]:
    """Return the spellings of `category` if it is a numeric code or an ISO 8601 datetime."""
    if category.isdecimal():
        return [category.lstrip("0") or "0"]
    match = _DATETIME_REGEX.fullmatch(category)
    if not match:
        return []
    date_text = match["date"]
    time_text = match["time"] or _MIDNIGHT
    aliases = [f"{date_text}t{time_text}", f"{date_text} {time_text}"]
    return [*aliases, date_text] if time_text == _MIDNIGHT else aliases
