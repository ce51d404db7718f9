"""Inference on bundles with ONNX Runtime, for evaluation, the Python API and HTTP alike."""
