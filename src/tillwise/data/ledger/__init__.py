"""Reads a shop's order lines: which are purchases, which record returns, and which are not goods at all."""
