"""The encoder runtime."""

import os

# ONNX Runtime reports to its maker unless this is set before it loads. Its API acts too late.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
