"""PyTorch Geometric's GCN and DHG's HGNN+, with their usual settings for Cora.

Usage: python -m ... gcn|hgnn+ HYPERGRAPH SEED
Prints the test accuracy at the best validation epoch, and the time at which that epoch ended.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F

from hyperset_core.data.hypergraph import NodeHypergraph, Vector
from hyperset_core.settings import load_settings
from hyperset_core.store.database import open_database
from hyperset_core.store.nodes import load_nodes

EPOCHS = 200

type Peer = tuple[torch.nn.Module, Callable[[], torch.Tensor]]


def build_gcn(graph: NodeHypergraph, features: torch.Tensor, class_count: int) -> Peer:
    from hyperset_training.baselines.pyg import GCN

    network = GCN(features.shape[1], 16, 2, class_count, dropout=0.5, cached=True)
    edges = torch.tensor(np.vstack([graph.edges, graph.edges[:, ::-1]]).T)
    return network, lambda: network(F.dropout(features, 0.5, network.training), edges)


def build_hgnn_plus(graph: NodeHypergraph, features: torch.Tensor, class_count: int) -> Peer:
    import dhg

    links = dhg.Graph(len(features), graph.edges.tolist())
    hypergraph = dhg.Hypergraph.from_graph(links)
    hypergraph.add_hyperedges_from_graph_kHop(links, k=1)
    network = dhg.models.HGNNP(features.shape[1], 16, class_count)
    return network, lambda: network(features, hypergraph)


def main(peer: str, name: str, seed: str) -> None:
    torch.manual_seed(int(seed))
    graph, _ = load_nodes(open_database(load_settings()), name)
    vectors = [next(v for v in n.features.values() if isinstance(v, Vector)) for n in graph.nodes]
    matrix = np.zeros((len(vectors), vectors[0].dim), np.float32)
    for row, vector in zip(matrix, vectors, strict=True):
        row[vector.column_indices] = vector.values
    class_names, class_indices = np.unique(
        [str(node.label) for node in graph.nodes], return_inverse=True
    )
    labels, splits = (
        torch.tensor(class_indices),
        np.array([str(node.split) for node in graph.nodes]),
    )
    train, val, test = (torch.tensor(splits == split) for split in ("train", "val", "test"))
    build = {"gcn": build_gcn, "hgnn+": build_hgnn_plus}[peer]
    network, forward = build(graph, F.normalize(torch.tensor(matrix), 1), len(class_names))
    optimizer = torch.optim.Adam(network.parameters(), 0.01, weight_decay=5e-4)
    epochs = []
    for _ in range(EPOCHS):
        network.train()
        optimizer.zero_grad()
        F.cross_entropy(forward()[train], labels[train]).backward()
        optimizer.step()
        network.eval()
        with torch.no_grad():
            is_correct = (forward().argmax(1) == labels).float()
        epochs.append((is_correct[val].mean().item(), is_correct[test].mean().item(), time.time()))
    print(*max(epochs, key=lambda epoch: epoch[0])[1:])


if __name__ == "__main__":
    main(*sys.argv[1:])
