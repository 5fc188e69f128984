"""Expand: from a program's axes to one job for each variant."""
