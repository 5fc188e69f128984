"""Traces: from a Python function to a graph of calls, and from that to steps."""
