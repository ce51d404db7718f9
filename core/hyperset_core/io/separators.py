"""Detecting that a column's members are joined by another separator than the one in use."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from hyperset_core.data.ragged import Ints
from hyperset_core.io.arrow_utils import TextArray, mask_in_values, match_regex

# In order of precedence: the first ones are seldom part of a name.
SEPARATOR_PATTERNS = {
    "|": r"\|",
    ";": ";",
    "\t": "\t",
    "\n": "\n",
    " + ": r" \+ ",
    " and ": ", [^,]+ and [^,]+, ",  # as BibTeX joins authors
    ",": ",",
    " / ": " / ",
    "/": "[^ ]/[^ ]",
    "+": r"[^ +(]\+[^ +)\]]",
    " ": r"^\d+(?: +\d+)+$",
}
MAX_SAMPLE_CELLS = 20_000


class SeparatorSuggestion(NamedTuple):
    row_index: int  # of an example
    detected_separator: str
    is_probable: bool  # False if the cells are more probably single names


def find_separators(texts: TextArray) -> dict[str, Ints]:
    """Return, for each possible separator in `texts`, the indices of the cells that have it."""
    matches = {}
    for separator, pattern in SEPARATOR_PATTERNS.items():
        required_character = "," if "," in pattern else separator.strip(" ") or " "
        if (mask := match_regex(texts, pattern, required_character)).any():
            matches[separator] = np.flatnonzero(mask)
    return matches


def suggest_separator(
    cells: TextArray, split_count: int, excluded: Collection[str], min_count: float
) -> SeparatorSuggestion | None:
    """Return the separator that seems to join the members of `cells`, apart from `excluded`.

    `split_count` cells have had the separator in use. The other must be in `min_count` cells,
    unless the members that it gives also occur alone.
    """
    if len(cells) <= 10 * split_count:
        return None
    matches = {text: rows for text, rows in find_separators(cells).items() if text not in excluded}
    max_count = max(map(len, matches.values()), default=0)
    if max_count <= 10 * split_count:
        return None
    separator = next(text for text, rows in matches.items() if 10 * len(rows) >= max_count)
    row_indices = matches[separator][:MAX_SAMPLE_CELLS]
    sample = cells.take(row_indices).to_pylist()
    sets = [{member.strip() for member in cell.split(separator)} for cell in sample]
    singletons = set(cells.filter(mask_in_values(cells, set().union(*sets))).unique().to_pylist())
    confirmed = [index for index, members in enumerate(sets) if members <= singletons]
    if 2 * len(confirmed) >= len(sets):
        return SeparatorSuggestion(int(row_indices[confirmed[0]]), separator, True)
    if split_count or max_count < min_count:
        return None
    is_probable = separator != "," or bool(singletons) or not _are_personal_names(sample)
    return SeparatorSuggestion(int(row_indices[0]), separator, is_probable)


def _are_personal_names(cells: list[str]) -> bool:
    """Return whether `cells` are like "Surname, A.", with few values in both positions."""
    if not all(re.fullmatch(r"[^,]+, [^,]+", cell) for cell in cells):
        return False
    surnames, forenames = map(set, zip(*(cell.split(", ") for cell in cells), strict=True))
    is_capitalized = all(name[0].isupper() for name in forenames)
    return is_capitalized and len(surnames & forenames) <= len(surnames) / 20
