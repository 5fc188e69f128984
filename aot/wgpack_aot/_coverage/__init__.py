"""Which variants calls and devices need: usage files and device profiles."""
