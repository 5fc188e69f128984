"""Fusion: `groups` decides which calls share a shader, and `kernels` makes each one."""
