"""Read: from a project's manifests to checked kernels."""
