"""Rewriting a graph, between tracing and fusion. `order` runs the passes."""
