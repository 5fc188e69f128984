"""The speed of examples/llm."""
