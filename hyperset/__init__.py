"""Models for data that comes in groups: `hyperset.SetMatcher.fit(pairs).score(frame)`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hyperset_core.errors import (
    ConflictError,
    HypersetError,
    InputError,
    NotFoundError,
    TooLargeError,
    UnavailableError,
)
from hyperset_core.io.source import Source

if TYPE_CHECKING:
    from hyperset.api import NodeClassifier, SetMatcher
    from hyperset.data_store import (
        delete_data,
        delete_records,
        export_data,
        import_data,
        list_data,
        show_data,
    )
    from hyperset.monitoring import monitor
    from hyperset.refresher import refresh
    from hyperset.versions import delete_model, list_models, promote, prune, rollback, show_model

__all__ = [
    "ConflictError",
    "HypersetError",
    "InputError",
    "NodeClassifier",
    "NotFoundError",
    "SetMatcher",
    "Source",
    "TooLargeError",
    "UnavailableError",
    "delete_data",
    "delete_model",
    "delete_records",
    "export_data",
    "import_data",
    "list_data",
    "list_models",
    "monitor",
    "promote",
    "prune",
    "refresh",
    "rollback",
    "show_data",
    "show_model",
]


def __getattr__(name: str) -> Any:
    """Import `name` on first use, so that `hyperset --help` loads no NumPy or ONNX Runtime."""
    if name not in __all__:
        raise AttributeError(f"module 'hyperset' has no attribute {name!r}")
    if name[0].isupper():
        module_name = "api"
    elif name.endswith(("_data", "_records")):
        module_name = "data_store"
    elif name == "monitor":
        module_name = "monitoring"
    elif name == "refresh":
        module_name = "refresher"
    else:
        module_name = "versions"
    return getattr(import_module(f"hyperset.{module_name}"), name)


def __dir__() -> list[str]:
    return [*__all__]
