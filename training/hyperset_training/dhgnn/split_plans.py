"""Assigning the labeled nodes to splits by their time or their group."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from hyperset_core.data.groups import parse_group_ids
from hyperset_core.data.hypergraph import NodeHypergraph
from hyperset_core.data.ragged import Floats, Ints, Ragged
from hyperset_core.errors import InputError, Option
from hyperset_core.features.node_times import parse_node_times
from hyperset_core.options import ColumnType, SplitBy
from hyperset_training.catsetmat.splits import split_rolling_origin
from hyperset_training.dhgnn.splits import HOLDOUT_FRACTION
from hyperset_training.matrices import build_incidence_matrix

TRAIN, VALIDATION, TEST, UNUSED = range(4)
# Below either limit, the default split is random instead of by time.
MIN_HOLDOUT_NODES = 10
MIN_TRAINING_FRACTION = 0.3
ROLLING_HOLDOUT_FRACTION = 0.4  # the latest labeled nodes, which the folds' test blocks cover


class SplitPlan(NamedTuple):
    hypergraph: NodeHypergraph  # whose schema names the time column
    assignments: Ints | None  # [nodes]; None for a random split, or for the data's own
    time_column: str | None  # None unless the split is by time
    notes: list[str]


def resolve_column_name(graph: NodeHypergraph, column: str | None) -> str:
    """Return `column` if `graph` has it, or else its lowercase form with normalized whitespace."""
    if column in graph.column_types:
        return column
    return " ".join((column or "").lower().split())


def select_split(
    graph: NodeHypergraph,
    by_date: str | None = None,
    by_group: str | None = None,
    split_by: SplitBy | None = None,
) -> SplitPlan:
    """Return how to split the labeled nodes of `graph`, which are in random order.

    Args:
        graph: The nodes. With no other argument they are split by time, if that is possible.
        by_date: A column whose latest values are held out. It becomes the time column.
        by_group: A column whose groups are held out entirely.
        split_by: Whether to require a split by time, or a random one.
    """
    if by_date or by_group:
        if split_by == SplitBy.RANDOM or (split_by and by_group):
            option = Option("split_by_date" if by_date else "split_by_group")
            raise InputError(t"Give {option} or {Option('split', split_by.value)}, not both.")
        assignments = assign_splits_by_column(graph, by_date, by_group)
        if by_group:
            note = f"The column {by_group} chose the split, so the model does not read it."
            return SplitPlan(graph, assignments, None, [note])
        name = resolve_column_name(graph, by_date)
        schema = graph.schema.model_copy(update={"time_column": name})
        return SplitPlan(replace(graph, schema=schema), assignments, name, [])
    time_column = graph.schema.time_column
    if split_by == SplitBy.TIME:
        if not time_column:
            raise InputError(
                t"{Option('split', 'time')} needs a time column. Name one with "
                t"{Option('split_by_date')}."
            )
        assignments = _assign_splits(graph, time_column, True, Option("split", "time"))
        return SplitPlan(graph, assignments, time_column, [])
    if split_by or not time_column or _has_own_split(graph):
        return SplitPlan(graph, None, None, [])
    rows = _find_labeled_rows(graph)
    times = parse_node_times(graph, rows, time_column)
    if requirement := _find_unmet_requirement(graph, rows, times):
        note = f"The split is random: a split by time needs {requirement}."
        return SplitPlan(graph, None, None, [note])
    assignments = _scatter_splits(graph, rows, _split_by_rank(times))
    return SplitPlan(graph, assignments, time_column, [])


def assign_splits_by_column(
    graph: NodeHypergraph, by_date: str | None, by_group: str | None
) -> Ints | None:
    """Return each node's split: 0 to train, 1 to validate and 2 to test. None without a column.

    The column `by_date` holds out the latest nodes, and `by_group` holds out entire groups. Nodes
    with equal values are always in the same split.
    """
    column = by_date or by_group
    if not column:
        return None
    option = Option("split_by_date" if by_date else "split_by_group")
    if by_date and by_group:
        raise InputError(t"Give {option} or {Option('split_by_group')}, not both.")
    return _assign_splits(graph, column, bool(by_date), option)


def assign_rolling_origin_splits(graph: NodeHypergraph, fold_count: int) -> list[Ints]:
    """Return the [nodes] assignments of up to `fold_count` folds, the oldest first.

    A fold tests on one block of time, and validates on the latest nodes before it. Later nodes are
    `UNUSED`. The result is empty unless the default split of `graph` is by time.
    """
    time_column = select_split(graph).time_column
    if time_column is None:
        return []
    rows = _find_labeled_rows(graph)
    times = parse_node_times(graph, rows, time_column)
    rng = np.random.default_rng(0)  # only orders the holdouts, and assignments have no order
    blocks = split_rolling_origin(
        np.arange(len(rows)), times, fold_count, ROLLING_HOLDOUT_FRACTION, rng
    )
    folds = []
    for earlier_indices, test_indices in reversed(blocks):
        distinct_times, ranks = np.unique(times[earlier_indices], return_inverse=True)
        if len(distinct_times) < 2:
            continue
        validation_start = _find_boundary(ranks, 1 - HOLDOUT_FRACTION, 1, len(distinct_times) - 1)
        splits = np.full(len(rows), UNUSED)
        splits[earlier_indices] = np.where(ranks < validation_start, TRAIN, VALIDATION)
        splits[test_indices] = TEST
        folds.append(_scatter_splits(graph, rows, splits))
    return folds


def _assign_splits(graph: NodeHypergraph, column: str, is_time: bool, option: Option) -> Ints:
    """Return the [nodes] assignments by `column`, or raise an `InputError` that names `option`."""
    valid_types = (ColumnType.DATE, ColumnType.NUMERIC) if is_time else tuple(ColumnType)
    valid_columns = [
        name for name, column_type in graph.column_types.items() if column_type in valid_types
    ]
    name = resolve_column_name(graph, column)
    if name not in valid_columns:
        column_list = ", ".join(valid_columns) or "none"
        raise InputError(
            t"{option}: {column!r} is not one of the columns that suit: {column_list}."
        )
    if _has_own_split(graph):
        raise InputError(t"{option}: The nodes have a split of their own. Import them without it.")
    rows = _find_labeled_rows(graph)
    keys = parse_node_times(graph, rows, name) if is_time else _index_groups(graph, rows, name)
    if missing_count := int(np.isnan(keys).sum()):
        raise InputError(
            t"{option} needs a {name} on every labelled node, and {missing_count:,} have none."
        )
    if len(np.unique(keys)) < 3:
        detail = " that no node joins" if name in graph.schema.group_columns else ""
        raise InputError(
            t"{option} needs at least three values of {name}{detail} among the labelled nodes."
        )
    return _scatter_splits(graph, rows, _split_by_rank(keys))


def _has_own_split(graph: NodeHypergraph) -> bool:
    return any(node.split for node in graph.nodes if node.label is not None)


def _find_labeled_rows(graph: NodeHypergraph) -> list[int]:
    return [row for row, node in enumerate(graph.nodes) if node.label is not None]


def _index_groups(graph: NodeHypergraph, rows: list[int], name: str) -> Floats:
    """Return the group index of each of `rows` in the column `name`, or NaN where it is missing.

    Ids that share a node are one group. Groups are indexed in the order of `rows`, which is random.
    """
    is_group_column = name in graph.schema.group_columns
    index_by_id: dict[object, int] = {}
    id_lists = []
    for row in rows:
        value = graph.nodes[row].features.get(name)
        ids: list[object] = [] if value is None else [value]
        if ids and is_group_column:
            ids = list(parse_group_ids(str(value)))
        id_lists.append([index_by_id.setdefault(group_id, len(index_by_id)) for group_id in ids])
    incidence = build_incidence_matrix(Ragged.from_rows(id_lists), len(index_by_id))
    _, components = connected_components(sparse.csr_array(incidence.T @ incidence), directed=False)
    return np.array([components[indices[0]] if indices else np.nan for indices in id_lists], float)


def _find_boundary(ranks: Ints, fraction: float, lower: int, upper: int) -> int:
    """Return the rank in [`lower`, `upper`] below which is nearest to `fraction` of `ranks`."""
    cumulative_fractions = np.bincount(ranks).cumsum() / len(ranks)
    return int(np.clip(abs(cumulative_fractions - fraction).argmin() + 1, lower, upper))


def _split_by_rank(keys: Floats) -> Ints:
    """Return a split for each of `keys`, which has 3 or more values. The largest are held out."""
    distinct_keys, ranks = np.unique(keys, return_inverse=True)
    test_start = _find_boundary(ranks, 1 - HOLDOUT_FRACTION, 2, len(distinct_keys) - 1)
    validation_start = _find_boundary(ranks, 1 - 2 * HOLDOUT_FRACTION, 1, test_start - 1)
    return np.digitize(ranks, [validation_start, test_start])


def _scatter_splits(graph: NodeHypergraph, rows: list[int], splits: Ints) -> Ints:
    assignments = np.zeros(len(graph.nodes), np.int64)
    assignments[rows] = splits
    return assignments


def _find_unmet_requirement(graph: NodeHypergraph, rows: list[int], times: Floats) -> str | None:
    """Return what a split of `rows` by their `times` needs and lacks, or None if it is usable."""
    if missing_count := int(np.isnan(times).sum()):
        return f"a time on every labelled node, and {missing_count:,} have none"
    if len(np.unique(times)) < 3:
        return "at least three different times"
    splits = _split_by_rank(times)
    sizes = np.bincount(splits)
    if sizes.min() < MIN_HOLDOUT_NODES or sizes[TRAIN] < MIN_TRAINING_FRACTION * len(rows):
        return (
            f"two latest periods of at least {MIN_HOLDOUT_NODES} labelled nodes each, with "
            f"{MIN_TRAINING_FRACTION:.0%} of the nodes before them"
        )
    labels_by_split: list[set[str | None]] = [set(), set(), set()]
    for row, split in zip(rows, splits.tolist(), strict=True):
        labels_by_split[split].add(graph.nodes[row].label)
    if min(map(len, labels_by_split)) < 2:
        return "different labels within each of the training, validation and test periods"
    return None
