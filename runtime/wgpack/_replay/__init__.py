"""From plans to commands on buffers, for eager calls and captures alike."""
