"""Converting a caller's arguments to the sources and options that the core reads."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from inspect import signature
from os import PathLike
from typing import Any

import numpy as np
from rapidfuzz import process

from hyperset.arguments import ReadKwargs
from hyperset_core.data.ids import format_scalar
from hyperset_core.data.labels import format_label_list
from hyperset_core.errors import InputError
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.python_values import replace_pandas_nulls
from hyperset_core.io.source import Source, is_frame
from hyperset_core.options import ColumnType, LabelMode, Task

READ_OPTION_NAMES = ReadKwargs.__optional_keys__
DEFAULT_VECTOR_NAME = "vector"  # the feature name when nodes are passed as one matrix
MIN_KEYWORD_SIMILARITY = 75  # out of 100, for a suggested spelling


def check_keywords(keywords: Iterable[str], valid_keywords: Collection[str]) -> None:
    """Raise `InputError` for the first of `keywords` that is not in `valid_keywords`."""
    for name in keywords:
        if name not in valid_keywords:
            choices = sorted(valid_keywords)
            closest_match = process.extractOne(name, choices, score_cutoff=MIN_KEYWORD_SIMILARITY)
            if closest_match:
                hint = f"Did you mean {closest_match[0]}?"
            else:
                hint = f"Use any of {', '.join(choices)}."
            raise InputError(f"There is no option {name}. {hint}")


def check_read_options(method: Callable[..., Any], read_options: Iterable[str]) -> None:
    """Raise `InputError` for an unknown name in `read_options`, which `method` received."""
    if not READ_OPTION_NAMES.issuperset(read_options):
        parameter_names = signature(method).parameters.keys() - {"read_options"}
        check_keywords(read_options, READ_OPTION_NAMES | parameter_names)


def get_mapping_option(options: Mapping[str, Any], name: str, example: str) -> Mapping[Any, Any]:
    """Return `options[name]`, or {} if it is unset. The error for a non-mapping shows `example`."""
    value = options.get(name)
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise InputError(f"{name} should be a dict, as in {name}={example}.")
    return value


def is_table(data: object) -> bool:
    """Return whether `data` is a path, a `Source` or a frame."""
    return isinstance(data, str | PathLike | Source) or is_frame(data)


def is_matrix(data: object) -> bool:
    """Return whether `data` is a two-dimensional array, dense or sparse."""
    return len(getattr(data, "shape", ())) == 2 and not is_frame(data)


def is_frame_input(data: object) -> bool:
    """Return whether `data` is a frame, or a `Source` of one."""
    return is_frame(data.location if isinstance(data, Source) else data)


def to_source(data: Any, name: str, options: Mapping[str, Any]) -> Source:
    """Return `data`, the argument `name`, as a source with the reading options in `options`."""
    source = data if isinstance(data, Source) else Source(data)
    changes = {
        key: value
        for key, value in options.items()
        if key in READ_OPTION_NAMES and value is not None
    }
    changes["columns"] = {
        **source.columns,
        **get_mapping_option(options, "columns", "{'id': 'code'}"),
    }
    if is_frame(source.location):
        from hyperset_core.io.frames import to_eager_frame

        changes["location"] = to_eager_frame(source.location, name)
    elif source.is_in_memory:
        if isinstance(source.location, Mapping) or not isinstance(source.location, Iterable):
            raise InputError(f"{name}: Give a frame, a file or a list of dicts.")
        changes["location"] = list(source.location)
    return replace(source, **changes, name=name)


def to_sources(inputs: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Source]:
    """Return a source for each of `inputs` that is not None, by its name, such as `edges`."""
    converters = {"edges": _to_edge_table, "hyperedges": _to_hyperedge_records}
    sources = {}
    for name, data in inputs.items():
        if data is None:
            continue
        needs_conversion = name in converters and not is_table(data)
        table = converters[name](data) if needs_conversion else data
        sources[name] = to_source(table, name, options)
    return sources


def build_import_options(options: Mapping[str, Any]) -> ImportOptions:
    """Return the import options among the keyword arguments `options`, or raise `InputError`."""

    def get_string_list(name: str) -> list[str]:
        value = options.get(name)
        if value is None:
            return []
        values = [value] if isinstance(value, str | int | float) else value
        return list(map(str, values))

    column_types = get_mapping_option(options, "types", "{'age': 'numeric'}")
    for column_type in column_types.values():
        if column_type not in tuple(ColumnType):
            raise InputError(f"types: {column_type!r} is not one of {', '.join(ColumnType)}.")
    label_mode = options.get("labels")
    is_valid_label_mode = isinstance(label_mode, str) and label_mode in tuple(LabelMode)
    if label_mode is not None and not is_valid_label_mode:
        raise InputError("labels should be exact or fold. Give a matrix's labels as y.")
    task = options.get("task")
    if task is not None and task not in tuple(Task):
        raise InputError(f"task must be one of {', '.join(Task)}, got {task!r}.")
    positive_class = options.get("positive_class")
    return ImportOptions(
        {str(name): ColumnType(column_type) for name, column_type in column_types.items()},
        get_string_list("ignore"),
        get_mapping_option(options, "vectors", "{'image': matrix}"),
        get_string_list("unlabelled"),
        LabelMode(label_mode) if label_mode else None,
        options.get("directed", False),
        group_columns=get_string_list("groups"),
        task=Task(task) if task else None,
        positive_class=None if positive_class is None else format_scalar(positive_class),
    )


def build_node_table(matrix: Any, y: Any = None) -> Any:
    """Return an Arrow table with the row numbers of `matrix` as ids, and any `y` as labels."""
    import pyarrow as pa

    row_count = matrix.shape[0]
    columns = {"id": np.arange(row_count)}
    if y is not None:
        columns["label"] = _to_label_column(y, row_count)
    return pa.table(columns)


def _to_label_column(y: Any, row_count: int) -> Any:
    """Return the `row_count` labels in `y` as Arrow text, with a JSON array for a list of labels.

    `y` has a scalar or a collection for each row, or is a [rows, labels] indicator matrix.
    """
    import pyarrow as pa

    from hyperset_core.io.arrow_utils import to_text_array

    shape = tuple(y.shape) if hasattr(y, "shape") else (len(y),) if _is_collection(y) else ()
    if shape[:1] != (row_count,) or len(shape) > 2:
        raise InputError(f"y has the shape {shape}. Give a label for each of {row_count:,} rows.")
    if len(shape) == 2:
        y = _to_label_lists(y)
    elif _is_indicator_list(y):
        raise InputError(
            "y has lists of 0 and 1. Pass numpy.array(y) for an indicator matrix, or list the "
            "distinct labels of each row."
        )
    if not any(map(_is_collection, y)):
        with suppress(pa.ArrowException):
            return to_text_array(pa.array(y, from_pandas=True))
    return to_text_array(
        [
            format_label_list(map(format_scalar, cell)) if _is_collection(cell) else cell
            for cell in replace_pandas_nulls(list(y))
        ]
    )


def _is_collection(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes)


def _is_indicator_list(y: Any) -> bool:
    """Return whether `y` has equally long lists of 0 and 1, some with a repeated value."""
    if not all(_is_collection(row) and set(row) <= {0, 1} for row in y):
        return False
    return len(set(map(len, y))) == 1 and any(len(set(row)) < len(row) for row in y)


def _to_label_lists(indicators: Any) -> list[list[Any]]:
    """Return the names or the indices of the columns that are 1 in each row of `indicators`."""
    matrix = np.asarray(indicators.toarray() if hasattr(indicators, "toarray") else indicators)
    if matrix.shape[1] < 2 or not np.isin(matrix, (0, 1)).all():
        raise InputError(
            f"y has the shape {matrix.shape}. Give a label for each of {len(matrix):,} rows, or "
            "for task='multilabel', a column of 0 and 1 for each label."
        )
    names = list(range(matrix.shape[1]))
    if is_frame(indicators):
        names = list(getattr(indicators, "column_names", indicators.columns))
    return [[names[index] for index in np.flatnonzero(row)] for row in matrix]


def _to_edge_table(edges: Any) -> Any:
    """Convert an adjacency matrix, an array of [edges, 2] or [2, edges], or pairs of ids."""
    import pyarrow as pa

    if hasattr(edges, "tocoo"):
        adjacency = edges.tocoo(copy=True)
        adjacency.sum_duplicates()
        adjacency.eliminate_zeros()
        columns = {"source": adjacency.row, "target": adjacency.col}
        if (adjacency.data != 1).any():
            columns["weight"] = adjacency.data
        return pa.table(columns)
    if is_matrix(edges):
        endpoints = np.asarray(edges)
        if 2 not in endpoints.shape:
            raise InputError(
                f"edges has the shape {endpoints.shape}. Give two ids an edge, or an adjacency "
                "matrix as scipy.sparse.coo_array(edges)."
            )
        source, target = endpoints.T if endpoints.shape[1] == 2 else endpoints
        return pa.table({"source": source, "target": target})
    if isinstance(edges, Mapping) or not isinstance(edges, Iterable):  # `to_source` rejects these
        return edges
    return [_to_edge_record(row_index, edge) for row_index, edge in enumerate(edges)]


def _to_edge_record(row_index: int, edge: Any) -> Mapping[str, Any]:
    """Convert a (source, target) or (source, target, weight) tuple. A mapping is unchanged."""
    if isinstance(edge, Mapping):
        return edge
    if isinstance(edge, str) or not isinstance(edge, Collection) or len(edge) not in (2, 3):
        raise InputError(f"edges, row {row_index}: Give a source, a target and any weight.")
    return dict(zip(("source", "target", "weight"), edge, strict=False))


def _to_hyperedge_records(hyperedges: Any) -> Any:
    """Convert lists of members, a dict of them by id, or a sparse [nodes, hyperedges] matrix."""
    if hasattr(hyperedges, "tocsc"):
        incidence = hyperedges.tocsc(copy=True)
        incidence.eliminate_zeros()
        hyperedges = dict(enumerate(np.split(incidence.indices, incidence.indptr[1:-1])))
    if isinstance(hyperedges, Mapping):
        return [{"id": name, "nodes": members} for name, members in hyperedges.items()]
    return [entry if isinstance(entry, Mapping) else {"nodes": entry} for entry in hyperedges]
