"""A node table with a time, two group columns and a label for each task."""

from datetime import date, timedelta

import numpy as np

from hyperset_core.data.groups import format_group_ids
from hyperset_core.data.hypergraph import Node, NodeHypergraph
from hyperset_core.data.labels import format_label_list
from hyperset_core.data.ragged import Ragged
from hyperset_core.data.schema import TableSchema
from hyperset_core.options import ColumnType, Task

ROW_COUNT = 400
UNLABELED_COUNT = 20  # the last rows


def make_event_rows():
    """Return one row a day, whose `score` is 3 * `size`, plus 4 if its `team` is odd, plus noise.

    The group column `tags` is noise.
    """
    rng = np.random.default_rng(0)
    rows = []
    for index in range(ROW_COUNT):
        team_index = int(rng.integers(8))
        size = round(float(rng.normal()), 3)
        features = {
            "time": (date(2020, 1, 1) + timedelta(index)).isoformat(),
            "size": size,
            "team": f"t{team_index}",
            "tags": [str(tag) for tag in rng.choice(12, 3, replace=False)],
        }
        score = 100 + 3 * size + 4 * (team_index % 2) + rng.normal(0, 0.5)
        rows.append({"id": f"n{index}", "features": features, "score": round(float(score), 2)})
    return rows


def format_event_label(row, task):
    """Return the stored label of `row` for `task`."""
    if task == Task.REGRESSION:
        return str(row["score"])
    if task == Task.MULTICLASS:
        return "high" if row["score"] > 102 else "low"
    conditions = {
        "high": row["score"] > 102,
        "large": row["features"]["size"] > 0,
        "odd": row["features"]["team"][-1] in "1357",
    }
    return format_label_list(name for name, applies in conditions.items() if applies)


def make_event_graph(task=Task.MULTICLASS):
    """Return the rows of `make_event_rows` as a hypergraph with the labels of `task`."""
    nodes = [
        Node(
            row["id"],
            format_event_label(row, task) if index < ROW_COUNT - UNLABELED_COUNT else None,
            features=row["features"] | {"tags": format_group_ids(row["features"]["tags"])},
        )
        for index, row in enumerate(make_event_rows())
    ]
    column_types = {
        "time": ColumnType.DATE,
        "size": ColumnType.NUMERIC,
        "team": ColumnType.CATEGORICAL,
        "tags": ColumnType.CATEGORICAL,
    }
    schema = TableSchema.from_column_types(column_types).model_copy(
        update={"task": Task(task), "time_column": "time", "group_columns": ["team", "tags"]}
    )
    edges = np.empty((0, 2), np.int64)
    return NodeHypergraph(nodes, edges, Ragged.from_rows([]), [], column_types, schema=schema)
