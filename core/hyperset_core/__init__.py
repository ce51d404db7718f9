"""Code shared by training, the service and the public API. It imports neither torch nor FastAPI."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it on import
