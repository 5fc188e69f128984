"""Render: from jobs and templates to WGSL."""
