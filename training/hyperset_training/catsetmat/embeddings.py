"""Fitting the default model's tables: node embeddings, node statistics and co-occurrence counts."""

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from hyperset_core.data.ragged import Arrays, Floats, Ints, Ragged
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_training import distributed
from hyperset_training.catsetmat.config import EmbeddingConfig
from hyperset_training.catsetmat.cooccurrence import build_count_tables, count_cooccurrences
from hyperset_training.catsetmat.models.pair_features import COSINE_SCALE
from hyperset_training.matrices import (
    build_incidence_matrix,
    compute_spectral_embedding,
    compute_tf_idf,
)
from hyperset_training.run import TrainingRun


def fit_tables(
    pairs: PairBatch,
    weights: Floats,
    non_matches: tuple[PairBatch, Floats] | None,
    config: EmbeddingConfig,
    layers: str,
    run: TrainingRun,
    progress_title: str,
    decay_weights: Floats | None = None,
) -> Arrays:
    """Return the tables of `NodeTables` in the trained view, by their names in a bundle.

    `weights` is [pairs], with a mean near 1. `non_matches` has labeled negative pairs and their
    weights, which get a count channel of their own. `layers` selects the counts to store.
    `decay_weights` [pairs] adds decayed degrees, and decayed counts as the last channel.
    """
    left, right = pairs.sides
    side_incidences = [build_incidence_matrix(left), build_incidence_matrix(right)]
    node_counts = [incidence.shape[1] for incidence in side_incidences]
    tf_idf_matrices, side_idfs = zip(*map(compute_tf_idf, side_incidences), strict=True)
    idf = np.concatenate(side_idfs)
    sqrt_weights = sparse.diags_array(np.sqrt(weights, dtype=np.float32))
    initial_embeddings = compute_spectral_embedding(
        sqrt_weights @ sparse.hstack(tf_idf_matrices, "csr"), config.dim, run.draw_seed()
    )
    initial_embeddings /= np.sqrt(np.square(initial_embeddings).sum(1).mean())
    sets = left.concat(Ragged(right.offsets, right.values + node_counts[0]))
    embeddings = _train_embeddings(
        run.to_tensor(initial_embeddings), idf, sets, weights, config, run, progress_title
    )
    embeddings *= idf[:, None]
    norms = np.linalg.norm(embeddings, axis=1) + 1e-6

    incidence = sparse.hstack(side_incidences, format="csr")
    degrees = incidence.sum(0)
    log_sizes = np.log(pairs.sizes).reshape(-1, 2)
    mean_log_sizes = incidence.T @ log_sizes / degrees[:, None]
    side_signs = np.repeat([-1, 1], node_counts)
    statistics = [np.log(degrees) / 2, mean_log_sizes, np.log(norms / idf + 1e-3), side_signs]
    channels = [count_cooccurrences(pairs, weights, node_counts, layers)]
    if non_matches:
        channels.append(count_cooccurrences(*non_matches, node_counts, layers))
    tables = {
        "vectors": embeddings[:, None],
        "scales": COSINE_SCALE / norms[:, None],
        "traits": np.column_stack(statistics).astype(np.float32),
        "degrees": (incidence.T @ weights).astype(np.float32).clip(1e-3),
    }
    if decay_weights is not None:
        decayed_weights = weights * decay_weights
        channels.append(count_cooccurrences(pairs, decayed_weights, node_counts, layers))
        tables["decayed_degrees"] = (incidence.T @ decayed_weights).astype(np.float32)
    return tables | build_count_tables(channels, run.rng)


def _train_embeddings(
    table: Tensor,
    idf: Floats,
    sets: Ragged,
    weights: Floats,
    config: EmbeddingConfig,
    run: TrainingRun,
    progress_title: str,
) -> Floats:
    """Return `table` [nodes, dim] after contrastive training with in-batch negatives.

    `sets` holds the pairs' left sets and then their right sets. Row-wise Adagrad updates only the
    rows in a batch, so the cost of a step is independent of the number of nodes.
    """
    pair_count = len(sets) // 2
    squared_gradients = table.new_full((len(table),), 1e-6)
    max_epochs = max(1, config.max_steps * config.batch_size // pair_count)
    rng = np.random.default_rng([run.draw_seed(), distributed.get_rank()])
    is_distributed = distributed.get_world_size() > 1
    for _ in run.track_steps(min(config.epochs, max_epochs), progress_title):
        epoch_start = (table.clone(), squared_gradients.clone()) if is_distributed else None
        minibatches = run.sample_minibatches(pair_count, config.batch_size)
        for pair_indices in distributed.get_shard(minibatches):
            batch_sets = sets.take(np.concatenate([pair_indices, pair_indices + pair_count]))
            keep_mask = rng.random(len(batch_sets.values)) >= config.member_dropout
            # One random member is always kept, so that no set is empty.
            keep_mask[batch_sets.offsets[:-1] + rng.integers(batch_sets.sizes)] = True
            batch_sets = batch_sets.filter_values(keep_mask)
            rows, gradient = compute_contrastive_gradient(
                table, batch_sets, idf, weights[pair_indices], config.temperature, run
            )
            squared_gradients.index_add_(0, rows, torch.linalg.vecdot(gradient, gradient))
            gradient *= squared_gradients[rows, None].rsqrt()
            table.index_add_(0, rows, gradient.mul_(-config.learning_rate))
        if epoch_start:
            table, squared_gradients = _merge_replicas(*epoch_start, table, squared_gradients)
    return table.cpu().numpy()


def compute_contrastive_gradient(
    table: Tensor, sets: Ragged, idf: Floats, weights: Floats, temperature: float, run: TrainingRun
) -> tuple[Tensor, Tensor]:
    """Return the distinct rows of `table` in `sets`, and the loss's gradient for them, [rows, dim].

    `sets` holds B left sets and then B right sets, each pooled by an `idf`-weighted sum. With C the
    [B, B] left-right cosines over `temperature`, the loss is the sum over pairs b of `weights[b]`
    times the cross-entropies of row b and column b of C. Autograd takes twice as long.
    """

    def sum_bags(source: Tensor, indices: Ints, offsets: Ints, index_weights: Floats) -> Tensor:
        return F.embedding_bag(
            run.to_tensor(indices),
            source,
            run.to_tensor(offsets),
            mode="sum",
            per_sample_weights=run.to_tensor(index_weights),
        )

    member_weights = idf[sets.values]
    pair_weights = run.to_tensor(weights / np.float32(temperature))
    pooled = sum_bags(table, sets.values, sets.offsets[:-1], member_weights)
    norms = pooled.norm(dim=1, keepdim=True).clamp_(min=1e-4)
    left, right = pooled.div_(norms).chunk(2)

    cosine_gradient = ((left / temperature) @ right.T).exp_()  # bounded cosines cannot overflow
    column_scales = pair_weights / cosine_gradient.sum(0)
    row_scales = pair_weights / cosine_gradient.sum(1)
    cosine_gradient *= column_scales + row_scales[:, None]
    cosine_gradient.diagonal().sub_(2 * pair_weights)
    set_gradient = torch.cat([cosine_gradient @ right, cosine_gradient.T @ left])
    radial_components = torch.linalg.vecdot(set_gradient, pooled)[:, None]
    set_gradient.addcmul_(pooled, radial_components, value=-1).div_(norms)

    order = sets.values.argsort(kind="stable")
    sorted_rows = sets.values[order]
    row_starts = np.flatnonzero(np.diff(sorted_rows, prepend=-1))
    gradient = sum_bags(set_gradient, sets.segment_ids[order], row_starts, member_weights[order])
    return run.to_tensor(sorted_rows[row_starts]), gradient


def _merge_replicas(
    initial_table: Tensor,
    initial_squared_gradients: Tensor,
    table: Tensor,
    squared_gradients: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the table and the Adagrad accumulator, merged over all processes after an epoch.

    Each row is the processes' mean, weighted by the squared gradient that each accumulated for it.
    """
    increments = squared_gradients - initial_squared_gradients + 1e-12
    total_increments = increments.clone()
    dist.all_reduce(total_increments)
    weighted_update = (table - initial_table) * (increments / total_increments)[:, None]
    merged_table = initial_table / distributed.get_world_size() + weighted_update
    dist.all_reduce(merged_table)
    return merged_table, initial_squared_gradients + total_increments
