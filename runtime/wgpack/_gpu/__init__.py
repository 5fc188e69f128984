"""The device: buffers, pipelines and the queue. Knows nothing of bundles."""
