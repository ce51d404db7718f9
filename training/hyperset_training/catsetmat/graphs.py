"""The boundary between a bundle's named tensors and the models' typed inputs and outputs.

The tensor names are stored in bundles and read by `hyperset_core.inference`, so they must not
change. Each public method of a module here is exported as the ONNX graph of the same name.
"""

from typing import Any

import torch
from torch import Tensor, nn

from hyperset_training.catsetmat.models.base import MatchingModel, PackedSets, PairInputs
from hyperset_training.catsetmat.models.content_pooling import (
    ContentInputs,
    ContentTables,
    pool_content,
)
from hyperset_training.catsetmat.models.pair_feature_model import PairFeatureModel
from hyperset_training.catsetmat.models.pair_features import NodeTables
from hyperset_training.catsetmat.models.suggestion_ranker import SuggestionRanker
from hyperset_training.operators import Tensors, compute_segment_ids, gather_elements


def parse_pair_inputs(model: MatchingModel[Any], tensors: Tensors) -> PairInputs[Any]:
    """Return `model`'s inputs from `tensors`: those of `PairBatch.build_inputs`, and its tables."""
    sets = PackedSets(
        members=tensors["members"],
        segment_ids=tensors["owners"],
        partner_ids=tensors["partners"],
        starts=tensors["starts"],
        known_counts=tensors["counts"],
        sizes=tensors["sizes"],
        content_embeddings=tensors["described"],
    )
    if not isinstance(model, PairFeatureModel):
        return PairInputs(sets, tensors.get("embeddings"))
    tables = NodeTables(
        embeddings=tensors["vectors"],
        extra_embeddings=tensors["more_vectors"],
        cosine_scales=tensors["scales"],
        statistics=tensors["traits"],
        degrees=tensors["degrees"],
        first_slots=tensors["first_slots"],
        second_slots=tensors["second_slots"],
        slot_nodes=tensors["slot_owners"],
        slot_counts=tensors["slot_counts"],
        decayed_degrees=tensors.get("decayed_degrees"),
        shared_rows=tensors.get("shared_rows"),
    )
    return PairInputs(sets, tables)


class MatcherGraphs(nn.Module):
    """The graphs of the set-matching `model`."""

    def __init__(self, model: MatchingModel[Any]) -> None:
        super().__init__()
        self.model = model

    def score(self, tensors: Tensors) -> Tensors:
        """Return each pair's logit, calibrated for equal class priors."""
        logits = self.model(parse_pair_inputs(self.model, tensors))
        return {"logit": logits * tensors["logit_scale"] + tensors["logit_shift"]}

    def attend(self, tensors: Tensors) -> Tensors:
        """Return the `CrossAttention` of the single pair in `tensors`."""
        attention = self.model.compute_attention(parse_pair_inputs(self.model, tensors))
        return {"left_attention": attention.left, "right_attention": attention.right}

    def embed(self, tensors: Tensors) -> Tensors:
        """Return the `SetEmbeddings` of the sets in `tensors`."""
        retrieval, views, content = self.model.embed_sets(parse_pair_inputs(self.model, tensors))
        return {"blend": retrieval, "pooled": views, "contents": content}

    def describe(self, tensors: Tensors) -> Tensors:
        """Return the embedding of each set's unknown members in the content views of a score."""
        return {"descriptions": _embed_content(tensors, table_prefix="")}

    def describe_more(self, tensors: Tensors) -> Tensors:
        """Return the embedding of each set's unknown members in the views only retrieval reads."""
        return {"descriptions": _embed_content(tensors, table_prefix="more_")}

    def portable(self, tensors: Tensors) -> Tensors:
        """Return each pair's probability, given each side's vocabulary indices and offsets.

        Order and duplicates within a set do not matter. A pair with an empty set or an index out
        of range gets NaN. If the offsets do not partition the indices, every pair does.
        """
        left_size, right_size = tensors["side_sizes"].unbind()
        left, left_pairs, left_valid = _parse_side(tensors, "left", left_size)
        right, right_pairs, right_valid = _parse_side(tensors, "right", right_size)
        valid_sets = torch.stack([left_valid, right_valid], 1)
        node_count = left_size + right_size
        left_keys = 2 * left_pairs * node_count + left
        right_keys = (2 * right_pairs + 1) * node_count + left_size + right
        keys = _sort_distinct(torch.cat([left_keys, right_keys]))
        members = torch.fmod(keys, node_count)
        set_indices = torch.div(keys, node_count, rounding_mode="trunc")
        counts = _sum_segments(torch.ones_like(keys), set_indices, 2 * valid_sets.shape[0])
        packed_sets = {
            "members": members,
            "owners": set_indices,
            "partners": torch.where(members < left_size, set_indices + 1, set_indices - 1),
            "starts": counts.cumsum(0) - counts,
            "counts": counts,
            "sizes": counts.float(),
            "described": tensors["no_description"].expand(counts.shape[0], -1, -1),
        }
        scores = self.score(tensors | packed_sets)["logit"].sigmoid()
        return {"score": torch.where(valid_sets.all(1), scores, torch.nan)}


class SuggestionGraphs(nn.Module):
    """The graph of the suggestion `ranker`."""

    def __init__(self, ranker: SuggestionRanker) -> None:
        super().__init__()
        self.ranker = ranker

    def suggest(self, tensors: Tensors) -> Tensors:
        """Return each candidate's probability of membership, [candidates, sides]."""
        return {"scores": self.ranker(tensors["features"]).sigmoid()}


def _embed_content(tensors: Tensors, table_prefix: str) -> Tensor:
    """Return `pool_content` of `tensors`, with the tables whose names start with `table_prefix`."""
    inputs = ContentInputs(
        tokens=tensors["tokens"],
        token_weights=tensors["token_weights"],
        segment_ids=tensors["token_owners"],
        initial_sums=tensors["described"],
        sentence_sums=tensors.get("sentences"),
    )
    tables = ContentTables(
        token_embeddings=tensors[f"{table_prefix}token_vectors"],
        sentence_projections=tensors.get(f"{table_prefix}sentence_maps"),
    )
    return pool_content(inputs, tables)


def _parse_side(tensors: Tensors, side: str, vocabulary_size: Tensor) -> tuple[Tensor, ...]:
    """Return a side's vocabulary indices, the pair index of each, and a mask of its valid sets.

    Indices are clamped into range, so that an invalid set cannot affect another pair's score.
    """
    indices = tensors[side]
    offsets = tensors[f"{side}_offsets"]
    index_count = torch.ones_like(indices).sum()
    set_sizes = offsets[1:] - offsets[:-1]
    is_partition = (offsets[0] == 0) & (offsets[-1] == index_count) & ((set_sizes < 0).sum() == 0)
    pair_indices = compute_segment_ids(offsets[1:-1].clamp(min=0).minimum(index_count), indices)
    clamped = indices.clamp(min=0).minimum(vocabulary_size - 1)
    invalid_counts = _sum_segments((clamped != indices).long(), pair_indices, set_sizes.shape[0])
    return clamped, pair_indices, is_partition & (set_sizes > 0) & (invalid_counts == 0)


def _sort_distinct(keys: Tensor) -> Tensor:
    """Return the distinct values of the non-negative `keys`, ascending."""
    sorted_keys = keys.sort().values
    previous_keys = torch.cat([keys.new_full((1,), -1), sorted_keys])[:-1]
    return gather_elements(sorted_keys, (sorted_keys != previous_keys).nonzero().view(-1))


def _sum_segments(values: Tensor, segment_ids: Tensor, segment_count: int) -> Tensor:
    """Return the sum of the one-dimensional `values` in each segment, [`segment_count`]."""
    return values.new_zeros(segment_count).scatter_add(0, segment_ids, values)
