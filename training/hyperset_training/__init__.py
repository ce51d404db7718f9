"""Training models with torch and exporting them as bundles. Requires the `train` extra."""

from importlib.util import find_spec

from hyperset_core.errors import HypersetError

REQUIRED_MODULES = ("torch", "onnx", "sklearn", "optuna", "matplotlib", "jinja2")


def is_installed() -> bool:
    """Return whether the `train` extra is installed, without importing it."""
    return all(find_spec(module) for module in REQUIRED_MODULES)


def require_installed() -> None:
    """Raise `HypersetError` unless the `train` extra is installed."""
    if not is_installed():
        raise HypersetError("Training needs the `train` extra. In a clone: pip install '.[train]'")
