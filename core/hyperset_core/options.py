"""Enumerated option values, and the declaration of the training options.

Each training option is declared once, as a key of a `TypedDict` with an `OptionSpec`. Type checkers
read the keywords of `fit` from it, `hyperset train` generates its flags from it, and both validate
with `create_training_job`. This module imports nothing slow, so that the command starts quickly.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from types import NoneType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    TypedDict,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from hyperset_core.errors import InputError, Option


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


DeviceName = Literal["auto", "cpu", "cuda"]


class MatchingPreset(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"
    POOLED = "pooled"


class Variant(StrEnum):
    """The attention layers, in order: S is self-attention, and X is cross-attention."""

    X = "x"
    SX = "sx"
    SXS = "sxs"


class SplitBy(StrEnum):
    RANDOM = "random"
    TIME = "time"


class Negatives(StrEnum):
    """The strategy that samples negative pairs for some positive pairs."""

    MATCHED = "matched"  # recombine the sets of those positive pairs
    PER_FIXED = "per-fixed"  # recombine any sets of the hypergraph
    SIZED_RANDOM = "sized-random"  # random nodes, in sets of the same sizes
    NEW_SETS = "new-sets"  # half MATCHED, and half with one or both sets synthesized


class NodePreset(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"
    STATIC = "static"


class Task(StrEnum):
    """What a node's label is: one class, a list of classes, or a number."""

    MULTICLASS = "multiclass"
    MULTILABEL = "multilabel"
    REGRESSION = "regression"


class DeletionTarget(StrEnum):
    """What a table of deletions lists. `LABELS` lists the nodes whose labels are retracted."""

    PAIRS = "pairs"
    NODES = "nodes"
    EDGES = "edges"
    HYPEREDGES = "hyperedges"
    LABELS = "labels"


class ClassWeight(StrEnum):
    NONE = "none"
    BALANCED = "balanced"


class Promotion(StrEnum):
    """The policy for making a new version live. A rollback's hold overrides it."""

    ALWAYS = "always"
    UNLESS_WORSE = "unless-worse"  # unless significantly below the live version, or at chance level
    IF_BETTER = "if-better"  # as UNLESS_WORSE, and it must win on a holdout that neither trained on
    NEVER = "never"

    @classmethod
    def from_flag(cls, promote: bool | None) -> Promotion:
        """Return the policy for the `promote` option: true, false or unset."""
        if promote is None:
            return cls.UNLESS_WORSE
        return cls.ALWAYS if promote else cls.NEVER


class ColumnType(StrEnum):
    """The type of a raw feature column."""

    NUMERIC = "numeric"
    CATEGORICAL = "categorical"
    TEXT = "text"
    DATE = "date"


class DateOrder(StrEnum):
    DMY = "dmy"
    MDY = "mdy"


class LabelMode(StrEnum):
    """How to read node labels that would otherwise be rejected as ambiguous."""

    EXACT = "exact"  # each distinct string is a class
    FOLD = "fold"  # labels that differ only in letter case are one class


@dataclass(frozen=True, kw_only=True)
class OptionSpec:
    """The default, range and help text of a training option."""

    default: object
    help: str
    bounds: tuple[int, int] | None = None  # inclusive minimum and maximum
    is_case_sensitive: bool = True
    is_label: bool = False  # whether an integer or a boolean is accepted as its text
    metavar: str | None = None
    default_description: str | None = None  # replaces a `default` of None in the help
    environment_variable: str | None = None
    is_reusable: bool = True  # whether a version records it, for the next training to reuse


class TrainingOptions(TypedDict, total=False):
    """The training options that both model types have."""

    refit: Annotated[
        bool,
        OptionSpec(
            default=True, help="After evaluation, refit on the data that this run held out."
        ),
    ]
    text_encoder: Annotated[
        str | os.PathLike[str] | None,
        OptionSpec(
            default=None,  # selects `Settings.text_encoder`
            help="The sentence encoder to try on ids and features that are natural language.",
            metavar="NAME|DIRECTORY|none",
            default_description="all-MiniLM-L6-v2",
        ),
    ]
    tune: Annotated[
        float,
        OptionSpec(
            default=0,
            help="Time limit for a hyperparameter search on the validation split.",
            bounds=(0, 10_000),
            metavar="MINUTES",
            is_reusable=False,
        ),
    ]
    seed: Annotated[
        int, OptionSpec(default=0, help="The random seed.", bounds=(0, 2**32 - 1), metavar="N")
    ]
    device: Annotated[
        DeviceName,
        OptionSpec(
            default="auto",
            help="auto uses a GPU if one is usable; cuda never falls back to the CPU.",
            environment_variable="HYPERSET_DEVICE",
            is_reusable=False,
        ),
    ]


class MatcherOptions(TrainingOptions, total=False):
    """The training options of a set matcher."""

    preset: Annotated[
        Literal["default", "paper", "pooled"],
        OptionSpec(
            default="default", help="paper is the published model; pooled has no attention."
        ),
    ]
    variant: Annotated[
        Literal["x", "sx", "sxs"] | None,
        OptionSpec(
            default=None,
            help="The attention layers: s is self-attention, x is cross-attention.",
            is_case_sensitive=False,
            default_description="x, or sx for paper",
        ),
    ]
    split: Annotated[
        Literal["random", "time"] | None,
        OptionSpec(
            default=None,
            help="Test on the latest pairs, or on a random sample, which ignores times.",
            default_description="time if every pair has one, else random",
        ),
    ]
    new_sets: Annotated[
        bool, OptionSpec(default=False, help="Also train to reject implausible sets.")
    ]


class ClassifierOptions(TrainingOptions, total=False):
    """The training options of a node classifier."""

    preset: Annotated[
        Literal["default", "paper", "static"],
        OptionSpec(
            default="default",
            help="paper is the published model; static has no dynamic hyperedges.",
        ),
    ]
    layers: Annotated[
        int | None,
        OptionSpec(
            default=None,
            help="The number of hypergraph layers.",
            bounds=(1, 100),
            metavar="N",
            default_description="selected from the data",
        ),
    ]
    split: Annotated[
        Literal["random", "time"] | None,
        OptionSpec(
            default=None,
            help="Test on the latest nodes, or on a random sample. No node reads a later one.",
            default_description="time if every labelled node has one, else random",
        ),
    ]
    split_by_date: Annotated[
        str | None,
        OptionSpec(default=None, help="Test on the latest nodes by this column.", metavar="COLUMN"),
    ]
    split_by_group: Annotated[
        str | None,
        OptionSpec(
            default=None,
            help="Test on values of this column that no training node has.",
            metavar="COLUMN",
        ),
    ]
    class_weight: Annotated[
        Literal["none", "balanced"],
        OptionSpec(default="none", help="balanced gives every class the same total weight."),
    ]
    positive_class: Annotated[
        str | int | None,
        OptionSpec(
            default=None,
            help="The class that the thresholds and the average precision are for.",
            is_label=True,
            metavar="CLASS",
            default_description="that of the data or the live version, else the rarer",
        ),
    ]


@dataclass(frozen=True)
class OptionField:
    """One key of a `TrainingOptions` class."""

    name: str
    value_type: Any  # of a union, the first member
    is_nullable: bool
    spec: OptionSpec

    def parse_value(self, value: object) -> Any:
        """Return `value` as `value_type`. Raises `InputError` for a wrong type, choice or range."""
        from pydantic import TypeAdapter, ValidationError

        if value is None and self.is_nullable:
            return None
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, int) and self.spec.is_label:
            value = str(value).lower()
        if isinstance(value, str) and not self.spec.is_case_sensitive:
            value = value.lower()
        try:
            parsed_value = TypeAdapter(self.value_type).validate_python(value)
        except ValidationError as error:
            raise InputError(t"{Option(self.name)}: {error.errors()[0]['msg']}.") from None
        if self.spec.bounds:
            minimum, maximum = self.spec.bounds
            if not minimum <= parsed_value <= maximum:  # also rejects NaN
                raise InputError(
                    t"{Option(self.name)} must be between {minimum:,} and {maximum:,}, "
                    t"got {parsed_value}."
                )
        return parsed_value


def get_option_fields(options_type: type) -> Mapping[str, OptionField]:
    """Return the fields of `options_type`, a `TrainingOptions` class, by name, inherited first."""
    fields = {}
    for name, annotation in get_type_hints(options_type, include_extras=True).items():
        declared_type, spec = get_args(annotation)
        is_union = get_origin(declared_type) is Union
        member_types = get_args(declared_type) if is_union else (declared_type,)
        fields[name] = OptionField(name, member_types[0], NoneType in member_types, spec)
    return fields


@dataclass(frozen=True)
class MatcherJob:
    """A request to train a set matcher. `options` is validated, and has every key."""

    model_type: ClassVar = "catsetmat"
    options_type: ClassVar = MatcherOptions
    options: MatcherOptions
    explicit_options: Mapping[str, Any]  # those of `options` that were passed


@dataclass(frozen=True)
class ClassifierJob:
    """A request to train a node classifier. `options` is validated, and has every key."""

    model_type: ClassVar = "dhgnn"
    options_type: ClassVar = ClassifierOptions
    options: ClassifierOptions
    explicit_options: Mapping[str, Any]  # those of `options` that were passed


type TrainingJob = MatcherJob | ClassifierJob
type ModelOptionsType = type[MatcherOptions] | type[ClassifierOptions]


def create_training_job(options_type: ModelOptionsType, values: Mapping[str, Any]) -> TrainingJob:
    """Return the job for `options_type`, with `values` validated and the defaults filled in.

    Keys of `values` that `options_type` does not declare are ignored.
    """
    options: Any = {
        name: field.parse_value(values[name]) if name in values else field.spec.default
        for name, field in get_option_fields(options_type).items()
    }
    explicit_options = {
        name: value for name, value in options.items() if name in values and value is not None
    }
    job_type = MatcherJob if options_type is MatcherOptions else ClassifierJob
    return job_type(options, explicit_options)


def select_reusable_options(
    options_type: ModelOptionsType, values: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `values` that are reusable options of `options_type`."""
    fields = get_option_fields(options_type)
    return {
        name: value
        for name, value in values.items()
        if name in fields and fields[name].spec.is_reusable
    }
