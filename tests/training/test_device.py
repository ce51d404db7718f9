"""Training with tensors on a fake CUDA device, so that a missing transfer fails without a GPU."""

from dataclasses import replace

import pytest
import torch

from hyperset_core.options import Device, MatchingPreset, NodePreset
from hyperset_training import distributed
from hyperset_training.catsetmat import pipeline
from hyperset_training.catsetmat.config import EmbeddingConfig, build_matcher_config
from hyperset_training.run import TrainingRun
from tests.fake_cuda import CUDA_DEVICE, FakeCudaMode
from tests.synthetic_graphs import make_node_graph, train_classifier


@pytest.fixture
def fake_cuda(monkeypatch):
    monkeypatch.setattr(distributed, "initialize_device", lambda _: CUDA_DEVICE)
    with FakeCudaMode() as mode:
        yield mode


def test_fake_device_rejects_mixed_devices_and_numpy_conversion(fake_cuda):
    layer = torch.nn.Linear(2, 1)
    inputs = torch.ones(3, 2, device=CUDA_DEVICE)
    with pytest.raises(RuntimeError, match="same device"):
        layer(inputs)
    outputs = layer.to(CUDA_DEVICE)(inputs).detach()
    with pytest.raises(TypeError, match="numpy"):
        outputs.numpy()
    assert outputs.cpu().numpy().shape == (3, 1)


@pytest.mark.parametrize("preset", list(MatchingPreset))
def test_set_matcher_trains_on_device(dishes, fake_cuda, preset):
    config = build_matcher_config(preset)
    if preset == MatchingPreset.PAPER:
        config = replace(config, epochs=1)
    else:
        config = replace(config, max_steps=60, draws=2, embedding=EmbeddingConfig(epochs=4))
    fit = pipeline.train_matcher(dishes, config, TrainingRun.from_seed(0, Device.CUDA))
    assert fake_cuda.operation_count > 1_000
    assert fit.metrics.model.coverage == 1


@pytest.mark.parametrize("preset", list(NodePreset))
def test_classifier_trains_on_device(fake_cuda, preset):
    settings = {"members": 6, "neighbours": 6, "hidden": 32} if preset == NodePreset.PAPER else {}
    _, metrics = train_classifier(make_node_graph(), preset, device=Device.CUDA, **settings)
    assert fake_cuda.operation_count > 1_000
    assert metrics.model.accuracy > 0.8
