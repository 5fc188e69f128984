"""What the benchmarks share: timing, the card's ceilings and the peer."""
