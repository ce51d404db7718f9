"""Aggregation of stored links outside the graph, for runs with too many links to gather.

The graph gathers one row of each link table for every link, and then reduces the rows to a weighted
sum for each node and relation. A sparse product computes the same sums without the gathered rows.
"""

import re

import numpy as np
from scipy import sparse

from hyperset_core.data.ragged import Arrays, compute_offsets

# The tables that have a row for each stored node and hyperedge, and are indexed by `links`.
LINK_TABLE_PATTERN = re.compile(r"near|far\d+|labels|passed|passed_probabilities|states\d+")


def select_link_tables(arrays: Arrays) -> Arrays:
    """Return the `arrays` that the graph indexes by its `links` input."""
    return {name: arrays[name] for name in arrays if LINK_TABLE_PATTERN.fullmatch(name)}


def get_pool_size(arrays: Arrays) -> int:
    """Return the number of stored nodes that the graph's nearest-neighbor search compares."""
    return int(arrays["keys"].shape[1]) if "keys" in arrays else 0


def count_layers(arrays: Arrays) -> int:
    """Return the number of message-passing layers, each of which records one table of states."""
    return sum(name.startswith("states") for name in select_link_tables(arrays))


def select_fixed_tables(arrays: Arrays) -> Arrays:
    """Return the `arrays` that `aggregate_links` does not replace."""
    replaced_names = {*select_link_tables(arrays), "row_weights", "table_rows"}
    return {name: arrays[name] for name in arrays if name not in replaced_names}


def aggregate_links(inputs: Arrays, arrays: Arrays) -> Arrays:
    """Return equivalent graph inputs with at most one stored link for each node and relation.

    The result includes replacement link tables, whose rows are the weighted means of the links.
    """
    links = inputs["links"]
    relations = inputs["link_relations"]
    table_row_count = int(arrays["table_rows"][0])
    relation_count = len(arrays["relation_weights"])
    node_count = len(inputs["link_offsets"]) - 1
    node_indices = np.arange(node_count).repeat(np.diff(inputs["link_offsets"]))
    is_stored = links < table_row_count
    stored_rows = links[is_stored]
    weights = inputs["link_weights"][is_stored] * arrays["row_weights"][stored_rows]
    segment_keys, segment_ids = np.unique(
        (node_indices * relation_count + relations)[is_stored], return_inverse=True
    )
    totals = np.bincount(segment_ids, weights, len(segment_keys))
    fractions = (weights / (totals[segment_ids] + 1e-30)).astype(np.float32)
    mean_operator = sparse.csr_array(
        (fractions, (segment_ids, stored_rows)), (len(segment_keys), table_row_count)
    )

    # The nearest-neighbor search also indexes `passed`, so the rows of its pool keep their indices.
    pool_size = get_pool_size(arrays)
    row_count = pool_size + len(segment_keys)
    tables: Arrays = {
        "row_weights": np.ones(row_count + 1, np.float32),
        "table_rows": np.array([row_count], np.int64),
    }
    for name, table in select_link_tables(arrays).items():
        tables[name] = np.zeros((row_count, table.shape[1]), table.dtype)
        tables[name][pool_size:] = mean_operator @ table
    if pool_size:
        tables["passed"][:pool_size] = arrays["passed"][:pool_size]

    link_nodes = np.append(segment_keys // relation_count, node_indices[~is_stored])
    link_columns: Arrays = {
        "links": np.append(
            np.arange(pool_size, row_count), links[~is_stored] - table_row_count + row_count
        ),
        "link_relations": np.append(segment_keys % relation_count, relations[~is_stored]),
        "link_weights": np.append(totals.astype(np.float32), inputs["link_weights"][~is_stored]),
    }
    order = link_nodes.argsort(kind="stable")
    return (
        inputs
        | tables
        | {name: column[order] for name, column in link_columns.items()}
        | {"link_offsets": compute_offsets(np.bincount(link_nodes, minlength=node_count))}
    )
