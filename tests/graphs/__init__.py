"""Seeded random ONNX graphs. tests/random_graphs.py runs them."""
