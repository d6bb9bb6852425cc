"""Consumers, the worlds that they browse in, and the rules that they follow."""
