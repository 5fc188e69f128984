"""Pack: write the bundle and its type stub."""
