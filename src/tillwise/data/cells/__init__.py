"""Turns a column's cells, however they were stored or spelled, into ids, text, numbers, flags or dates."""
