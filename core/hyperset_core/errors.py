"""Errors that a user can act on. Each message states the cause and the fix."""

from collections.abc import Callable
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert


@dataclass(frozen=True)
class Option:
    """A reference to an option in an error message: its Python keyword and a suggested `value`."""

    name: str
    value: object = None
    owner_class_name: str = ""  # set if a constructor takes the option, not the failing call

    def __str__(self) -> str:
        keyword = self.name if self.value is None else f"{self.name}={self.value!r}"
        return f"{self.owner_class_name}(..., {keyword})" if self.owner_class_name else keyword


type OptionFormatter = Callable[[Option], str]


class HypersetError(Exception):
    """An error whose message is shown to the user without a traceback.

    A `message` that contains an `Option` or another error is a t-string, so that each front end can
    format the option in its own syntax: as a command flag or as a Python keyword argument.
    """

    def __init__(self, message: str | Template) -> None:
        super().__init__(message)

    def __str__(self) -> str:
        return self.format_message(str)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def format_message(self, format_option: OptionFormatter) -> str:
        """Return the message, with each `Option` in it formatted by `format_option`."""
        return _render(self.args[0], format_option)


class Note(str):
    """Advice that may name an `Option`. As a string, it has Python's syntax for the option."""

    template: Template

    @classmethod
    def from_template(cls, template: Template) -> Note:
        """Return the note whose text is `template`."""
        note = cls(_render(template, str))
        note.template = template
        return note

    def format_message(self, format_option: OptionFormatter) -> str:
        """Return the text, with each `Option` in it formatted by `format_option`."""
        return _render(self.template, format_option)


def _render(fragment: object, format_option: OptionFormatter) -> str:
    """Return a message `fragment` as text, recursing into templates and nested errors."""
    match fragment:
        case Option():
            return format_option(fragment)
        case HypersetError():
            return fragment.format_message(format_option)
        case Template():
            return "".join(_render(child, format_option) for child in fragment)
        case Interpolation(value, _, None, ""):
            return _render(value, format_option)
        case Interpolation(value, _, conversion, format_spec):
            return format(convert(value, conversion), format_spec)
    return str(fragment)


class InputError(HypersetError):
    """A file, a request or an option is invalid."""


class TooLargeError(HypersetError):
    """The input exceeds a documented limit."""


class NotFoundError(HypersetError):
    """The requested hypergraph, model or version does not exist."""


class ConflictError(HypersetError):
    """The operation conflicts with the current state of the store."""


class UnavailableError(HypersetError):
    """The database, a bundle or a device is currently unavailable."""


class StoreError(UnavailableError):
    """The database is unreachable, timed out or rejected a statement."""


class OutOfMemoryError(UnavailableError):
    """The device ran out of memory during inference."""


class OverloadedError(HypersetError):
    """The request queue is full."""

    def __init__(
        self, message: str = "Too many requests are waiting. Try again in a second."
    ) -> None:
        super().__init__(message)
