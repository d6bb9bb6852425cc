"""SlateQ: what it sees, how it values and builds slates, and how it learns."""
