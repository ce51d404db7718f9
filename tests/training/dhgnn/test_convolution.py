"""The hypergraph convolutions, against direct implementations."""

import torch

from hyperset_training.dhgnn.models.convolution import HyperedgeAttention, VertexConvolution


def compute_reference_convolution(convolution, states, members):
    """Follow the paper: build T row by row, multiply, and apply a 1-D convolution."""
    vectors = []
    for rows in members:
        member_states = states[rows]
        logits = [
            state @ convolution.row_weights[index] + convolution.bias[index, 0]
            for index, state in enumerate(member_states)
        ]
        transformed = torch.stack(logits).softmax(1) @ member_states
        vectors.append(torch.conv1d(transformed, convolution.kernel[None, :, None])[0])
    return torch.stack(vectors)


def test_vertex_convolution_matches_reference_values_and_gradients():
    torch.manual_seed(0)
    convolution = VertexConvolution(5, 4).double()
    for parameter in convolution.parameters():
        torch.nn.init.normal_(parameter)
    states = torch.randn(9, 5, dtype=torch.double, requires_grad=True)
    members = torch.randint(9, (6, 4))
    output_gradient = torch.randn(6, 5, dtype=torch.double)

    def compute_gradients(vectors):
        return torch.autograd.grad(vectors, [states, *convolution.parameters()], output_gradient)

    expected = compute_reference_convolution(convolution, states, members)
    actual = convolution(states[members])
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(compute_gradients(actual), compute_gradients(expected))


def test_attention_ignores_empty_slots():
    attention = HyperedgeAttention(8)
    vectors = torch.randn(2, 3, 8)
    weights = attention(vectors, torch.tensor([[True, False, True], [False] * 3]))
    torch.testing.assert_close(weights[0, ::2], attention.scorer(vectors[0, ::2])[:, 0].softmax(0))
    assert weights[0, 1] == weights[1].abs().sum() == 0
