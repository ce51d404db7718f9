import pytest

from hyperset_core.options import Device
from hyperset_training.run import TrainingRun


@pytest.fixture
def cpu_run():
    return TrainingRun.from_seed(0, Device.CPU)
