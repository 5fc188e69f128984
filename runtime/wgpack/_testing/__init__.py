"""The parts of `wgpack.testing`."""
