"""Sizes and numbers that only a call decides, and the arithmetic on them."""
