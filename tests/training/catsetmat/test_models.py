"""The models' layers, against reference implementations."""

import torch
import torch.nn.functional as F

from hyperset_training.catsetmat.models.pair_feature_model import aggregate_attention
from hyperset_training.catsetmat.models.paper import SetAttention
from hyperset_training.early_stopping import EarlyStopping


def test_packed_attention_is_a_softmax_with_an_extra_zero_logit():
    torch.manual_seed(0)
    logits = torch.randn(6, 4)
    values = torch.randn(6, 4)
    member_indices = torch.tensor([0, 2, 0, 0, 2, 1])
    for member, actual in enumerate(aggregate_attention(logits.exp(), values, member_indices, 3)):
        mask = member_indices == member
        weights = F.pad(logits[mask], (0, 0, 0, 1)).softmax(0)[:-1]
        torch.testing.assert_close(actual, (weights * values[mask]).sum(0))


def test_set_attention_matches_torch_and_ignores_padding():
    torch.manual_seed(0)
    layer = SetAttention(dim=4, head_count=2, dropout=0).eval()
    states = torch.randn(1, 3, 4)
    context = torch.randn(1, 5, 4)
    normalized_context = layer.context_norm(context[0, :2])
    queries = layer.query(layer.query_norm(states[0])).chunk(2, 1)
    keys = layer.key(normalized_context).chunk(2, 1)
    values = layer.value(normalized_context).chunk(2, 1)
    heads = list(map(F.scaled_dot_product_attention, queries, keys, values, strict=True))
    aggregated = states[0] + layer.output(torch.cat(heads, 1))
    expected = layer.output_norm(aggregated + layer.feed_forward(aggregated))
    actual, _ = layer(states, context, torch.arange(5)[None] < 2)
    torch.testing.assert_close(actual[0], expected)


def test_early_stopping_restores_the_best_weights():
    network = torch.nn.Linear(1, 1)
    early_stopping = EarlyStopping(network, patience=2)
    decisions = []
    for check_index, score in enumerate([0.1, 0.5, 0.4, 0.5]):
        torch.nn.init.constant_(network.bias, check_index)
        decisions.append(early_stopping.should_stop(score))
    early_stopping.restore_best_weights()
    assert decisions == [False, False, False, True]
    assert network.bias.item() == 1
