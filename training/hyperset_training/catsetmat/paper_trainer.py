"""Training of the paper's model with the authors' settings, plus early stopping."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.errors import InputError
from hyperset_core.evaluation.negatives import NegativeSampler
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_training import distributed
from hyperset_training.catsetmat.calibration import compute_calibrated_auc
from hyperset_training.catsetmat.config import PaperConfig
from hyperset_training.catsetmat.fitted_model import (
    FittedMatcher,
    Fold,
    KnownNodes,
    LabeledLogits,
    ValidatedFit,
)
from hyperset_training.catsetmat.models.paper import PaddedModel, PaperModel, PaperModelConfig
from hyperset_training.catsetmat.node2vec import train_node2vec
from hyperset_training.catsetmat.shared_ids import compute_shared_rows
from hyperset_training.catsetmat.splits import (
    NO_SHARED_NODES_MESSAGE,
    VALIDATION_FRACTION,
    compute_record_ages,
    sort_newest_first,
    split_tail,
)
from hyperset_training.early_stopping import EarlyStopping
from hyperset_training.run import CurvePoint, TrainingRun

MAX_TRAINING_PADDING = 4_000  # padded member pairs in one sub-batch

# Each side's node2vec embeddings, by the bytes of the pair indices that they were fitted on.
type InitialEmbeddingCache = dict[bytes, list[torch.Tensor]]
# Takes each side's initial embeddings, the head count and the dropout probability.
type ModelFactory = Callable[[list[torch.Tensor], int, float], PaddedModel]


class PaperTrainer:
    """A `MatcherTrainer` for `PaperModel`, on the pairs of `sampler`.

    `model_factory` substitutes another model. Trainers may share one `embedding_cache`. With
    `times` [pairs], it validates on the latest pairs. `shared_nodes` is from `find_shared_nodes`.
    """

    architecture = "paper"

    def __init__(
        self,
        sampler: NegativeSampler,
        config: PaperConfig,
        run: TrainingRun,
        model_factory: ModelFactory | None = None,
        embedding_cache: InitialEmbeddingCache | None = None,
        times: Floats | None = None,
        shared_nodes: Ints | None = None,
    ) -> None:
        self._times = times
        self._shared_nodes = shared_nodes
        self._sampler = sampler
        self._config = config
        self._run = run
        self._model_factory = model_factory
        self._embedding_cache = {} if embedding_cache is None else embedding_cache
        self._best_epoch = config.epochs
        self.selected_settings: dict[str, Any] = {}

    def fit(self, pair_indices: Ints) -> ValidatedFit:
        """Fit a matcher on `pair_indices`, stopping early on the AUC of a validation split."""
        train_indices, validation_indices = split_tail(
            pair_indices, VALIDATION_FRACTION, self._times
        )
        validation = self._sampler.sample_evaluation_examples(validation_indices)
        fitted = self._initialize_matcher(train_indices)
        if not fitted.known_nodes.build_batch(validation.pairs).coverage_mask.any():
            raise InputError(NO_SHARED_NODES_MESSAGE)
        early_stopping = EarlyStopping(fitted.model, self._config.patience)
        losses = self._train_epochs(fitted, self._config.epochs, "Training the network")
        for epoch, loss in enumerate(losses, 1):
            logits = fitted.compute_logits(validation.pairs)
            auc = distributed.broadcast_value(compute_calibrated_auc(logits, validation.labels))
            self._run.curve.append(CurvePoint(epoch, loss, auc))
            if early_stopping.should_stop(auc):
                break
        early_stopping.restore_best_weights()
        self._best_epoch = early_stopping.best_check_number
        self.selected_settings["best_epoch"] = self._best_epoch
        fitted = _add_embedding_table(fitted)
        scored = LabeledLogits(fitted.compute_logits(validation.pairs), validation.labels)
        return ValidatedFit(fitted, scored, [Fold(fitted, validation_indices)], {})

    def complete_folds(self, folds: list[Fold]) -> None:
        """Return None: to extend `folds` to all pairs, each would need a training run."""

    def refit(self) -> FittedMatcher:
        """Return a new matcher trained on all pairs, for the best epoch count that `fit` found."""
        all_indices = self._run.rng.permutation(len(self._sampler.pairs))
        fitted = self._initialize_matcher(sort_newest_first(all_indices, self._times))
        for _ in self._train_epochs(fitted, self._best_epoch, "Refitting on all pairs"):
            pass
        return _add_embedding_table(fitted)

    def _initialize_matcher(self, pair_indices: Ints) -> FittedMatcher:
        """Return an untrained matcher with node2vec embeddings of the pairs at `pair_indices`."""
        config = self._config
        pairs = self._sampler.pairs.take(pair_indices)
        known_nodes = KnownNodes(pairs)
        # With a separate seed, later random draws do not depend on whether the cache is hit.
        seed = self._run.draw_seed()
        node2vec_run = replace(self._run, rng=np.random.default_rng(seed))
        cache_key = pair_indices.tobytes()
        if cache_key not in self._embedding_cache:
            sides = zip(SIDES, known_nodes.to_row_indices(pairs).sides, strict=True)
            self._embedding_cache[cache_key] = [
                train_node2vec(sets, config.node2vec, node2vec_run, f"node2vec on the {name} sets")
                for name, sets in sides
            ]
        torch.manual_seed(seed)
        embeddings = [table.clone() for table in self._embedding_cache[cache_key]]
        if self._model_factory:
            model = self._model_factory(embeddings, config.heads, config.dropout)
        else:
            model_config = PaperModelConfig(config.layers, config.heads, config.dropout)
            model = PaperModel(embeddings, model_config)
        model.to(self._run.device)
        shape = 1, config.node2vec.dim
        return FittedMatcher(
            pair_indices,
            known_nodes,
            {},
            model,
            self._run,
            shape,
            record_ages=compute_record_ages(pair_indices, self._times),
            shared_rows=compute_shared_rows(known_nodes, self._shared_nodes),
        )

    def _train_epochs(
        self, fitted: FittedMatcher, epoch_count: int, progress_title: str
    ) -> Iterator[float]:
        """Train `fitted` on its pairs for `epoch_count` epochs, yielding each one's mean loss."""
        run = self._run
        network = distributed.wrap_data_parallel(fitted.model)
        optimizer = torch.optim.AdamW(network.parameters(), self._config.learning_rate, fused=True)
        for _ in run.track_steps(epoch_count, progress_title):
            network.train()
            examples = self._sampler.sample_examples(fitted.pair_indices)
            batch = fitted.known_nodes.build_batch(examples.pairs)
            covered_indices = np.flatnonzero(batch.coverage_mask)  # a negative may lack known nodes
            batch = batch.take(covered_indices)
            labels = examples.labels.astype(np.float32)[covered_indices]
            loss_sum = 0.0
            for minibatch in run.sample_minibatches(len(batch), self._config.batch_size):
                indices = distributed.get_shard(minibatch)
                shard = batch.take(indices)
                for loss in self._accumulate_gradients(fitted, network, shard, labels[indices]):
                    loss_sum += loss
                optimizer.step()
                optimizer.zero_grad()
            yield loss_sum * distributed.get_world_size() / len(batch)

    def _accumulate_gradients(
        self, fitted: FittedMatcher, network: torch.nn.Module, batch: PairBatch, labels: Floats
    ) -> list[float]:
        """Backpropagate the mean loss of `batch`, and return each sub-batch's summed loss."""
        sub_batches = list(
            batch.iterate_sub_batches(fitted.model.cost_model, max_padding=MAX_TRAINING_PADDING)
        )
        losses = []
        for number, (indices, sub_batch) in enumerate(sub_batches, 1):
            is_last = number == len(sub_batches)
            with distributed.accumulate_gradients(network, should_defer_sync=not is_last):
                logits = network(fitted.build_inputs(sub_batch))
                targets = self._run.to_tensor(labels[indices])
                loss = F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
                (loss / len(batch)).backward()
            losses.append(loss.item())
        return losses


def _add_embedding_table(fitted: FittedMatcher) -> FittedMatcher:
    """Return `fitted` with its model's trained embeddings as the table that a bundle stores."""
    embeddings = fitted.model.state_dict()["embeddings"].cpu().numpy()
    return replace(fitted, tables={"embeddings": embeddings})
