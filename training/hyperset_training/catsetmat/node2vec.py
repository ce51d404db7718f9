"""node2vec on the clique expansion of sets: two nodes have an edge for each set that holds both."""

import numpy as np
import torch
import torch.nn.functional as F

from hyperset_core.data.ragged import Ints, Ragged
from hyperset_training.catsetmat.config import Node2VecConfig
from hyperset_training.matrices import build_incidence_matrix
from hyperset_training.run import TrainingRun


def sample_random_walks(sets: Ragged, config: Node2VecConfig, rng: np.random.Generator) -> Ints:
    """Return `config.walks` walks from each node of `sets` with a neighbor, as [walks, length].

    The second-order transitions use rejection sampling.
    """
    incidence = build_incidence_matrix(sets)
    adjacency = (incidence.T @ incidence).tocsr()
    adjacency.setdiag(0)
    adjacency.eliminate_zeros()
    adjacency.sort_indices()
    node_count = adjacency.shape[0]
    degrees = np.diff(adjacency.indptr)
    edge_keys = np.arange(node_count).repeat(degrees) * node_count + adjacency.indices
    cumulative_weights = np.append(0, adjacency.data.cumsum(dtype=np.int64))

    def sample_neighbors(nodes: Ints) -> Ints:
        lower_bounds = cumulative_weights[adjacency.indptr[nodes]]
        upper_bounds = cumulative_weights[adjacency.indptr[nodes + 1]]
        samples = rng.integers(lower_bounds, upper_bounds)
        return adjacency.indices[cumulative_weights.searchsorted(samples, side="right") - 1]

    walks = np.flatnonzero(degrees).repeat(config.walks)[:, None].repeat(config.length, 1)
    walks[:, 1] = sample_neighbors(walks[:, 0])
    max_bias = max(1 / config.p, 1, 1 / config.q)
    for step in range(2, config.length):
        pending = np.arange(len(walks))
        while len(pending):
            previous_nodes = walks[pending, step - 2]
            proposals = sample_neighbors(walks[pending, step - 1])
            walks[pending, step] = proposals
            keys = previous_nodes * node_count + proposals
            is_adjacent = edge_keys.take(edge_keys.searchsorted(keys), mode="clip") == keys
            is_return = proposals == previous_nodes
            biases = np.select([is_return, is_adjacent], [1 / config.p, 1], 1 / config.q)
            pending = pending[rng.random(len(pending)) * max_bias >= biases]
    return walks


def train_node2vec(
    sets: Ragged, config: Node2VecConfig, run: TrainingRun, progress_title: str
) -> torch.Tensor:
    """Return standardized skip-gram embeddings of the nodes in `sets`, [nodes, `config.dim`].

    All nodes of a walk share its negative samples.
    """
    walks = sample_random_walks(sets, config, run.rng)
    shape = int(sets.values.max()) + 1, config.dim
    center_table = (0.1 * torch.randn(shape, device=run.device)).requires_grad_()
    context_table = torch.zeros(shape, device=run.device, requires_grad=True)
    optimizer = torch.optim.Adam([center_table, context_table], config.learning_rate, fused=True)
    positions = torch.arange(config.length, device=run.device)
    distances = (positions[:, None] - positions).abs()
    # The probability that word2vec's randomly shrunk window covers each distance.
    window_weights = (distances > 0) * (config.window + 1 - distances).clamp(min=0) / config.window
    noise_cdf = (np.bincount(walks.ravel()) ** 0.75).cumsum()

    batch_size = min(config.batch_size, 1 + len(walks) // config.min_steps)
    minibatches = run.sample_minibatches(len(walks), batch_size) if len(walks) else []
    for step in run.track_steps(len(minibatches), progress_title):
        batch = run.to_tensor(walks[minibatches[step]])
        noise_samples = run.rng.random((len(batch), config.negatives)) * noise_cdf[-1]
        negatives = run.to_tensor(noise_cdf.searchsorted(noise_samples))
        centers = F.embedding(batch, center_table)
        positive_logits = centers @ F.embedding(batch, context_table).mT
        negative_logits = centers @ F.embedding(negatives, context_table).mT
        positive_loss = (F.softplus(-positive_logits) * window_weights).sum()
        negative_loss = (F.softplus(negative_logits).sum(2) * window_weights.sum(1)).sum()
        optimizer.param_groups[0]["lr"] = config.learning_rate * (1 - step / len(minibatches))
        optimizer.zero_grad()
        (positive_loss + negative_loss).backward()
        optimizer.step()
    embeddings = center_table.detach()
    return (embeddings - embeddings.mean(0)) / (embeddings.std(0, correction=0) + 1e-6)
