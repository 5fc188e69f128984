"""Reading and checking a bundle file."""
