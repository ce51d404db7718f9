"""Operators on packed rows, written so that they export to compact and correct ONNX."""

from typing import Any

import torch
from torch import Tensor

type Tensors = dict[str, Tensor]


class _ScatterAddRows(torch.autograd.Function):
    """`index_add`, which the exporter would otherwise turn into an assignment to repeated rows."""

    @staticmethod
    def forward(context: Any, start: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        context.rows = rows
        return start.index_add(0, rows, values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        return gradient, None, gradient.index_select(0, context.rows)

    @staticmethod
    def symbolic(graph: Any, start: Any, rows: Any, values: Any) -> Any:
        rows = graph.op("Unsqueeze", rows, graph.op("Constant", value_t=torch.tensor([1])))
        return graph.op("ScatterND", start, rows, values, reduction_s="add").setType(start.type())


def scatter_add_rows(start: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """Return a copy of `start` with `values[i]` added to row `rows[i]`. `rows` may repeat."""
    return _ScatterAddRows.apply(start, rows, values)


def sum_segments(values: Tensor, segments: Tensor, count: int) -> Tensor:
    """Return the [count, width] sums of `values`, [entries, width], by their `segments` ids."""
    return scatter_add_rows(values.new_zeros(count, int(values.shape[1])), segments, values)


def gather_elements(values: Tensor, indices: Tensor) -> Tensor:
    """Return `values[indices]`, both 1-D, as GatherElements: ten times as fast in ONNX Runtime."""
    return values.gather(0, indices)


def compute_segment_ids(stops: Tensor, values: Tensor) -> Tensor:
    """Return the row index of each of the packed `values`. `stops` has each row's end offset."""
    boundary_counts = stops.new_zeros(values.shape[0] + 1).scatter_add(
        0, stops, torch.ones_like(stops)
    )
    return boundary_counts.cumsum(0)[:-1]


def normalize_vectors(vectors: Tensor) -> Tensor:
    """Return `vectors`, L2-normalized along the last axis. Zero vectors stay zero."""
    return vectors / ((vectors * vectors).sum(-1, keepdim=True) + 1e-12).sqrt()
