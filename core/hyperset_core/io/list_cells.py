"""Parsing a list in one cell, as JSON, Python, NumPy, R, Postgres or Neo4j writes it."""

import ast
import csv
import re
import warnings
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from hyperset_core.data.ids import MAX_SET_SIZE, format_scalar, validate_id
from hyperset_core.errors import InputError
from hyperset_core.features.numbers import SQL_DUMP_NULL

DEFAULT_SEPARATOR = "|"
MAX_EXACT_INTEGER = 2**53  # in a float
BRACKETED_PATTERN = r"(?s)^(?:\[.*\]|\{.*\}|(?:c|array|frozenset)?\(.*\)|set\(\)|character\(0\))$"

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_MEMBER = re.compile(rf"(?:np\.\w+\()?+({_QUOTED}|-?\d++)")
_MEMBERS = rf"\s*+(?:(?:np\.\w+\((?:{_QUOTED}|-?\d++)\)|{_QUOTED}|-?\d++|None|nan|NA)[,\s]*+)"
_LITERAL = re.compile(
    rf"\[{_MEMBERS}*+\]|\{{{_MEMBERS}*+\}}|(?:c\(|\((?=.*,)){_MEMBERS}++\)|(?:set|c)?\(\)",
    re.DOTALL,
)


def parse_list_literal(cell: str) -> list[Any] | None:
    """Return the members of `cell` if it is a list of quoted strings and integers, or else None."""
    if wrapped := re.fullmatch(r"(?s)(?:array|frozenset)\((.*?)(?:,\s*dtype=[^,]*)?\)", cell):
        cell = wrapped[1] or "[]"
    if cell == "character(0)":
        return []
    if cell.startswith("["):
        with suppress(ValueError):
            members = from_json(cell)
            if all(member is None or type(member) in (str, int) for member in members):
                return members
    # An NA is a member like any other, unless the others are quoted.
    if not _LITERAL.fullmatch(cell) or ("NA" in cell and not re.search("['\"]", cell)):
        return None
    with suppress(ValueError, SyntaxError):
        return list(map(_unquote_member, _MEMBER.findall(cell)))
    return None


def _unquote_member(member: str) -> str:
    if "\\" not in member:
        return member if member[0] not in "'\"" else member[1:-1]
    with warnings.catch_warnings(action="ignore"):  # about invalid escape sequences
        text = ast.literal_eval(member)
    return text.encode("utf-16", "surrogatepass").decode("utf-16")  # joins surrogate pairs


def parse_unquoted_list(cell: str) -> list[str]:
    """Return the members of a `cell` like `{a,"b, c"}` or `[a, b]`."""
    content = cell[cell.index("(") + 1 if cell[0].isalpha() else 1 : -1]
    if cell.startswith("[") and "," not in content:
        return content.split(";")
    escape = "\\" if cell.startswith("{") else None
    rows = csv.reader(
        [content.replace("\n", " ").replace("\r", " ")], skipinitialspace=True, escapechar=escape
    )
    return [member for member in next(rows, []) if member != "NULL"]


def parse_list_cell(cell: Any, separator: str) -> list[str] | None:
    """Return the distinct normalized values in `cell`, or None if it is empty or null.

    `cell` is a list, a scalar, or text that has a list or values joined by `separator`.
    """
    if isinstance(cell, list):
        members = cell
    elif isinstance(cell, str):
        text = cell.strip()
        literal = _parse_bracketed_text(text, separator)
        members = text.split(separator) if literal is None else literal
        if literal is None and (text == SQL_DUMP_NULL or not any(map(str.strip, members))):
            return None
    elif format_scalar(cell):
        members = [cell]
    else:
        return None
    if len(members) > MAX_SET_SIZE:
        raise InputError(f"a list has {len(members):,} values. The limit is {MAX_SET_SIZE:,}.")
    texts = filter(None, map(_format_member, members))
    return list(dict.fromkeys(map(validate_id, texts)))


def _parse_bracketed_text(text: str, separator: str) -> list[Any] | None:
    """Return the members of `text` if it is a list, or else None, as for `[a]|[b]`."""
    if not (text.endswith(("]", "}", ")")) and re.match(BRACKETED_PATTERN, text)):
        return None
    members = parse_list_literal(text)
    if members is None and re.fullmatch(r"\[[^\]]*\]|\{[^}]*\}", text):
        is_joined = separator != "," and separator in text
        return text[1:-1].split(separator) if is_joined else parse_unquoted_list(text)
    return members


def _format_member(member: Any) -> str:
    """Return the scalar `member` as text. Raises `InputError` if it is nested or rounded."""
    if isinstance(member, list | dict | tuple):
        raise InputError("expected text, an integer or a list of them, got a nested value.")
    if isinstance(member, float) and abs(member) >= MAX_EXACT_INTEGER:
        raise InputError(f"{member:g} is a rounded float. Write ids as text or as integers.")
    return format_scalar(member)
