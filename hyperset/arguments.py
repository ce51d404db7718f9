"""The types of the Python API's arguments, for completion and type checking."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, Literal, Protocol, TypedDict

from hyperset_core.io.source import Source
from hyperset_core.options import ClassifierOptions, MatcherOptions
from hyperset_core.options import DeviceName as DeviceName


class FrameLike(Protocol):
    """A pandas or Polars data frame, or an Arrow table."""

    @property
    def columns(self) -> Any: ...


class MatrixLike(Protocol):
    """A NumPy array or SciPy sparse matrix, with one row per node."""

    @property
    def shape(self) -> tuple[int, ...]: ...


type NodeId = str | int
type NodeSet = Iterable[NodeId]
type Record = Mapping[str, Any]
type FilePath = str | PathLike[str]
type FileInput = FilePath | Source
type TableInput = FrameLike | FileInput | Iterable[Record]
type LinkInput = TableInput | MatrixLike | Iterable[NodeSet]
type VectorInputs = Mapping[str, FilePath | MatrixLike]


class ReadKwargs(TypedDict, total=False):
    """The keywords that set the fields of a `Source`."""

    columns: Mapping[str, str]
    separator: str | Mapping[str, str] | None
    decimal: Literal[".", ","] | None
    date_order: Literal["dmy", "mdy"] | None
    encoding: str
    database: str | None


class ImportKwargs(ReadKwargs, total=False):
    """The keywords that correspond to the options of `hyperset import`."""

    types: Mapping[str, str]  # numeric, categorical, text or date, by column name
    ignore: str | Iterable[str]
    vectors: VectorInputs
    unlabelled: NodeId | Iterable[NodeId]
    labels: Literal["exact", "fold"] | None
    directed: bool
    groups: str | Iterable[str]  # the columns in which each value is a hyperedge
    task: Literal["multiclass", "multilabel", "regression"] | None


class DataImportKwargs(ImportKwargs, total=False):
    """The keywords of `import_data`. In `fit`, `positive_class` is a training option."""

    positive_class: str | int | bool | None


class MatcherTrainKwargs(ImportKwargs, MatcherOptions):
    """The keywords of `SetMatcher.fit`."""


class ClassifierTrainKwargs(ImportKwargs, ClassifierOptions):
    """The keywords of `NodeClassifier.fit`."""
