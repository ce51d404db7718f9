"""Random appends, upserts and deletions against in-memory references, on SQLite and Postgres."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest
import sqlalchemy as sa

from hyperset_core.data.statistics import compute_statistics
from hyperset_core.errors import ConflictError
from hyperset_core.io.export import export_hypergraph
from hyperset_core.io.posted_deletions import delete_posted_records
from hyperset_core.io.records import write_records
from hyperset_core.store import events
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.catalog import list_hypergraph_summaries
from hyperset_core.store.database import open_database
from hyperset_core.store.deleter import delete_selection
from hyperset_core.store.hypergraphs import delete_stored_hypergraph
from hyperset_core.store.nodes import find_changed_nodes, load_nodes, lookup_linked_nodes
from hyperset_core.store.pages import read_page
from hyperset_core.store.pairs import load_pairs
from hyperset_core.store.selectors import Selection

STEP_COUNT = 30
NODE_IDS = "abcdefgh"


def read_all_pages(database, record_type):
    page = read_page(database, "g", record_type, None, 7)
    records = page["records"]
    while page["next"]:
        page = read_page(database, "g", record_type, page["next"], 7)
        records += page["records"]
    return records


def delete_twice(database, deletion):
    """Return the counts of `deletion`, after checking that a retry changes nothing."""
    result = delete_posted_records(database, "g", deletion)
    retry = delete_posted_records(database, "g", deletion)
    assert (retry["changed"], retry["revision"]) == (False, result["revision"])
    assert not any(retry["deleted"].values())
    return result["deleted"]


def make_pair(rng):
    return {
        "id": rng.choice([None, "1", "2", "3", "4", "5"]),
        "left": sorted(rng.sample("abcd", rng.randint(1, 2))),
        "right": [rng.choice("awxyz")],
        "time": rng.choice(["1", "2"]),
    }


def normalize_pair(pair):
    return pair["id"], tuple(sorted(pair["left"])), tuple(sorted(pair["right"])), pair["time"]


def test_pairs_match_reference_after_each_write(database, monkeypatch, tmp_path):
    monkeypatch.setattr(events, "SCAN_CHUNK_SIZE", 3)
    rng = random.Random(0)
    write_records(database, "g", {}, "pairs")
    expected_pairs = []
    for _ in range(STEP_COUNT):
        pairs = [make_pair(rng) for _ in range(rng.randint(1, 4))]
        if expected_pairs and rng.random() < 0.35:
            pairs += rng.sample(expected_pairs, min(2, len(expected_pairs)))
            field_choices = [("left", "right"), ("left", "right", "time"), ("id",), tuple(pairs[0])]
            keys = [{name: pair[name] for name in rng.choice(field_choices)} for pair in pairs]
            keys = [{name: value for name, value in key.items() if value} for key in keys]
            keys = list(filter(None, keys))
            previous_count = len(expected_pairs)
            expected_pairs = [
                pair
                for pair in expected_pairs
                if not any(key.items() <= pair.items() for key in keys)
            ]
            counts = delete_twice(database, {"pairs": keys})
            assert counts["pairs"] == previous_count - len(expected_pairs)
        else:
            event_ids = {pair["id"] for pair in pairs} - {None}
            upsert = bool(event_ids) and rng.random() < 0.5
            new_pairs, retained_pairs = list(pairs), []
            for pair in expected_pairs:
                if pair in new_pairs:
                    new_pairs.remove(pair)
                elif upsert and pair["id"] in event_ids:
                    continue
                retained_pairs.append(pair)
            written = write_records(database, "g", {"pairs": pairs, "upsert": upsert})
            assert written.get("replaced", 0) == len(expected_pairs) - len(retained_pairs)
            assert not write_records(database, "g", {"pairs": pairs, "upsert": upsert})["changed"]
            expected_pairs = retained_pairs + new_pairs

        graph, _ = load_pairs(database, "g")
        rows = zip(graph.decode_pairs(graph.pairs), graph.ids, graph.times, strict=True)
        loaded_pairs = [sets | {"id": event_id, "time": time} for sets, event_id, time in rows]
        for actual_pairs in (loaded_pairs, read_all_pages(database, "pairs")):
            assert Counter(map(normalize_pair, actual_pairs)) == Counter(
                map(normalize_pair, expected_pairs)
            )
        expected_nodes = [
            sorted({node for pair in expected_pairs for node in pair[side]})
            for side in ("left", "right")
        ]
        assert list(map(sorted, graph.node_names)) == expected_nodes
        [summary] = list_hypergraph_summaries(database)
        assert summary["hyperedges"] == len(expected_pairs) == compute_statistics(graph)["pairs"]
        assert summary["nodes"] == sum(map(len, expected_nodes))
    export_hypergraph(graph, {"pairs": tmp_path / "pairs.jsonl"}, database)
    assert len((tmp_path / "pairs.jsonl").read_text().splitlines()) == len(expected_pairs)


class NodeReference:
    """A node hypergraph in dicts and sets. A hyperedge is an id or None, and a set of node ids."""

    def __init__(self):
        self.labels, self.vectors, self.edges, self.hyperedges = {}, {}, {}, []

    def append_records(self, records):
        for node in records["nodes"]:
            self.labels[node["id"]] = node["label"] or self.labels.get(node["id"])
            self.vectors[node["id"]] = node["features"]["v"]
        for edge in records["edges"]:
            self.edges[frozenset([edge["source"], edge["target"]]), edge["type"]] = edge["weight"]
        for hyperedge in records["hyperedges"]:
            name, members = hyperedge["id"], set(hyperedge["nodes"])
            if name and name in dict(self.hyperedges):
                dict(self.hyperedges)[name].update(members)
            elif (name, members) not in self.hyperedges:
                self.hyperedges.append((name, members))

    def delete_records(self, deletion):
        for node in deletion["labels"]:
            if node["id"] in self.labels:
                self.labels[node["id"]] = None
        for edge in deletion["edges"]:
            self.edges.pop((frozenset([edge["source"], edge["target"]]), edge["type"]), None)
        node_ids = {node["id"] for node in deletion["nodes"]}
        for node_id in node_ids & self.labels.keys():
            del self.labels[node_id], self.vectors[node_id]
        self.edges = {key: weight for key, weight in self.edges.items() if not key[0] & node_ids}
        keys = [key["id"] or set(key["nodes"]) for key in deletion["hyperedges"]]
        self.hyperedges = [
            (name, members - node_ids)
            for name, members in self.hyperedges
            if members - node_ids
            and (name or members) not in keys
            and (name or members - node_ids) not in keys
        ]

    def get_node_inputs(self, node_id):
        """Return the vector and the edges of `node_id`, and the ids of its hyperedges."""
        edges = {key: weight for key, weight in self.edges.items() if node_id in key[0]}
        names = [name for name, members in self.hyperedges if node_id in members]
        return self.vectors.get(node_id), edges, names


def make_node_records(rng):
    node_ids = rng.sample(NODE_IDS, 3)
    return {
        "nodes": [
            {
                "id": node_id,
                "label": rng.choice([None, f"class {node_id}"]),
                "features": {"v": [float(ord(node_id)), rng.choice([1.0, 1.0, 2.0])]},
            }
            for node_id in node_ids
        ],
        "edges": [
            {
                "source": node_ids[0],
                "target": node_ids[1],
                "type": rng.choice(["cites", "likes"]),
                "weight": rng.choice([1.0, 2.0]),
            }
        ],
        "hyperedges": [{"id": rng.choice([None, None, "h1", "h2"]), "nodes": node_ids[1:]}],
    }


def make_node_deletion(rng, reference):
    edges = rng.sample(list(reference.edges), min(len(reference.edges), rng.randint(0, 1)))
    hyperedges = rng.sample(reference.hyperedges, min(len(reference.hyperedges), rng.randint(0, 1)))
    return {
        "labels": [{"id": rng.choice(NODE_IDS)}],
        "nodes": [{"id": node_id} for node_id in rng.sample(NODE_IDS, rng.randint(0, 2))],
        "edges": [
            {"source": max(endpoints), "target": min(endpoints), "type": type_name}
            for endpoints, type_name in edges
        ],
        "hyperedges": [{"id": name, "nodes": sorted(members)} for name, members in hyperedges],
    }


def assert_matches_reference(database, reference):
    graph, entry = load_nodes(database, "g")
    node_ids = [node.name for node in graph.nodes]
    assert {node.name: node.label for node in graph.nodes} == reference.labels
    assert {n.name: n.features["v"].values.tolist() for n in graph.nodes} == reference.vectors
    attributes = graph.resolved_edge_attributes
    edge_rows = zip(graph.edges, attributes.types, attributes.weights, strict=True)
    assert reference.edges == {
        (frozenset(node_ids[index] for index in endpoints), attributes.type_names[code]): weight
        for endpoints, code, weight in edge_rows
    }
    member_sets = [{node_ids[index] for index in members} for members in graph.hyperedges]
    assert list(zip(graph.hyperedge_names, member_sets, strict=True)) == reference.hyperedges
    assert set(entry.details["classes"]) == set(reference.labels.values()) - {None}

    [summary] = list_hypergraph_summaries(database)
    statistics = compute_statistics(graph)
    for record_type, records in (
        ("nodes", reference.labels),
        ("edges", reference.edges),
        ("hyperedges", reference.hyperedges),
    ):
        assert summary[record_type] == statistics[record_type] == len(records)
        assert len(read_all_pages(database, record_type)) == len(records)
    linked_nodes = lookup_linked_nodes(database, entry.uid, list(NODE_IDS), ())
    assert linked_nodes.keys() == reference.labels.keys()
    for node_id, node in linked_nodes.items():
        _, edges, names = reference.get_node_inputs(node_id)
        assert (len(node.neighbors), len(node.hyperedges)) == (len(edges), len(names))
    return graph, entry


def test_nodes_match_reference_after_each_write(database):
    rng = random.Random(0)
    revision = write_records(database, "g", {}, "nodes")["revision"]
    reference = NodeReference()
    for _ in range(STEP_COUNT):
        previous = deepcopy(reference)
        is_deletion = rng.random() < 0.35
        if is_deletion:
            deletion = make_node_deletion(rng, reference)
            reference.delete_records(deletion)
            counts = delete_twice(database, deletion)
            assert counts["nodes"] == len(previous.labels) - len(reference.labels)
            assert counts["edges"] == len(previous.edges) - len(reference.edges)
            assert counts["hyperedges"] == len(previous.hyperedges) - len(reference.hyperedges)
        else:
            records = make_node_records(rng)
            reference.append_records(records)
            write_records(database, "g", records)

        graph, entry = assert_matches_reference(database, reference)
        assert (entry.deletion_revision > revision) == (is_deletion and any(counts.values()))
        with database.begin_read() as connection:
            changed_ids = find_changed_nodes(connection, entry, revision)
        for index, node in enumerate(graph.nodes):
            is_changed = previous.get_node_inputs(node.name) != reference.get_node_inputs(node.name)
            assert (graph.revisions[index] > revision) == (node.name in changed_ids) == is_changed
            is_relabeled = previous.labels.get(node.name) != node.label
            assert (graph.label_revisions[index] > revision) == is_relabeled
        revision = entry.revision


def test_deletions_and_concurrent_appends_keep_shared_nodes(database):
    def make_event(number):
        return {"id": number, "left": [f"a{number % 8}"], "right": ["x"]}

    def apply_write(number):
        if number % 2:
            write_records(database, "g", {"pairs": [make_event(8 + number // 2)]})
        else:
            delete_posted_records(database, "g", {"pairs": [{"id": number // 2}]})

    write_records(database, "g", {"pairs": list(map(make_event, range(8)))}, "pairs")
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(apply_write, range(16)))
    actual_pairs = {pair["id"]: pair["left"] for pair in read_all_pages(database, "pairs")}
    assert actual_pairs == {str(number): [f"a{number % 8}"] for number in range(8, 16)}
    [summary] = list_hypergraph_summaries(database)
    assert (summary["hyperedges"], summary["nodes"]) == (8, 9)


def test_cursor_finds_an_append_after_the_last_rows_are_deleted(database):
    write_records(database, "g", {"nodes": [{"id": node_id} for node_id in "abc"]}, "nodes")
    cursor = read_page(database, "g", "nodes", None, 2)["next"]
    delete_twice(database, {"nodes": [{"id": node_id} for node_id in "abc"]})
    write_records(database, "g", {"nodes": [{"id": "d"}]})
    assert [node["id"] for node in read_page(database, "g", "nodes", cursor, 2)["records"]] == ["d"]

    graph, _ = load_nodes(database, "g")
    entry = save_hypergraph(database, "g", graph, replace=True)
    assert entry.deletion_revision == entry.details["replacement_revision"] == entry.revision
    assert list_hypergraph_summaries(database)[0]["nodes"] == 1
    delete_stored_hypergraph(database, "g")
    with pytest.raises(ConflictError):
        delete_selection(database, entry, Selection(nodes=["d"]))
    assert list_hypergraph_summaries(database) == []


def test_sqlite_finds_records_without_a_scan(local):
    database = open_database(local)
    write_records(database, "g", {"pairs": [{"id": 1, "left": ["a"], "right": ["x"]}]}, "pairs")
    plan_steps = []

    @sa.event.listens_for(database.engine, "before_cursor_execute")
    def record_plan(_connection, cursor, statement, parameters, _context, _is_many):
        if " IN (" in statement:
            rows = cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters).fetchall()
            plan_steps.extend(description for *_, description in rows)

    pairs = [{"id": 1, "left": ["b"], "right": ["x"]}]
    write_records(database, "g", {"pairs": pairs, "upsert": True})
    delete_posted_records(database, "g", {"pairs": pairs})
    assert plan_steps
    assert [step for step in plan_steps if step.endswith("(hypergraph_id=?)")] == []
