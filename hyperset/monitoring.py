"""The Python API for monitoring: the equivalent of `hyperset monitor`."""

from hyperset_core.inference.loader import load_predictor
from hyperset_core.monitoring.report import MonitorReport, build_report
from hyperset_core.options import Device
from hyperset_core.settings import load_settings
from hyperset_core.store.database import open_database
from hyperset_core.store.models import read_model_states, resolve_model


def monitor(model: str | None = None) -> MonitorReport:
    """Return the metrics and drift of the live version of `model` since its last training.

    `model` may be None if there is only one.
    """
    settings = load_settings().model_copy(update={"device": Device.CPU})
    database = open_database(settings)
    version = resolve_model(read_model_states(database), None, model).get_version()
    return build_report(database, version, load_predictor(database, settings, version))
