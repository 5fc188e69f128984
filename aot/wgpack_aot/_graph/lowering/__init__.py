"""From a graph to a kernel's outputs, checks and steps."""
