"""The options of an import that apply to all of its inputs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from hyperset_core.options import ColumnType, LabelMode, Task


@dataclass(frozen=True)
class ImportOptions:
    feature_types: Mapping[str, ColumnType] = field(default_factory=dict)
    ignored_columns: Collection[str] = ()
    vectors: Mapping[str, Any] = field(default_factory=dict)  # each a .npy file, or a matrix
    unlabelled: Collection[str] = ()  # label values that mark a node as unlabeled
    labels: LabelMode | None = None
    directed: bool = False
    group_columns: Collection[str] = ()
    task: Task | None = None
    positive_class: str | None = None
