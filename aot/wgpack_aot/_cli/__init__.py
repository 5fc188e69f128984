"""The `wgpack` command."""
