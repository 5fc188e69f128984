"""Whole ONNX models, baked into bundles."""
