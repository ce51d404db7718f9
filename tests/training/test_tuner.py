from dataclasses import dataclass, field

import pytest

from hyperset_core.options import Device
from hyperset_training.run import TrainingRun
from hyperset_training.tuner import SearchRange, tune_config


@dataclass(frozen=True)
class LayerConfig:
    width: int = 1


@dataclass(frozen=True)
class ModelConfig:
    layer: LayerConfig = field(default_factory=LayerConfig)


@pytest.mark.parametrize(("best_width", "expected_overrides"), [(1, {}), (3, {"layer.width": 3})])
def test_tuning_keeps_the_defaults_unless_a_trial_beats_them(
    monkeypatch, best_width, expected_overrides
):
    trial_widths = []

    def score_config(config, _):
        trial_widths.append(config.layer.width)
        return -abs(config.layer.width - best_width)

    monkeypatch.setattr("hyperset_training.tuner.monotonic", lambda: 6 * len(trial_widths))
    config, tuning_result = tune_config(
        ModelConfig(),
        {"layer.width": SearchRange(1, 4)},
        score_config,
        2.05,
        TrainingRun.from_seed(0, Device.CPU),
    )
    assert (trial_widths[0], tuning_result.trials) == (1, 20)
    assert (config.layer.width, tuning_result.changed) == (best_width, expected_overrides)
