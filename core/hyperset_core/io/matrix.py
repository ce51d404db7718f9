"""A matrix with a feature vector for each node: a .npy file, or a NumPy or SciPy array."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np

from hyperset_core.data.hypergraph import Node
from hyperset_core.data.ids import validate_id
from hyperset_core.errors import InputError, Option
from hyperset_core.features.vectors import MAX_DIM, to_vector


class FeatureMatrix:
    def __init__(self, name: str, matrix: Any) -> None:
        self.name = validate_id(name)
        self._title = f"the matrix {name!r}"
        if isinstance(matrix, str | PathLike):
            self._title = str(matrix)
            rows = _open_npy_file(matrix)
        elif hasattr(matrix, "tocsr"):
            rows = matrix.tocsr(copy=True)
            rows.sum_duplicates()
        else:
            try:
                rows = np.asarray(matrix)
            except ValueError:
                raise InputError(f"The rows of {self._title} differ in length.") from None
        if rows.ndim != 2 or rows.dtype.kind not in "biuf" or rows.shape[1] > MAX_DIM:
            raise InputError(
                f"{self._title} holds {rows.dtype} in the shape {rows.shape}. It needs a row of up "
                f"to {MAX_DIM:,} numbers for each node."
            )
        self._rows: Any = rows

    def attach_to_nodes(self, nodes: Sequence[Node], start_row: int) -> None:
        """Add the rows from `start_row` to the features of `nodes`. A row of NaN is missing."""
        for index, node in zip(range(start_row, self._rows.shape[0]), nodes, strict=False):
            if self.name in node.features:
                raise InputError(
                    t"{Option('vectors')}: the nodes have a feature named {self.name!r}."
                )
            try:
                if (row := self._get_row(index)) is not None:
                    node.features[self.name] = to_vector(row, self.name)
            except InputError as error:
                raise InputError(t"row {index} of {self._title}: {error}") from None

    def _get_row(self, index: int) -> Any:
        rows = self._rows
        if isinstance(rows, np.ndarray):
            return None if np.isnan(rows[index]).all() else rows[index]
        row_slice = slice(*rows.indptr[index : index + 2])
        indices = rows.indices[row_slice].tolist()
        return {"dim": rows.shape[1], "indices": indices, "values": rows.data[row_slice]}

    def check_row_count(self, node_count: int) -> None:
        if (row_count := self._rows.shape[0]) != node_count:
            raise InputError(
                f"{self._title} has {row_count:,} rows, and there are {node_count:,} nodes. Give a "
                "row for each, in the nodes' order."
            )


def _open_npy_file(path: str | PathLike[str]) -> Any:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path} as a .npy array of numbers: {reason}.") from None
