"""The Python API for stored model versions: the equivalent of `hyperset models`."""

from hyperset_core.errors import InputError
from hyperset_core.registry import ModelDetails, ModelSummary, Pruned, Registry
from hyperset_core.settings import load_settings
from hyperset_core.store.database import open_database


def list_models() -> list[ModelSummary]:
    """Return each model's name, kind, versions and live version."""
    return _open_registry().list_models()


def show_model(name: str) -> ModelDetails:
    """Return the versions of model `name`, with their metrics and the data's changes since each."""
    return _open_registry().get_details(name)


def promote(name: str, version: int) -> ModelSummary:
    """Make `version` of model `name` live, clear a rollback's hold, and return the model's summary.

    Servers switch within seconds.
    """
    return _open_registry().promote(name, version)


def rollback(name: str) -> ModelSummary:
    """Restore the previous live version of model `name`, and return the model's summary.

    That version stays live until the next manual promotion.
    """
    return _open_registry().roll_back(name)


def prune(name: str, keep: int = 3) -> Pruned:
    """Delete old versions of model `name`, and return its summary with the deleted versions.

    Keeps the newest `keep` versions, the live version, the trained version that has its weights,
    and the one that a rollback would restore.
    """
    if keep < 0:
        raise InputError(f"keep must be at least 0, got {keep}.")
    return _open_registry().prune(name, keep)


def delete_model(name: str) -> None:
    """Permanently delete model `name`, with all its versions."""
    _open_registry().delete(name)


def _open_registry() -> Registry:
    settings = load_settings()
    return Registry(open_database(settings), settings)
