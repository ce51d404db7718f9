"""The two models in Python. They run the same operations as the HTTP routes."""

from hyperset.api.classifier import NodeClassifier
from hyperset.api.matcher import SetMatcher
from hyperset.api.model import Model

__all__ = ["Model", "NodeClassifier", "SetMatcher"]
