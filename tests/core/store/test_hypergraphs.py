import signal
import subprocess
import sys

import numpy as np
import pytest

from hyperset_core.data.hypergraph import PairHypergraph, Pairs
from hyperset_core.data.ragged import Ragged
from hyperset_core.errors import InputError, NotFoundError
from hyperset_core.store import pairs
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.pairs import load_pairs
from tests.support import build_environment

SMALL_GRAPH = PairHypergraph(
    (["a", "'; DROP TABLE nodes; --", "tab\t\\N\n"], ["a", "猫"]),
    Pairs(Ragged.from_rows([[0, 1], [2]]), Ragged.from_rows([[1], [0, 1]])),
    ["p1", None],
    [None, "2019"],
    np.array([True, False]),
    np.array([2.5, 1]),
)


def to_comparable(graph):
    return graph.node_names, list(graph.pairs.left), list(graph.pairs.right), graph.ids, graph.times


def test_pair_hypergraphs_round_trip(database, dishes):
    save_hypergraph(database, "small", SMALL_GRAPH)
    save_hypergraph(database, "dishes", dishes)
    assert to_comparable(load_pairs(database, "small")[0]) == to_comparable(SMALL_GRAPH)
    assert to_comparable(load_pairs(database, "dishes")[0]) == to_comparable(dishes)
    with pytest.raises(NotFoundError, match="Stored: dishes, small"):
        load_pairs(database, "other")


def test_overwrite_requires_replace_and_increments_the_revision(database, dishes):
    assert save_hypergraph(database, "a", dishes).revision == 1
    with pytest.raises(InputError, match="replace=True"):
        save_hypergraph(database, "a", SMALL_GRAPH)
    assert save_hypergraph(database, "a", SMALL_GRAPH, replace=True).revision == 2
    graph, entry = load_pairs(database, "a")
    assert (to_comparable(graph), entry.revision) == (to_comparable(SMALL_GRAPH), 2)


def test_reader_sees_one_snapshot_during_a_replace(database, dishes, monkeypatch):
    save_hypergraph(database, "a", SMALL_GRAPH)
    read_columns = pairs.read_columns

    def replace_graph_then_read(*args):
        save_hypergraph(database, "a", dishes, replace=True)
        return read_columns(*args)

    monkeypatch.setattr(pairs, "read_columns", replace_graph_then_read)
    assert to_comparable(load_pairs(database, "a")[0]) == to_comparable(SMALL_GRAPH)


KILL_BEFORE_COMMIT_SCRIPT = """
import os, sqlalchemy
from hyperset.cli.main import main

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "before_cursor_execute")
def schedule_kill(connection, cursor, statement, *_):
    if statement.startswith("DELETE"):
        sqlalchemy.event.listen(connection, "commit", lambda _: os.kill(os.getpid(), 9))
main()
"""


def test_killed_import_leaves_the_store_unchanged(settings, database, dishes_file):
    save_hypergraph(database, "a", SMALL_GRAPH)
    arguments = ["import", "a", "--pairs", dishes_file, "--replace"]
    process = subprocess.run(
        [sys.executable, "-c", KILL_BEFORE_COMMIT_SCRIPT, *arguments],
        env=build_environment(settings),
    )
    assert process.returncode == -signal.SIGKILL
    graph, entry = load_pairs(database, "a")
    assert (to_comparable(graph), entry.revision) == (to_comparable(SMALL_GRAPH), 1)
