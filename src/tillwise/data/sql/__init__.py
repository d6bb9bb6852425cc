"""Databases: connecting, querying without changing anything, and writing a table whole."""
