"""Splitting text and categories into tokens."""

import re
from collections.abc import Iterator

from hyperset_core.data.hypergraph import Feature
from hyperset_core.data.ids import format_scalar
from hyperset_core.features.categories import (
    normalize_category,
    normalize_text,
)
from hyperset_core.options import ColumnType

IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han: each character is one word
# Thai, Lao, Burmese and Khmer: a phrase is one word, whose trigrams carry the signal.
UNSPACED_ALPHABETS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
EMOJI = "\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff"
_FLAG = "[\U0001f1e6-\U0001f1ff]{2}"
# By the version in a bundle's vocabulary "tokenizer". A bundle without one has version 1.
TOKENIZER_VERSION = "2"
_WORD_PATTERNS = {
    "1": re.compile(rf"[{IDEOGRAPHS}]|(?:(?![{IDEOGRAPHS}])[\w\u0900-\u0dff])+"),
    "2": re.compile(
        rf"{_FLAG}|[{IDEOGRAPHS}{EMOJI}]|[{UNSPACED_ALPHABETS}]+"
        rf"|(?:(?![{IDEOGRAPHS}{UNSPACED_ALPHABETS}])[\w\u0900-\u0dff])+"
    ),
}


def tokenize_value(
    value: Feature, column_type: ColumnType, tokenizer_version: str = TOKENIZER_VERSION
) -> list[str]:
    """Return the normalized tokens of `value`: the words of a text, or else one category."""
    text = format_scalar(value)
    if column_type == ColumnType.TEXT:
        return _WORD_PATTERNS[tokenizer_version].findall(normalize_text(text))
    return [normalize_category(text)]


def iter_word_ablations(text: str, max_words: int) -> Iterator[tuple[str, str]]:
    """Yield each of the first `max_words` distinct words of `text`, and `text` without it."""
    matches = list(_WORD_PATTERNS[TOKENIZER_VERSION].finditer(text))
    distinct_words = list(dict.fromkeys(match[0].casefold() for match in matches))
    for word in distinct_words[:max_words]:
        spans = [match.span() for match in matches if match[0].casefold() == word]
        segment_starts = [0, *(stop for _, stop in spans)]
        segment_stops = [*(start for start, _ in spans), len(text)]
        segments = zip(segment_starts, segment_stops, strict=True)
        yield word, "".join(text[start:stop] for start, stop in segments).strip()


def extract_word_trigrams(words: list[str]) -> list[str]:
    """Return the character trigrams of `words`, which tolerate misspellings and inflections."""
    return [f" {word} "[start : start + 3] for word in words for start in range(len(word))]
