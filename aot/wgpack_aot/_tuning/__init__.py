"""Tuning tables: timing variants, and baking what was found."""
